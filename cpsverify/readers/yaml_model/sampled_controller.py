"""Translates a periodically sampled controller into a hybrid automaton, so engines need no special case.

The automaton has a mode per control state, a clock that forces a jump once per period, and a discrete variable per
output and numeric register. A reaction that sends several events passes through an urgent mode after each but the last.
Live parameters give the initial state.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

from cpsverify.model.expressions import (
    Constant,
    Expression,
    Indexed,
    Operation,
    Operator,
    Parameter,
    Variable,
)
from cpsverify.model.system import TransitionSystem
from cpsverify.model.template import (
    INSTANT_CLOCK,
    Assignment,
    AutomatonTemplate,
    IndexRanges,
    JumpTemplate,
    ModeTemplate,
    ParameterDeclaration,
)
from cpsverify.model.terms import Sort, Term
from cpsverify.readers.yaml_model.controller_fsm import (
    INITIAL_STATE_NAME,
    ControllerFsm,
    Reaction,
    get_output_terms,
    get_register_name,
    make_unique_names,
    to_identifier,
)
from cpsverify.readers.yaml_model.term_translation import TermTranslator

ZERO, ONE = Constant(Fraction(0)), Constant(Fraction(1))


class EventOutput(NamedTuple):
    """`event` is sent in each instant in which `output` equals `value`."""

    event: Indexed
    output: str
    value: bool


@dataclass
class ControllerWiring:
    """Instants are `min_period` to `max_period` apart. `sensor_errors` bounds each input's absolute error."""

    controller: Indexed
    index_ranges: IndexRanges
    system: TransitionSystem
    min_period: Expression
    max_period: Expression
    sends: list[EventOutput]
    inputs: dict[Term, Expression] = field(default_factory=dict)
    free_inputs: set[Term] = field(default_factory=set)
    sensor_errors: dict[Term, Expression] = field(default_factory=dict)


