"""Tries the kinds of argument over views for one obligation, and backs off from those that keep failing."""

from collections import Counter
from collections.abc import Callable, Container, Hashable, Sequence
from contextlib import suppress
from functools import partial
from itertools import product

from cpsverify.kernel.compositional.views import ViewNetwork
from cpsverify.kernel.errors import CertificateError
from cpsverify.kernel.parametric.checker import Certificate
from cpsverify.kernel.parametric.obligations import Obligation, ObligationKind, ObligationVerdict
from cpsverify.kernel.parametric.subnetwork import ConstraintOrigin
from cpsverify.kernel.parametric.subnetwork_builder import SubnetworkBuilder
from cpsverify.lowering.symbolic.generic_instances import UnsupportedFamilyError
from cpsverify.lowering.symbolic.query import InstanceIndex, ParameterValues
from cpsverify.parametric.runtime.proof_cache import MAX_SMALL_HUB_INSTANCES
from cpsverify.parametric.search.certification import build_certificate, create_oracle
from cpsverify.parametric.search.exploration import Precision, has_cost
from cpsverify.parametric.search.views.autonomy import find_family_counterexample
from cpsverify.parametric.search.views.backward import ReachableError
from cpsverify.parametric.search.views.invariants import find_cube_invariant
from cpsverify.parametric.search.views.members import get_member_sets, has_hub, has_quantifier, reads_arrays
from cpsverify.parametric.search.views.replicas import find_replicated_run, iter_witnesses
from cpsverify.util.budget import Budget, BudgetExceededError

_MAX_WORK, _MAX_WIDENING_WORK, _MAX_BACKWARD_WORK, _MAX_REPLICATED_WORK = 5000, 600, 2000, 1500

_MAX_FAILURES, _MAX_REPLICATED_FAILURES, _MAX_BACKWARD_FAILURES, _RETRY_PERIOD = 2, 4, 4, 8

_BACKWARD = "backward"


