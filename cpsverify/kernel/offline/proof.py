"""The only source of `safe` for automata, in the style of LCF (Gordon, Milner and Wadsworth, 1979).

A `Proof` states that some states are unreachable. Only a `ProofChecker` constructs one, from evidence that it has
checked, and it concludes `safe` only from its own proofs that cover the property. So the engines and the scheduler
may propose anything: a wrong slice, a wrong invariant, or a proof of another property gives no `safe`.
"""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import InitVar, dataclass
from functools import cached_property

from cpsverify.kernel.errors import CertificateError
from cpsverify.kernel.offline import hybrid_invariant
from cpsverify.kernel.offline.hybrid_invariant import Invariant
from cpsverify.kernel.offline.initial_states import check_initial_states, make_intersection_solver
from cpsverify.model.linear import FALSE, TRUE, Formula, InMode, Or, make_and, make_or, negate_formula
from cpsverify.model.network import Network
from cpsverify.model.results import KEEPS_RUNNING, PropertyResult, Verdict
from cpsverify.semantics.components import Component, find_components
from cpsverify.semantics.slicing import Slice, Slicer
from cpsverify.solvers.smt.linear_formulas import IntersectionSolver
from cpsverify.util.budget import Budget
lazy from cpsverify.kernel.offline.time_progress.obligations import ProgressObligation, compute_obligations
lazy from cpsverify.kernel.offline.time_progress.progress_runs import ProgressRun, iter_progress_regions
lazy from cpsverify.semantics.path_unrolling import resolve_paths, unroll_network

_CONSTRUCTOR_KEY = object()


@dataclass(frozen=True, eq=False)
class Proof:
    """Each reachable state of the `checker_id`'s network satisfies `invariant` and none of `excluded`.

    `certificate` has the obligations in SMT-LIB, if they were requested.
    """

    key: InitVar[object]
    checker_id: bytes
    excluded: frozenset[Formula] = frozenset()
    invariant: Formula = TRUE
    certificate: str = ""

    def __post_init__(self, key: object) -> None:
        if key is not _CONSTRUCTOR_KEY:
            raise TypeError("only a ProofChecker can construct a Proof")


def _iter_disjuncts(formula: Formula) -> Iterator[Formula]:
    if isinstance(formula, Or):
        for operand in formula.operands:
            yield from _iter_disjuncts(operand)
    elif (simplified := make_or([formula])) != FALSE:
        yield simplified


