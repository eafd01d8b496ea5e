"""A possibly cyclic circuit, and its translation to acyclic terms.

A cycle has the constructive (ternary) semantics: every wire starts undefined, and a gate becomes defined as soon as its
defined inputs determine it. In dual-rail encoding (one term for "known high", one for "known low") this is a monotone
fixpoint. If k wires cut every cycle of a component, each pass either defines one more of them or none will change, so k
passes reach the fixpoint (Malik, "Analysis of cyclic combinational circuits", 1994; Shiple, Berry and Touati,
"Constructive analysis of cyclic circuits", 1996).

A data wire carries a value in place of a status, and is never negated. An operation is defined once all its operands
are, and a multiplexer once its selector and the selected operand are.
"""

from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from typing import Literal, NamedTuple

from cpsverify.model.terms import FALSE, TRUE, Op, Sort, Term, and_, const, ite, not_, or_
from cpsverify.util.graphs import find_sccs

MAX_GATES = 2_000_000

Wire = int
"""Twice a gate's index, plus one if the wire is negated."""

LOW, HIGH = 0, 1

_GateKind = Literal["and", "or", "leaf", "shortcut", "operation", "select", "test"]

ZEROS = {Sort.BOOL: FALSE, Sort.INT: const(0), Sort.REAL: const(Fraction(0))}


class SizeLimitError(Exception):
    """The circuit needs more than MAX_GATES gates."""


def negate_wire(wire: Wire) -> Wire:
    return wire ^ 1


class DualRailSignal(NamedTuple):
    high: Term
    low: Term

    @property
    def undefined(self) -> Term:
        return and_(not_(self.high), not_(self.low))


class DataRail(NamedTuple):
    defined: Term
    value: Term

    @property
    def undefined(self) -> Term:
        return not_(self.defined)


type _Rails = dict[Wire, DualRailSignal | DataRail]


class Cycle(NamedTuple):
    """A strongly connected set of wires. All are defined unless `non_constructive` holds."""

    non_constructive: Term
    rails: _Rails


