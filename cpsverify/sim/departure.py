"""Finds when a simulated plant leaves its model, by giving the estimator the plant's true values.

A measured variable `x` of the automaton `car` has the scenario's `car_x` as its true value, or else its `x`. The model
is rewritten so that a flag selects either these values or the request's own `initially` as the sample.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

from cpsverify.conformance.checker import ConformanceChecker, Mismatch
from cpsverify.conformance.selection import iter_variables, split_conjuncts
from cpsverify.lowering.symbolic.query import ParameterValues, ParametricQuery
from cpsverify.model.errors import InputError
from cpsverify.model.expressions import Constant, Expression, Index, Indexed, Operation, Operator, Parameter, Variable
from cpsverify.model.template import AutomatonTemplate, ParameterDeclaration, Template
from cpsverify.parametric.runtime.request_validation import RequestReader
from cpsverify.protocol.history import History
from cpsverify.sim.plant import Plant
from cpsverify.sim.scenario import Scenario

_EXACT_FLAG = "#exact"
_INTEGRATION_ERROR = Fraction(1, 10**6)

type _TrueValues = dict[str, Any]


class Departure(NamedTuple):
    """At `time` the plant was first outside every run of the model, as `detail` describes."""

    time: float
    detail: str


def _match_variables(scenario: Scenario) -> dict[tuple[str, str], str]:
    """Return the scenario's name for each measured variable that has one, by automaton and variable."""
    quantities = {**scenario.derived, **scenario.variables}
    automata = scenario.model.automata.values()
    counts = Counter(name for automaton in automata for name in automaton.measured)
    matches = {}
    for automaton in automata:
        for name in automaton.measured:
            for candidate in [name] * (counts[name] == 1) + [f"{automaton.name}_{name}"]:
                quantity = quantities.get(candidate)
                if quantity and bool(quantity.index_range) == len(automaton.index_ranges):
                    matches[automaton.name, name] = candidate
    return matches


def _add_true_values(template: Template, matches: Mapping[tuple[str, str], str]) -> Template:
    location = template.location
    is_exact = Parameter(_EXACT_FLAG, None, location)

    def apply(operator: Operator, *operands: Expression) -> Expression:
        return Operation(operator, operands, location)

    def disable_readings(formula: Expression) -> list[Expression]:
        return [
            apply("or", is_exact, conjunct)
            if all((item.owner and item.owner.name, item.name) in matches for item in iter_variables([conjunct]))
            else conjunct
            for conjunct in split_conjuncts(formula)
        ]

    def equate_true_value(automaton: AutomatonTemplate, name: str) -> Expression:
        indices = tuple([Index(item.name) for item in automaton.index_ranges])
        value = Parameter(f"#{matches[automaton.name, name]}", indices[0] if indices else None, location)
        error = apply("+", Variable(Indexed(automaton.name, indices, location), name), apply("neg", value))
        tolerance = apply("*", Constant(_INTEGRATION_ERROR), apply("+", Constant(Fraction(1)), apply("abs", value)))
        return apply("or", apply("not", is_exact), apply("<=", apply("abs", error), tolerance))

    automata = {}
    for automaton in template.automata.values():
        equations = [equate_true_value(automaton, name) for owner, name in matches if owner == automaton.name]
        initially = apply("and", *equations, *disable_readings(automaton.initially))
        automata[automaton.name] = replace(automaton, initially=initially)
    # Each true value is an array. Its declared size is not checked, as no request reader sees it.
    size = Constant(Fraction(1))
    declarations = [ParameterDeclaration(f"#{name}", location, size=size, live=True) for name in matches.values()]
    declarations.append(ParameterDeclaration(_EXACT_FLAG, location, "bool", live=True))
    parameters = {**template.parameters, **{declaration.name: declaration for declaration in declarations}}
    initially = apply("and", *disable_readings(template.initially))
    return replace(template, parameters=parameters, automata=automata, initially=initially)


def _create_query(template: Template, plant: Plant) -> ParametricQuery:
    live_names = [name for name, declaration in template.parameters.items() if declaration.live]
    return ParametricQuery(template, live_names, plant.fixed_params)


class DepartureDetector:
    """Call `record_step` after each step, and `check_request` with each request."""

    def __init__(self, plant: Plant) -> None:
        self._plant = plant
        matches = _match_variables(plant.scenario)
        self._names = set(matches.values())
        self._reader = RequestReader(_create_query(plant.scenario.model, plant))
        self._checker = ConformanceChecker(_create_query(_add_true_values(plant.scenario.model, matches), plant), "")
        self._estimate: tuple[bytes, Fraction] | None = None
        self._first_values: ParameterValues | None = None
        self._steps: list[tuple[Fraction, _TrueValues]] = []

    def record_step(self) -> None:
        """The model need not describe the fallback, so that discards the estimate."""
        if self._plant.fallback:
            self._estimate = None
        true_values = {f"#{name}": self._plant.get_values(name).astype(float) for name in self._names}
        self._steps.append((self._plant.time, true_values))

    def _check_sample(
        self, values: ParameterValues, true_values: _TrueValues, is_exact: bool, history: History
    ) -> bytes | Mismatch:
        floats = {**values.floats, **true_values, _EXACT_FLAG: float(is_exact)}
        return self._checker.check_values(ParameterValues(floats, values.exact), history)

    def check_request(self, params: Mapping[str, object]) -> Departure | None:
        """Return the first step since the previous request that no run explains. Only now are its parameters known."""
        steps, previous, self._steps, self._estimate = self._steps, self._estimate, [], None
        try:
            values = self._reader.read_values(params)
        except InputError:
            return None
        if self._plant.fallback:
            return None
        if previous and self._first_values and self._plant.scenario.command.assignments:
            # No request describes the plant before its first command, so the comparison starts a cycle later.
            time, true_values = steps[-1]
            estimate = self._check_sample(self._first_values, true_values, True, History())
            assert isinstance(estimate, bytes)
            steps, previous = steps[-1:], (estimate, time)
        self._first_values = None if previous else values
        for time, true_values in steps if previous else steps[-1:]:
            history = History(previous[0], float(time - previous[1])) if previous else History()
            if isinstance(result := self._check_sample(values, true_values, True, history), Mismatch):
                value = result.format_number(sum(result.sampled) / 2)
                return Departure(
                    float(time), f"{result.name} is {value}, not in {result.format_range(result.predicted)}"
                )
        assert isinstance(result, bytes)
        self._estimate = result, time
        if isinstance(result := self._check_sample(values, true_values, False, History(result, 0)), Mismatch):
            value = result.format_number(sum(result.predicted) / 2)
            return Departure(
                float(time), f"{result.name} is {value}, but read in {result.format_range(result.sampled)}"
            )
        return None
