"""A simulated plant: SciPy integrates its rates, and its rules run once per step, like a PLC scan."""

import itertools
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.integrate import solve_ivp

from cpsverify.model.expressions import format_instance_name
from cpsverify.sim.evaluation import (
    CompiledExpression,
    CompiledRange,
    PlantState,
    Quantity,
    Scope,
    evaluate_finite,
    evaluate_index,
    expand_scope,
    filter_scope,
    get_scope_shape,
    to_numpy_index,
)
from cpsverify.sim.scenario import Rule, Scenario

MAX_EVALUATIONS_PER_STEP = 10_000
_CLOCK_DECIMALS = 9

_ignore_float_errors = np.errstate(all="ignore")
"""A non-finite value is reported with its source location, so NumPy's warnings are disabled."""


class VariableUpdate(NamedTuple):
    """A new value for a variable, or for its elements at `numpy_index`."""

    name: str
    numpy_index: Any
    value: Any


class CommandRequest(NamedTuple):
    """A command, and the request parameters that describe the plant after the command is applied."""

    params: dict[str, object]
    command: list[VariableUpdate]


class Plant:
    """Deterministic for a given seed. `messages` collects the `say` texts of the rules that fire."""

    @_ignore_float_errors
    def __init__(self, scenario: Scenario, seed: int | None = None) -> None:
        self.scenario = scenario
        self.time = Fraction(0)
        self.messages: list[str] = []
        self._fired_rules: set[int] = set()
        rng = np.random.default_rng(scenario.seed if seed is None else seed)
        self.state = PlantState({"time": np.float64(0), "fallback": np.False_}, scenario.derived, rng)
        for quantity in (*scenario.constants, *scenario.variables.values()):
            self.state = self.state.copy_with({quantity.name: quantity.evaluate(self.state)})
        self.fixed_params = {**self._evaluate_parameters(scenario.params, self.state, False), **scenario.overrides}
        self.run_rules()

    @property
    def fallback(self) -> bool:
        return bool(self.state["fallback"])

    @fallback.setter
    def fallback(self, active: bool) -> None:
        if active != self.fallback:
            self.state = self.state.copy_with({"fallback": np.bool_(active)})

    @_ignore_float_errors
    def propose_command(self, upset: bool = False, arrays: bool = False) -> CommandRequest:
        """Return the next command and its request. `upset` perturbs the request only, not the plant."""
        command = _evaluate_assignments(self.scenario.command, self.state, {})
        state = _apply_updates(self.state, command)
        if upset:
            state = _apply_updates(state, _evaluate_assignments(self.scenario.upset, state, {}))
        return CommandRequest(self._evaluate_parameters(self.scenario.request, state, arrays), command)

    def apply_command(self, command: Iterable[VariableUpdate]) -> None:
        self.state = _apply_updates(self.state, command)

    def _evaluate_parameters(
        self, quantities: Sequence[Quantity], state: PlantState, arrays: bool
    ) -> dict[str, object]:
        params: dict[str, object] = {}
        for quantity in quantities:
            value = quantity.evaluate(state)
            kind = self.scenario.model.parameters[quantity.name].type
            if kind == "choice":
                value = np.array(self.scenario.choices)[value]
            elif kind == "int" and (value == value.astype(int)).all():
                value = value.astype(int)
            params[quantity.name] = value.copy() if arrays and value.ndim and kind != "choice" else value.tolist()
        return params

    @_ignore_float_errors
    def advance_step(self) -> None:
        """Integrate the rates over one step."""
        start, self.time = self.time, self.time + self.scenario.timing.step
        new_values = self._integrate_rates(float(start), float(self.time)) if self.scenario.rates else {}
        for name in self.scenario.clocks:
            new_values[name] = np.round(new_values[name], _CLOCK_DECIMALS)
        self.state = self.state.copy_with({**new_values, "time": np.float64(self.time)})

    def _integrate_rates(self, start: float, end: float) -> dict[str, Any]:
        rates = self.scenario.rates
        initial = [np.ravel(self.state[rate.name]) for rate in rates]
        offsets = list(itertools.accumulate(map(len, initial), initial=0))
        vector_indices = [
            slice(first_offset, end_offset) if rate.index_range else first_offset
            for rate, first_offset, end_offset in zip(rates, offsets, offsets[1:], strict=False)
        ]
        evaluation_counter = itertools.count()

        def unpack_vector(vector: NDArray[np.float64]) -> dict[str, Any]:
            return {rate.name: vector[vector_index] for rate, vector_index in zip(rates, vector_indices, strict=True)}

        def compute_derivative(time: float, vector: NDArray[np.float64]) -> NDArray[np.float64]:
            if next(evaluation_counter) > MAX_EVALUATIONS_PER_STEP:
                raise make_integration_error()
            state = self.state.copy_with({**unpack_vector(vector), "time": np.float64(time)})
            return np.concatenate([np.ravel(rate.evaluate(state)) for rate in rates])

        def make_integration_error() -> Exception:
            hint = "switch modes in a rule, not back and forth in a rate, or try `solver: LSODA`"
            return self.state.make_error("the rates cannot be integrated", hint, rates[0].expression.source_location)

        options = {"method": self.scenario.solver, "rtol": 1e-7, "atol": 1e-9, "first_step": end - start}
        solution = solve_ivp(compute_derivative, (start, end), np.concatenate(initial), **options)
        if not solution.success:
            raise make_integration_error()
        return unpack_vector(solution.y[:, -1].copy())

    @_ignore_float_errors
    def run_rules(self) -> None:
        """Run the rules in order. Each reads the updates of the earlier ones."""
        for rule_index, rule in enumerate(self.scenario.rules):
            if rule.at is not None and (self.time < rule.at or rule_index in self._fired_rules):
                continue
            if (scope := _select_instances(self.state, rule.index_ranges, rule.when, True)) is None:
                self._fired_rules.discard(rule_index)
                continue
            if rule.say and rule_index not in self._fired_rules:
                self.messages.append(rule.say)
            self._fired_rules.add(rule_index)
            self.apply_command(_evaluate_assignments(rule, self.state, scope))

    @_ignore_float_errors
    def find_violations(self) -> list[str]:
        """Return the names of the property instances that are violated in the current state."""
        names = []
        for requirement in self.scenario.requirements:
            if (
                scope := _select_instances(
                    self.state, requirement.index_ranges, requirement.condition, not requirement.expected
                )
            ) is not None:
                indices = zip(*(index.tolist() for index in scope.values()), strict=True) if scope else [()]
                names += [format_instance_name(requirement.name, instance) for instance in indices]
        return names

    @_ignore_float_errors
    def get_values(self, name: str) -> NDArray[Any]:
        """Return a variable or derived value as an array; a scalar has length 1."""
        return np.ravel(self.state[name])


