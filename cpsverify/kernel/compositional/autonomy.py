"""Checks a violation by the hub and a few named instances, while the others let time pass on their own."""

from collections.abc import Collection, Container, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

from cpsverify.arithmetic.polynomial import get_symbols
from cpsverify.kernel.compositional.arguments import quantify_conditions
from cpsverify.kernel.compositional.progress import FamilyProgressChecker, ModeStrategies
from cpsverify.kernel.compositional.views import ViewNetwork
from cpsverify.kernel.compositional.witnesses import (
    Witness,
    build_witness_network,
    get_start_array,
    has_other_instance,
    tests_instances_singly,
)
from cpsverify.kernel.parametric.farkas import ConditionCollector, require
from cpsverify.kernel.parametric.obligations import ObligationKind, ObligationVerdict
from cpsverify.kernel.parametric.reachability import check_reachable
from cpsverify.kernel.parametric.subnetwork import Disjunct, ModeMap, Subnetwork, to_dnf
from cpsverify.kernel.parametric.subnetwork_builder import SubnetworkBuilder
from cpsverify.lowering.evaluation import to_formula
from cpsverify.lowering.symbolic.generic_instances import (
    FOR_ALL_OTHERS,
    UNKNOWN,
    get_generic_indices,
)
from cpsverify.lowering.synchronization import is_broadcast
from cpsverify.model.linear import (
    FALSE,
    LE,
    And,
    Formula,
    InMode,
    LinearConstraint,
    get_conjuncts,
    make_and,
    make_or,
    map_atoms,
)
from cpsverify.model.network import TIME
from cpsverify.semantics.slicing import compute_support
from cpsverify.util.budget import Budget

NO_DELAY = LinearConstraint(((TIME, 1),), LE, 0)

OtherModes = Collection[tuple[int, int]]
"""The (generic automaton, mode) pairs in which the instances that are not named stay."""


class FamilyCounterexample(NamedTuple):
    """A run of the hub, the property's instances and the `witnesses` follows `paths` into `bad_disjunct`.

    The other instances let time pass on their own, by `strategies` for their start modes.
    If those are None, no time passes. If it `is_coupled`, the run relies on their staying in the modes of `strategies`.
    """

    members: tuple[str, ...]
    witnesses: tuple[Witness, ...]
    strategies: ModeStrategies | None
    paths: Sequence[Sequence[int]]
    bad_disjunct: Disjunct
    is_coupled: bool = False


def isolate_named_instances(network: ViewNetwork, other_modes: OtherModes = ()) -> tuple[Subnetwork, Formula]:
    """Return the automata of the smallest view with only the jumps that no other instance can prevent, and its bad set.

    Given `other_modes`, those include a universal guard that holds in all of them, and a broadcast that leaves none.
    """
    view, larger, automata = network.get_view(0), network.get_view(1), {}
    others = list(larger.automata.items())[network.fixed_size :]
    excluded_labels = {label for _, automaton in others for label in automaton.labels}
    if other_modes:
        network.evaluator.require_size(len(network.named) + 1)
        broadcasts = {label for label in excluded_labels if is_broadcast(label)}
        excluded_labels -= broadcasts - {
            jump.label
            for index, automaton in others
            for jump in automaton.jumps
            if (index, jump.source) in other_modes and (index, jump.target) not in other_modes
        }
    mode_lists = [[key for key in other_modes if key[0] == index] for index, _ in others]
    for index, (template, scope) in enumerate(zip(view.templates, view.scopes, strict=True)):
        automaton = (larger if other_modes else view).automata[index]
        locations = list(map(dict, product(*mode_lists))) if tests_instances_singly(template) else []
        jumps = [
            replace(
                jump, guard=_strengthen_guard(jump.guard, locations, range(network.fixed_size, len(larger.automata)))
            )
            for jump in automaton.jumps
            if jump.label not in excluded_labels
            and not (get_generic_indices([jump.label or ""]) or any(map(_is_generic, jump.update)))
        ]
        automata[index] = replace(automaton, jumps=tuple(jumps), start=view.get_start_modes(template, scope))
    initially = [conjunct for formula in view.initially for conjunct in get_conjuncts(_strengthen_guard(formula))]
    return replace(view.subnetwork, automata=automata, initially=tuple(initially)), _strengthen_guard(view.bad)


def _is_generic(constraint: LinearConstraint) -> bool:
    values = (constraint.bound, *(weight for _, weight in constraint.terms))
    return bool(
        get_generic_indices([*dict(constraint.terms), *(name for value in values for name in get_symbols(value))])
    )


