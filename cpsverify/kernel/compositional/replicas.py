"""Checks a run in which every instance that is not named is a replica of a generic one with the same start mode.

A replica takes the same jumps at the same times, with its own parameters and variables. So a barrier, a broadcast or a
universal guard that the generic instances pass is passed by the whole family. A generic instance may only take jumps
that change nothing but itself and test no other instance, since those do not disable each other.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from math import inf
from typing import NamedTuple, cast

from cpsverify.arithmetic.polynomial import (
    Coefficient,
    get_symbols,
    get_terms,
    make_parametric_constraint,
    make_polynomial,
    substitute_symbol,
)
from cpsverify.kernel.compositional.arguments import quantify_conditions
from cpsverify.kernel.compositional.views import ViewNetwork, require_local_modes
from cpsverify.kernel.compositional.witnesses import (
    Witness,
    build_witness_network,
    get_other_start_modes,
    tests_instances_singly,
)
from cpsverify.kernel.parametric.farkas import ConditionCollector, require
from cpsverify.kernel.parametric.obligations import ObligationKind, ObligationVerdict
from cpsverify.kernel.parametric.projection import check_projection, eliminate_variables
from cpsverify.kernel.parametric.reachability import encode_paths
from cpsverify.kernel.parametric.subnetwork import Disjunct, Subnetwork, to_dnf
from cpsverify.kernel.parametric.subnetwork_builder import SubnetworkBuilder
from cpsverify.kernel.parametric.timelocks import Timelock, check_timelock
from cpsverify.lowering.symbolic.generic_instances import (
    FOR_ALL_OTHERS,
    UNKNOWN,
    UnsupportedFamilyError,
    get_generic_indices,
)
from cpsverify.model.linear import FALSE, TRUE, Formula, LinearConstraint, get_conjuncts, iter_atoms, map_atoms
from cpsverify.semantics.slicing import compute_support
from cpsverify.util.budget import Budget

_MAX_CORNER_SYMBOLS = 4


class ReplicatedRun(NamedTuple):
    """A run of the hub, the named instances and the generic ones follows `paths` into `bad_disjunct`.

    It must be valid for all values in the declared ranges of a generic instance's parameters, or, if `reads_elements`,
    for the values that the request has. For time progress, `timelock` holds from there.
    """

    members: tuple[str, ...]
    witnesses: tuple[Witness, ...]
    reads_elements: bool
    paths: Sequence[Sequence[int]]
    bad_disjunct: Disjunct
    timelock: Timelock | None = None


def _resolve_markers(formula: Formula, are_others_represented: bool = False) -> Formula:
    values = {UNKNOWN: FALSE, FOR_ALL_OTHERS: TRUE if are_others_represented else FALSE}
    return map_atoms(formula, lambda atom: values.get(atom, atom))  # type: ignore[arg-type]


def build_replicated_subnetwork(network: ViewNetwork) -> tuple[Subnetwork, Formula]:
    """Return the view with a generic instance for each start mode that the others have, and its bad set."""
    for template in (*network.hub, *network.family):
        require_local_modes(template)
    other_starts = get_other_start_modes(network)
    view, automata = network.get_view(len(other_starts)), {}
    named = zip(view.templates[: network.fixed_size], view.scopes, strict=False)
    starts = [view.get_start_modes(*entry) for entry in named] + [modes for entry in other_starts for modes in entry]
    for (index, automaton), template, start in zip(view.automata.items(), view.templates, starts, strict=True):
        jumps = [jump for jump in automaton.jumps if not get_generic_indices([jump.label or ""])]
        if index >= network.fixed_size:
            jumps = [
                jump
                for jump in jumps
                if jump.writes.issubset(view.local_variables[index])
                and {UNKNOWN, FOR_ALL_OTHERS}.isdisjoint(iter_atoms(jump.guard))
            ]
        is_exact = tests_instances_singly(template)
        resolved = tuple([replace(jump, guard=_resolve_markers(jump.guard, is_exact)) for jump in jumps])
        automata[index] = replace(automaton, jumps=resolved, start=start)
    initially = tuple([conjunct for formula in view.initially for conjunct in get_conjuncts(_resolve_markers(formula))])
    shared = tuple(network.private_variables)
    subnetwork = Subnetwork(automata, view.local_variables, shared, view.discrete, initially, network.horizon)
    return subnetwork, _resolve_markers(network.get_view(0).bad)


def build_open_subnetwork(network: ViewNetwork) -> Subnetwork:
    """Return the hub and the named instances, among other instances that may do anything. Precondition: one exists."""
    subnetwork, fixed = network.get_view(1).subnetwork, range(network.fixed_size)
    hub_names, writers = {template.name for template in network.hub}, network.builder.obligation.dependencies.writers
    return replace(
        subnetwork,
        automata={index: subnetwork.automata[index] for index in fixed},
        local_variables={index: subnetwork.local_variables[index] for index in fixed},
        shared=tuple([name for name in network.private_variables if writers[name] <= hub_names]),
    )


def check_replicated_run(
    builder: SubnetworkBuilder, argument: ReplicatedRun, collector: ConditionCollector, _: Budget
) -> ObligationVerdict:
    network, disjunct = build_witness_network(builder, argument.members, argument.witnesses), argument.bad_disjunct
    subnetwork, bad = build_replicated_subnetwork(network)
    subnetwork.require_closed()
    premises, modes = encode_paths(subnetwork.components, argument.paths, disjunct)
    constraints = [constraint for _, constraint in premises]
    is_separable = all(len(get_generic_indices(dict(constraint.terms))) <= 1 for constraint in constraints)
    require(is_separable, "a constraint relates two generic instances")
    # Each replica has its own value of a variable that is eliminated here. They share the values of the remaining ones.
    common = eliminate_variables(constraints, lambda name: get_generic_indices([name]), collector)
    require(common is not None, "the counterexample is infeasible")
    system = [part for constraint in common or () for part in _strengthen(network, constraint, argument.reads_elements)]
    require(check_projection(system, collector), "the counterexample is infeasible for some instance")
    if builder.obligation.kind is ObligationKind.PROPERTY:
        is_bad = subnetwork.contains_support(compute_support([bad])) and disjunct in to_dnf(bad, modes)
        require(is_bad, "the counterexample does not end in a bad state")
    else:
        has_others = len(subnetwork.automata) > network.fixed_size > 0
        is_progress = builder.obligation.kind is ObligationKind.TIME_PROGRESS
        require(is_progress and has_others and argument.timelock, "the counterexample claims no timelock of a family")
        check_timelock(build_open_subnetwork(network), modes, disjunct, cast(Timelock, argument.timelock), collector)
    quantify_conditions(network, collector)
    is_closed = builder.evaluator.template.automata.keys() <= set(argument.members)
    return ObligationVerdict.FAILS if is_closed else ObligationVerdict.FAILS_IN_SUBNETWORK


def _strengthen(network: ViewNetwork, constraint: LinearConstraint, reads_elements: bool) -> Iterator[LinearConstraint]:
    """Yield constraints without generic symbols that imply `constraint` for every instance."""
    terms, relation, bound = constraint
    values: list[Coefficient] = [bound, *(weight for _, weight in terms)]
    names = sorted({name for value in values for name in get_symbols(value) if get_generic_indices([name])})
    if names and reads_elements and not any(get_generic_indices(get_symbols(weight)) for weight in values[1:]):
        generic_part = make_polynomial({m: weight for m, weight in get_terms(bound).items() if get_generic_indices(m)})
        minimum = network.evaluator.make_family_minimum(generic_part)
        yield make_parametric_constraint(dict(terms), relation, bound - generic_part + minimum)
        return
    ranges = [network.evaluator.symbols[name][2:4] for name in names]
    is_affine = all(monomial.count(name) < 2 for value in values for monomial in get_terms(value) for name in names)
    if not (is_affine and len(names) <= _MAX_CORNER_SYMBOLS and all(-inf < low and high < inf for low, high in ranges)):
        raise UnsupportedFamilyError(f"the ends of the ranges of {', '.join(names)} do not decide a constraint")
    for corner in product(*ranges):
        substituted = values
        for name, end in zip(names, corner, strict=True):
            substituted = [substitute_symbol(value, name, cast(Coefficient, end)) for value in substituted]
        yield make_parametric_constraint(dict(zip(dict(terms), substituted[1:], strict=True)), relation, substituted[0])
