"""Checks an invariant that is a list of cubes which no reachable state lies in, for a family of any size.

A cube is a location of a view with constraints. A state lies in it if it does so for some distinct generic instances
(Ghilardi and Ranise, "Backward reachability of array-based systems by SMT solving", 2010). No cube is reachable if none
has an initial state and every predecessor of a cube lies in a cube: a shortest run into one would have a shorter one.
The start modes are not fixed: each cube adds one clause, which says that they differ or that its constraints fail.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from cpsverify.arithmetic.polynomial import Coefficient, Polynomial, make_parametric_constraint
from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.kernel.compositional.views import ViewNetwork
from cpsverify.kernel.parametric.farkas import ConditionCollector, FarkasCertificate, derive_conditions, require
from cpsverify.kernel.parametric.subnetwork import ConstraintKind, Premise, SymbolicStep, rename_parametric, to_dnf
from cpsverify.lowering.symbolic.evaluator import get_term
from cpsverify.lowering.symbolic.generic_instances import GENERIC_INDICES, get_generic_indices
from cpsverify.lowering.symbolic.operators import Operator
from cpsverify.model.expressions import Index, Parameter
from cpsverify.model.linear import LE, LT, And, LinearConstraint, Relation, negate_constraint
from cpsverify.model.network import TIME, Location
from cpsverify.util.budget import Budget

_GENERIC_INDEX = re.compile("|".join(GENERIC_INDICES))


class Cover(NamedTuple):
    """The states before a step lie in `cube`, whose generic instances are those at the positions `embedding`.

    If `cube` is None, the step needs the generic instance `embedding[0]` to be the representative `embedding[1]`.
    """

    cube: int | None
    embedding: tuple[int, ...]


class Exclusion(NamedTuple):
    """No initial state lies in a cube if `0 relation value` holds for the value of one of the `alternatives`."""

    relation: int
    alternatives: tuple[FarkasCertificate, ...]


class Cube(NamedTuple):
    """`covers` has an entry for each feasible predecessor step, and `exclusions` one for each initial disjunct."""

    location: Location
    constraints: tuple[LinearConstraint, ...]
    covers: Mapping[int, Cover]
    exclusions: tuple[Exclusion, ...]


def embed_constraint(constraint: LinearConstraint, embedding: Sequence[int]) -> LinearConstraint:
    """Rename the variables of each generic instance to those of the instance at its position in `embedding`."""
    names = {old: GENERIC_INDICES[position] for old, position in zip(GENERIC_INDICES, embedding, strict=False)}
    return rename_parametric(
        constraint, lambda name: _GENERIC_INDEX.sub(lambda index_match: names[index_match[0]], name)
    )


def get_distinct_cases(network: ViewNetwork, location: Location, pair: Sequence[int]) -> list[LinearConstraint]:
    """Return the two orders of the generic index at `pair[0]` and the representative at `pair[1]`."""
    representatives = network.get_view(network.count_generic(location)).evaluator.representatives
    first, second = representatives[len(network.named) :][pair[0]], representatives[pair[1]]
    require(min(pair) >= 0 and first is not second, "an instance is claimed to differ from itself")
    weights, bound = {str(first): 1}, get_term(second)
    if str(second) in GENERIC_INDICES:
        weights, bound = weights | {str(second): -1}, 0
    return [
        make_parametric_constraint({name: sign * weight for name, weight in weights.items()}, LE, sign * bound - 1)
        for sign in (1, -1)
    ]


def iter_initial_premises(network: ViewNetwork, location: Location) -> Iterator[list[Premise]]:
    """Yield the disjuncts of the initial states in `location`, whatever the start modes are."""
    view = network.get_view(network.count_generic(location))
    for disjunct in to_dnf(And(view.subnetwork.initially), dict(enumerate(location)), view.component.variables):
        kinds = (
            ConstraintKind.CLOCK if constraint.terms[0][0] == TIME else ConstraintKind.START for constraint in disjunct
        )
        origins = list(zip(kinds, disjunct, strict=True))
        yield [*view.get_state_premises(location), *((origin, origin[1]) for origin in origins)]


def get_start_mismatches(network: ViewNetwork, location: Location) -> list[Coefficient]:
    """Return values that are never 0. Where one is positive, no instances start in the modes of `location`."""
    view, values = network.get_view(network.count_generic(location)), list[Coefficient]()
    evaluator, counts = view.evaluator, Counter[tuple[str, int]]()
    for template, scope, mode in zip(view.templates, view.scopes, location, strict=True):
        start, mode_name = template.start, template.modes[mode].name
        if not isinstance(start, Parameter):
            is_start = mode in start if isinstance(start, tuple) else evaluator.evaluate_choice(start, {}) == mode_name
            values.append(-1 if is_start else 1)
            continue
        is_generic = start.index is not None and get_generic_indices(map(str, scope.values()))
        is_own_element = isinstance(start.index, Index) and start.name in evaluator.template.parameters
        if is_generic and not is_own_element:
            continue
        choice = evaluator.evaluate_unpinned(start, scope)
        if not isinstance(choice, Polynomial):
            values.append(-1 if choice == mode_name else 1)
        elif mode_name not in (choices := evaluator.template.parameters[start.name].choices):
            values.append(1)
        else:
            number = choices.index(mode_name)
            counts[template.name, mode] += is_own_element
            if is_generic:
                values.append(1 - 2 * evaluator.symbols.find_element(start.name, number, counts[template.name, mode]))
            else:
                values += [2 * (choice - number) - 1, 2 * (number - choice) - 1]
    return values


def iter_bad_steps(network: ViewNetwork) -> Iterator[SymbolicStep]:
    """Yield the states that violate the obligation's property, as steps that change nothing."""
    view = network.get_view(len(network.anonymous))
    for location in product(*(range(len(template.modes)) for template in view.templates)):
        for disjunct in to_dnf(view.bad, dict(enumerate(location)), view.component.variables):
            yield SymbolicStep(
                location, (*view.get_state_premises(location), *((None, constraint) for constraint in disjunct)), {}
            )