def _select_instances(
    state: PlantState, index_ranges: Sequence[CompiledRange], condition: CompiledExpression | None, value: bool
) -> Scope | None:
    """Return the instances in which `condition` equals `value`, or None if there are none."""
    scope = expand_scope(state, {}, index_ranges)[0]
    if get_scope_shape(scope) == (0,):
        return None
    selected: Any = condition.compute(state, scope) == value if condition else np.True_
    if not selected.any():
        return None
    return filter_scope(scope, selected) if selected.ndim else scope


def _evaluate_assignments(rule: Rule, state: PlantState, scope: Scope) -> list[VariableUpdate]:
    updates = []
    for assignment in rule.assignments:
        inner_scope = expand_scope(state, scope, assignment.index_ranges)[0]
        value = evaluate_finite(assignment.value, state, inner_scope)
        numpy_index = assignment.index and to_numpy_index(
            state[assignment.name],
            evaluate_index(assignment.index, state, inner_scope),
            state,
            assignment.index.source_location,
        )
        # Where several instances set one value, the last wins.
        is_scalar_target = not isinstance(numpy_index, slice | np.ndarray)
        updates.append(
            VariableUpdate(assignment.name, numpy_index, value[-1] if is_scalar_target and value.ndim else value)
        )
    return updates


def _apply_updates(state: PlantState, updates: Iterable[VariableUpdate]) -> PlantState:
    values: dict[str, Any] = {}
    for name, numpy_index, value in updates:
        if numpy_index is None:
            values[name] = value
        else:
            values.setdefault(name, state[name].copy())[numpy_index] = value
    return state.copy_with(values) if values else state
