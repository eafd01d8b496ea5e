"""Searches for a certificate for one instance of an obligation. Nothing here is trusted: the kernel checks it."""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from functools import cache, partial
from itertools import islice

from cpsverify.arithmetic.polynomial import Polynomial
from cpsverify.kernel.errors import CertificateError
from cpsverify.kernel.parametric.arguments import (
    Counterexample,
    Definedness,
    InitialStates,
    Invariant,
    check_argument,
    freeze_automata,
)
from cpsverify.kernel.parametric.checker import Certificate
from cpsverify.kernel.parametric.escapes import Escape
from cpsverify.kernel.parametric.farkas import ConditionCollector
from cpsverify.kernel.parametric.obligations import Obligation, ObligationKind, ObligationVerdict
from cpsverify.kernel.parametric.reachability import BadStates, InvariantGraph, encode_paths
from cpsverify.kernel.parametric.subnetwork import ConstraintOrigin, Subnetwork
from cpsverify.kernel.parametric.subnetwork_builder import SubnetworkBuilder
from cpsverify.lowering.symbolic.query import InstanceIndex, ParameterValues
from cpsverify.model.linear import to_primed
from cpsverify.parametric.runtime.compiled_proof import CompiledProof
from cpsverify.parametric.runtime.proof_cache import ProofCache
from cpsverify.parametric.search.certification import build_certificate, create_oracle
from cpsverify.parametric.search.exploration import AbstractPath, Explorer, Precision
from cpsverify.parametric.search.generalization import generalize_trees
from cpsverify.parametric.search.progress_strategy import StrategyPlanner
from cpsverify.parametric.search.support_bounds import SupportBoundSearch, find_direction
from cpsverify.parametric.search.timelocks import confirm_timelock
from cpsverify.parametric.search.views.prover import ViewProver
from cpsverify.util.budget import Budget, BudgetExceededError
lazy from cpsverify.parametric.search.envelopes import EnvelopeProver

_MAX_UNCONSTRAINED_START_ATTEMPTS = 3
_MAX_INTERMEDIATE_SLICES = 3
_MAX_ESCAPE_ROUNDS = 8
_FIRST_FORWARD_WORK = 250
# Support bounds are tried for a variable with this many parametric rate bounds, or after this many other proofs.
_MIN_RATE_COUNT, _MIN_PROOF_COUNT = 8, 8
_MAX_SUPPORT_BOUND_WORK, _MAX_SUPPORT_BOUND_FAILURES = 300, 2


