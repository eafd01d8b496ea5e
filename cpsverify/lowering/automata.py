"""Lowers one instance of an automaton template. Jumps on events are synchronized in a later pass."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from cpsverify.lowering.evaluation import IndexScope, RawConstraint
from cpsverify.lowering.expressions import ExpressionLowering, LinearExpression, deduplicate_constraints
from cpsverify.model.errors import InputError
from cpsverify.model.expressions import Aggregate, Expression, Operation, Variable, format_instance_name
from cpsverify.model.linear import EQ, FALSE, FALSE_CONSTRAINT, LE, LT, Formula, LinearConstraint, to_primed
from cpsverify.model.network import Automaton, Jump, Mode
from cpsverify.model.template import AutomatonTemplate, JumpTemplate


class Port(NamedTuple):
    """The jumps, one per source mode, that one jump template contributes to `event`."""

    event: str
    jumps: tuple[Jump, ...]
    jump_template: JumpTemplate
    scope: IndexScope


class AutomatonInstance(NamedTuple):
    """`automaton` has only the jumps without an event; `ports` has the others.

    `initially` does not yet initialize `clocks`, since any `initially` of the model may constrain them.
    """

    automaton: Automaton
    variables: tuple[str, ...]
    clocks: tuple[str, ...]
    discrete: frozenset[str]
    initially: Formula
    ports: tuple[Port, ...]
    template: AutomatonTemplate
    scope: IndexScope


def lower_automaton(lowering: ExpressionLowering, template: AutomatonTemplate, scope: IndexScope) -> AutomatonInstance:
    name = format_instance_name(template.name, tuple(scope.values()))
    clocks = tuple([f"{name}.{clock}" for clock in template.clocks])
    clock_rates = tuple([lowering.evaluator.build_constraint({to_primed(clock): 1}, EQ, 1) for clock in clocks])
    modes = [
        Mode(
            mode.name,
            lowering.lower_flow(mode.flow, scope) + clock_rates,
            lowering.lower_invariant(mode.invariant, scope),
            mode.urgent,
        )
        for mode in template.modes
    ]
    jumps: list[Jump] = []
    ports = []
    for jump_template in template.jumps:
        for jump_scope in lowering.evaluator.enumerate_scopes(jump_template.index_ranges, scope):
            lowered_jumps = _lower_jump(lowering, jump_template, jump_scope)
            if jump_template.event is None:
                jumps += lowered_jumps
            else:
                event = format_instance_name(
                    jump_template.event.name, lowering.evaluate_indices(jump_template.event, jump_scope)
                )
                ports.append(Port(event, lowered_jumps, jump_template, jump_scope))
    return AutomatonInstance(
        Automaton(name, tuple(modes), tuple(jumps), _lower_start_modes(lowering, template, scope)),
        (*[f"{name}.{variable}" for variable in template.variables], *clocks),
        clocks,
        frozenset([f"{name}.{variable}" for variable in template.discrete]),
        lowering.lower_formula(template.initially, scope),
        tuple(ports),
        template,
        scope,
    )


def _lower_start_modes(lowering: ExpressionLowering, template: AutomatonTemplate, scope: IndexScope) -> tuple[int, ...]:
    if isinstance(template.start, tuple):
        return template.start
    return ([mode.name for mode in template.modes].index(lowering.evaluator.evaluate_choice(template.start, scope)),)


def _lower_jump(lowering: ExpressionLowering, jump_template: JumpTemplate, scope: IndexScope) -> tuple[Jump, ...]:
    guard = lowering.lower_formula(jump_template.guard, scope)
    if guard == FALSE:
        return ()
    writes, update, empty_interval_conditions = [], [], []
    for name, low, high in lower_assignments(lowering, jump_template, scope):
        writes.append(name)
        update += make_interval_constraints(to_primed(name), low, high)
        if high is not None:
            empty_interval_conditions.append(
                lowering.evaluator.build_constraint(
                    *LinearExpression().add_scaled(high, 1).add_scaled(low, -1).to_constraint(LT)
                )
            )
    update_constraints = [lowering.evaluator.build_constraint(*constraint) for constraint in update]
    satisfiable_conditions = tuple(
        [condition for condition in empty_interval_conditions if condition != FALSE_CONSTRAINT]
    )
    return tuple(
        [
            Jump(
                source,
                jump_template.target,
                None,
                guard,
                deduplicate_constraints(update_constraints),
                frozenset(writes),
                satisfiable_conditions,
            )
            for source in jump_template.sources
        ]
    )


def lower_assignments(
    lowering: ExpressionLowering, jump_template: JumpTemplate, scope: IndexScope
) -> Iterator[tuple[str, LinearExpression, LinearExpression | None]]:
    """Yield (variable, low, high) for each assignment. `high` is None unless an interval is assigned."""
    for assignment in jump_template.assignments:
        high = None if assignment.high is None else lowering.lower_expression(assignment.high, scope)
        yield lowering.lower_variable(assignment.target, scope), lowering.lower_expression(assignment.low, scope), high


def make_interval_constraints(name: str, low: LinearExpression, high: LinearExpression | None) -> list[RawConstraint]:
    """Return constraints for `low <= name <= high`, or for `name == low` if `high` is None."""
    lower_bound = RawConstraint({**low.coefficients, name: -1}, EQ if high is None else LE, -low.constant)
    if high is None:
        return [lower_bound]
    return [lower_bound, RawConstraint({**(-high).coefficients, name: 1}, LE, high.constant)]


def find_referenced_variables(lowering: ExpressionLowering, node: Expression, scope: IndexScope) -> Iterator[str]:
    """Yield the variables that `node` refers to, including in subformulas that the parameters disable."""
    if not node.reads_state:
        return
    # An out-of-range index in a disabled subformula names no variable; elsewhere lowering has rejected it.
    with suppress(InputError):
        if isinstance(node, Variable):
            yield lowering.lower_variable(node, scope)
        elif isinstance(node, Operation | Aggregate):
            for operand, operand_scope in lowering.evaluator.expand_operands(node, scope):
                yield from find_referenced_variables(lowering, operand, operand_scope)


def initialize_clocks(lowering: ExpressionLowering, instances: list[AutomatonInstance]) -> list[LinearConstraint]:
    """Return the constraint `clock == 0` for each clock that no `initially` refers to."""
    referenced = set(find_referenced_variables(lowering, lowering.evaluator.template.initially, {}))
    for instance in instances:
        referenced.update(find_referenced_variables(lowering, instance.template.initially, instance.scope))
    clocks = (clock for instance in instances for clock in instance.clocks)
    return [lowering.evaluator.build_constraint({clock: 1}, EQ, 0) for clock in clocks if clock not in referenced]
