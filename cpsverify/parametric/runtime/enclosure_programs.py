"""Some obligations of a model with differential equations, tabulated for the compiled enclosures."""

import threading
from array import array
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice, product
from math import inf, nextafter
from pathlib import Path
from time import monotonic
from typing import Protocol

from cpsverify.arithmetic.polynomial import Coefficient
from cpsverify.arithmetic.validated.intervals import EnclosureError
from cpsverify.kernel.enclosure import requests
from cpsverify.kernel.enclosure.subsystems import Subsystem, close_automata
from cpsverify.kernel.enclosure.tables import (
    DECISION_COUNT,
    FIRST_PROPERTY_TARGET,
    RUNS_TARGET,
    STARTS_TARGET,
    Start,
    System,
)
from cpsverify.kernel.enclosure.tabulation import Tabulator
from cpsverify.kernel.ode.systems import MAX_START_LOCATIONS
from cpsverify.kernel.parametric.obligations import Obligation, ObligationKind, ObligationVerdict
from cpsverify.kernel.parametric.subnetwork_builder import SubnetworkBuilder
from cpsverify.lowering.symbolic.operators import Operator
from cpsverify.lowering.symbolic.query import MAX_EXACT_INTEGER, InstanceIndex, ParameterValues
from cpsverify.lowering.symbolic.symbols import Point
from cpsverify.model.errors import InputError
from cpsverify.model.expressions import Parameter
from cpsverify.model.linear import Formula
from cpsverify.native.data_layout import Heap
from cpsverify.native.library import NativeFunction, Pinned, load_functions
from cpsverify.parametric.runtime.compiled_proof import ConditionFilter, build_guard_filter
from cpsverify.semantics.slicing import compute_support
from cpsverify.util.budget import BudgetExceededError

_MAX_INSTANCE_SECONDS = 0.5

type _Element = tuple[str, Coefficient | None]
"""A parameter, and the 1-based index if it is an array."""


class ParameterBox(Protocol):
    """Intervals that replace the values of some real parameters, by name and 1-based index."""

    @property
    def intervals(self) -> Mapping[tuple[str, int | None], tuple[float, float]]: ...

    def satisfies_filter(self, tested: ConditionFilter, center: ParameterValues, index: InstanceIndex) -> bool: ...


@cache
def load_engine() -> NativeFunction:
    return load_functions([requests.decide_request], Path(requests.__file__).parent.glob("*.py"))[0]


