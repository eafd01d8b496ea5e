"""Instantiates a template with parameter values, giving the network that the engines check."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import islice

from cpsverify.arithmetic.polynomial import Polynomial
from cpsverify.lowering.automata import AutomatonInstance, initialize_clocks, lower_automaton
from cpsverify.lowering.evaluation import MAX_INSTANCES, IndexScope, ParameterEvaluator
from cpsverify.lowering.expressions import ExpressionLowering
from cpsverify.lowering.parameter_binding import bind_parameters
from cpsverify.lowering.synchronization import synchronize_automata
from cpsverify.model.errors import InputError, SourceLocation, format_suggestion
from cpsverify.model.expressions import format_instance_name
from cpsverify.model.linear import LE, LinearConstraint, make_and, make_constraint
from cpsverify.model.network import Enclosure, Network, Property, classify_network
from cpsverify.model.real_terms import get_read_variables
from cpsverify.model.results import KEEPS_RUNNING
from cpsverify.model.template import AutomatonTemplate, PropertyTemplate, Template
from cpsverify.readers.parameters import format_value
from cpsverify.readers.yaml_model import read_state_expression

MAX_MODES_AND_JUMPS = 2_000_000


def instantiate_template(
    template: Template,
    params: Mapping[str, object] | None = None,
    horizon: Fraction | None = None,
    properties: Sequence[str] = (),
) -> Network:
    """Return the network. `horizon` overrides the model's; `properties` selects by name, and empty means all."""
    return _lower_with_consistent_rounding(
        create_exact_evaluator(template.bind_horizon(horizon), params), horizon, properties
    )


def create_exact_evaluator(template: Template, params: Mapping[str, object] | None) -> ParameterEvaluator:
    evaluator = ParameterEvaluator(template, bind_parameters(template, params or {}))
    evaluator.evaluate_all_derived()
    return evaluator


def _lower_with_consistent_rounding(
    evaluator: ParameterEvaluator, horizon: Fraction | None, properties: Sequence[str]
) -> Network:
    network = lower_template(evaluator.template, evaluator, horizon, properties)
    if network.rounded and network.unknowns:
        # A value that was rounded in one constraint must be rounded to the same point in all of them.
        evaluator.reset_unknowns()
        return lower_template(evaluator.template, evaluator, horizon, properties)
    return network


def lower_template(
    template: Template, evaluator: ParameterEvaluator, horizon: Fraction | None = None, properties: Sequence[str] = ()
) -> Network:
    """Lower the full model, with the coefficients and constraints that `evaluator` builds."""
    lowering = ExpressionLowering(evaluator)
    return assemble_network(lowering, lower_instances(lowering), horizon, properties)


def assemble_network(
    lowering: ExpressionLowering,
    instances: list[AutomatonInstance],
    horizon: Fraction | None,
    properties: Sequence[str],
) -> Network:
    evaluator, template = lowering.evaluator, lowering.evaluator.template
    automata = synchronize_automata(lowering, instances)
    initially = [
        lowering.lower_formula(template.initially, {}),
        *(instance.initially for instance in instances),
        *initialize_clocks(lowering, instances),
    ]
    lowered_properties = [
        Property(name, lowering.lower_formula(property_template.bad, scope))
        for name, property_template, scope in select_properties(evaluator, properties)
    ]
    unknowns = dict(evaluator.unknowns)
    network = Network(
        template.name,
        automata,
        (*template.variables, *(name for instance in instances for name in instance.variables), *unknowns),
        frozenset(template.variables).union(unknowns, *(instance.discrete for instance in instances)),
        make_and([*initially, *_build_enclosure_constraints(unknowns)]),
        tuple(lowered_properties),
        resolve_horizon(evaluator, horizon),
        requires_time_progress=True,
        unknowns=unknowns,
        rounded=dict(evaluator.rounded),
        notes=template.notes,
    )
    if template.is_linear:
        return network
    # Parameters may switch every nonlinear term off. Irrational values have not been lowered for the exact engines.
    return replace(network, is_linear=False) if unknowns else classify_network(network)


