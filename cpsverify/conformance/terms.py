"""Compiles numeric expressions to interval code, with common subexpressions merged.

An expression becomes a `Form`: a linear combination of registers, with exact coefficients. Whatever the code cannot
bound, such as a variable of an automaton that is not tracked, becomes an unknown that spans the whole line.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from enum import IntEnum
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

from cpsverify.conformance import tables
from cpsverify.conformance.intervals import UNBOUNDED, WHOLE_LINE
from cpsverify.conformance.tables import Instruction, Reference
from cpsverify.kernel.enclosure.scalars import Range
from cpsverify.lowering.symbolic.query import ParametricQuery, encode_value
from cpsverify.model.expressions import Aggregate, Constant, Expression, Index, Operation, Parameter, Variable
from cpsverify.model.network import TIME

type Form = Mapping[int, Fraction]
type TubeEntry = str | int | tuple[str]
"""A variable's name, a mode's index, or an event's name in a tuple."""

_MAX_UNROLLED = 256
_UNARY_OPCODES = {
    "abs": tables.ABSOLUTE,
    "sqrt": tables.ROOT,
    "exp": tables.EXPONENTIAL,
    "log": tables.LOGARITHM,
    "sin": tables.SINE,
    "cos": tables.COSINE,
}


class Level(IntEnum):
    """How often a register changes."""

    CONSTANT = 0
    REQUEST = 1
    INSTANCE = 2
    STATE = 3


class Scope(NamedTuple):
    """`automaton` and `own_indices` identify the current instance, whose `variables` are in registers.

    With `is_sample` a live parameter has this request's value, and otherwise the hull of the recent requests' values.
    """

    automaton: str | None
    own_indices: tuple[Form, ...]
    variables: tuple[str, ...]
    indices: Mapping[str, Form]
    is_sample: bool = False


def add_forms(*terms: tuple[Fraction | int, Form]) -> Form:
    """Return the sum of each factor times its form."""
    total: dict[int, Fraction] = {}
    for factor, form in terms:
        for register, weight in form.items():
            total[register] = total.get(register, Fraction()) + factor * weight
    return {register: weight for register, weight in total.items() if weight}


def to_form(register: int) -> Form:
    return {register: Fraction(1)}