class SampledController:
    """`parameters` give the initial state of `automaton`. An output needs one only if in `outputs_read`."""

    def __init__(self, wiring: ControllerWiring, outputs_read: Collection[str]) -> None:
        self._wiring, self._location = wiring, wiring.controller.location
        self._fsm = ControllerFsm(wiring.system, wiring.inputs, wiring.free_inputs, self._location)
        self._create_variables()
        bindings = {**wiring.inputs, **self._registers}
        bindings |= {
            term: self._make_operation("+", bindings[term], error) for term, error in self._error_variables.items()
        }
        self._translator = TermTranslator(bindings, self._location)
        self.parameters: list[ParameterDeclaration] = []
        state_names = self._fsm.make_state_names()
        period_invariant = self._make_operation("<=", self._clock, wiring.max_period)
        self._modes = [ModeTemplate(name, self._location, invariant=period_invariant) for name in state_names]
        self._jumps: list[JumpTemplate] = []
        self._send_mode_indices: dict[tuple[int, tuple[Indexed, ...]], int] = {}
        for reaction in self._fsm.reactions:
            self._add_reaction(reaction)
        variables = [*self._outputs.values(), *self._registers.values(), *self._error_variables.values()]
        names = tuple(dict.fromkeys(variable.name for variable in variables))
        self.automaton = AutomatonTemplate(
            wiring.controller.name,
            self._location,
            tuple(self._modes),
            self._declare_parameter("state", type="choice", choices=tuple(state_names), default=INITIAL_STATE_NAME),
            tuple(self._jumps),
            wiring.index_ranges,
            names,
            (self._clock.name,),
            frozenset(names),
            self._build_initial_condition(outputs_read),
            is_controller=True,
        )

    def _make_operation(self, operator: Operator, *operands: Expression) -> Operation:
        return Operation(operator, operands, self._location)

    def _create_variables(self) -> None:
        """Create the variables. A register that stores an output's previous value shares that output's variable."""
        system, outputs = self._wiring.system, get_output_terms(self._wiring.system)
        output_names = {term: name for name, term in outputs.items()}
        output_registers = {
            output_names[system.updates[register]]: register
            for register in self._fsm.numeric_registers
            if system.updates[register] in output_names
        }
        other_registers = [
            register for register in self._fsm.numeric_registers if register not in output_registers.values()
        ]
        error_names = [f"{to_identifier(term.value)}_error" for term in self._wiring.sensor_errors]
        names = make_unique_names([*outputs, INSTANT_CLOCK, *map(get_register_name, other_registers), *error_names])
        variables = (Variable(self._wiring.controller, name) for name in names)
        self._outputs = dict(zip(outputs, variables, strict=False))
        self._clock = next(variables)
        self._registers = dict(zip(other_registers, variables, strict=False))
        self._registers |= {register: self._outputs[name] for name, register in output_registers.items()}
        self._error_variables = dict(zip(self._wiring.sensor_errors, variables, strict=True))

    def _add_reaction(self, reaction: Reaction) -> None:
        values = {self._outputs[name]: term for name, term in reaction.outputs.items()}
        values |= {
            self._registers[register]: term for register, term in reaction.updates.items() if term is not register
        }
        assignments = [
            Assignment(target, self._location, self._translator.translate_number(term))
            for target, term in values.items()
        ]
        # Choose the next sample's sensor error now, since a guard reads only the pre-state of its jump.
        for term, bound in self._wiring.sensor_errors.items():
            assignments.append(
                Assignment(self._error_variables[term], self._location, self._make_operation("neg", bound), bound)
            )
        assignments.append(Assignment(self._clock, self._location, ZERO))
        period_elapsed = self._make_operation("<=", self._wiring.min_period, self._clock)
        guard = self._make_operation(
            "and", period_elapsed, *[self._translator.translate_test(*test) for test in reaction.tests]
        )
        events = [send.event for send in self._wiring.sends if reaction.outputs[send.output].value == send.value]
        self._add_jump(reaction.source, reaction.target, tuple(events), guard=guard, assignments=tuple(assignments))

    def _add_jump(self, source: int, target: int, events: tuple[Indexed, ...], **jump_fields: Any) -> None:
        if remaining_events := events[1:]:
            if (target, remaining_events) not in self._send_mode_indices:
                mode_index = self._send_mode_indices[target, remaining_events] = len(self._modes)
                name = f"sending_{remaining_events[0].name}_{len(self._send_mode_indices)}"
                self._modes.append(ModeTemplate(name, self._location, urgent=True))
                self._add_jump(mode_index, target, remaining_events)
            target = self._send_mode_indices[target, remaining_events]
        event = events[0] if events else None
        self._jumps.append(JumpTemplate(self._location, (source,), target, event=event, role="send", **jump_fields))

    def _declare_parameter(self, suffix: str, **declaration_fields: Any) -> Parameter:
        controller, index_ranges = self._wiring.controller, self._wiring.index_ranges
        name = f"{controller.name}_{suffix}"
        size = index_ranges[0].high if index_ranges else None
        self.parameters.append(ParameterDeclaration(name, self._location, size=size, live=True, **declaration_fields))
        return Parameter(name, controller.indices[0] if index_ranges else None, self._location)

    def _build_initial_condition(self, outputs_read: Collection[str]) -> Expression:
        time_to_next_instant = self._declare_parameter("due", default=Fraction(0), low=Fraction(0))
        conjuncts = [
            self._make_operation(
                "==", self._make_operation("+", self._clock, time_to_next_instant), self._wiring.max_period
            )
        ]
        for term, bound in self._wiring.sensor_errors.items():
            conjuncts += [
                self._make_operation("<=", signed_error, bound)
                for signed_error in (
                    self._error_variables[term],
                    self._make_operation("neg", self._error_variables[term]),
                )
            ]
        for register, variable in self._registers.items():
            # No reaction reads a register's initial value, and an output is 0 before the first instant.
            initial_value = None if variable in self._outputs.values() else self._fsm.numeric_registers[register]
            conjuncts.append(self._parameterize_initial_value(variable, register.sort, initial_value))
        for name, term in get_output_terms(self._wiring.system).items():
            if (variable := self._outputs[name]) not in self._registers.values():
                conjuncts.append(
                    self._parameterize_initial_value(variable, term.sort, None)
                    if name in outputs_read
                    else self._make_operation("==", variable, ZERO)
                )
        return self._make_operation("and", *conjuncts)

    def _parameterize_initial_value(self, variable: Variable, sort: Sort, initial_value: Term | None) -> Operation:
        """Declare a live parameter, and return the condition that `variable` equals it."""
        name = variable.name + "_value" * (variable.name in ("state", "due"))
        if sort is not Sort.BOOL:
            default = Fraction(initial_value.value if initial_value else 0)
            return self._make_operation(
                "==", variable, self._declare_parameter(name, type=sort.lower(), default=default)
            )
        is_true = self._declare_parameter(name, type="bool", default=False)
        true_case = self._make_operation("and", is_true, self._make_operation("==", variable, ONE))
        return self._make_operation(
            "or",
            true_case,
            self._make_operation(
                "and", self._make_operation("not", is_true), self._make_operation("==", variable, ZERO)
            ),
        )