class Prover:
    """Caches the constraints that all proofs of an obligation have needed, as the next search's initial precision."""

    def __init__(self, cache: ProofCache) -> None:
        self.cache = cache
        self.precision_hints: dict[tuple[int, int], set[ConstraintOrigin]] = {}
        self.unconstrained_start_failures: Counter[int] = Counter()
        self.support_bound_failures: Counter[int] = Counter()
        self._view_provers: dict[int, ViewProver] = {}
        self._envelope_provers: dict[int, EnvelopeProver] = {}

    def prove_instance(
        self, obligation_index: int, values: ParameterValues, index: InstanceIndex, budget: Budget
    ) -> CompiledProof:
        """Return a checked proof for the instance `index` of the obligation.

        Raises BudgetExceededError if it finds none, CertificateError if the kernel rejects the one that it finds, and
        InputError if the model is undefined at `values`.
        """
        obligation = self.cache.obligations[obligation_index]
        if not obligation.query.template.is_linear and obligation.kind is not ObligationKind.DEFINED:
            return self._prove_nonlinear_instance(obligation_index, values, index, budget)
        if obligation.kind in (ObligationKind.DEFINED, ObligationKind.INITIAL_STATES):
            prover = _ObligationProver(self, obligation, values, index, budget)
            return self.cache.check_certificate(prover.build_certificate(prover.find_argument()))
        return self.cache.check_certificate(self._find_certificate(obligation, values, index, budget))

    def find_hub_violation(
        self, obligation_index: int, values: ParameterValues, index: InstanceIndex, budget: Budget
    ) -> CompiledProof | None:
        views = self._get_view_prover(self.cache.obligations[obligation_index])
        certificate = views.find_counterexample(values, index, budget) if self.cache.query.template.is_linear else None
        return certificate and self.cache.check_certificate(certificate)

    def _get_view_prover(self, obligation: Obligation) -> ViewProver:
        if obligation.index not in self._view_provers:
            self._view_provers[obligation.index] = ViewProver(obligation)
        return self._view_provers[obligation.index]

    def _find_certificate(
        self, obligation: Obligation, values: ParameterValues, index: InstanceIndex, budget: Budget
    ) -> Certificate:
        """Prefer an argument over views, which holds for more sizes and start modes than one over a product."""
        views = self._get_view_prover(obligation)
        get_inconclusive_verdicts = cache(partial(self._get_inconclusive_verdicts, values))
        if certificate := views.find_certificate(values, index, get_inconclusive_verdicts, budget):
            return certificate
        argument: object = None
        prover = _ObligationProver(self, obligation, values, index, budget)
        if views.may_search_backward():
            if not views.prefers_backward:
                argument = prover.find_argument_within(_FIRST_FORWARD_WORK)
            if argument is None and (certificate := views.search_backward(values, index, budget)):
                return certificate
        match argument := argument or prover.find_argument():
            case Invariant(unconstrained_start=False):
                certificate = views.widen_invariant(values, index, budget)
            case Counterexample(automata) if prover.is_partial_violation(automata) and get_inconclusive_verdicts():
                certificate = views.find_full_counterexample(values, index, get_inconclusive_verdicts(), budget)
                argument = None if certificate else prover.search_full_network(automata)
        return certificate or prover.build_certificate(argument)

    def _prove_nonlinear_instance(
        self, obligation_index: int, values: ParameterValues, index: InstanceIndex, budget: Budget
    ) -> CompiledProof:
        obligation = self.cache.obligations[obligation_index]
        argument: object = None
        if obligation.kind is ObligationKind.INITIAL_STATES:
            with suppress(BudgetExceededError):
                argument = _ObligationProver(self, obligation, values, index, budget).find_argument()
        if argument is None:
            if obligation_index not in self._envelope_provers:
                self._envelope_provers[obligation_index] = EnvelopeProver(obligation)
            argument = self._envelope_provers[obligation_index].find_argument(values, index, budget)
        builder = SubnetworkBuilder(obligation, values, index)
        certificate = build_certificate(builder, argument, index, values, create_oracle(builder, budget), budget)
        return self.cache.check_certificate(certificate)

    def _get_inconclusive_verdicts(self, values: ParameterValues) -> tuple[ObligationVerdict, ...]:
        return self.cache.evaluate_obligations(values, skips_properties=True).get_inconclusive_verdicts()