class ProofChecker:
    """Checks evidence about `network`. A forked copy accepts and issues the same proofs.

    With `paths`, `path_checker` is for the network that is restricted to them, and decides the properties.
    """

    def __init__(self, network: Network, paths: Mapping[str, Sequence[str]] | None = None) -> None:
        self.network = network
        self.path_checker = (
            None if paths is None else ProofChecker(unroll_network(network, resolve_paths(network, paths)))
        )
        self._id = os.urandom(16)
        self._bad_states = {safety_property.name: safety_property.bad for safety_property in network.properties}
        if len(self._bad_states) < len(network.properties):
            raise ValueError("two properties have the same name")
        self._obligations: Mapping[str, ProgressObligation] | None = None
        self._proved: set[str] = set()
        self._slices: dict[tuple[object, ...], Slice] = {}
        self._slice_ids: set[int] = set()
        self._invariant_symbols: dict[Proof, str] = {}

    @cached_property
    def slicer(self) -> Slicer:
        return Slicer(self.network)

    @cached_property
    def components(self) -> Sequence[Component]:
        return tuple(find_components(self.slicer))

    @cached_property
    def _solver(self) -> IntersectionSolver:
        return make_intersection_solver(self.network)

    def get_slice(self, automata: tuple[int, ...], variables: frozenset[str], hidden: Set[str] = frozenset()) -> Slice:
        """Return an over-approximation of the network. Evidence is accepted only for slices from this method."""
        if (key := (automata, variables, frozenset(hidden))) not in self._slices:
            if len(set(automata)) < len(automata) or min(automata, default=0) < 0:
                raise CertificateError("a slice has a repeated or negative automaton index")
            self._slices[key] = self.slicer.compute_slice(automata, variables, hidden)
            self._slice_ids.add(id(self._slices[key]))
        return self._slices[key]

    def slice_components(self, components: Collection[Component]) -> Slice:
        """Return the slice of `components`. It is exact, except that the other components may stop time."""
        automata = tuple(sorted(index for component in components for index in component.automata))
        variables = frozenset().union(*(component.variables | component.constants for component in components))
        return self.get_slice(automata, variables)

    def _get_network(self, network_slice: Slice | None) -> Network:
        if network_slice is not None and id(network_slice) not in self._slice_ids:
            raise CertificateError("the slice is not one of this network")
        return self.network if network_slice is None else network_slice.network

    def check_invariant(
        self,
        network_slice: Slice | None,
        invariant: Invariant,
        bad: Formula,
        budget: Budget,
        certify: bool = False,
    ) -> Proof:
        """Prove `bad` unreachable by an inductive `invariant` of the slice, or of the network if that is None."""
        network = self._get_network(network_slice)
        weakened = bad if network_slice is None else network_slice.weaken_formula(bad)
        hybrid_invariant.check_invariant(network, invariant, weakened, budget)
        certificate = hybrid_invariant.format_certificate(network, invariant, weakened) if certify else ""
        return Proof(_CONSTRUCTOR_KEY, self._id, frozenset(_iter_disjuncts(bad)), certificate=certificate)

    def check_reachable_set(self, network_slice: Slice, states: Formula, budget: Budget) -> Proof:
        """Prove that the network stays within `states`, an inductive invariant of the slice."""
        hybrid_invariant.check_invariant(self._get_network(network_slice), states, FALSE, budget)
        return Proof(_CONSTRUCTOR_KEY, self._id, invariant=network_slice.lift_formula(states))

    def check_exclusion(self, proofs: Sequence[Proof], bad: Formula, budget: Budget) -> Proof | None:
        """Prove `bad` unreachable, or return None if it intersects the conjunction of the invariants of `proofs`."""
        self._require_own_proofs(proofs)
        for proof in proofs:
            if proof not in self._invariant_symbols:
                self._invariant_symbols[proof] = self._solver.define_set(proof.invariant)
        symbols = [self._invariant_symbols[proof] for proof in proofs]
        if bad != FALSE and self._solver.find_common_state(symbols, bad, budget) is not None:
            return None
        return Proof(_CONSTRUCTOR_KEY, self._id, frozenset(_iter_disjuncts(bad)))

    def _require_own_proofs(self, proofs: Iterable[Proof]) -> None:
        if not all(type(proof) is Proof and proof.checker_id == self._id for proof in proofs):
            raise CertificateError("a proof is not one of this network")

    def require_unreachable(self, bad: Formula, proofs: Collection[Proof]) -> None:
        """Raise CertificateError unless one of `proofs` excludes each disjunct of `bad`."""
        self._require_own_proofs(proofs)
        uncovered = set(_iter_disjuncts(bad))
        for proof in proofs:
            uncovered = set() if TRUE in proof.excluded else uncovered - proof.excluded
        if uncovered:
            raise CertificateError("the proofs do not cover the bad states")

    def conclude_safe(self, name: str, proofs: Collection[Proof], engine: str) -> PropertyResult:
        """Return `safe` for the property or obligation `name`. Raises CertificateError."""
        self.require_unreachable(self._bad_states[name], proofs)
        self._proved.add(name)
        certificate = "(reset)\n".join(dict.fromkeys(proof.certificate for proof in proofs if proof.certificate))
        return PropertyResult(name, Verdict.SAFE, engine=engine, certificate=certificate)

    def reduce_time_progress(self, budget: Budget) -> Mapping[str, ProgressObligation] | PropertyResult:
        """Return the obligations that imply `keeps_running`, or its result if the initial states do not allow it."""
        if result := check_initial_states(self.network, budget):
            return result
        self._obligations = compute_obligations(self.slicer, self.components, budget)
        self._bad_states |= {name: obligation.bad for name, obligation in self._obligations.items()}
        return dict(self._obligations)

    def check_progress_runs(
        self, component: Component, runs: Iterable[ProgressRun], proof: Proof, budget: Budget
    ) -> None:
        """Discharge the timelock obligations of `component`: each candidate within `proof`'s invariant has a run."""
        obligations = {
            name: obligation.bad
            for name, obligation in (self._obligations or {}).items()
            if obligation.component is component and not obligation.error_message
        }
        component_slice = self.slice_components([component])
        progress_states = make_or(
            make_and([*(InMode(index, frozenset([mode])) for index, mode in enumerate(location)), *constraints])
            for run in runs
            for location, constraints in iter_progress_regions(component_slice.network, run, budget)
        )
        uncovered = [make_or(obligations.values()), negate_formula(component_slice.lift_formula(progress_states))]
        if not self.check_exclusion([proof], make_and(uncovered), budget):
            raise CertificateError("a reachable timelock candidate has no progress run")
        self._proved.update(obligations)

    def conclude_time_progress(self, engine: str, certificate: str) -> PropertyResult:
        """Return `safe` for `keeps_running`. Raises CertificateError unless each obligation is discharged."""
        if self._obligations is None or not self._proved.issuperset(self._obligations):
            raise CertificateError(f"an obligation of {KEEPS_RUNNING} is not proved")
        self._proved.add(KEEPS_RUNNING)
        return PropertyResult(KEEPS_RUNNING, Verdict.SAFE, engine=engine, certificate=certificate)

    def confirm_result(self, result: PropertyResult) -> PropertyResult:
        """Return `result`, or `unknown` if it is a `safe` that this checker has not concluded."""
        is_proved = result.name in self._proved or (self.path_checker and result.name in self.path_checker._proved)
        if result.verdict is Verdict.SAFE and not is_proved:
            return PropertyResult(result.name, Verdict.UNKNOWN, note="the kernel rejected a `safe` that has no proof")
        return result
