"""Lowers SpaceEx instances to automata, applying SpaceEx's frame conditions.

In SpaceEx, an edge preserves the variables that its automaton controls and that it does not assign. An automaton
outside the jump preserves the variables that it controls, unless a participant controls them too. All other variables
are unconstrained. A label's participants are fixed, so each edge's frame condition can be computed statically.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from xml.etree.ElementTree import Element

from cpsverify.model.errors import format_suggestion
from cpsverify.model.linear import (
    EQ,
    FALSE,
    FALSE_CONSTRAINT,
    Formula,
    LinearConstraint,
    Rational,
    get_conjuncts,
    is_primed,
    make_integer_constraint,
    to_primed,
    to_unprimed,
)
from cpsverify.model.network import Automaton, Jump, Mode
from cpsverify.model.real_terms import Application, get_read_variables
from cpsverify.readers.spaceex.document import get_element_text
from cpsverify.readers.spaceex.expressions import ExpressionError, FormulaReader
from cpsverify.readers.spaceex.instances import ComponentInstance, FlattenedNetwork

Update = tuple[tuple[LinearConstraint, ...], frozenset[str]]


def _make_frame_constraint(variable: str) -> LinearConstraint:
    return make_integer_constraint({variable: 1, to_primed(variable): -1}, EQ, 0)


def _get_names(constraint: LinearConstraint) -> Iterator[str]:
    for name, _ in constraint.terms:
        yield from sorted(get_read_variables(name)) if isinstance(name, Application) else (name,)


def _get_primed_variables(constraint: LinearConstraint) -> list[str]:
    return [to_unprimed(name) for name in _get_names(constraint) if is_primed(name)]


def _require_conjunction(formula: Formula, description: str) -> tuple[LinearConstraint, ...]:
    if formula == FALSE:
        return (FALSE_CONSTRAINT,)
    constraints = tuple(conjunct for conjunct in get_conjuncts(formula) if isinstance(conjunct, LinearConstraint))
    if len(constraints) < len(get_conjuncts(formula)):
        raise ExpressionError(f"{description} must be a conjunction, with no | or !=; split it into one for each case")
    return constraints


class _InstanceLowering:
    """Lowers one instance's locations and edges. Identical expression texts are parsed once."""

    def __init__(
        self, network: FlattenedNetwork, instance: ComponentInstance, constants: Mapping[str, Rational]
    ) -> None:
        self._network = network
        self._instance = instance
        self._constants = constants
        self.reads_state_in_flow = False
        self.labels = frozenset(instance.labels.values())
        self.controlled_variables = {
            variable
            for name, variable in instance.values.items()
            if isinstance(variable, str) and instance.component.params[name].is_controlled
        }
        self._state_reader = FormulaReader(partial(self._resolve_name, "state"))
        self._flow_reader = FormulaReader(partial(self._resolve_name, "flow"))
        self._assignment_reader = FormulaReader(partial(self._resolve_name, "assignment"), is_assignment=True)
        self._frame_constraints = {_make_frame_constraint(variable): variable for variable in self.controlled_variables}
        self.modes = self._lower_modes()
        read_guard, read_update = (
            self._memoize_reader(self._state_reader.read_formula),
            self._memoize_reader(self._read_update),
        )
        self.edges = [
            (edge, instance.labels.get(edge.label), read_guard(edge.guard), read_update(edge.assignment))
            for edge in instance.component.transitions
        ]

    @property
    def may_be_nonlinear(self) -> bool:
        readers = self._state_reader, self._flow_reader, self._assignment_reader
        return self.reads_state_in_flow or any(reader.has_application for reader in readers)

    def _resolve_name(self, context: str, token: str) -> str | Rational:
        name, values = token.rstrip("'"), self._instance.values
        if name not in values:
            raise ExpressionError(f"the component has no variable '{name}'{format_suggestion(name, values)}", name)
        binding = values[name]
        is_constant = not isinstance(binding, str) or self._network.variables[binding]
        value = self._constants.get(binding, binding) if isinstance(binding, str) else binding
        if token == name:
            self.reads_state_in_flow |= context == "flow" and isinstance(value, str)
            return value
        if context == "state":
            raise ExpressionError(f"{token} can only be used in a flow or an assignment; remove the prime", token)
        if is_constant:
            # Assigning a different value to a constant is then unsatisfiable, as in SpaceEx.
            return 0 if context == "flow" else value
        return to_primed(str(binding))

    def _memoize_reader[T](self, read: Callable[[str], T]) -> Callable[[Element | None], T]:
        cache: dict[str, T] = {}

        def read_element(element: Element | None) -> T:
            text = get_element_text(element)
            if text not in cache:
                try:
                    cache[text] = read(text)
                except ExpressionError as error:
                    assert element is not None
                    raise self._network.document.locate_error(error, element) from None
            return cache[text]

        return read_element

    def _lower_modes(self) -> tuple[Mode, ...]:
        read_invariant = self._memoize_reader(
            lambda text: _require_conjunction(self._state_reader.read_formula(text), "an invariant")
        )
        read_flow = self._memoize_reader(
            lambda text: _require_conjunction(self._flow_reader.read_formula(text), "a flow")
        )
        modes = []
        for location in self._instance.component.locations:
            rates = read_flow(location.flow)
            is_urgent = rates == (FALSE_CONSTRAINT,)
            modes.append(Mode(location.name, () if is_urgent else rates, read_invariant(location.invariant), is_urgent))
        return tuple(modes)

    def _read_update(self, text: str) -> Update:
        """Return the constraints and the assigned variables, omitting a redundant `x := x`."""
        constraints = _require_conjunction(self._assignment_reader.read_formula(text), "an assignment")
        assigned = {
            name
            for constraint in constraints
            if constraint not in self._frame_constraints
            for name in _get_primed_variables(constraint)
        }
        return tuple(
            constraint
            for constraint in constraints
            if constraint not in self._frame_constraints or self._frame_constraints[constraint] in assigned
        ), frozenset(assigned)