def _strengthen_guard(formula: Formula, locations: Sequence[ModeMap] = (), generic: Container[int] = ()) -> Formula:
    """Return a formula that implies `formula` and reads no other instance, if each is in one of `locations`."""

    def resolve_atom(atom: LinearConstraint | InMode, modes: ModeMap) -> Formula:
        if isinstance(atom, LinearConstraint):
            return FALSE if _is_generic(atom) else atom
        if atom.automaton in modes:
            return to_formula((modes[atom.automaton] in atom.modes) == atom.inside)
        return FALSE if atom in (UNKNOWN, FOR_ALL_OTHERS) or atom.automaton in generic else atom

    if locations and FOR_ALL_OTHERS in (conjuncts := list(get_conjuncts(formula))):
        body = make_and(conjunct for conjunct in conjuncts if conjunct != FOR_ALL_OTHERS)
        return make_and(map_atoms(body, partial(resolve_atom, modes=modes)) for modes in locations)
    if isinstance(formula, LinearConstraint | InMode):
        return resolve_atom(formula, {})
    operands = (_strengthen_guard(operand, locations, generic) for operand in formula.operands)
    return make_and(operands) if isinstance(formula, And) else make_or(operands)


def check_family_counterexample(
    builder: SubnetworkBuilder, argument: FamilyCounterexample, collector: ConditionCollector, budget: Budget
) -> ObligationVerdict:
    network = build_witness_network(builder, argument.members, argument.witnesses)
    require(builder.obligation.kind is ObligationKind.PROPERTY, "the obligation is not a property")
    other_modes = (argument.strategies or {}).keys() if argument.is_coupled else ()
    (subnetwork, bad), view = isolate_named_instances(network, other_modes), network.get_view(1)
    checker = FamilyProgressChecker(network, view, view.automata, collector, budget)
    require(not checker.foreign_variables, "the other instances can disable a jump")
    final_condition = argument.bad_disjunct if argument.strategies is not None else (*argument.bad_disjunct, NO_DELAY)
    modes = check_reachable(subnetwork, argument.paths, final_condition, collector)
    is_bad = subnetwork.contains_support(compute_support([bad])) and argument.bad_disjunct in to_dnf(bad, modes)
    require(is_bad, "the counterexample does not end in a bad state")
    for index in range(network.fixed_size, len(view.automata)) if argument.strategies is not None else ():
        strategies = {key: strategy for key, strategy in (argument.strategies or {}).items() if key[0] == index}
        require(is_autonomous(network, index, strategies, collector, budget), "another instance can stop time")
        _require_start_modes(network, index, {mode for _, mode in strategies})
    quantify_conditions(network, collector)
    # The automata outside the views need not let time pass if there are none, or if none passes.
    is_closed = argument.strategies is None or builder.evaluator.template.automata.keys() <= set(argument.members)
    return ObligationVerdict.FAILS_IF_INITIALIZED if is_closed else ObligationVerdict.FAILS_IN_SUBNETWORK


def is_autonomous(
    network: ViewNetwork, index: int, strategies: ModeStrategies, collector: ConditionCollector, budget: Budget
) -> bool:
    """Return True if the generic automaton at `index` stays in the modes of `strategies`, alone, as time diverges."""
    view = network.get_view(1)
    checker = FamilyProgressChecker(network, view, [index], collector, budget)
    local_names = {TIME, *view.local_variables[index]}
    urgencies = [urgency for key, strategy in strategies.items() for urgency in checker.apply_strategy(*key, strategy)]
    return (
        all(checker.has_rates.values())
        and all(
            local_names.issuperset(dict(boundary.terms))
            for key in strategies
            for boundary in checker.get_boundaries(*key)
        )
        and all(
            jump.label is None
            and jump.writes <= local_names
            and (index, jump.target) in strategies
            and FOR_ALL_OTHERS.automaton not in compute_support([jump.guard]).automata
            for urgency in urgencies
            for jump in urgency.exits
        )
        and not any(checker.find_timelocks({index: urgency.mode}, urgency) for urgency in urgencies)
        and not checker.find_recurrent(urgencies)
    )


def _require_start_modes(network: ViewNetwork, index: int, modes: set[int]) -> None:
    """Record the guards under which the generic automaton at `index` starts in one of `modes`, for each instance."""
    view, message = network.get_view(1), "another instance starts in a mode that can stop time"
    template = view.templates[index]
    if (array := get_start_array(network, template)) is None:
        require(modes.issuperset(view.get_start_modes(template, view.scopes[index])), message)
        return
    names = {template.modes[mode].name for mode in modes}
    for choice in network.evaluator.template.parameters[array].choices:
        require(choice in names or not has_other_instance(network, template, choice), message)
