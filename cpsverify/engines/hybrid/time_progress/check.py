"""Decides `keeps_running` from the results for the kernel's obligations, and searches for progress runs."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from cpsverify.arithmetic.polyhedra import Polyhedron, intersect_formula
from cpsverify.engines.hybrid.decomposition import Decomposition
from cpsverify.engines.hybrid.forward.reachability import compute_path_image, to_mode_tests
from cpsverify.engines.hybrid.subgoals import UNDECIDED_NOTE, format_bounded_note
from cpsverify.engines.hybrid.trace.completion import complete_run, make_equalities
from cpsverify.engines.interface import Messages
from cpsverify.kernel.errors import CertificateError
from cpsverify.kernel.offline.hybrid_trace import Run
from cpsverify.kernel.offline.time_progress.obligations import ProgressObligation
from cpsverify.model.linear import FALSE, Formula, make_and, make_or, substitute_location
from cpsverify.model.network import TIME, Location, Network
from cpsverify.model.results import KEEPS_RUNNING, PropertyResult, State, Trace, Verdict, combine_verdicts
from cpsverify.semantics.components import Component
from cpsverify.util.budget import Budget, BudgetExceededError
lazy from cpsverify.engines.hybrid.query import get_location
lazy from cpsverify.engines.hybrid.time_progress.divergence_search import DivergenceSearch, Point
lazy from cpsverify.engines.hybrid.time_progress.ranking_function import prove_time_bounded

_make_result = partial(PropertyResult, KEEPS_RUNNING)

_TIMELOCK_CHECK_WORK = 5000


def check_with_time_progress(
    decomposition: Decomposition, decide_with: Callable[[Mapping[str, Formula]], Messages], budget: Budget
) -> Messages:
    """`decide_with` decides the network's properties together with the bad states that it is given by name."""
    obligations = decomposition.checker.reduce_time_progress(budget)
    if isinstance(obligations, PropertyResult):
        yield obligations
        yield from decide_with({})
        return
    progress, blocked = _ProgressResults(decomposition, obligations, budget), None
    if not obligations:
        yield progress.combine_results()
    for message in decide_with({name: obligation.bad for name, obligation in obligations.items()}):
        if isinstance(message, str) or message.name not in obligations:
            yield message
        elif not blocked and (blocked := progress.record_result(message)):
            yield blocked
    if obligations and not blocked:
        yield progress.combine_results()


def _is_timelocked(network: Network, location: Location, point: Point, budget: Budget) -> bool:
    return DivergenceSearch(network, budget).is_timelocked(location, point)


class _ProgressResults:
    def __init__(
        self, decomposition: Decomposition, obligations: Mapping[str, ProgressObligation], budget: Budget
    ) -> None:
        self._decomposition, self._network, self._budget = decomposition, decomposition.network, budget
        self.obligations = obligations
        self._results: dict[str, PropertyResult] = {}

    def record_result(self, result: PropertyResult) -> PropertyResult | None:
        """Record an obligation's `result`. Return `blocked` if a quick check confirms the violation."""
        self._results[result.name] = result
        obligation = self.obligations[result.name]
        if result.verdict is not Verdict.UNSAFE or not result.trace:
            return None
        if obligation.error_message:
            return _make_result(Verdict.BLOCKED, result.trace, obligation.error_message, result.engine)
        final_state, component_network = (
            result.trace[-1],
            self._decomposition.slice_components([obligation.component]).network,
        )
        assert isinstance(final_state, State)
        location = get_location(component_network, final_state)
        point = {TIME: final_state.time, **{name: final_state.values[name] for name in component_network.variables}}
        for prove_timelock in (_is_timelocked, prove_time_bounded):
            with suppress(BudgetExceededError):
                if prove_timelock(
                    component_network, location, point, self._budget.create_child(work=_TIMELOCK_CHECK_WORK)
                ):
                    return self._make_timelock_result(result.trace, result.engine)
        return None

    def _make_timelock_result(self, trace: Trace, engine: str) -> PropertyResult:
        goal = "lets time grow without bound" if self._network.horizon is None else "gets to the horizon"
        return _make_result(Verdict.BLOCKED, trace, f"time stops: from the last state no run {goal}", engine)

    def combine_results(self) -> PropertyResult:
        missing = _make_result(Verdict.UNKNOWN, note=UNDECIDED_NOTE)
        by_name = {name: self._results.get(name, missing) for name in self.obligations}
        violated_components = {
            self.obligations[name].component: None for name in by_name if by_name[name].verdict is Verdict.UNSAFE
        }
        results = [result for name, result in by_name.items() if result.verdict is not Verdict.UNSAFE]
        for component in violated_components:
            try:
                results.append(self._search_divergence(component))
            except CertificateError as error:
                results.append(_make_result(Verdict.UNKNOWN, note=f"the evidence of escapes did not check: {error}"))
            except BudgetExceededError as error:
                self._budget.charge_work(0)
                results.append(_make_result(Verdict.UNKNOWN, note=str(error)))
            if results[-1].verdict is Verdict.BLOCKED:
                break
        verdict = combine_verdicts(result.verdict for result in results)
        worst_result = next((result for result in results if result.verdict is verdict), _make_result(verdict))
        engine = worst_result.engine or "progress"
        certificate = "\n(reset)\n".join(dict.fromkeys(result.certificate for result in results if result.certificate))
        if verdict is not Verdict.SAFE:
            return replace(worst_result, name=KEEPS_RUNNING, engine=engine, certificate=certificate)
        try:
            return self._decomposition.checker.conclude_time_progress(engine, certificate)
        except CertificateError as error:
            return _make_result(Verdict.UNKNOWN, note=f"the evidence of {engine} did not check: {error}")

    def _search_divergence(self, component: Component) -> PropertyResult:
        decomposition, budget = self._decomposition, self._budget
        component_slice = decomposition.slice_components([component])
        candidates = component_slice.weaken_formula(
            make_or(
                obligation.bad
                for obligation in self.obligations.values()
                if obligation.component is component and not obligation.error_message
            )
        )
        search = decomposition.get_forward_search(component_slice, [candidates])
        divergence = DivergenceSearch(component_slice.network, budget)

        def find_timelocked_point(location: Location, regions: list[Polyhedron]) -> Point | None:
            candidate_regions = (
                candidate
                for region in regions
                for candidate in intersect_formula(region, substitute_location(candidates, location), budget)
            )
            return next(
                filter(
                    None, (divergence.find_timelocked_point(location, candidate) for candidate in candidate_regions)
                ),
                None,
            )

        for node in search.reachability.iter_nodes(budget):
            if find_timelocked_point(node.location, [node.region]):
                # The node's region is extrapolated, but a trace needs exact values.
                point = find_timelocked_point(
                    node.location, compute_path_image(search.reachability.semantics, node.build_path(), budget)
                )
                bad = (
                    component_slice.lift_formula(make_and([*to_mode_tests(node.location), *make_equalities(point)]))
                    if point
                    else FALSE
                )
                run = complete_run(decomposition, [component], node.build_path(), bad, budget)
                if isinstance(run, Run):
                    return self._make_timelock_result(run.states, "escapes")
                return _make_result(
                    Verdict.UNKNOWN, note="inconclusive: a timelock was not confirmed in the full network"
                )
        if proof := decomposition.prove_reachable_set(search, budget):
            decomposition.checker.check_progress_runs(component, divergence.runs, proof, budget)
            return _make_result(Verdict.SAFE, engine="escapes")
        return _make_result(Verdict.BOUNDED, note=format_bounded_note(decomposition.jumps), engine="escapes")
