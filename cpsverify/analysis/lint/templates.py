"""Lint checks on a YAML model. A finding shared by many instances is reported once, at their template."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction

from cpsverify.analysis.lint.findings import NO_PROPERTY, LintFinding, format_names
from cpsverify.analysis.lint.networks import VacuityChecker, find_reachable_modes, format_vacuity_message
from cpsverify.analysis.lint.units import lint_units
from cpsverify.lowering.automata import AutomatonInstance, Port
from cpsverify.lowering.expressions import ExpressionLowering
from cpsverify.lowering.network import assemble_network, create_exact_evaluator, lower_instances
from cpsverify.model.errors import InputError
from cpsverify.model.expressions import TRUE, Constant, Expression, Parameter, Variable, walk_expression
from cpsverify.model.linear import TRUE as ALWAYS_ENABLED
from cpsverify.model.network import Network
from cpsverify.model.template import AutomatonTemplate, IndexRanges, Template


def lint_template(
    template: Template,
    params: Mapping[str, object] | None = None,
    horizon: Fraction | None = None,
    properties: Sequence[str] = (),
) -> Iterator[LintFinding]:
    """Yield the findings. Raise InputError if `template` cannot be instantiated with `params`."""
    evaluator = create_exact_evaluator(template.bind_horizon(horizon), params)
    lowering = ExpressionLowering(evaluator)
    instances = lower_instances(lowering)
    network = assemble_network(lowering, instances, horizon, properties)
    yield from (LintFinding("reader", note, template.location) for note in template.notes)
    reachable_modes = {
        name: _find_template_reachable_modes(template, automaton) for name, automaton in template.automata.items()
    }
    for automaton in template.automata.values():
        yield from _lint_unreachable_modes(automaton, reachable_modes[automaton.name])
    yield from _lint_events(instances)
    reasons = _find_vacuous_properties(network, instances, reachable_modes)
    # A live parameter changes with each request, so a property must be vacuous at its other values too.
    for sample in _sample_live_parameters(template, params or {}):
        if not reasons:
            break
        with suppress(InputError):
            lowering = ExpressionLowering(create_exact_evaluator(evaluator.template, sample))
            instances = lower_instances(lowering)
            network = assemble_network(lowering, instances, horizon, properties)
            names = {checked.name.partition("[")[0] for checked in network.properties}
            for name in names - _find_vacuous_properties(network, instances, reachable_modes).keys():
                reasons.pop(name, None)
    yield from _lint_vacuous_properties(template, reasons)
    yield from _lint_unused_parameters(template)
    yield from lint_units(template)
    yield from _lint_uninitialized_variables(template)
    yield from _lint_controllers(template)


def _find_template_reachable_modes(template: Template, automaton: AutomatonTemplate) -> set[int]:
    """Return the modes that are reachable for some parameter values, since these vary between requests."""
    start = automaton.start
    if not isinstance(start, tuple):
        declaration = template.parameters.get(getattr(start, "name", ""))
        start = tuple(
            mode_index
            for mode_index, mode in enumerate(automaton.modes)
            if not declaration or mode.name in declaration.choices
        )
    jumps = [jump for jump in automaton.jumps if jump.guard != Constant(False)]
    return find_reachable_modes(start, [(source, jump.target) for jump in jumps for source in jump.sources])


def _lint_unreachable_modes(automaton: AutomatonTemplate, reachable_modes: set[int]) -> Iterator[LintFinding]:
    for mode_index, mode in enumerate(automaton.modes):
        if mode_index not in reachable_modes:
            message = f"the mode {mode.name} of {automaton.name} is unreachable: no jump leads there from the start"
            yield LintFinding("unreachable_mode", message, mode.location)


def _lint_events(instances: list[AutomatonInstance]) -> Iterator[LintFinding]:
    participants: dict[tuple[str, str], set[int]] = defaultdict(set)
    for automaton_index, instance in enumerate(instances):
        for port in instance.ports:
            participants[port.event, port.jump_template.role].add(automaton_index)
    unmatched_ports: dict[tuple[str, str], list[Port]] = defaultdict(list)
    blocking_findings: dict[tuple[str, str], LintFinding | None] = {}
    for automaton_index, instance in enumerate(instances):
        for port in instance.ports:
            role, key = port.jump_template.role, (instance.template.name, port.event.partition("[")[0])
            partners = participants[port.event, {"send": "receive", "receive": "send"}.get(role, role)]
            if len(partners) == (automaton_index in partners):
                unmatched_ports[key[1], role].append(port)
            elif role == "event" and key not in blocking_findings:
                blocking_findings[key] = _lint_blocked_event(instance, port)
    for ports in unmatched_ports.values():
        role = ports[0].jump_template.role
        effect = {"event": "the jump is taken alone", "send": "nothing receives it"}.get(
            role, "the jump is never taken"
        )
        message = f"the event {format_names(port.event for port in ports)} has no partner, so {effect}"
        yield LintFinding("no_partner", message, ports[0].jump_template.location)
    yield from filter(None, blocking_findings.values())


def _lint_blocked_event(instance: AutomatonInstance, port: Port) -> LintFinding | None:
    jumps = [jump for other_port in instance.ports if other_port.event == port.event for jump in other_port.jumps]
    source_modes = {jump.source for jump in jumps}
    guarded_modes = source_modes - {jump.source for jump in jumps if jump.guard == ALWAYS_ENABLED}
    modes = list(enumerate(mode.name for mode in instance.automaton.modes))
    clauses = [
        ("in", [name for mode_index, name in modes if mode_index not in source_modes]),
        ("unless its `when` holds in", [name for mode_index, name in modes if mode_index in guarded_modes]),
    ]
    description = ", and ".join(f"{prefix} {', '.join(names)}" for prefix, names in clauses if names)
    message = f"{instance.automaton.name} refuses the event {port.event} {description}"
    return LintFinding("refuses", message, port.jump_template.location, "note") if description else None


def _sample_live_parameters(template: Template, params: Mapping[str, object]) -> Iterator[dict[str, object]]:
    """Yield `params` with one live parameter at a time set to an extreme value. Sizes stay as they are."""
    size_names = {
        node.name
        for declaration in template.parameters.values()
        for node in walk_expression(declaration.size or TRUE)
        if isinstance(node, Parameter)
    }
    for name, declaration in template.parameters.items():
        if not declaration.live or name in size_names:
            continue
        values: Sequence[object] = (False, True) if declaration.type == "bool" else declaration.choices
        if not values:
            # An int may count instances, so an open end of its range is sampled near the origin.
            extreme = Fraction(20 if declaration.type == "int" else 10**9)
            low = -extreme if declaration.low is None else declaration.low
            values = (low, abs(low) + extreme if declaration.high is None else declaration.high)
        other_params = {key: value for key, value in params.items() if key.partition("[")[0] != name}
        yield from ({**other_params, name: value} for value in values)


def _find_vacuous_properties(
    network: Network, instances: list[AutomatonInstance], reachable_modes_by_name: Mapping[str, set[int]]
) -> dict[str, str]:
    """Return the reason for each property of which no instance can fail."""
    vacuity = VacuityChecker(network, [reachable_modes_by_name[instance.template.name] for instance in instances])
    reasons: dict[str, str | None] = {}
    for instance in network.properties:
        name = instance.name.partition("[")[0]
        if reasons.get(name, "unseen"):
            reasons[name] = vacuity.explain_vacuity(instance.bad)
    return {name: reason for name, reason in reasons.items() if reason}


def _lint_vacuous_properties(template: Template, reasons: Mapping[str, str]) -> Iterator[LintFinding]:
    if not template.properties:
        yield NO_PROPERTY._replace(location=template.location)
    for name, reason in reasons.items():
        yield LintFinding(
            "never_fails", format_vacuity_message(name, reason=reason), template.properties[name].location
        )


def _iterate_expressions(template: Template) -> Iterator[Expression | None]:
    def get_range_bounds(index_ranges: IndexRanges) -> list[Expression]:
        return [bound for index_range in index_ranges for bound in (index_range.low, index_range.high)]

    yield from (template.horizon, template.initially)
    yield from (parameter.size for parameter in template.parameters.values())
    yield from (derived.value for derived in template.derived.values())
    for property_template in template.properties.values():
        yield from (property_template.bad, *get_range_bounds(property_template.index_ranges))
    for automaton in template.automata.values():
        yield from (automaton.initially, *get_range_bounds(automaton.index_ranges))
        yield None if isinstance(automaton.start, tuple) else automaton.start
        yield from (formula for mode in automaton.modes for formula in (mode.flow, mode.invariant))
        for jump in automaton.jumps:
            yield from (jump.guard, *get_range_bounds(jump.index_ranges), *(jump.event.indices if jump.event else ()))
            yield from (bound for assignment in jump.assignments for bound in (assignment.low, assignment.high))


def _lint_unused_parameters(template: Template) -> Iterator[LintFinding]:
    used_names = {
        node.name
        for root in _iterate_expressions(template)
        for node in walk_expression(root or TRUE)
        if isinstance(node, Parameter)
    }
    locations = {name: declaration.location for name, declaration in template.parameters.items()}
    locations |= {name: declaration.location for name, declaration in template.derived.items()}
    for name, location in locations.items():
        if name not in used_names:
            yield LintFinding("unused", f"nothing reads {name}, so its value has no effect", location)


def _lint_uninitialized_variables(template: Template) -> Iterator[LintFinding]:
    automata = template.automata.values()
    roots = [template.initially, *(automaton.initially for automaton in automata)]
    variables = (node for root in roots for node in walk_expression(root) if isinstance(node, Variable))
    initialized = {(variable.owner.name if variable.owner else "", variable.name) for variable in variables}
    owners = [
        ("", template.variables, template.location),
        *((automaton.name, automaton.variables, automaton.location) for automaton in automata),
    ]
    for owner, names, location in owners:
        if uninitialized := [f"{owner}.{name}".lstrip(".") for name in names if (owner, name) not in initialized]:
            yield LintFinding(
                "free_start",
                f"no `initially` mentions {format_names(uninitialized)}, so any start is possible",
                location,
            )


def _lint_controllers(template: Template) -> Iterator[LintFinding]:
    for automaton in template.automata.values():
        if automaton.is_controller and isinstance(automaton.start, Parameter):
            states = ", ".join(template.parameters[automaton.start.name].choices)
            names = ", ".join(
                name for name, declaration in template.parameters.items() if declaration.location == automaton.location
            )
            message = f"a request gives the state of {automaton.name} by {names}; its control states are {states}"
            yield LintFinding("controller_state", message, automaton.location, "note")