class _FrameConditions:
    """Adds to each edge's update the frame constraints that other automata impose."""

    def __init__(self, network: FlattenedNetwork, instances: list[_InstanceLowering]) -> None:
        controlled = {variable for instance in instances for variable in instance.controlled_variables}
        self._uncontrolled_variables = {
            name for name, is_constant in network.variables.items() if not is_constant
        } - controlled
        self._participants: dict[str, list[_InstanceLowering]] = {}
        self._writer_counts: dict[str | None, Counter[str]] = {}
        self._written_variables: dict[tuple[_InstanceLowering, str | None], set[str]] = {}
        for instance in instances:
            for name in instance.labels:
                self._participants.setdefault(name, []).append(instance)
            for _, label, _, (_, assigned) in instance.edges:
                self._written_variables.setdefault((instance, label), set()).update(assigned)
        for (_, label), written in self._written_variables.items():
            self._writer_counts.setdefault(label, Counter()).update(written)
        self.conflicting_variables: set[str] = set()

    def complete_update(self, instance: _InstanceLowering, label: str | None, update: Update) -> Update:
        constraints, assigned = update
        participants = [instance] if label is None else self._participants[label]
        preserved = {
            name
            for name in assigned - self._uncontrolled_variables
            if not any(name in participant.controlled_variables for participant in participants)
        }
        if len(participants) > 1:
            locally_written, writer_counts = self._written_variables[instance, label], self._writer_counts[label]
            preserved |= {
                name
                for name in instance.controlled_variables - assigned
                if writer_counts[name] > (name in locally_written)
            }
        self.conflicting_variables |= preserved
        unconstrained = self._uncontrolled_variables if instance is participants[0] else set()
        return constraints + tuple(map(_make_frame_constraint, sorted(preserved))), assigned | preserved | unconstrained


def lower_automata(
    network: FlattenedNetwork, constants: Mapping[str, Rational]
) -> tuple[list[Automaton], list[str], bool]:
    """Return the automata, with every mode initial; warnings; and whether the automata may be nonlinear."""
    instances = [_InstanceLowering(network, instance, constants) for instance in network.instances.values()]
    frame_conditions = _FrameConditions(network, instances)
    automata = []
    for name, instance in zip(network.instances, instances, strict=True):
        completed_updates: dict[tuple[str | None, Update], Update] = {}
        jumps = []
        for edge, label, guard, update in instance.edges:
            if (label, update) not in completed_updates:
                completed_updates[label, update] = frame_conditions.complete_update(instance, label, update)
            jumps.append(Jump(edge.source, edge.target, label, guard, *completed_updates[label, update]))
        automata.append(
            Automaton(name, instance.modes, tuple(jumps), tuple(range(len(instance.modes))), instance.labels)
        )
    notes = [
        f"one automaton assigns '{name}' while another controls and holds it, so that jump cannot change it"
        for name in sorted(frame_conditions.conflicting_variables)
    ]
    return (
        automata,
        notes + _warn_unconstrained_rates(network, automata),
        any(instance.may_be_nonlinear for instance in instances),
    )


def _warn_unconstrained_rates(network: FlattenedNetwork, automata: list[Automaton]) -> list[str]:
    flows = {mode.flow for automaton in automata for mode in automaton.modes}
    constrained = {name for flow in flows for constraint in flow for name in _get_primed_variables(constraint)}
    # A variable that a flow reads and none drives is an input, so its free rate is intended.
    constrained |= {name for flow in flows for constraint in flow for name in _get_names(constraint)}
    unconstrained = [
        name for name, is_constant in network.variables.items() if not is_constant and name not in constrained
    ]
    if not unconstrained or any(all(mode.urgent for mode in automaton.modes) for automaton in automata):
        return []
    return [f"no flow gives a rate to {', '.join(unconstrained[:12])}: in SpaceEx such a rate is free, not zero"]
