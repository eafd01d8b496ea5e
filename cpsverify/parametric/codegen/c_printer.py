"""Prints filter programs as the constant tables that the exported C monitor evaluates.

A term takes two bytes, where straight-line code with emulated doubles makes two calls. All proofs of an obligation
share one program, so each condition is stored once. Values that many conditions read stay in slots; each is computed
before the first proof that needs it. Any other value is computed again by each condition that reads it.

A segment of `code` is a sequence of instructions, each an operation and its operands; all usually fit a byte. It
succeeds at END; a test that fails ends it, or goes to the alternative that TRY has named.
`writers/c/templates/evaluator.c` gives the meaning of each operation.
"""

import math
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

from cpsverify.arithmetic.polynomial import make_symbol
from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.lowering.symbolic.operators import Operator
from cpsverify.lowering.symbolic.query import to_nearest_float
from cpsverify.lowering.symbolic.symbols import SymbolTable
from cpsverify.model.errors import InputError
from cpsverify.model.linear import EQ, LE, LT, Rational
from cpsverify.parametric.codegen.exact_tests import (
    SeparationBounds,
    TieCase,
    check_case,
    find_comparison,
    is_double,
)
from cpsverify.parametric.codegen.float_filter import FilterBuilder
from cpsverify.parametric.codegen.program import Instruction, Opcode, Operand

_ARITHMETIC = [opcode.name for opcode in Opcode if opcode.value >= Opcode.FIND.value]
OPERATIONS = (
    "END",
    "TRY",
    "LESS",
    "AT_MOST",
    "EQUAL",
    "NOT_NEGATIVE",
    "PARAMETER",
    "ELEMENT",
    "TABLE",
    "AFFINE",
    *_ARITHMETIC,
)
MAX_GAP = 255
"""A reference with this value only skips that many conditions."""

_MAX_SHARED_SLOTS = 96
_MAX_DENOMINATOR = 2**40
_COMPARISONS = {LT: "LESS", LE: "AT_MOST", EQ: "EQUAL"}
_INPUT_OPCODES = (Opcode.INDEX, Opcode.PARAMETER, Opcode.ELEMENT, Opcode.FIND)
# Upper bounds on the floating-point operations of the routines in `elementary.c`, and of one denominator.
_COSTS = {Opcode.SQRT: 24, Opcode.EXP: 64, Opcode.LOG: 64, Opcode.SIN: 64, Opcode.COS: 64, Opcode.ATAN: 96}
_READ_COST, _DENOMINATOR_COST = 4, 100


class ProofConditions(NamedTuple):
    """`key` maps a parameter's name and 1-based index, or None, to the value that the proof needs.

    `tie_cases` has candidates for the cases in which a condition's value is zero. They are checked here.
    """

    verdict: int
    key: Mapping[tuple[str, int | None], Rational]
    conditions: Sequence[SignCondition]
    symbols: SymbolTable
    tie_cases: Mapping[SignCondition, Sequence[TieCase]]


class ObligationEntry(NamedTuple):
    """`setup` is the segment that serves all instances. The costs are worst-case floating-point operations."""

    setup: int
    first_proof: int
    proof_count: int
    first_condition: int
    setup_cost: int
    instance_cost: int


class ProofEntry(NamedTuple):
    """`segment` computes the shared values that no earlier proof needs. Its conditions are a range of `references`."""

    verdict: int
    segment: int
    first_reference: int
    reference_count: int


class _Test(NamedTuple):
    """`left operation right`. NOT_NEGATIVE has an error bound and a value, and a bound on the value's denominator."""

    operation: str
    left: str
    right: str
    denominator: float = 0.0
    inputs: tuple[str, ...] = ()

    @property
    def operands(self) -> tuple[str, ...]:
        return self.left, self.right, *self.inputs


type _Condition = tuple[tuple[_Test, ...], ...]
"""Alternatives, each a conjunction of tests."""


def _list_operands(conditions: Iterable[_Condition]) -> list[str]:
    return [operand for condition in conditions for tests in condition for test in tests for operand in test.operands]


def _encode_gaps(indices: list[int]) -> list[int]:
    """Return the differences between 0 and the sorted `indices`, as bytes."""
    gaps = [divmod(index - previous, MAX_GAP) for previous, index in pairwise([0, *indices])]
    return [byte for skip_count, remainder in gaps for byte in [MAX_GAP] * skip_count + [remainder]]