def check_cubes(
    network: ViewNetwork,
    bad_steps: Iterable[SymbolicStep],
    bad_covers: Mapping[int, Cover],
    cubes: Sequence[Cube],
    collector: ConditionCollector,
    budget: Budget,
) -> None:
    """Raise CertificateError unless `cubes` are unreachable and cover `bad_steps`."""
    message = "the cubes do not cover a bad state or a predecessor"

    def check_steps(
        steps: Iterable[SymbolicStep], after: Sequence[LinearConstraint], covers: Mapping[int, Cover]
    ) -> None:
        for step_index, step in enumerate(steps):
            budget.charge_work(0.2)
            cube_index, embedding = covers.get(step_index, (None, ()))
            cases: list[tuple[LinearConstraint, ...]] = [()]
            if cube_index is not None:
                cube, positions = cubes[cube_index], range(network.count_generic(step.target))
                is_injective = len(set(embedding)) == len(embedding) and set(embedding) <= set(positions)
                require(is_injective and network.select_instances(step.target, embedding) == cube.location, message)
                cases = [negate_constraint(embed_constraint(constraint, embedding)) for constraint in cube.constraints]
            elif embedding:
                cases = [(case,) for case in get_distinct_cases(network, step.target, embedding)]
            if cases:
                known = [*(constraint for _, constraint in step.premises), *rename_after_step(after, step)]
                require(all(collector.check_infeasible([*known, *case]) for case in cases), message)

    check_steps(bad_steps, (), bad_covers)
    clauses: dict[tuple[Relation, frozenset[Coefficient]], None] = {}
    for cube in cubes:
        view = network.get_view(network.count_generic(cube.location))
        modes = zip(cube.location, view.templates, strict=True)
        require(all(0 <= mode < len(template.modes) for mode, template in modes), "a cube has no such mode")
        for terms, relation, _ in cube.constraints:
            is_valid = relation in (LE, LT) and dict(terms).keys() <= view.component.variables.keys()
            require(is_valid, "a constraint of a cube is not an inequality over the variables of its view")
        check_steps(network.get_predecessors(cube.location), cube.constraints, cube.covers)
        clauses |= dict.fromkeys(_iter_initial_clauses(network, cube, collector))
    symbols = network.evaluator.symbols
    for relation, values in clauses:
        if not any(other < values and relation is other_relation for other_relation, other in clauses):
            operands = sorted(values, key=str) or [-1]
            value = operands[0] if len(operands) == 1 else symbols.apply_operator(Operator.MAX, operands)
            require(collector.add_conditions([SignCondition(relation, value)]), "an initial state lies in a cube")


def rename_after_step(constraints: Iterable[LinearConstraint], step: SymbolicStep) -> list[LinearConstraint]:
    return [rename_parametric(constraint, lambda name: step.final_names.get(name, name)) for constraint in constraints]


def _iter_initial_clauses(
    network: ViewNetwork, cube: Cube, collector: ConditionCollector
) -> Iterator[tuple[Relation, frozenset[Coefficient]]]:
    """Yield (relation, values) such that `cube` has no initial state if, for each, `0 relation max(values)`."""
    is_implied, mismatches = network.evaluator.symbols.is_implied_by_intervals, get_start_mismatches(network, cube[0])
    if any(is_implied(SignCondition(LT, value)) for value in mismatches):
        return
    for premises, exclusion in zip(iter_initial_premises(network, cube.location), cube.exclusions, strict=True):
        available, values = {*cube.constraints, *(constraint for _, constraint in premises)}, list(mismatches)
        relation = LE if exclusion.relation == LE else LT
        for alternative in exclusion.alternatives:
            *conditions, contradiction = derive_conditions(alternative)
            is_valid = available.issuperset(alternative.multipliers) and contradiction.relation <= relation
            require(is_valid and collector.add_conditions(conditions), "an initial state may lie in a cube")
            values.append(contradiction.value)
        if not any(is_implied(SignCondition(relation, value)) for value in values):
            opposite = LT if relation is LE else LE
            yield relation, frozenset([value for value in values if not is_implied(SignCondition(opposite, -value))])
