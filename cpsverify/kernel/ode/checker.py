"""The only source of `safe` and `bounded` for networks with differential equations."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from cpsverify.arithmetic.validated.intervals import FloatInterval
from cpsverify.kernel.ode.advice import Advisor
from cpsverify.kernel.ode.decomposition import Decomposition
from cpsverify.kernel.ode.proofs import Status, check_unreachable, create_covers
from cpsverify.kernel.ode.reachability import STUCK
from cpsverify.kernel.ode.transforms.kinks import split_kinks
from cpsverify.kernel.ode.tubes import Requirement
from cpsverify.kernel.ode.witnesses import has_initial_state
from cpsverify.model.linear import Formula, get_disjuncts
from cpsverify.model.network import Network
from cpsverify.model.results import KEEPS_RUNNING, PropertyResult, Verdict
from cpsverify.util.budget import Budget
lazy from cpsverify.semantics.path_unrolling import resolve_paths, unroll_network

_VERDICTS = {Status.BOUNDED: Verdict.BOUNDED, Status.PROVED: Verdict.SAFE}


class Prover:
    """Tracks what the `covers` of the components have proved, in runs with at most `max_jumps` of each automaton.

    `open_parts` has, for each property, the disjuncts of its bad states that are not yet excluded.
    """

    def __init__(self, network: Network, max_jumps: int | None, allows_cycles: bool = True) -> None:
        self.decomposition = decomposition = Decomposition(network)
        self.open_parts: dict[str, list[tuple[Formula, Requirement]]] = {}
        for checked in decomposition.network.properties:
            is_local = len(decomposition.find_components(checked.bad)) <= 1
            parts = [checked.bad] if is_local else get_disjuncts(checked.bad)
            self.open_parts[checked.name] = [(part, decomposition.register_formula(part)) for part in parts]
        self.covers = create_covers(decomposition, network.requires_time_progress, max_jumps, allows_cycles)
        self.open_components = list(range(len(self.covers))) if network.requires_time_progress else []
        self.overlap_times: dict[Formula, FloatInterval | None] = {}
        self.verdicts: dict[str, Verdict] = {}
        self._statuses = dict.fromkeys([*self.open_parts, KEEPS_RUNNING], Status.PROVED)

    def check_property(self, name: str, depth: int) -> Verdict | None:
        """Return the verdict if the property is proved. `depth` limits the bisection of time."""
        remaining = []
        for part, requirement in self.open_parts[name] if all(cover.cells for cover in self.covers) else ():
            status, self.overlap_times[part] = check_unreachable(self.covers, requirement, depth)
            if status is Status.OPEN:
                remaining.append((part, requirement))
            else:
                self._statuses[name] = min(self._statuses[name], status)
        self.open_parts[name] = remaining
        return None if remaining else self.verdicts.setdefault(name, _VERDICTS[self._statuses[name]])

    def check_progress(self, advisors: Mapping[int, Advisor], budget: Budget) -> Verdict | None:
        """Return the verdict if each component has an initial state and no stuck one."""
        remaining = []
        for component in self.open_components:
            cover = self.covers[component]
            status = cover.get_status(STUCK)
            if status and has_initial_state(cover.system, advisors[component], budget):
                self._statuses[KEEPS_RUNNING] = min(self._statuses[KEEPS_RUNNING], status)
            else:
                remaining.append(component)
        self.open_components = remaining
        if remaining or not self.decomposition.network.requires_time_progress:
            return None
        return self.verdicts.setdefault(KEEPS_RUNNING, _VERDICTS[self._statuses[KEEPS_RUNNING]])


class FlowpipeChecker:
    """With `paths`, the properties refer to the runs along them, and `keeps_running` still to the full network."""

    def __init__(self, network: Network, paths: Mapping[str, Sequence[str]] | None = None) -> None:
        self.networks = [network]
        if paths is not None:
            unrolled = replace(unroll_network(network, resolve_paths(network, paths)), requires_time_progress=False)
            self.networks = [unrolled, replace(network, properties=())]
        self._provers: list[Prover] = []

    def create_prover(self, network_index: int, max_jumps: int | None) -> Prover:
        self._provers.append(Prover(self.networks[network_index], max_jumps))
        return self._provers[-1]

    def create_kink_prover(self, network_index: int, max_jumps: int | None) -> Prover | None:
        """Return a prover of the same properties in which the flows' kinks are jumps, if there are any."""
        if (network := split_kinks(self.networks[network_index])) is None:
            return None
        self._provers.append(Prover(network, max_jumps, allows_cycles=False))
        return self._provers[-1]

    def confirm_result(self, result: PropertyResult) -> PropertyResult:
        """Return `result`, or `unknown` if it is a `safe` or a `bounded` that no prover has concluded."""
        if result.verdict in _VERDICTS.values() and all(
            prover.verdicts.get(result.name) is not result.verdict for prover in self._provers
        ):
            return PropertyResult(result.name, Verdict.UNKNOWN, note="the kernel rejected a `safe` that has no proof")
        return result
