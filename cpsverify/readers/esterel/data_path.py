"""The data part of a circuit: variables, the values of signals and traps, and calls of host code.

Statements are translated in an order that extends their order of execution within an instant, and parallel branches
share no variable that one of them writes. So a variable is one chain of multiplexers, one per assignment, from its
register to that register's next value.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

from cpsverify.model.system import FunctionApplication
from cpsverify.model.terms import TRUE, Sort, Term, and_, eq, implies, ite, var
from cpsverify.readers.esterel.netlist import HIGH, LOW, ZEROS, Netlist, Wire

BOOLEAN, INTEGER, STRING = "boolean", "integer", "string"
SORTS = {BOOLEAN: Sort.BOOL, INTEGER: Sort.INT, "float": Sort.REAL, "double": Sort.REAL, STRING: Sort.INT}

type Combiner = Callable[[Wire, Wire, Wire], Wire]
"""Maps a control wire and two values to their combination, which is used where the control wire is high."""


def get_sort(type_name: str) -> Sort:
    """The values of a host type are represented by integers, which are only compared for equality."""
    return SORTS.get(type_name, Sort.INT)


class TypedWire(NamedTuple):
    wire: Wire
    type_name: str


@dataclass(eq=False)
class DataRegister:
    """`stored` is the value at the start of the instant, and `current` that after the assignments translated so far."""

    variable: Term
    type_name: str
    stored: Wire
    current: Wire


@dataclass(eq=False)
class ValueChannel:
    """The value of one incarnation of a signal or trap, whose scope is entered when `start` is high.

    `value` and `previous` are `?S` and `pre(?S)`. `held` equals `value`, but is 0 where that is unspecified.
    `emissions` are (control wire, value) pairs. `key` is common to all incarnations.
    """

    key: Hashable
    name: str
    type_name: str
    combiner: Combiner | None
    start: Wire
    is_depth: bool
    initial: Wire | None
    value: Wire
    previous: Wire
    held: Wire = LOW
    emissions: list[tuple[Wire, Wire]] = field(default_factory=list)


class _HostCall(NamedTuple):
    """`wires` are the arguments and then the result; `last_call` has a validity flag and their previous values."""

    go: Wire
    wires: tuple[Wire, ...]
    last_call: tuple[Term, ...]


class DataPath:
    """`unspecified` describes each input that stands for a value that the program does not determine."""

    def __init__(self, netlist: Netlist, boot: Wire) -> None:
        self.netlist, self.boot = netlist, boot
        self.registers: dict[Hashable, DataRegister] = {}
        self.variables: dict[DataRegister, None] = {}
        self.channels: list[ValueChannel] = []
        self.read_channel_keys: set[Hashable] = set()
        self.unspecified: dict[Term, str] = {}
        self.test_inputs: list[Term] = []
        self.string_codes: dict[str, int] = {"": 0}
        self._host_constants: dict[tuple[str, str], Wire] = {}
        self._host_calls: dict[tuple[str, tuple[Sort, ...]], list[_HostCall]] = {}
        self._label_counts: Counter[str] = Counter()

    def _make_unique_label(self, label: str) -> str:
        self._label_counts[label] += 1
        return label if self._label_counts[label] == 1 else f"{label}.{self._label_counts[label]}"

    def allocate_register(self, key: Hashable, label: str, type_name: str) -> DataRegister:
        if key not in self.registers:
            variable = var(f"@data {self._make_unique_label(label)}", get_sort(type_name))
            wire = self.netlist.add_leaf(variable)
            self.registers[key] = DataRegister(variable, type_name, wire, wire)
        return self.registers[key]

    def assign_register(self, register: DataRegister, go: Wire, value: Wire) -> None:
        register.current = self.netlist.add_select(go, value, register.current)

    def add_unspecified(self, description: str, sort: Sort, *dependencies: Wire) -> Wire:
        """Return an arbitrary value, which is available once the `dependencies` are."""
        variable = var(f"@unspecified {len(self.unspecified)}", sort)
        self.unspecified[variable] = description
        return self.netlist.add_operation(lambda *_: variable, sort, *dependencies)

    def add_test(self, condition: Wire, label: str) -> Wire:
        """Return the control wire for the Boolean value `condition`. The control abstraction has an input for it."""
        if (constant := self.netlist.get_constant(condition)) is not None:
            return HIGH if constant is TRUE else LOW
        self.test_inputs.append(var(self._make_unique_label(label)))
        return self.netlist.add_test(condition, self.test_inputs[-1])

    def get_host_constant(self, name: str, type_name: str) -> Wire:
        key = name, type_name
        if key not in self._host_constants:
            register = self.allocate_register(key, name, type_name)
            self.assign_register(
                register, self.boot, self.add_unspecified(f"the host constant {name}", get_sort(type_name))
            )
            self._host_constants[key] = register.current
        return self._host_constants[key]

    def call_function(self, name: str, arguments: list[TypedWire], type_name: str, go: Wire) -> Wire:
        """Return the result of a host function. One without arguments may return another value in each call."""
        result = self.add_unspecified(
            f"the host function {name}", get_sort(type_name), *[argument.wire for argument in arguments]
        )
        if arguments and go != LOW:
            values, last_call = [*arguments, TypedWire(result, type_name)], []
            for value in (TypedWire(self.netlist.add_leaf(TRUE), BOOLEAN), *values):
                register = self.allocate_register(object(), f"{name}_call", value.type_name)
                self.assign_register(register, go, value.wire)
                last_call.append(register.variable)
            calls = self._host_calls.setdefault((name, tuple(get_sort(value.type_name) for value in values)), [])
            calls.append(_HostCall(go, tuple(value.wire for value in values), tuple(last_call)))
        return result

    def connect_channels(self) -> None:
        """Define the value of each channel. Call it once, when all emissions are known."""
        netlist = self.netlist
        for channel in self.channels:
            sort = get_sort(channel.type_name)
            present, emitted = self._combine_emissions(channel)
            register = self.allocate_register(channel.key, f"{channel.name}_value", channel.type_name)
            initial = netlist.add_leaf(ZEROS[sort]) if channel.initial is None else channel.initial
            previous, channel.held = self._hold_value(channel, register, initial, present, emitted)
            value = channel.held
            if channel.initial is None and channel.key in self.read_channel_keys:
                flag = self.allocate_register((channel.key, BOOLEAN), f"{channel.name}_has_value", BOOLEAN)
                false, true = netlist.add_leaf(ZEROS[Sort.BOOL]), netlist.add_leaf(TRUE)
                had_value, _ = self._hold_value(channel, flag, false, present, true)
                arbitrary = self.add_unspecified(f"the value of {channel.name} before it has one", sort)
                previous = netlist.add_operation(ite, sort, had_value, previous, arbitrary)
                value = netlist.add_select(present, emitted, previous)
            netlist.define_placeholder(channel.previous, previous)
            netlist.define_placeholder(channel.value, value)

    def _hold_value(
        self, channel: ValueChannel, register: DataRegister, initial: Wire, present: Wire, emitted: Wire
    ) -> tuple[Wire, Wire]:
        """Store the last emitted value in `register`. Return the values before and after the instant."""
        previous = self.netlist.add_select(channel.start, initial, register.stored) if channel.is_depth else initial
        value = self.netlist.add_select(present, emitted, previous)
        self.assign_register(register, HIGH if channel.is_depth else channel.start, value)
        return previous, value

    def _combine_emissions(self, channel: ValueChannel) -> tuple[Wire, Wire]:
        """Return the status and the emitted value. Without a combiner, that is any one of the values emitted."""
        netlist, sort = self.netlist, get_sort(channel.type_name)
        present, result = LOW, netlist.add_leaf(ZEROS[sort])
        for go, value in channel.emissions:
            if present == LOW:
                combined = value
            elif channel.combiner:
                combined = channel.combiner(netlist.add_and(go, present), result, value)
            else:
                description = f"the choice among the values of {channel.name}, which is emitted twice in one instant"
                combined = netlist.add_operation(ite, sort, self.add_unspecified(description, Sort.BOOL), result, value)
            result = netlist.add_select(go, netlist.add_select(present, combined, value), result)
            present = netlist.add_or(present, go)
        return present, result

    def iter_applications(self) -> Iterator[FunctionApplication]:
        for (name, _), calls in self._host_calls.items():
            for call in calls:
                *arguments, result = map(self.netlist.get_term, call.wires)
                yield FunctionApplication(name, self.netlist.get_term(call.go), tuple(arguments), result)

    def iter_congruence_constraints(self) -> Iterator[Term]:
        """Require equal results for equal arguments, among this instant's calls and the last call at each site."""
        for calls in self._host_calls.values():
            current = [tuple(map(self.netlist.get_term, (call.go, *call.wires))) for call in calls]
            pairs = [*combinations(current, 2), *[(terms, call.last_call) for terms in current for call in calls]]
            for left, right in pairs:
                *equal_arguments, equal_results = map(eq, left[1:], right[1:], strict=True)
                yield implies(and_(left[0], right[0], *equal_arguments), equal_results)
