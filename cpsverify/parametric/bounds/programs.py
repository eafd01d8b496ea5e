"""Tabulates proofs for the compiled sweep, and calls it."""

import math
import threading
from array import array
from collections.abc import Hashable, Iterable, Iterator, Sequence
from fractions import Fraction
from functools import cache
from pathlib import Path

import numpy as np

from cpsverify.arithmetic.polynomial import Coefficient, get_symbols, get_terms
from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.arithmetic.validated.intervals import EnclosureError, enclose_rational
from cpsverify.kernel.enclosure import scalars
from cpsverify.kernel.enclosure.scalars import Range
from cpsverify.lowering.symbolic.operators import Operator
from cpsverify.lowering.symbolic.query import MAX_EXACT_INTEGER, InstanceIndex, ParameterValues, ParametricQuery
from cpsverify.lowering.symbolic.symbols import Symbol
from cpsverify.model.linear import Rational
from cpsverify.native.data_layout import Heap
from cpsverify.native.library import NativeFunction, Pinned, load_functions
from cpsverify.parametric.bounds import slopes, sweep
from cpsverify.parametric.bounds.axis import Axis
from cpsverify.parametric.bounds.factoring import iter_factorizations
from cpsverify.parametric.bounds.readers import Rows
from cpsverify.parametric.bounds.sweep import Instruction, Library, Opcode, Term
from cpsverify.parametric.runtime.compiled_proof import CompiledProof
from cpsverify.util.budget import Budget

_MAX_PROGRAMS = 1024
_UNDETERMINED = [Instruction(Opcode.RECIPROCAL, 0, [[]], [])]
"""A program that divides by 0, so that the sweep neither confirms nor refutes it."""
_QUARTER_PI = Range(math.pi / 4, math.nextafter(math.pi / 4, math.inf))


@cache
def load_sweep() -> list[NativeFunction]:
    sources = [Path(str(module.__file__)) for module in (scalars, slopes)]
    return load_functions([sweep.is_refuted, sweep.follow_proof, sweep.find_stalled_row], sources)


class _ProgramBuilder:
    """Each symbol precedes the first test that reads it, so that a failing test ends the evaluation early.

    `identifiers` numbers symbols and functions by their definitions, since a name may differ in meaning between proofs.
    """

    def __init__(self, parameter_names: Sequence[str], identifiers: dict[Hashable, int]) -> None:
        self._parameter_names = parameter_names
        self._identifiers = identifiers
        self._slots: dict[str, int] = {}
        self._symbol_identifiers: dict[str, int] = {}

    def iter_instructions(self, proof: CompiledProof) -> Iterator[Instruction]:
        functions = sorted((value for _, value in proof.conditions), key=lambda value: len(get_terms(value)))
        for test_count, condition in enumerate(proof.conditions):
            if not get_symbols(condition.value) <= self._slots.keys():
                for name, symbol in proof.symbols.collect_dependencies([condition.value]).items():
                    if name not in self._slots:
                        definition = symbol.operator, symbol.source, tuple(map(self._to_definition, symbol.operands))
                        self._symbol_identifiers[name] = self._get_identifier(definition)
                        self._slots[name] = len(self._slots) + test_count
                        yield self._build_symbol(symbol)
            yield self._build_test(condition, functions)

    def _build_symbol(self, symbol: Symbol) -> Instruction:
        if symbol.operator is Operator.ATAN:
            if symbol.operands != (1,):  # The reader writes `pi` as 4 * atan(1), and has no other use of atan.
                raise EnclosureError("atan has no enclosure")
            return Instruction(Opcode.MAX, 0, [[Term(_QUARTER_PI, [])]], [])
        opcode = Opcode.MAX if symbol.operator is Operator.ALIAS else Opcode[symbol.operator.name]
        is_parameter = opcode in (Opcode.INPUT, Opcode.FIND)
        source = self._parameter_names.index(str(symbol.source)) if is_parameter else int(symbol.source or 0)
        return Instruction(opcode, source, list(map(self._build_terms, symbol.operands)), [])

    def _build_test(self, condition: SignCondition, functions: Iterable[Coefficient]) -> Instruction:
        """Each function that divides the tested value is scaled so that its first term has the weight 1."""
        operands, identifiers = [self._build_terms(condition.value)], list[int]()
        for factor, function in iter_factorizations(condition.value, functions):
            terms = self._to_definition(function)
            leading = Fraction(terms[0][1] if terms else 1)
            identifiers.append(self._get_identifier(tuple([(factors, weight / leading) for factors, weight in terms])))
            operands.append(self._build_terms(leading * factor))
        return Instruction(Opcode[f"TEST_{condition.relation.name}"], 0, operands, identifiers)

    def _build_terms(self, value: Coefficient) -> list[Term]:
        return [
            Term(Range(*enclose_rational(weight)), [self._slots[name] for name in monomial])
            for monomial, weight in get_terms(value).items()
        ]

    def _to_definition(self, value: Coefficient) -> tuple[tuple[tuple[int, ...], Rational], ...]:
        get_identifier, terms = self._symbol_identifiers.__getitem__, get_terms(value).items()
        return tuple(sorted((tuple(sorted(map(get_identifier, monomial))), weight) for monomial, weight in terms))

    def _get_identifier(self, definition: Hashable) -> int:
        return self._identifiers.setdefault(definition, len(self._identifiers))


