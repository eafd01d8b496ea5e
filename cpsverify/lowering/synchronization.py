"""Synchronizes automata on their events, and lowers broadcasts to handshakes.

A broadcast gets one label per sender. Every receiver participates from each of its modes, with a `receive` jump or with
an idle self-loop whose guard states that no such jump is enabled. Invariant: in every state and for all assigned values
a receiver has a jump, so it never blocks a send. A jump is enabled if `when` holds and some value of its `set`
satisfies the target's invariant; that existential quantifier is removed by Fourier-Motzkin elimination, with a case
split on each coefficient's sign.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from cpsverify.arithmetic.polynomial import Coefficient
from cpsverify.lowering.automata import AutomatonInstance, Port, lower_assignments, make_interval_constraints
from cpsverify.lowering.evaluation import RawConstraint
from cpsverify.lowering.expressions import MAX_CASES, ExpressionLowering, LinearExpression
from cpsverify.model.errors import InputError
from cpsverify.model.linear import EQ, FALSE, LE, LT, Formula, make_and, make_or, to_primed
from cpsverify.model.network import Automaton, Jump
from cpsverify.model.real_terms import Application, get_read_variables, to_term

MAX_BROADCAST_JUMPS = 2_000_000

PortsByAutomaton = dict[int, list[Port]]
"""The ports on one event, by automaton index."""


def is_broadcast(label: str) -> bool:
    return "!" in label


def synchronize_automata(lowering: ExpressionLowering, instances: Sequence[AutomatonInstance]) -> tuple[Automaton, ...]:
    """Return the automata with all their jumps. A `receive` that no other automaton sends is dropped."""
    ports_by_role: dict[str, dict[str, PortsByAutomaton]] = {
        role: defaultdict(dict) for role in ("event", "send", "receive")
    }
    for automaton_index, instance in enumerate(instances):
        for port in instance.ports:
            ports_by_role[port.jump_template.role][port.event].setdefault(automaton_index, []).append(port)
    _check_broadcast_size(instances, ports_by_role["send"], ports_by_role["receive"])
    builder = _SynchronizationBuilder(lowering, instances)
    for event, participants in ports_by_role["event"].items():
        builder.add_handshake(event, participants)
    for event, senders in ports_by_role["send"].items():
        for sender, ports in senders.items():
            builder.add_broadcast(event, sender, ports, ports_by_role["receive"][event])
    return builder.build_automata()


def _check_broadcast_size(
    instances: Sequence[AutomatonInstance], sends: dict[str, PortsByAutomaton], receives: dict[str, PortsByAutomaton]
) -> None:
    jump_count = 0
    for event, senders in sends.items():
        mode_count = sum(len(instances[receiver].automaton.modes) for receiver in receives[event])
        jump_count += len(senders) * mode_count
        if jump_count > MAX_BROADCAST_JUMPS:
            message = f"the broadcasts need more than the limit of {MAX_BROADCAST_JUMPS:,} jumps"
            raise InputError(
                f"{message}; give '{event}' an index", next(iter(senders.values()))[0].jump_template.location
            )


class _SynchronizationBuilder:
    def __init__(self, lowering: ExpressionLowering, instances: Sequence[AutomatonInstance]) -> None:
        self.lowering = lowering
        self.instances = instances
        self.jumps: dict[int, list[Jump]] = defaultdict(list)
        self.labels: dict[int, set[str]] = defaultdict(set)

    def build_automata(self) -> tuple[Automaton, ...]:
        automata = [instance.automaton for instance in self.instances]
        for automaton_index, jumps in self.jumps.items():
            automaton = automata[automaton_index]
            automata[automaton_index] = replace(
                automaton, jumps=(*automaton.jumps, *jumps), labels=frozenset(self.labels[automaton_index])
            )
        return tuple(automata)

    def add_handshake(self, label: str, participants: PortsByAutomaton) -> dict[str, int]:
        """Add the jumps on `label`. Return the index of the automaton that assigns each written variable."""
        writers: dict[str, int] = {}
        for automaton_index, ports in participants.items():
            self.labels[automaton_index].add(label)
            self.jumps[automaton_index] += [replace(jump, label=label) for port in ports for jump in port.jumps]
            for port in ports:
                for name in sorted(port.jumps[0].writes if port.jumps else ()):
                    if (other_index := writers.setdefault(name, automaton_index)) != automaton_index:
                        automaton_names = " and ".join(
                            self.instances[index].automaton.name for index in (other_index, automaton_index)
                        )
                        message = (
                            f"{automaton_names} both set '{name}' on the event '{port.event}'; let only one set it"
                        )
                        raise InputError(message, port.jump_template.location)
        return writers

    def add_broadcast(self, event: str, sender: int, ports: list[Port], receivers: PortsByAutomaton) -> None:
        receivers = {
            automaton_index: receiver_ports
            for automaton_index, receiver_ports in receivers.items()
            if automaton_index != sender
        }
        label = f"{self.instances[sender].automaton.name}!{event}"
        writers = self.add_handshake(label, {sender: ports} | receivers)
        for automaton_index, receiver_ports in receivers.items():
            instance = self.instances[automaton_index]
            disabled: list[list[Formula]] = [[] for _ in instance.automaton.modes]
            for port in receiver_ports:
                for jump in port.jumps:
                    disabled[jump.source].append(
                        self._build_disabled_condition(automaton_index, port, jump.source, writers)
                    )
            for mode, conditions in enumerate(disabled):
                if (guard := make_and(conditions)) != FALSE:
                    self.jumps[automaton_index].append(Jump(mode, mode, label, guard, idle=True))

    def _build_disabled_condition(
        self, automaton_index: int, port: Port, source: int, writers: Mapping[str, int]
    ) -> Formula:
        lowering, instance = self.lowering, self.instances[automaton_index]
        assignments = list(lower_assignments(lowering, port.jump_template, port.scope))
        assigned_variables = {name for name, _, _ in assignments}

        def to_post_state(name: str) -> str:
            return (
                to_primed(name)
                if name in assigned_variables or writers.get(name, automaton_index) != automaton_index
                else name
            )

        modes = instance.template.modes
        source_invariant = list(lowering.lower_conjuncts(modes[source].invariant, instance.scope))

        def move_to_post_state(constraint: RawConstraint) -> RawConstraint:
            moved = LinearExpression()
            for name, coefficient in constraint.coefficients.items():
                term = to_term(to_post_state(name))
                if isinstance(name, Application):
                    variables = get_read_variables(name)
                    values = {variable: to_term(to_post_state(variable)) for variable in variables}
                    for variable, low, high in assignments:
                        if variable in variables and high is not None:
                            message = (
                                f"this sets {variable} to an interval, and the target's invariant is nonlinear in it"
                            )
                            raise InputError(f"{message}; set one value", port.jump_template.location)
                        if variable in variables:
                            values[variable] = lowering.evaluator.to_real_term(low.coefficients, low.constant)
                    term = to_term(name).substitute(values)
                moved.add_scaled(LinearExpression.from_real_term(term), coefficient)
            return RawConstraint(moved.coefficients, constraint.relation, constraint.bound - moved.constant)

        target_invariant = lowering.lower_conjuncts(modes[port.jump_template.target].invariant, instance.scope)
        requirements = list(map(move_to_post_state, target_invariant))
        requirements = [constraint for constraint in requirements if constraint not in source_invariant]
        for name, low, high in assignments:
            requirements += make_interval_constraints(to_primed(name), low, high)
        try:
            infeasible = _build_infeasibility_condition(
                lowering, requirements, [to_primed(name) for name, _, _ in assignments], {}
            )
        except InputError as error:
            raise InputError(error.message, error.place or port.jump_template.location) from None
        return make_or([lowering.lower_formula(port.jump_template.guard, port.scope, positive=False), infeasible])


def _build_infeasibility_condition(
    lowering: ExpressionLowering, constraints: list[RawConstraint], variables: list[str], signs: dict[Coefficient, int]
) -> Formula:
    """Return the condition that no values of `variables` satisfy `constraints`, given the assumed `signs`."""
    while variables:
        for constraint in constraints:
            coefficient = constraint.coefficients.get(variables[0], 0)
            if coefficient not in signs:
                cases = lowering.get_sign_cases(coefficient)
                if len(cases) > 1:
                    return make_or(
                        make_and(
                            [
                                condition,
                                _build_infeasibility_condition(
                                    lowering, constraints, variables, signs | {coefficient: sign}
                                ),
                            ]
                        )
                        for sign, condition in cases
                    )
                signs = signs | {coefficient: cases[0][0]}
        constraints, variables = _eliminate_variable(constraints, variables[0], signs), variables[1:]
    return make_or(
        lowering.evaluator.build_atom(_scale_coefficients(coefficients, -1), LE if relation is LT else LT, -bound)
        for constraint in constraints
        for coefficients, relation, bound in _to_inequalities(constraint)
    )


def _eliminate_variable(
    constraints: list[RawConstraint], variable: str, signs: Mapping[Coefficient, int]
) -> list[RawConstraint]:
    projected = []
    upper_bounds: list[tuple[Coefficient, RawConstraint]] = []
    lower_bounds: list[tuple[Coefficient, RawConstraint]] = []
    for constraint in constraints:
        coefficients = dict(constraint.coefficients)
        coefficient = coefficients.pop(variable, 0)
        sign = signs[coefficient]
        if sign == 0:
            projected.append(constraint._replace(coefficients=coefficients))
            continue
        for inequality, direction in zip(
            _to_inequalities(constraint._replace(coefficients=coefficients)), (1, -1), strict=False
        ):
            (upper_bounds if sign * direction > 0 else lower_bounds).append((coefficient * sign, inequality))
    if len(upper_bounds) * len(lower_bounds) > MAX_CASES:
        raise InputError("the target's invariant couples too many of this jump's intervals; set fewer at once")
    for upper_factor, upper_bound in upper_bounds:
        for lower_factor, lower_bound in lower_bounds:
            coefficients = _scale_coefficients(upper_bound.coefficients, lower_factor)
            for other_variable, coefficient in lower_bound.coefficients.items():
                coefficients[other_variable] = coefficients.get(other_variable, 0) + coefficient * upper_factor
            relation = max(upper_bound.relation, lower_bound.relation)
            projected.append(
                RawConstraint(
                    coefficients, relation, upper_bound.bound * lower_factor + lower_bound.bound * upper_factor
                )
            )
    return projected


def _to_inequalities(constraint: RawConstraint) -> list[RawConstraint]:
    coefficients, relation, bound = constraint
    if relation is not EQ:
        return [constraint]
    return [RawConstraint(coefficients, LE, bound), RawConstraint(_scale_coefficients(coefficients, -1), LE, -bound)]


def _scale_coefficients(coefficients: Mapping[str, Coefficient], factor: Coefficient) -> dict[str, Coefficient]:
    return {name: coefficient * factor for name, coefficient in coefficients.items()}