class _ObligationProver:
    def __init__(
        self, prover: Prover, obligation: Obligation, values: ParameterValues, index: InstanceIndex, budget: Budget
    ) -> None:
        self._prover = prover
        self._obligation = obligation
        self._values, self._index = values, index
        self._budget = budget
        self._builder = SubnetworkBuilder(obligation, values, index)
        self._oracle = create_oracle(self._builder, budget)

    def build_certificate(self, argument: object) -> Certificate:
        try:
            return build_certificate(self._builder, argument, self._index, self._values, self._oracle, self._budget)
        except CertificateError as error:
            if isinstance(argument, Counterexample):  # It may be a run at the rounded values only.
                raise BudgetExceededError(str(error)) from error
            raise

    def is_partial_violation(self, automata: Collection[int]) -> bool:
        return self._obligation.kind is ObligationKind.PROPERTY and not self._builder.is_full_network(automata)

    def find_argument_within(self, work: float) -> object:
        """Return None if `find_argument` needs more than `work`."""
        reserve = max(self._budget.work - work, 0)
        self._budget.work = min(self._budget.work, work)
        try:
            return self.find_argument()
        except BudgetExceededError:
            if self._budget.work >= 0:
                raise
            return None
        finally:
            self._budget.work += reserve

    def find_argument(self) -> object:
        match self._obligation.kind:
            case ObligationKind.DEFINED:
                return Definedness()
            case ObligationKind.INITIAL_STATES:
                return self._decide_initial_states()
            case ObligationKind.TIME_PROGRESS:
                return self._decide_time_progress()
        automata = self._builder.get_referenced_automata(self._builder.bad_support)
        return self._bound_direction(automata) or self._search_slices(automata)

    def _bound_direction(self, automata: set[int]) -> Invariant | Counterexample | None:
        """Try bounds by support functions, where exact polyhedra would need a proof for each order of many rates."""
        builder, index, failures = self._builder, self._obligation.index, self._prover.support_bound_failures
        if failures[index] >= _MAX_SUPPORT_BOUND_FAILURES or not automata:
            return None
        subnetwork = builder.build_subnetwork(automata)
        if (bad := find_direction(builder, subnetwork)) is None:
            return None
        flows = {
            constraint
            for automaton in subnetwork.automata.values()
            for mode in automaton.modes
            for constraint in mode.flow
        }
        rate = to_primed(bad.terms[-1][0])
        rate_count = sum(isinstance(flow.bound, Polynomial) and rate in dict(flow.terms) for flow in flows)
        proof_count = self._prover.cache.proof_indexes[index].count
        # Between several automata, refinement often finds far shorter proofs, so it supplies the first ones.
        has_many_rates = rate_count >= _MIN_RATE_COUNT and len(automata) == 1
        if not has_many_rates and proof_count < _MIN_PROOF_COUNT:
            return None
        try:
            budget = self._budget.create_child(work=_MAX_SUPPORT_BOUND_WORK)
            result = SupportBoundSearch(builder, subnetwork, bad, self._oracle, budget).find_invariant()
        except BudgetExceededError:
            failures[index] += 1
            return None
        failures[index] -= 1
        if not isinstance(result, AbstractPath):
            return Invariant(tuple(sorted(automata)), False, result, {})
        if builder.find_dependencies(automata):
            return None
        return Counterexample(tuple(sorted(automata)), (), result.paths, result.bad_disjunct or ())

    def _decide_initial_states(self) -> InitialStates:
        for verdict in (ObligationVerdict.HOLDS, ObligationVerdict.NO_INITIAL_STATE, ObligationVerdict.FAILS):
            with suppress(CertificateError):
                check_argument(self._builder, InitialStates(verdict), ConditionCollector(self._oracle), self._budget)
                return InitialStates(verdict)
        raise BudgetExceededError("the initial states are undetermined at these values")

    def _decide_time_progress(self) -> Invariant | Counterexample:
        builder = self._builder
        result = self._prove_with_unconstrained_start() or self._search_slices(builder.cluster_indices)
        escapes: list[Escape] = []
        for _ in range(_MAX_ESCAPE_ROUNDS):
            if isinstance(result, Invariant):
                return result
            subnetwork, disjunct = builder.build_subnetwork(result.automata), result.bad_disjunct
            run = AbstractPath(freeze_automata(subnetwork, result.frozen).components, result.paths, disjunct)
            _, modes = encode_paths(run.components, run.paths, disjunct)
            if StrategyPlanner(builder, subnetwork, self._oracle, self._budget).check_model_error(modes, disjunct):
                return result
            if confirmed := confirm_timelock(subnetwork, run, escapes, self._oracle, self._budget):
                return result._replace(bad_disjunct=confirmed[0], timelock=confirmed[1])
            try:
                result = self._search_subnetwork(result.automata, escapes=tuple(escapes))
            except CertificateError:  # The model has no horizon, or the kernel accepts no escape of these automata.
                break
        raise BudgetExceededError(f"time divergence is not proved for obligation {self._obligation.index}")

    def _prove_with_unconstrained_start(self) -> Invariant | None:
        """Return one invariant for all start modes, if no bad state is reachable even from arbitrary states."""
        builder, failures = self._builder, self._prover.unconstrained_start_failures
        templates = (builder.get_template(index) for index in builder.cluster_indices)
        if failures[self._obligation.index] >= _MAX_UNCONSTRAINED_START_ATTEMPTS or all(
            isinstance(template.start, tuple) for template in templates
        ):
            return None
        failures[self._obligation.index] += 1
        if not isinstance(
            result := self._search_subnetwork(builder.cluster_indices, unconstrained_start=True), Invariant
        ):
            return None
        failures[self._obligation.index] = -_MAX_UNCONSTRAINED_START_ATTEMPTS
        return result

    def _search_slices(self, initial_automata: Collection[int]) -> Invariant | Counterexample:
        """Return an invariant of the smallest slice that has one, or a counterexample of the largest."""
        slices = self._builder.iter_slices(set(initial_automata))
        for automata in islice(slices, _MAX_INTERMEDIATE_SLICES):
            if isinstance(result := self._search_subnetwork(automata), Invariant):
                return result
        if not (remaining_slices := list(slices)):
            return result
        return self._search_superset(automata, remaining_slices[-1])

    def search_full_network(self, automata: Collection[int]) -> Invariant | Counterexample:
        """Decide whether a counterexample of `automata` is one of the network, which may block before its end."""
        return self._search_superset(set(automata), self._builder.get_all_automata())

    def _search_superset(self, automata: set[int], superset: set[int]) -> Invariant | Counterexample:
        """A counterexample seldom needs jumps of the added automata, and the search is faster without them."""
        result = self._search_subnetwork(superset, frozen=tuple(sorted(superset - automata)))
        return self._search_subnetwork(superset) if isinstance(result, Invariant) and superset != automata else result

    def _search_subnetwork(
        self,
        automata: Collection[int],
        frozen: tuple[int, ...] = (),
        unconstrained_start: bool = False,
        escapes: tuple[Escape, ...] = (),
    ) -> Invariant | Counterexample:
        builder, automata = self._builder, tuple(sorted(automata))
        subnetwork = freeze_automata(builder.build_subnetwork(automata, unconstrained_start), frozen)
        get_bad_states: BadStates = builder.get_bad_states
        strategies = {}
        if self._obligation.kind is ObligationKind.TIME_PROGRESS:
            planner = StrategyPlanner(builder, subnetwork, self._oracle, self._budget)
            planner.add_escapes(escapes)
            get_bad_states, strategies = planner.get_bad_states, planner.strategies
        hints = {} if frozen or unconstrained_start else self._prover.precision_hints
        result = self._explore_subnetwork(subnetwork, get_bad_states, hints)
        if isinstance(result, AbstractPath):
            return Counterexample(automata, frozen, result.paths, result.bad_disjunct or ())
        return Invariant(automata, unconstrained_start, result, strategies, escapes)

    def _explore_subnetwork(
        self, subnetwork: Subnetwork, get_bad_states: BadStates, hints: dict[tuple[int, int], set[ConstraintOrigin]]
    ) -> list[InvariantGraph] | AbstractPath:
        key = self._obligation.index, len(subnetwork.automata)
        precision = Precision(set(hints.get(key, ())))
        explorer = Explorer(subnetwork.components, get_bad_states, self._oracle, self._budget)
        if isinstance(result := explorer.refine_abstraction(precision, subnetwork.horizon is not None), AbstractPath):
            return result
        hints[key] = hints.get(key, precision.constraints) & precision.constraints
        return generalize_trees(result, get_bad_states, precision, self._oracle)