class CTables:
    """`parameters` gives each live parameter its index in the C table. `tables` has the fixed arrays' exact values.

    The first `index_count` slots hold the index of an instance, and no array is longer than `capacity`.
    """

    def __init__(
        self, parameters: Mapping[str, int], tables: Mapping[str, Sequence[Rational]], index_count: int, capacity: int
    ) -> None:
        self.code: list[int] = []
        self.constants: list[float] = []
        self.obligations: list[ObligationEntry] = []
        self.proofs: list[ProofEntry] = []
        self.references: list[int] = []
        self.conditions: list[int] = []
        self.operations: set[str] = set()
        self.slot_count, self.max_condition_count = index_count, 1
        self._parameters = parameters
        self._tables = tables
        self._capacity = capacity
        self._index_count = index_count
        self._constant_offsets: dict[tuple[str, ...], int] = {}
        self._exact_sources = {*parameters, *(name for name, items in tables.items() if all(map(is_double, items)))}

    def add_obligation(self, proofs: Sequence[ProofConditions]) -> int:
        """Add `proofs`, in the order in which to try them, and return their entry."""
        program = _SharedProgram(self._exact_sources)
        rows = [program.add_proof(proof) for proof in proofs]
        conditions = {condition: index for index, condition in enumerate(dict.fromkeys(chain.from_iterable(rows)))}
        shared = program.select_shared(conditions, rows[0] if rows else [])
        slots = {
            program.builder.emit(Opcode.INDEX, source=dimension): dimension for dimension in range(self._index_count)
        }

        def add_stage(targets: Iterable[str]) -> tuple[int, int]:
            start, cost = len(self.code), 0
            for target in targets:
                slots[target] = len(slots)
                cost += self._add_instruction(program.instructions[target], slots[target], slots)
            self._add_operation("END")
            return start, cost

        first_values = program.compute_slice(_list_operands(rows[0]), slots) if proofs else []
        setup, setup_cost = add_stage(filter(shared.__contains__, program.select_invariant(first_values)))
        first_proof, first_condition, cost = len(self.proofs), len(self.conditions), 0
        for proof, row in zip(proofs, rows, strict=True):
            segment, stage_cost = add_stage(
                target for target in program.compute_slice(_list_operands(row), slots) if target in shared
            )
            references = _encode_gaps(sorted(map(conditions.__getitem__, row)))
            self.proofs.append(ProofEntry(proof.verdict, segment, len(self.references), len(references)))
            self.references += references
            cost += stage_cost
        self.slot_count = max(self.slot_count, len(slots))
        cost += sum(self._add_condition(condition, program, slots) for condition in conditions)
        self.max_condition_count = max(self.max_condition_count, len(conditions))
        self.obligations.append(ObligationEntry(setup, first_proof, len(proofs), first_condition, setup_cost, cost))
        return len(self.obligations) - 1

    def _add_constants(self, *values: float) -> int:
        if (key := tuple([float(value).hex() for value in values])) not in self._constant_offsets:
            self._constant_offsets[key] = len(self.constants)
            self.constants += values
        return self._constant_offsets[key]

    def _add_operation(self, operation: str, *operands: int) -> None:
        self.operations.add(operation)
        self.code += [OPERATIONS.index(operation), *operands]

    def _add_instruction(self, instruction: Instruction, target: int, slots: Mapping[str, int]) -> int:
        """Return the instruction's cost."""
        opcode, operands, weights, source = instruction
        addresses = [slots[operand] for operand in operands if isinstance(operand, str)]
        if opcode is Opcode.SUM:
            terms = list(zip(weights, operands, strict=True))
            constant = sum(weight * operand for weight, operand in terms if not isinstance(operand, str))
            pairs = [
                (self._add_constants(weight), slots[operand]) for weight, operand in terms if isinstance(operand, str)
            ]
            words = [word for pair in pairs for word in pair]
            operation, counts = ("AFFINE", []) if len(pairs) == 1 else ("SUM", [len(pairs)])
            self._add_operation(operation, target, self._add_constants(constant), *counts, *words)
            return 2 * len(pairs)
        if opcode is Opcode.FIND:
            if source not in self._parameters:
                raise InputError(f"proofs that search the fixed array {source} cannot be exported; make it live")
            self._add_operation("FIND", target, self._parameters[str(source)], *addresses)
            return _READ_COST * self._capacity
        if opcode not in _INPUT_OPCODES:
            self._add_operation(opcode.name, target, *addresses)
            return _COSTS.get(opcode, 2)
        if source in self._parameters:
            self._add_operation(opcode.name, target, self._parameters[str(source)], *addresses)
        else:
            items = [*map(to_nearest_float, self._tables[str(source)])] or [math.nan]
            self._add_operation("TABLE", target, self._add_constants(*items), len(items), *addresses)
        return _READ_COST

    def _add_condition(self, condition: _Condition, program: _SharedProgram, shared_slots: Mapping[str, int]) -> int:
        """Add the segment of `condition`, and return its cost."""
        self.conditions.append(len(self.code))
        cost = 0
        for rank, tests in enumerate(condition, 1):
            start = len(self.code)
            if rank < len(condition):
                self._add_operation("TRY", 0, 0)
            for test in tests:
                slots = dict(shared_slots)
                cost += self._add_temporaries(program.compute_slice(test.operands, slots), test, program, slots)
                left, right, *inputs = map(slots.__getitem__, test.operands)
                tail = [self._add_constants(test.denominator), len(inputs), *inputs] if test.denominator else []
                self._add_operation(test.operation, left, right, *tail)
                cost += 5 + _DENOMINATOR_COST * len(test.inputs)
            self._add_operation("END")
            if rank < len(condition):
                self.code[start + 1 : start + 3] = divmod(len(self.code) - start, 256)
        return cost

    def _add_temporaries(self, targets: list[str], test: _Test, program: _SharedProgram, slots: dict[str, int]) -> int:
        """Compute `targets` for `test`, reusing the slot of each after its last use. Return the cost."""
        last_readers = {operand: target for target in targets for operand in program.get_operands(target)}
        temporaries, free_slots, cost = set(targets).difference(test.operands), list[int](), 0
        slot_count = len(slots)
        for target in targets:
            operands = dict.fromkeys(program.get_operands(target))
            free_slots += [slots[name] for name in operands if name in temporaries and last_readers[name] == target]
            if not free_slots:
                free_slots, slot_count = [slot_count], slot_count + 1
            slots[target] = free_slots.pop()
            cost += self._add_instruction(program.instructions[target], slots[target], slots)
        self.slot_count = max(self.slot_count, slot_count)
        return cost


