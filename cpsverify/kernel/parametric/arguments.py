"""The kinds of argument that decide an obligation, and the check of each.

A check returns the obligation's verdict, which holds wherever the builder's guards and the collector's conditions do,
or it raises CertificateError. It states facts about parameters only through those two.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

from cpsverify.kernel.compositional.checkers import COMPOSITIONAL_CHECKERS
from cpsverify.kernel.parametric.escapes import Escape
from cpsverify.kernel.parametric.exits import ProgressStrategy
from cpsverify.kernel.parametric.farkas import ConditionCollector, require
from cpsverify.kernel.parametric.obligations import ObligationKind, ObligationVerdict
from cpsverify.kernel.parametric.reachability import BadStates, InvariantGraph, check_reachable, check_unreachable
from cpsverify.kernel.parametric.subnetwork import Disjunct, Subnetwork, split_equalities, to_dnf
from cpsverify.kernel.parametric.subnetwork_builder import SubnetworkBuilder
from cpsverify.kernel.parametric.time_progress import TimeProgressChecker
from cpsverify.kernel.parametric.timelocks import Timelock, check_timelock
from cpsverify.lowering.symbolic.evaluator import SymbolicIndex
from cpsverify.model.errors import InputError
from cpsverify.model.linear import EQ, LE, And, LinearConstraint, negate_constraint
from cpsverify.model.network import Location
from cpsverify.semantics.slicing import compute_support
from cpsverify.util.budget import Budget
lazy from cpsverify.kernel.envelopes.arguments import check_envelopes
lazy from cpsverify.kernel.envelopes.symbolic_bounds import BoundArithmetic
lazy from cpsverify.kernel.envelopes.tubes import Precision

_MAX_BANDS = 256


class Definedness(NamedTuple):
    """The derived values and the horizon can be evaluated. The check raises InputError if they cannot."""


class InitialStates(NamedTuple):
    """HOLDS: initial states exist, and all satisfy the invariants. FAILS: one does not. NO_INITIAL_STATE: none does."""

    verdict: ObligationVerdict


class Invariant(NamedTuple):
    """`graphs` exclude the bad states from the subnetwork of `automata`.

    `strategies` and `escapes` are for time progress.
    """

    automata: tuple[int, ...]
    unconstrained_start: bool
    graphs: Sequence[InvariantGraph]
    strategies: Mapping[Location, ProgressStrategy]
    escapes: tuple[Escape, ...] = ()


class Counterexample(NamedTuple):
    """A run of `automata`, in which the `frozen` ones do not jump, follows `paths` into `bad_disjunct`.

    For time progress, `timelock` holds from there. Without one, the claim is an empty flow or `set`.
    """

    automata: tuple[int, ...]
    frozen: tuple[int, ...]
    paths: Sequence[Sequence[int]]
    bad_disjunct: Disjunct
    timelock: Timelock | None = None


class Envelopes(NamedTuple):
    """Closed-form bounds on differential equations exclude the bad states. The fields set their precision."""

    band_count: int
    prunes: bool
    is_timed: bool


def _check_envelopes(
    builder: SubnetworkBuilder, argument: Envelopes, collector: ConditionCollector, _: Budget
) -> ObligationVerdict:
    require(argument.band_count in range(1, _MAX_BANDS), f"the number of bands is not from 1 to {_MAX_BANDS - 1}")
    arithmetic = BoundArithmetic(builder.evaluator, collector.oracle.get_sign)
    check_envelopes(builder, arithmetic, Precision(argument.band_count, argument.prunes), argument.is_timed)
    collector.add_conditions(list(arithmetic.conditions))
    return ObligationVerdict.HOLDS


def _check_definedness(builder: SubnetworkBuilder, *_: object) -> ObligationVerdict:
    require(builder.obligation.kind is ObligationKind.DEFINED, "the obligation is not about derived values")
    evaluator, horizon = builder.evaluator, builder.get_horizon()
    index = next((value for value in evaluator.scope.values() if isinstance(value, SymbolicIndex)), None)
    for derived in (evaluator.template.derived[name] for name in builder.obligation.names):
        for array_name in derived.over:
            difference = evaluator.get_array_length(array_name).term - evaluator.get_array_length(derived.name).term
            if not evaluator.decide_condition(EQ, difference):
                message = f"the arrays {', '.join(derived.over)} differ in length; give them one size"
                raise InputError(message, derived.location)
        evaluator.evaluate_derived(derived, index)
    if horizon is not None and not evaluator.decide_condition(LE, horizon):
        raise InputError("the horizon is negative; make it 0 or more", evaluator.template.location)
    return ObligationVerdict.HOLDS


def _check_initial_states(
    builder: SubnetworkBuilder, argument: InitialStates, collector: ConditionCollector, budget: Budget
) -> ObligationVerdict:
    builder.omit_jumps()
    members = builder.cluster_indices
    member_modes = [mode for index in members for mode in builder.get_automaton(index).automaton.modes]
    support = compute_support(constraint for mode in member_modes for constraint in mode.invariant)
    subnetwork = builder.build_subnetwork({*members, *builder.get_referenced_automata(support)})
    starts: list[tuple[Disjunct, list[LinearConstraint]]] = []
    for location in product(*(automaton.start for automaton in subnetwork.automata.values())):
        budget.charge_work()
        modes = dict(zip(subnetwork.automata, location, strict=True))
        active_modes = [subnetwork.automata[index].modes[modes[index]] for index in members]
        invariant = split_equalities(constraint for mode in active_modes for constraint in mode.invariant)
        starts += [(disjunct, invariant) for disjunct in to_dnf(And(subnetwork.initially), modes)]
    violations = [[*start, *negate_constraint(constraint)] for start, invariant in starts for constraint in invariant]
    verdict = ObligationVerdict(argument.verdict)
    if verdict is ObligationVerdict.HOLDS:
        is_valid = all(map(collector.check_infeasible, violations))
        is_valid = is_valid and any(collector.check_feasible(start) for start, _ in starts)
    elif verdict is ObligationVerdict.NO_INITIAL_STATE:
        is_valid = all(collector.check_infeasible([*start, *invariant]) for start, invariant in starts)
    else:
        is_valid = verdict is ObligationVerdict.FAILS and any(map(collector.check_feasible, violations))
    require(is_valid, f"the verdict {verdict.name} on the initial states is not confirmed")
    return verdict


def _check_invariant(
    builder: SubnetworkBuilder, argument: Invariant, collector: ConditionCollector, budget: Budget
) -> ObligationVerdict:
    subnetwork = builder.build_subnetwork(argument.automata, argument.unconstrained_start)
    if builder.obligation.kind is ObligationKind.PROPERTY:
        get_bad_states: BadStates = builder.get_bad_states
    else:
        checker = TimeProgressChecker(builder, subnetwork, argument.strategies, collector, budget)
        checker.add_escapes(argument.escapes)
        get_bad_states = checker.get_bad_states
    check_unreachable(subnetwork.components, argument.graphs, get_bad_states, collector)
    return ObligationVerdict.HOLDS


def _check_counterexample(
    builder: SubnetworkBuilder, argument: Counterexample, collector: ConditionCollector, budget: Budget
) -> ObligationVerdict:
    automata, disjunct = set(argument.automata), argument.bad_disjunct
    require(not builder.find_dependencies(automata), "other automata can affect the counterexample")
    subnetwork, is_full_network = builder.build_subnetwork(automata), builder.is_full_network(automata)
    modes = check_reachable(freeze_automata(subnetwork, argument.frozen), argument.paths, disjunct, collector)
    if builder.obligation.kind is ObligationKind.PROPERTY:
        is_bad = subnetwork.contains_support(builder.bad_support) and disjunct in builder.get_bad_states(modes)
        require(is_bad, "the counterexample does not end in a bad state")
    else:
        checker = TimeProgressChecker(builder, subnetwork, {}, collector, budget)
        if argument.timelock is None:
            require(checker.check_model_error(modes, disjunct), "the counterexample reaches no empty flow or `set`")
            return ObligationVerdict.EMPTY_STEP if is_full_network else ObligationVerdict.EMPTY_STEP_IN_SUBNETWORK
        check_timelock(subnetwork, modes, disjunct, argument.timelock, collector)
    return ObligationVerdict.FAILS if is_full_network else ObligationVerdict.FAILS_IN_SUBNETWORK


def freeze_automata(subnetwork: Subnetwork, indices: Collection[int]) -> Subnetwork:
    """Remove the jumps of the automata at `indices`. They keep their labels, so no run is added."""
    frozen = {index: replace(subnetwork.automata[index], jumps=()) for index in indices}
    return replace(subnetwork, automata={**subnetwork.automata, **frozen}) if frozen else subnetwork


ARGUMENT_CHECKERS: Mapping[type, Callable[[SubnetworkBuilder, Any, ConditionCollector, Budget], ObligationVerdict]] = {
    Definedness: _check_definedness,
    InitialStates: _check_initial_states,
    Invariant: _check_invariant,
    Counterexample: _check_counterexample,
    Envelopes: _check_envelopes,
    **COMPOSITIONAL_CHECKERS,
}
_NONLINEAR_ARGUMENTS = (Definedness, InitialStates, Envelopes)


def check_argument(
    builder: SubnetworkBuilder, argument: object, collector: ConditionCollector, budget: Budget
) -> ObligationVerdict:
    is_applicable = builder.evaluator.template.is_linear or type(argument) in _NONLINEAR_ARGUMENTS
    require(is_applicable, "the argument needs constant rates and linear constraints")
    return ARGUMENT_CHECKERS[type(argument)](builder, argument, collector, budget)