class EnclosureProgram:
    """Decides `first` and those of `obligations` that need the same automata, wherever `applies_at` holds.

    `targets` has the target of each such obligation, by its index. Any thread may use a program.
    """

    def __init__(
        self, first: Obligation, obligations: Sequence[Obligation], values: ParameterValues, instance: InstanceIndex
    ) -> None:
        self._builder = builder = SubnetworkBuilder(first, values, instance)
        referenced = builder.get_referenced_automata(builder.bad_support)
        self._automata = close_automata(builder, {*builder.cluster_indices, *referenced}, builder.bad_support)
        self.is_product = len(self._automata) > 1
        self.targets: dict[int, int] = {}
        self._property_ids = [-2, -1]
        bad_formulas: list[Formula] = []
        for obligation in obligations:
            with suppress(InputError, BudgetExceededError):
                if obligation.ranges == first.ranges and obligation.kind is not ObligationKind.DEFINED:
                    self._add_target(obligation, bad_formulas)
        self.target_count = FIRST_PROPERTY_TARGET + len(bad_formulas)
        self._tabulator = Tabulator(Subsystem(builder, self._automata, compute_support(bad_formulas)), bad_formulas)
        self._start_choices = [self._lower_start(index) for index in sorted(self._automata)]
        is_full = builder.is_full_network(self._automata)
        self.violation = ObligationVerdict.FAILS_IF_INITIALIZED if is_full else ObligationVerdict.FAILS_IN_SUBNETWORK
        self._symbols = builder.evaluator.symbols
        if not (guards := build_guard_filter(builder.evaluator)):
            raise EnclosureError("the model's structure depends on the exact value of a real parameter")
        self._guards = guards
        self._hints = array("d", [-1.0] * (DECISION_COUNT * self.target_count))
        self._lock, self._heap = threading.Lock(), Heap()
        self._starts: dict[tuple[tuple[int, ...], ...], list[Start]] = {}
        self._systems: dict[tuple[tuple[int, ...], ...], tuple[Pinned[System], list[_Element]]] = {}

    def _add_target(self, obligation: Obligation, bad_formulas: list[Formula]) -> None:
        builder = self._builder
        if obligation.cluster:
            members = builder.get_cluster_indices(obligation.cluster, builder.evaluator.scope.values())
            if members and self._automata.issuperset(members):
                is_start = obligation.kind is ObligationKind.INITIAL_STATES
                self.targets[obligation.index] = STARTS_TARGET if is_start else RUNS_TARGET
            return
        bad = builder.lowering.lower_formula(obligation.bad, builder.evaluator.scope, obligation.positive)
        support = compute_support([bad])
        if close_automata(builder, builder.get_referenced_automata(support), support) == self._automata:
            self.targets[obligation.index] = FIRST_PROPERTY_TARGET + len(bad_formulas)
            bad_formulas.append(bad)
            self._property_ids.append([*builder.evaluator.template.properties].index(obligation.names[0]))

    def _lower_start(self, automaton_index: int) -> tuple[_Element | None, list[tuple[int, ...]]]:
        """Return the open parameter that selects the start, if any, and the start modes for each of its values."""
        builder, template = self._builder, self._builder.get_template(automaton_index)
        start, evaluator = template.start, builder.evaluator
        if not isinstance(start, Parameter) or start.name not in evaluator.query.open:
            return None, [builder.get_start_modes(automaton_index)]
        index = evaluator.evaluate_element_index(start, builder.get_scope(automaton_index))
        names = [mode.name for mode in template.modes]
        choices = evaluator.template.parameters[start.name].choices
        return (start.name, None if index is None else index.term), [(names.index(name),) for name in choices]

    def applies_at(self, values: ParameterValues, instance: InstanceIndex, box: ParameterBox | None = None) -> bool:
        return self._guards.holds_at(values, instance) and (
            not box or box.satisfies_filter(self._guards, values, instance)
        )

    def reads_element(self, values: ParameterValues, instance: InstanceIndex, name: str, index: int | None) -> bool:
        point = Point(self._symbols, values, instance)
        readers = (symbol for symbol in list(self._symbols.values()) if symbol.source == name)
        return any(index is None or point.evaluate_polynomial(symbol.operands[0]) == index for symbol in readers)

    def tabulate_ahead(self, deadline: float) -> None:
        """Tabulate starts, and locations in the order of their discovery, until `deadline`."""
        with self._lock:
            for start_modes in product(*[choices for _, choices in self._start_choices]):
                if monotonic() > deadline:
                    break
                with suppress(EnclosureError):
                    self._get_starts(start_modes)
            for index, table in enumerate(self._tabulator.locations):
                if not table and monotonic() < deadline:
                    with suppress(EnclosureError):
                        self._tabulator.tabulate_location(index)
            self._systems = {}
        for start_modes in list(self._starts):
            self._get_system(start_modes)

    def _get_starts(self, start_modes: tuple[tuple[int, ...], ...]) -> list[Start]:
        if start_modes not in self._starts:
            locations = list(islice(product(*start_modes), MAX_START_LOCATIONS + 1))
            if len(locations) > MAX_START_LOCATIONS:
                raise EnclosureError(f"there are more than {MAX_START_LOCATIONS:,} start locations")
            self._starts[start_modes] = [start for modes in locations for start in self._tabulator.build_starts(modes)]
        return self._starts[start_modes]

    def _get_system(self, start_modes: tuple[tuple[int, ...], ...]) -> tuple[Pinned[System], list[_Element]]:
        """Return the tables, and the elements that their prelude reads. An index has no name."""
        if (entry := self._systems.get(start_modes)) is None:
            with self._lock:
                system = self._tabulator.build_system(self._get_starts(start_modes), self._property_ids)
                elements: list[_Element] = []
                for name in self._tabulator.prelude.inputs:
                    operator, operands, *_, source = self._symbols[name]
                    is_index = operator is Operator.INDEX
                    elements.append(("", source) if is_index else (source, operands[0] if operands else None))  # type: ignore[arg-type]
                entry = self._systems[start_modes] = Pinned(system, self._heap), elements
        return entry

    def decide_targets(
        self,
        values: ParameterValues,
        instance: InstanceIndex,
        statuses: array[int],
        deadline: float,
        box: ParameterBox | None = None,
    ) -> None:
        """Update each REQUESTED item of `statuses` that is decided by `deadline`.

        Raises ArithmeticError if the model has no enclosure, and MemoryError if it is too large.
        """
        reader = _ElementReader(values, Point(self._symbols, values, instance), instance, box)
        start_modes = tuple(
            [
                choices[int(reader.read_element(element)[0]) if element else 0]
                for element, choices in self._start_choices
            ]
        )
        while monotonic() < deadline:
            system, elements = self._get_system(start_modes)
            inputs = array("d", [number for element in elements for number in reader.read_element(element)])
            cutoff = min(deadline, monotonic() + _MAX_INSTANCE_SECONDS)
            if (missing := load_engine()(system, inputs, statuses, self._hints, cutoff)) < 0:
                return
            with self._lock:
                if not self._tabulator.locations[missing]:
                    self._tabulator.tabulate_location(missing)
                self._systems = {}


class _ElementReader:
    def __init__(
        self, values: ParameterValues, point: Point, instance: InstanceIndex, box: ParameterBox | None
    ) -> None:
        self._intervals = box.intervals if box else {}
        self._values, self._point, self._instance = values, point, instance
        self._indices: dict[Coefficient, int] = {}

    def read_element(self, element: _Element) -> tuple[float, float]:
        """Return an interval that contains the value, or all values of the box."""
        name, term = element
        if not name:
            return self._instance[term], self._instance[term]  # type: ignore[index]
        value, index = self._values.floats[name], None
        if term is not None:
            if (index := self._indices.get(term)) is None:
                index = self._indices[term] = int(self._point.evaluate_polynomial(term))  # type: ignore[arg-type]
            value = value[index - 1]
        if self._intervals and (name, index) in self._intervals:
            return self._intervals[name, index]
        is_exact = value.is_integer() and -MAX_EXACT_INTEGER < value < MAX_EXACT_INTEGER
        if is_exact and (name not in self._values.exact or self._values.get_rational(name, index) == int(value)):
            return value, value
        return nextafter(value, -inf), nextafter(value, inf)
