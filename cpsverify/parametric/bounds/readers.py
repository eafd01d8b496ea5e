"""Selects the instances whose stored proofs may read a parameter. The others have one verdict all along its axis."""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cpsverify.arithmetic.polynomial import Coefficient, evaluate_polynomial, get_symbols
from cpsverify.lowering.symbolic.operators import Operator
from cpsverify.lowering.symbolic.query import InstanceIndex
from cpsverify.parametric.bounds.axis import Axis
from cpsverify.parametric.runtime.compiled_proof import CompiledProof
from cpsverify.parametric.runtime.instances import Instances
from cpsverify.parametric.runtime.proof_index import MAX_PER_OBLIGATION

_MAX_SELECTIONS = 256


class Rows(NamedTuple):
    """`length` instances, each as `width` consecutive `numbers`."""

    numbers: array[float]
    width: int
    length: int

    def get_index(self, row: int) -> InstanceIndex:
        return tuple(map(int, self.numbers[row * self.width : (row + 1) * self.width]))

    def list_indices(self) -> list[InstanceIndex]:
        return list(map(self.get_index, range(self.length)))


class ReaderIndex(NamedTuple):
    """What `proofs`, which belong to one obligation, read. It is replaced as a whole, so any thread may use it.

    `subscripts` has the elements of each parameter that are read, as polynomials in the instance's `dimensions`.
    None stands for any element, or for a scalar.
    """

    proofs: frozenset[CompiledProof]
    subscripts: dict[str, frozenset[Coefficient | None]]
    dimensions: dict[str, int]
    selections: dict[tuple[str, int | None], tuple[Instances, Rows]]

    def include_proofs(self, proofs: Sequence[CompiledProof]) -> ReaderIndex:
        if self.proofs.issuperset(proofs):
            return self
        subscripts, dimensions = dict(self.subscripts), dict(self.dimensions)
        for proof in frozenset(proofs) - self.proofs:
            reads: list[tuple[str, Coefficient | None]] = [(name, None) for name, _ in proof.key_parameters]
            for name, symbol in proof.symbols.items():
                if symbol.operator is Operator.INDEX:
                    dimensions[name] = int(symbol.source)
                elif symbol.operator in (Operator.INPUT, Operator.FIND):
                    is_element = symbol.operator is Operator.INPUT and symbol.operands
                    is_known = is_element and get_symbols(symbol.operands[0]) <= dimensions.keys()
                    reads.append((str(symbol.source), symbol.operands[0] if is_known else None))
            for name, subscript in reads:
                subscripts[name] = subscripts.get(name, frozenset()) | {subscript}
        selections = self.selections if subscripts == self.subscripts else {}
        known = self.proofs if len(self.proofs) < MAX_PER_OBLIGATION else frozenset()
        return ReaderIndex(known.union(proofs), subscripts, dimensions, selections)

    def select_rows(self, instances: Instances, axis: Axis) -> Rows:
        if (entry := self.selections.get(key := (axis.name, axis.element))) and entry[0] is instances:
            return entry[1]
        table, subscripts = np.asarray(instances, dtype=float), self.subscripts.get(axis.name, frozenset())
        mask = np.full(len(table), None in subscripts)
        columns = {name: table[:, dimension] for name, dimension in self.dimensions.items()}
        for subscript in subscripts:
            if subscript is not None:
                mask |= evaluate_polynomial(subscript, columns) == axis.element
        if len(self.selections) >= _MAX_SELECTIONS:
            self.selections.clear()
        self.selections[key] = instances, (rows := to_rows(table[mask]))
        return rows


def create_reader_index() -> ReaderIndex:
    return ReaderIndex(frozenset(), {}, {}, {})


def to_rows(instances: Instances) -> Rows:
    table = np.asarray(instances, dtype=float)
    return Rows(array("d", table.tobytes()), table.shape[-1], len(table))