class _SharedProgram:
    """The instructions of several proofs, with common subexpressions merged, and constants only inside sums."""

    def __init__(self, exact_sources: Container[str]) -> None:
        self.builder = FilterBuilder(SymbolTable())
        self.instructions: dict[str, Instruction] = {}
        self._exact_sources = exact_sources
        self._operands: dict[str, list[str]] = {}
        self._contexts: list[_Context] = []

    def add_proof(self, proof: ProofConditions) -> list[_Condition]:
        # One name may have different definitions in two proofs, so only tables that agree are merged.
        for context in self._contexts:
            if all(context.symbols.get(name, symbol) == symbol for name, symbol in proof.symbols.items()):
                break
        else:
            self._contexts.append(context := _Context(self.builder))
        context.symbols.update(proof.symbols)
        for name, symbol in proof.symbols.items():
            if symbol.operator is Operator.INPUT and symbol.source in self._exact_sources:
                context.inputs.add(name)
        conditions: list[_Condition] = []
        for (name, index), value in proof.key.items():
            offsets = () if index is None else (self.builder.emit(Opcode.OFFSET, float(index)),)
            actual = self.builder.emit(Opcode.ELEMENT if offsets else Opcode.PARAMETER, *offsets, source=name)
            conditions.append(((_Test("EQUAL", actual, self._to_variable(to_nearest_float(value))),),))
        for condition in proof.conditions:
            if condition not in context.conditions:
                context.conditions[condition] = self._build_condition(
                    condition, proof.tie_cases.get(condition, ()), context
                )
            conditions.append(context.conditions[condition])
        return list(dict.fromkeys(conditions))

    def _build_condition(self, condition: SignCondition, cases: Sequence[TieCase], context: _Context) -> _Condition:
        alternatives = [[condition]]
        if cases and condition.relation is LE and not find_comparison(condition, context.inputs):
            symbols = context.symbols.collect_dependencies([condition.value])
            for case in cases:
                premises = check_case(condition.value, symbols, case)
                if premises is not None and all(
                    item.relation is LE or find_comparison(item, context.inputs) for item in premises
                ):
                    alternatives.append(premises)
        return tuple([tuple([self._build_test(item, context) for item in premises]) for premises in alternatives])

    def _to_variable(self, operand: Operand) -> str:
        return operand if isinstance(operand, str) else self.builder.emit(Opcode.SUM, 1.0, weights=(operand,))

    def _build_test(self, condition: SignCondition, context: _Context) -> _Test:
        def get_operand(side: str | float) -> str:
            return self._to_variable(
                context.builder.emit_polynomial(make_symbol(side)).value if isinstance(side, str) else side
            )

        if comparison := find_comparison(condition, context.inputs):
            return _Test(
                _COMPARISONS[comparison.relation], get_operand(comparison.smaller), get_operand(comparison.larger)
            )
        _, relation, value, error = context.builder.build_test(0, condition)
        if error is None:
            return _Test(_COMPARISONS[relation], self._to_variable(0.0), self._to_variable(value))
        test = _Test("LESS", self._to_variable(error), self._to_variable(value))
        bound = context.separation.bound_denominator(condition.value) if relation is LE else None
        if bound is None or bound[0] > _MAX_DENOMINATOR:
            return test
        inputs = tuple(sorted(map(get_operand, bound[1].elements())))
        return test._replace(
            operation="NOT_NEGATIVE", denominator=2.0 ** math.ceil(bound[0]).bit_length(), inputs=inputs
        )

    def get_operands(self, target: str) -> list[str]:
        """Return the variables that `target` reads, and enter it in `instructions`. An ELEMENT skips its OFFSET."""
        if target not in self._operands:
            instruction = self.builder.definitions[target]
            operands = instruction.operands
            if instruction.opcode is Opcode.ELEMENT:
                operands = self.builder.definitions[str(operands[0])].operands
            if instruction.opcode is not Opcode.SUM:
                operands = tuple(map(self._to_variable, operands))
            self.instructions[target] = instruction._replace(operands=operands)
            self._operands[target] = [operand for operand in operands if isinstance(operand, str)]
        return self._operands[target]

    def compute_slice(self, targets: Iterable[str], available: Container[str]) -> list[str]:
        """Return the values that `targets` need beyond those `available`, each after its operands."""
        needed: dict[str, None] = {}
        stack = [("", iter(targets))]
        while stack:
            for target in stack[-1][1]:
                if target not in needed and target not in available:
                    stack.append((target, iter(self.get_operands(target))))
                    break
            else:
                needed[stack.pop()[0]] = None
        return list(needed)[:-1]

    def select_invariant(self, targets: list[str]) -> list[str]:
        """Return those of `targets`, which is a slice, that are the same for all instances."""
        invariant: dict[str, None] = {}
        for target in targets:
            if all(operand in invariant for operand in self.get_operands(target)):
                invariant[target] = None
        return list(invariant)

    def select_shared(self, conditions: Iterable[_Condition], first_row: list[_Condition]) -> set[str]:
        """Return the inputs and the values that most conditions read, the first proof's first, and their operands."""
        counts, first_counts = (
            Counter(target for item in items for target in self.compute_slice(_list_operands([item]), ()))
            for items in (conditions, first_row)
        )
        reused = [target for target, count in counts.most_common() if count > 1]
        selected = sorted(reused, key=lambda target: first_counts[target] < 2)[:_MAX_SHARED_SLOTS]
        selected += [target for target in counts if self.instructions[target].opcode in _INPUT_OPCODES]
        return set(self.compute_slice(selected, ()))


class _Context:
    """Proofs whose symbols agree."""

    def __init__(self, shared_builder: FilterBuilder) -> None:
        self.symbols = SymbolTable()
        self.inputs: set[str] = set()
        self.conditions: dict[SignCondition, _Condition] = {}
        self.builder = FilterBuilder(self.symbols, shared_builder)
        self.separation = SeparationBounds(self.symbols, self.inputs)