class Netlist:
    """Only constants are folded: `x or not x` must remain undefined while x is undefined."""

    def __init__(self) -> None:
        self._kinds: list[_GateKind] = ["leaf"]
        self._inputs: list[list[Wire]] = [[]]
        self._leaves: dict[Wire, Term] = {LOW: FALSE}
        self._terms: dict[Wire, Term] = {}
        self._operations: dict[Wire, Callable[..., Term]] = {}
        self._data_sorts: dict[Wire, Sort] = {}
        self._test_inputs: dict[Wire, Term] = {}
        self._is_abstract = False
        self._unrolled_gate_count = 0

    def _add_gate(self, kind: _GateKind, inputs: list[Wire]) -> Wire:
        if len(self._kinds) > MAX_GATES:
            raise SizeLimitError
        self._kinds.append(kind)
        self._inputs.append(inputs)
        return 2 * len(self._kinds) - 2

    def _add_folded_gate(self, kind: _GateKind, wires: Iterable[Wire], identity: Wire) -> Wire:
        inputs = [wire for wire in wires if wire != identity]
        if negate_wire(identity) in inputs:
            return negate_wire(identity)
        return self._add_gate(kind, inputs) if len(inputs) > 1 else inputs[0] if inputs else identity

    def add_and(self, *wires: Wire) -> Wire:
        return self._add_folded_gate("and", wires, HIGH)

    def add_or(self, *wires: Wire) -> Wire:
        return self._add_folded_gate("or", wires, LOW)

    def add_leaf(self, variable: Term) -> Wire:
        wire = self._add_gate("leaf", [])
        self._leaves[wire] = variable
        return wire

    def get_constant(self, wire: Wire) -> Term | None:
        term = self._leaves.get(wire)
        return term if term is not None and term.op is Op.CONST else None

    def add_operation(self, operation: Callable[..., Term], sort: Sort, *operands: Wire) -> Wire:
        """Return a data wire of `sort`, whose term is `operation` applied to the terms of `operands`."""
        if all(map(self.get_constant, operands)):
            return self.add_leaf(operation(*[self._leaves[operand] for operand in operands]))
        wire = self._add_gate("operation", list(operands))
        self._operations[wire], self._data_sorts[wire] = operation, sort
        return wire

    def add_placeholder(self, sort: Sort) -> Wire:
        """Return a data wire that can be read at once, and that `define_placeholder` connects later."""
        wire = self._add_gate("operation", [])
        self._operations[wire], self._data_sorts[wire] = lambda value: value, sort
        return wire

    def define_placeholder(self, placeholder: Wire, value: Wire) -> None:
        self._inputs[placeholder >> 1] = [value]

    def add_select(self, selector: Wire, then: Wire, otherwise: Wire) -> Wire:
        """Return a multiplexer of two data wires, under the control wire `selector`."""
        if selector in (LOW, HIGH):
            return then if selector == HIGH else otherwise
        wire = self._add_gate("select", [selector, then, otherwise])
        self._operations[wire], self._data_sorts[wire] = ite, self._data_sorts.get(then) or self._leaves[then].sort
        return wire

    def add_test(self, condition: Wire, abstract_input: Term) -> Wire:
        """Return a control wire that is high if the data wire `condition` is true."""
        wire = self._add_gate("test", [condition])
        self._test_inputs[wire] = abstract_input
        return wire

    def add_bus(self) -> Wire:
        """Return an OR gate that can be read at once, and whose inputs `drive_bus` adds later."""
        return self._add_gate("or", [])

    def drive_bus(self, bus: Wire, wire: Wire) -> None:
        if wire != LOW:
            self._inputs[bus >> 1].append(wire)

    def get_fan_in(self, bus: Wire) -> int:
        return len(self._inputs[bus >> 1])

    def add_shortcut(self, wire: Wire, equivalent: Wire) -> Wire:
        """Return a wire that is defined when `wire` is, and whose term is that of the simpler `equivalent`."""
        return (
            wire if wire in (LOW, equivalent) else self._add_gate("shortcut", [wire, self.resolve_shortcut(equivalent)])
        )

    def resolve_shortcut(self, wire: Wire) -> Wire:
        return self._inputs[wire >> 1][1] ^ (wire & 1) if self._kinds[wire >> 1] == "shortcut" else wire

    def compute_terms(self, is_abstract: bool = False) -> list[Cycle]:
        """Compute every wire's term, and return the cycles in topological order.

        If `is_abstract`, each test's term is its abstract input, and the terms of data wires are meaningless.
        """
        self._terms, self._is_abstract, self._unrolled_gate_count = dict(self._leaves), is_abstract, 0
        cycles = []
        for gates in find_sccs(range(0, 2 * len(self._kinds), 2), self._get_input_gates):
            if len(gates) > 1 or gates[0] in self._get_input_gates(gates[0]):
                cycles.append(self._solve_cycle(gates))
            else:
                self._define_term(gates[0])
        return cycles

    def get_term(self, wire: Wire) -> Term:
        return not_(self._terms[wire - 1]) if wire & 1 else self._terms[wire]

    def _get_input_gates(self, gate: Wire) -> list[Wire]:
        return [wire & ~1 for wire in self._inputs[gate >> 1]]

    def _define_term(self, gate: Wire) -> None:
        if gate not in self._terms:
            kind, inputs = self._kinds[gate >> 1], self._inputs[gate >> 1]
            if kind in ("operation", "select", "test"):
                self._terms[gate] = self._compute_value(gate, list(map(self.get_term, inputs)))
                return
            combine = and_ if kind == "and" else or_
            self._terms[gate] = combine(*map(self.get_term, inputs[1:] if kind == "shortcut" else inputs))

    def _compute_value(self, gate: Wire, operands: list[Term]) -> Term:
        if gate in self._test_inputs:
            return self._test_inputs[gate] if self._is_abstract else operands[0]
        return FALSE if self._is_abstract else self._operations[gate](*operands)

    def _solve_cycle(self, gates: list[Wire]) -> Cycle:
        order, feedback_gates = self._find_feedback_gates(gates)
        self._unrolled_gate_count += 2 * len(order) * len(feedback_gates)
        if len(self._kinds) + self._unrolled_gate_count > MAX_GATES:
            raise SizeLimitError
        rails: _Rails = {
            gate: DataRail(FALSE, ZEROS[sort]) if (sort := self._data_sorts.get(gate)) else DualRailSignal(FALSE, FALSE)
            for gate in feedback_gates
        }
        for _ in range(len(feedback_gates) + 1):
            fixpoint = {gate: rails[gate] for gate in feedback_gates}
            for gate in order:
                rails[gate] = self._evaluate_gate(gate, rails)
        self._terms.update(
            {gate: rail.value if isinstance(rail, DataRail) else rail.high for gate, rail in fixpoint.items()}
        )
        for gate in order:
            self._define_term(gate)
        return Cycle(or_(*[fixpoint[gate].undefined for gate in feedback_gates]), rails)

    def _find_feedback_gates(self, gates: list[Wire]) -> tuple[list[Wire], list[Wire]]:
        """Return an order of `gates` that is topological except for the feedback gates, and those gates."""
        unvisited = set(gates[1:])
        path: dict[Wire, Iterator[Wire]] = {gates[0]: iter(self._get_input_gates(gates[0]))}
        order: list[Wire] = []
        feedback_gates: dict[Wire, None] = {}
        while path:
            source = next(next(reversed(path.values())), None)
            if source is None:
                order.append(path.popitem()[0])
            elif source in path:
                feedback_gates[source] = None
            elif source in unvisited:
                unvisited.remove(source)
                path[source] = iter(self._get_input_gates(source))
        return order, list(feedback_gates)

    def _evaluate_data_gate(self, gate: Wire, rails: _Rails) -> DualRailSignal | DataRail:
        inputs = self._inputs[gate >> 1]
        is_select = self._kinds[gate >> 1] == "select"
        operands = [rails.get(wire) or (TRUE, self._terms[wire]) for wire in inputs[is_select:]]
        defined, values = [operand[0] for operand in operands], [operand[1] for operand in operands]
        if is_select:
            selector = inputs[0]
            if (pair := rails.get(selector & ~1)) is None:
                high = self.get_term(selector)
                return DataRail(ite(high, *defined), self._compute_value(gate, [high, *values]))
            high, low = pair[selector & 1], pair[~selector & 1]
            is_defined = or_(and_(high, defined[0]), and_(low, defined[1]))
            return DataRail(is_defined, self._compute_value(gate, [high, *values]))
        is_defined, value = and_(*defined), self._compute_value(gate, values)
        if gate in self._test_inputs:
            return DualRailSignal(and_(is_defined, value), and_(is_defined, not_(value)))
        return DataRail(is_defined, value)

    def _evaluate_gate(self, gate: Wire, rails: _Rails) -> DualRailSignal | DataRail:
        kind, inputs = self._kinds[gate >> 1], self._inputs[gate >> 1]
        if kind in ("operation", "select", "test"):
            return self._evaluate_data_gate(gate, rails)
        highs, lows = [], []
        for wire in inputs[:1] if kind == "shortcut" else inputs:
            pair = rails.get(wire & ~1) or (self.get_term(wire & ~1), self.get_term(wire | 1))
            highs.append(pair[wire & 1])
            lows.append(pair[~wire & 1])
        return DualRailSignal(and_(*highs), or_(*lows)) if kind == "and" else DualRailSignal(or_(*highs), and_(*lows))