class ViewProver:
    """Finds certificates over views for one obligation. It backs off from a kind of view that keeps failing."""

    def __init__(self, obligation: Obligation) -> None:
        self._obligation = obligation
        member_sets = get_member_sets(obligation)
        self._member_sets = [
            members for members in member_sets if has_hub(obligation, members) or has_quantifier(obligation, members)
        ]
        self._needs_product = has_hub(obligation, member_sets[-1])
        is_named_first = obligation.kind is ObligationKind.PROPERTY and reads_arrays(obligation, member_sets[-1])
        anonymity = (False, True) if is_named_first else (True,)
        self._plans = list(product(self._member_sets, anonymity))
        self._precisions = {plan: set[ConstraintOrigin]() for plan in self._plans}
        automata = obligation.query.template.automata
        self._live_member_sets = [
            members
            for members in member_sets
            if not any(automata[name].index_ranges for name in members)
            and len({automata[name].start for name in members if not isinstance(automata[name].start, tuple)}) > 1
        ]
        self._plain_member_sets = [members for members in member_sets if members not in self._member_sets]
        self._widening_failures = 0
        self._failure_counts: Counter[Hashable] = Counter()

    def find_certificate(
        self,
        values: ParameterValues,
        index: InstanceIndex,
        get_inconclusive_verdicts: Callable[[], Container[ObligationVerdict]],
        budget: Budget,
    ) -> Certificate | None:
        """Return None if the views give no answer. Raises BudgetExceededError if no product of instances can either."""
        reachable = set[tuple[str, ...]]()
        for plan in self._plans:
            members, is_anonymous = plan
            if members in reachable or self._skip_attempt(plan, _MAX_FAILURES):
                continue
            precision = Precision(set(self._precisions[plan]))
            search = partial(find_cube_invariant, members=members, is_anonymous=is_anonymous, precision=precision)
            try:
                certificate: Certificate | None = self._certify_search(search, values, index, budget)
            except ReachableError:
                reachable.add(members)
            except BudgetExceededError as error:
                is_interrupted = not budget.get_remaining_seconds()
                self._failure_counts[plan] += not (is_interrupted or isinstance(error, UnsupportedFamilyError))
            else:
                self._precisions[plan] = {origin for origin in precision.constraints if not has_cost(origin)}
                self._failure_counts[plan] = -_MAX_FAILURES
                return certificate
        if self._member_sets and self._obligation.kind is ObligationKind.PROPERTY:
            if inconclusive := get_inconclusive_verdicts():
                certificate = self.find_full_counterexample(values, index, inconclusive, budget)
            else:
                certificate = self.find_counterexample(values, index, budget)
            if certificate:
                return certificate
        elif reachable and (certificate := self._find_replicated_run(self._member_sets[-1], values, index, budget)):
            return certificate
        if reachable and self._needs_product and self._count_instances(values, index) > MAX_SMALL_HUB_INSTANCES:
            raise BudgetExceededError("a bad state is reachable in the views, and no run confirms it")
        return None

    def _skip_attempt(self, key: Hashable, max_failures: int) -> bool:
        """After `max_failures`, return True for all but one in _RETRY_PERIOD attempts."""
        is_skipped = self._failure_counts[key] >= max_failures and self._failure_counts[key] % _RETRY_PERIOD != 0
        self._failure_counts[key] += is_skipped
        return is_skipped

    def widen_invariant(self, values: ParameterValues, index: InstanceIndex, budget: Budget) -> Certificate | None:
        """Try for cubes, which cover other start modes too. Precondition: the obligation holds at `values`."""
        member_sets = self._live_member_sets if self._widening_failures < _MAX_FAILURES else ()
        certificate = self._find_cubes(member_sets, values, index, budget, _MAX_WIDENING_WORK)
        self._widening_failures += -1 if certificate else 1
        return certificate

    @property
    def prefers_backward(self) -> bool:
        return self._failure_counts[_BACKWARD] < 0

    def may_search_backward(self) -> bool:
        return bool(self._plain_member_sets) and not self._skip_attempt(_BACKWARD, _MAX_BACKWARD_FAILURES)

    def search_backward(self, values: ParameterValues, index: InstanceIndex, budget: Budget) -> Certificate | None:
        """Try for cubes. A guard often ends this search at once, where a forward one unrolls a controller's loop."""
        certificate = self._find_cubes(self._plain_member_sets, values, index, budget, _MAX_BACKWARD_WORK)
        self._failure_counts[_BACKWARD] = -_RETRY_PERIOD if certificate else self._failure_counts[_BACKWARD] + 1
        return certificate

    def _find_cubes(
        self,
        member_sets: Sequence[tuple[str, ...]],
        values: ParameterValues,
        index: InstanceIndex,
        budget: Budget,
        max_work: int,
    ) -> Certificate | None:
        for members in member_sets:
            precision = Precision(set(self._precisions.get((members, False), ())))
            search = partial(find_cube_invariant, members=members, is_anonymous=False, precision=precision)
            with suppress(BudgetExceededError):
                certificate = self._certify_search(search, values, index, budget, max_work)
                self._precisions[members, False] = {origin for origin in precision.constraints if not has_cost(origin)}
                return certificate
        return None

    def _count_instances(self, values: ParameterValues, index: InstanceIndex) -> int:
        family = ViewNetwork(SubnetworkBuilder(self._obligation, values, index), self._member_sets[-1], True).evaluator
        return family.high - family.low + 1

    def find_counterexample(self, values: ParameterValues, index: InstanceIndex, budget: Budget) -> Certificate | None:
        if not self._member_sets:
            return None
        arguments = self._member_sets[-1], values, index, budget
        return self._find_counterexample(*arguments) or self._find_replicated_run(*arguments)

    def find_full_counterexample(
        self, values: ParameterValues, index: InstanceIndex, inconclusive: Container[ObligationVerdict], budget: Budget
    ) -> Certificate | None:
        """Return a counterexample that needs no time progress, and does not depend on the number of instances."""
        arguments = tuple(self._obligation.query.template.automata), values, index, budget
        is_initialized = ObligationVerdict.FAILS_IF_INITIALIZED not in inconclusive
        return (is_initialized and self._find_counterexample(*arguments)) or self._find_replicated_run(*arguments)

    def _find_replicated_run(
        self, members: tuple[str, ...], values: ParameterValues, index: InstanceIndex, budget: Budget
    ) -> Certificate | None:
        if self._skip_attempt(members, _MAX_REPLICATED_FAILURES):
            return None
        self._failure_counts[members] += 1
        with suppress(UnsupportedFamilyError, CertificateError):
            for witnesses in iter_witnesses(SubnetworkBuilder(self._obligation, values, index), members):
                with suppress(BudgetExceededError, CertificateError):
                    search = partial(find_replicated_run, members=members, witnesses=witnesses)
                    certificate = self._certify_search(search, values, index, budget, _MAX_REPLICATED_WORK)
                    self._failure_counts[members] = -_RETRY_PERIOD
                    return certificate
        return None

    def _find_counterexample(
        self, members: tuple[str, ...], values: ParameterValues, index: InstanceIndex, budget: Budget
    ) -> Certificate | None:
        search = partial(find_family_counterexample, members=members, values=values)
        with suppress(BudgetExceededError, CertificateError):
            return self._certify_search(search, values, index, budget)
        return None

    def _certify_search(
        self,
        search: Callable[..., object],
        values: ParameterValues,
        index: InstanceIndex,
        budget: Budget,
        max_work: int = _MAX_WORK,
    ) -> Certificate:
        """The certificate comes from a new builder, which has none of the guards that only the search needed."""
        budget.charge_work()
        builder, search_budget = SubnetworkBuilder(self._obligation, values, index), budget.create_child(work=max_work)
        search_oracle = create_oracle(builder, search_budget)
        argument = search(builder, oracle=search_oracle, budget=search_budget)
        builder = SubnetworkBuilder(self._obligation, values, index)
        oracle = create_oracle(builder, budget)
        oracle.reuse_answers(search_oracle)
        return build_certificate(builder, argument, index, values, oracle, budget)