class ProgramLibrary:
    """The programs of the proofs that searches have met. Any thread may add to it; a program's index never changes."""

    def __init__(self, query: ParametricQuery) -> None:
        self.query = query
        self.parameter_names = [*query.open, *query.tables.floats]
        self.indices: dict[CompiledProof, int] = {}
        self._identifiers: dict[Hashable, int] = {}
        self._unfinished: dict[CompiledProof, Iterator[None]] = {}
        self._lock, self._heap = threading.Lock(), Heap()
        self.pinned = Pinned(Library([]), self._heap)

    @property
    def is_full(self) -> bool:
        return len(self.indices) + len(self._unfinished) >= _MAX_PROGRAMS

    def add_proof(self, proof: CompiledProof, budget: Budget) -> int:
        """A long proof takes milliseconds. If `budget` runs out, the next call resumes the work."""
        while proof not in self.indices:
            budget.charge_work()
            with self._lock:
                if proof not in self.indices:
                    next(self._unfinished.setdefault(proof, self._tabulate_proof(proof)), None)
        return self.indices[proof]

    def _tabulate_proof(self, proof: CompiledProof) -> Iterator[None]:
        program = []
        try:
            for instruction in _ProgramBuilder(self.parameter_names, self._identifiers).iter_instructions(proof):
                program.append(instruction)
                tuple(self._heap.encode_value(instruction, Instruction))  # The heap keeps its lists.
                yield
        except EnclosureError:
            program = _UNDETERMINED
        self.pinned = Pinned(Library([*self.pinned.value.programs, program]), self._heap)
        self.indices[proof] = len(self.indices)
        del self._unfinished[proof]


class LineSweeper:
    """Sweeps along `axis`, with the other parameters at `values`. Positions are as in `axis`."""

    def __init__(self, library: ProgramLibrary, values: ParameterValues, axis: Axis, budget: Budget) -> None:
        self._is_refuted, self._follow_proof, self._find_stalled_row = load_sweep()
        self._library, self._scale, self._budget = library, axis.scale, budget
        self._values, layout, variable_offset = array("d"), list[int](), -1
        for name in library.parameter_names:
            value, offset = values.floats[name], len(self._values)
            is_exact = name not in values.exact or library.query.template.parameters[name].type != "real"
            if isinstance(value, float):
                self._values.append(value)
                is_exact = is_exact or values.exact[name] == value
            elif isinstance(value, list):
                self._values.fromlist(value)
            else:
                self._values.frombytes(np.asarray(value, np.float64).tobytes())
            layout += offset, len(self._values) - offset, is_exact
            if name == axis.name:
                variable_offset = offset + (axis.element or 1) - 1
        self._layout = array("q", [*layout, variable_offset, 0])

    def list_programs(self, proofs: Iterable[CompiledProof]) -> array[int]:
        """Return the indices of those of `proofs` that are tabulated."""
        indices = self._library.indices
        return array("q", [indices[proof] for proof in proofs if proof in indices])

    def add_program(self, proof: CompiledProof) -> int:
        return self._library.add_proof(proof, self._budget)

    def is_refuted(self, proof: CompiledProof, index: InstanceIndex, value: float) -> bool:
        """Return whether `proof` surely does not apply at `value`."""
        program, arguments = self.add_program(proof), (self._values, self._layout, array("d", index))
        return bool(self._is_refuted(self._library.pinned, program, *arguments, *_enclose_decimal(value)))

    def follow_proof(
        self, proof: CompiledProof, index: InstanceIndex, direction: int, start: float, limit: float
    ) -> float:
        """Precondition: `proof` applies at `start`. Return a position from there to `limit` up to which it does."""
        program = self.add_program(proof)
        arguments = self._values, self._layout, array("d", index), self._scale, direction, *_enclose_decimal(start)
        position = self._follow_proof(self._library.pinned, program, *arguments, _enclose_decimal(limit)[1])
        return _to_decimal(position, start, limit)

    def find_stalled_row(
        self,
        programs: array[int],
        rows: Rows,
        selection: range,
        direction: int,
        start: float,
        limit: float,
    ) -> tuple[int, float]:
        """Return the first selected row that `programs` do not cover from `start` to `limit`, and how far they do.

        The result is (`selection.stop`, `limit`) if there is none.
        """
        self._layout[-1] = rows.width
        low, high = _enclose_decimal(start)[0], _enclose_decimal(limit)[1]
        span = array("d", (low, high if low < high else math.nextafter(high, math.inf)))
        arguments = (
            self._values,
            self._layout,
            rows.numbers,
            self._scale,
            direction,
            selection.start,
            selection.stop,
            span,
        )
        row = self._find_stalled_row(self._library.pinned, programs, *arguments, self._budget.deadline)
        return row, _to_decimal(span[0], start, limit) if row < selection.stop else limit


def _is_exact_integer(number: float) -> bool:
    return number.is_integer() and abs(number) < MAX_EXACT_INTEGER


def _enclose_decimal(number: float) -> tuple[float, float]:
    """Return binary floats around the decimal that `number` prints as."""
    if _is_exact_integer(number):
        return number, number
    return math.nextafter(number, -math.inf), math.nextafter(number, math.inf)


def _to_decimal(position: float, start: float, limit: float) -> float:
    """Return a float that prints as at most the binary `position`, clamped from `start` to `limit`."""
    return max(start, min(position if _is_exact_integer(position) else math.nextafter(position, -math.inf), limit))