def lower_instances(lowering: ExpressionLowering) -> list[AutomatonInstance]:
    """Return every instance of every automaton, in network order and not yet synchronized."""
    evaluator = lowering.evaluator
    scopes_by_automaton = [
        (automaton, _list_instance_scopes(evaluator, automaton)) for automaton in evaluator.template.automata.values()
    ]
    element_count = 0
    for automaton, scopes in scopes_by_automaton:
        element_count += (
            len(scopes) * _count_modes_and_jumps(evaluator, automaton, scopes[len(scopes) // 2]) if scopes else 0
        )
        if element_count > MAX_MODES_AND_JUMPS:
            message = f"the automata have more than the limit of {MAX_MODES_AND_JUMPS:,} modes and jumps"
            raise InputError(f"{message}; narrow their `each`", automaton.location)
    return [
        lower_automaton(lowering, automaton, scope) for automaton, scopes in scopes_by_automaton for scope in scopes
    ]


def _count_modes_and_jumps(evaluator: ParameterEvaluator, automaton: AutomatonTemplate, scope: IndexScope) -> int:
    jump_counts = (
        len(jump.sources) for jump in automaton.jumps for _ in evaluator.enumerate_scopes(jump.index_ranges, scope)
    )
    return len(automaton.modes) + sum(islice(jump_counts, MAX_MODES_AND_JUMPS))


def _list_instance_scopes(
    evaluator: ParameterEvaluator, template: AutomatonTemplate | PropertyTemplate
) -> list[IndexScope]:
    scopes = list(islice(evaluator.enumerate_scopes(template.index_ranges, {}), MAX_INSTANCES + 1))
    if len(scopes) > MAX_INSTANCES:
        message = f"{template.name} has more than the limit of {MAX_INSTANCES:,} instances; narrow its `each`"
        raise InputError(message, template.index_ranges[0].location)
    return scopes


def _build_enclosure_constraints(unknowns: Mapping[str, Enclosure]) -> Iterator[LinearConstraint]:
    for name, enclosure in unknowns.items():
        yield make_constraint({name: -1}, LE, -enclosure.low)
        yield make_constraint({name: 1}, LE, enclosure.high)


def select_properties(
    evaluator: ParameterEvaluator, requested: Iterable[str]
) -> list[tuple[str, PropertyTemplate, IndexScope]]:
    """Return the property instances that `requested` names, by instance or property; all if it is empty."""
    template = evaluator.template
    instances = [
        (format_instance_name(property_template.name, tuple(scope.values())), property_template, scope)
        for property_template in template.properties.values()
        for scope in _list_instance_scopes(evaluator, property_template)
    ]
    if not (names := set(requested)):
        return instances
    known_names = [*template.properties, KEEPS_RUNNING, *(name for name, _, _ in instances)]
    if inexact := names.difference(known_names):
        # A space after a comma is optional, as in `mutex[1, 2]`.
        by_compact_name = {name.replace(", ", ","): name for name in known_names}
        names = names - inexact | {by_compact_name.get(name.replace(", ", ","), name) for name in inexact}
    if unknown_names := sorted(names.difference(known_names)):
        raise InputError(
            f"unknown property {format_value(unknown_names[0])}"
            f"{format_suggestion(unknown_names[0], known_names[:1000])}",
            template.location,
        )
    return [
        (name, property_template, scope)
        for name, property_template, scope in instances
        if name in names or property_template.name in names
    ]


def require_property(template: Template, properties: Sequence[str]) -> None:
    """Raise InputError if the model has no property and `properties` does not select `keeps_running`."""
    if not (template.properties or properties):
        remedy = f"add `properties`, or use --property {KEEPS_RUNNING} for that check alone"
        raise InputError(f"the model has no property to check; {remedy}", SourceLocation(template.location.file))


def resolve_horizon(evaluator: ParameterEvaluator, horizon: Fraction | None = None) -> Fraction | None:
    """Return `horizon` if it is given, or else the model's horizon."""
    template = evaluator.template
    if horizon is None and template.horizon is not None:
        value = evaluator.evaluate_number(template.horizon, {})
        if isinstance(value, Polynomial):
            message = "the horizon is not a rational number; round it up"
            raise InputError(message, getattr(template.horizon, "location", template.location))
        horizon = Fraction(value)
    if horizon is not None and horizon < 0:
        message = f"the horizon is {format_value(horizon)}; make it 0 or more"
        raise InputError(message, getattr(template.horizon, "location", template.location))
    return horizon


def parse_linear_expression(
    template: Template, params: Mapping[str, object] | None, text: str
) -> tuple[dict[str, Fraction], Fraction]:
    """Return `text` as coefficients of the network's variables (including TIME) and applications, and a constant."""
    evaluator = create_exact_evaluator(template, params)
    expression = ExpressionLowering(evaluator).lower_expression(read_state_expression(template, text), {})
    coefficients = {
        name: coefficient
        for name, coefficient in expression.coefficients.items()
        if not isinstance(coefficient, Polynomial)
    }
    if (
        len(coefficients) < len(expression.coefficients)
        or isinstance(expression.constant, Polynomial)
        or any(get_read_variables(name) & evaluator.unknowns.keys() for name in coefficients)
    ):
        raise InputError("the expression has an irrational value; leave that out", SourceLocation("EXPR", 1, 1, text))
    return {name: Fraction(coefficient) for name, coefficient in coefficients.items() if coefficient}, Fraction(
        expression.constant
    )