class TermBuilder:
    """`tube_entries` has what automata may read of each other, by the owner's name and the entry."""

    def __init__(self, query: ParametricQuery, width: int, tube_entries: Mapping[tuple[str, TubeEntry], Reference]):
        self.query, self.width = query, width
        self.registers = [WHOLE_LINE] * (2 * width)
        self.levels = [Level.STATE] * (2 * width)
        self.definitions: dict[int, Instruction] = {}
        self.convex_operands: dict[int, tuple[int, list[Form]]] = {}
        """For a register that is `sign` times the maximum of some forms: the sign and the forms."""
        self.inputs: list[str] = []
        self.references: list[Reference] = []
        self._tube_entries = tube_entries
        self._registers_by_key: dict[object, int] = {}
        self._derived_forms: dict[object, Form] = {}
        self.one = self.get_constant(1)

    def add_register(self, level: Level, value: Range = WHOLE_LINE) -> int:
        self.registers.append(value)
        self.levels.append(level)
        return len(self.levels) - 1

    def get_constant(self, value: Fraction | int) -> int:
        if value not in self._registers_by_key:
            nearest = float(max(-UNBOUNDED, min(value, UNBOUNDED)))
            self._registers_by_key[value] = self.add_register(Level.CONSTANT, Range(nearest, nearest))
        return self._registers_by_key[value]

    def create_unknown(self, value: Range = WHOLE_LINE) -> Form:
        """Each unknown has its own register, so that two do not cancel."""
        return to_form(self.add_register(Level.CONSTANT, value))

    def emit_operation(self, opcode: int, left: int, right: int = 0) -> int:
        if (key := (opcode, left, right)) not in self._registers_by_key:
            operands = self._get_operands(Instruction(opcode, 0, left, right))
            least_level = Level.INSTANCE if opcode == tables.LOAD_FOREIGN else Level.REQUEST
            target = self.add_register(max(least_level, *[self.levels[operand] for operand in operands]))
            self._registers_by_key[key] = target
            self.definitions[target] = Instruction(opcode, target, left, right)
        return self._registers_by_key[key]

    @staticmethod
    def _get_operands(instruction: Instruction) -> tuple[int, ...]:
        is_binary = instruction.opcode <= tables.POWER
        return (instruction.left, instruction.right) if is_binary else (instruction.left,)

    def collect_registers(self, roots: Iterable[int]) -> set[int]:
        """Return `roots` and the registers that they are computed from."""
        visited, pending = set(), list(roots)
        while pending:
            if (register := pending.pop()) not in visited:
                visited.add(register)
                pending += self._get_operands(self.definitions[register]) if register in self.definitions else ()
        return visited

    def select_code(self, roots: Iterable[int], level: Level) -> list[Instruction]:
        """Return the instructions of `level` that `roots` need, each after its operands."""
        registers = sorted(self.collect_registers(roots) & self.definitions.keys())
        return [self.definitions[register] for register in registers if self.levels[register] is level]

    def emit_form(self, form: Form) -> int:
        """Terms are added by increasing level, so that the partial sums are computed as rarely as possible."""
        if not form:
            return self.get_constant(0)
        total = None
        for register in sorted(form, key=lambda register: (self.levels[register], form[register] < 0, register)):
            weight = form[register]
            if register == self.one:
                opcode, term = tables.ADD, self.get_constant(weight)
            elif weight == 1 or (weight == -1 and total is not None):
                opcode, term = tables.ADD if weight == 1 else tables.SUBTRACT, register
            else:
                opcode, term = tables.ADD, self.emit_operation(tables.MULTIPLY, self.get_constant(weight), register)
            total = term if total is None else self.emit_operation(opcode, total, term)
        assert total is not None
        return total

    def get_constant_value(self, form: Form) -> Fraction | None:
        return form.get(self.one, Fraction()) if form.keys() <= {self.one} else None

    def to_constant_form(self, value: Fraction | int) -> Form:
        return add_forms((value, to_form(self.one)))

    def is_rate(self, register: int) -> bool:
        return self.width <= register < 2 * self.width

    def compile_term(self, node: Expression, scope: Scope) -> Form:
        match node:
            case Constant(Fraction() as value):
                return self.to_constant_form(value)
            case Index(name):
                return scope.indices[name] if name in scope.indices else self.create_unknown()
            case Parameter():
                return self._compile_parameter(node, scope)
            case Variable():
                return self._compile_variable(node, scope)
            case Aggregate() if (scopes := self.unroll_ranges(node, scope)) is not None:
                return add_forms(*[(1, self.compile_term(node.body, inner)) for inner in scopes])
            case Operation():
                return self._apply_operator(node.operator, [self.compile_term(item, scope) for item in node.operands])
        return self.create_unknown()

    def unroll_ranges(self, node: Aggregate, scope: Scope) -> list[Scope] | None:
        """Return the scope at each index of `node`, or None if a bound is not constant or there are too many."""
        scopes = [scope]
        for index_range in node.ranges:
            outer_scopes, scopes = scopes, []
            for outer in outer_scopes:
                low = self.get_constant_value(self.compile_term(index_range.low, outer))
                high = self.get_constant_value(self.compile_term(index_range.high, outer))
                if low is None or high is None or len(scopes) + high - low >= _MAX_UNROLLED:
                    return None
                for value in range(int(low), int(high) + 1):
                    indices = {**outer.indices, index_range.name: self.to_constant_form(value)}
                    scopes.append(outer._replace(indices=indices))
        return scopes

    def resolve_derived(self, node: Expression, scope: Scope) -> tuple[Expression, Scope]:
        """Return the definition of `node` and its scope if it is a derived value, and else the arguments."""
        while isinstance(node, Parameter) and (derived := self.query.template.derived.get(node.name)):
            indices = {derived.index: self.compile_term(node.index, scope)} if derived.index and node.index else {}
            node, scope = derived.value, scope._replace(indices=indices)
        return node, scope

    def _compile_parameter(self, node: Parameter, scope: Scope) -> Form:
        query, name = self.query, node.name
        index = to_form(self.one) if node.index is None else self.compile_term(node.index, scope)
        if name in query.template.derived:
            if (key := (name, frozenset(index.items()), scope.is_sample)) not in self._derived_forms:
                self._derived_forms[key] = self.compile_term(*self.resolve_derived(node, scope))
            return self._derived_forms[key]
        if name not in query.open and name not in query.tables.floats:
            return self.to_constant_form(encode_value(query.template.parameters[name], query.fixed[name]))  # type: ignore[arg-type]  # Only tables are tuples.
        if name not in self.inputs:
            self.inputs.append(name)
        opcode = tables.LOAD_RECENT if name in query.open and not scope.is_sample else tables.LOAD_SAMPLE
        return to_form(self.emit_operation(opcode, self.emit_form(index), self.inputs.index(name)))

    def _compile_variable(self, node: Variable, scope: Scope) -> Form:
        owner = node.owner.name if node.owner else ""
        indices = tuple([self.compile_term(index, scope) for index in node.owner.indices]) if node.owner else ()
        is_own = (owner, indices) == (scope.automaton, scope.own_indices) or (not owner and node.name == TIME)
        if is_own and node.name in scope.variables:
            return to_form(scope.variables.index(node.name) + self.width * node.rate)
        return self.load_foreign(owner, node.name, indices)

    def load_foreign(self, owner: str, entry: TubeEntry, indices: tuple[Form, ...] = ()) -> Form:
        if (reference := self._tube_entries.get((owner, entry))) is None or len(indices) > 1:
            return self.create_unknown()
        if reference not in self.references:
            self.references.append(reference)
        index = self.emit_form(indices[0]) if indices else self.one
        return to_form(self.emit_operation(tables.LOAD_FOREIGN, index, self.references.index(reference)))

    def _apply_operator(self, operator: str, operands: list[Form]) -> Form:
        values = [self.get_constant_value(operand) for operand in operands]
        match operator:
            case "+":
                return add_forms(*[(1, operand) for operand in operands])
            case "neg":
                return add_forms((-1, operands[0]))
            case "*":
                return self._multiply_forms(*operands)
            case "/" if values[1]:
                return add_forms((1 / values[1], operands[0]))
            case "/":
                reciprocal = self.emit_operation(tables.RECIPROCAL, self.emit_form(operands[1]))
                return self._multiply_forms(operands[0], to_form(reciprocal))
            case "atan":
                angle = None if values[0] is None else math.atan(values[0])
                return self.create_unknown(Range(-1.6, 1.6) if angle is None else Range(angle - 1e-15, angle + 1e-15))
            case "^":
                return to_form(self.emit_operation(tables.POWER, *map(self.emit_form, operands)))
            case "min" | "max":
                opcode, sign = (tables.MINIMUM, -1) if operator == "min" else (tables.MAXIMUM, 1)
                if None not in values:
                    return self.to_constant_form(sign * max(sign * (value or 0) for value in values))
                register = reduce(
                    lambda left, right: self.emit_operation(opcode, left, right), map(self.emit_form, operands)
                )
                if len(operands) == 1:
                    return operands[0]
                self.convex_operands[register] = sign, [add_forms((sign, operand)) for operand in operands]
                return to_form(register)
        register = self.emit_operation(_UNARY_OPCODES[operator], self.emit_form(operands[0]))
        if operator == "abs":
            self.convex_operands[register] = 1, [operands[0], add_forms((-1, operands[0]))]
        return to_form(register)

    def _multiply_forms(self, left: Form, right: Form) -> Form:
        """A product is distributed only over rates, which must stay separate terms for a flow to bound them."""
        for factor, other in (left, right), (right, left):
            if (value := self.get_constant_value(factor)) is not None:
                return add_forms((value, other))
        for factor, other in (left, right), (right, left):
            if rates := {register: split for register in other if (split := self.split_rate(register))}:
                scale = self.emit_form(factor)
                products = [(other[register], self._scale_rate(*split, scale)) for register, split in rates.items()]
                remainder = {register: weight for register, weight in other.items() if register not in rates}
                return add_forms((1, self._multiply_forms(factor, remainder)), *products)
        if left == right:
            return to_form(self.emit_operation(tables.POWER, self.emit_form(left), self.get_constant(2)))
        return to_form(self.emit_operation(tables.MULTIPLY, self.emit_form(left), self.emit_form(right)))

    def _scale_rate(self, rate: int, factor: int, scale: int) -> Form:
        product = scale if factor == self.one else self.emit_operation(tables.MULTIPLY, factor, scale)
        return to_form(self.emit_operation(tables.MULTIPLY, product, rate))

    def split_rate(self, register: int) -> tuple[int, int] | None:
        return next((split for split in self.iter_factorings(register) if self.is_rate(split[0])), None)

    def iter_factorings(self, register: int) -> Iterator[tuple[int, int]]:
        """Yield each (variable or rate, factor) whose product is `register`."""
        if register < 2 * self.width:
            yield register, self.one
        elif (definition := self.definitions.get(register)) and definition.opcode == tables.MULTIPLY:
            for target, factor in (definition.left, definition.right), (definition.right, definition.left):
                if target < 2 * self.width:
                    yield target, factor
