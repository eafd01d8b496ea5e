"""Evaluates nonlinear terms over intervals and over Taylor models, sharing common subterms."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cpsverify.arithmetic.validated import intervals
from cpsverify.arithmetic.validated.intervals import FloatInterval, require_finite
from cpsverify.arithmetic.validated.matrices import Array, compute_gamma, round_up, sum_magnitudes
from cpsverify.arithmetic.validated.taylor_models import Algebra, TaylorModel, apply_function, multiply_models
from cpsverify.model.real_terms import Application, RealTerm


class Combination(NamedTuple):
    """A linear combination of slots. With `is_copy`, it is just its first slot."""

    slots: list[int]
    weights: list[FloatInterval]
    constant: FloatInterval
    is_copy: bool

    def enclose_value(self, values: Sequence[FloatInterval]) -> FloatInterval:
        if self.is_copy:
            return values[self.slots[0]]
        pairs = zip(self.weights, [values[slot] for slot in self.slots], strict=True)
        return require_finite(*intervals.sum_products(self.constant, pairs))


class Instruction(NamedTuple):
    operator: str
    exponent: int
    operands: list[Combination]

    def enclose_value(self, operands: list[FloatInterval]) -> FloatInterval:
        if self.operator == "*":
            return require_finite(*intervals.multiply_intervals(*operands))
        if self.operator == "^":
            return intervals.enclose_power(operands[0], self.exponent)
        return intervals.FUNCTIONS[self.operator](operands[0])


class TermProgram:
    """Straight-line code for `terms`. The slots are `variables`, then one for each instruction.

    `constants` encloses the irrational values that the terms name.
    """

    def __init__(
        self, terms: Sequence[RealTerm], variables: Sequence[str], constants: Mapping[str, FloatInterval]
    ) -> None:
        self._slots = {name: index for index, name in enumerate(variables)}
        self._constants = constants
        self.instructions: list[Instruction] = []
        self.outputs = [self._compile_term(term) for term in terms]

    def _compile_term(self, term: RealTerm) -> Combination:
        slots, weights, constant = [], [], intervals.enclose_rational(term.constant)
        for name, weight in term.weights.items():
            if name in self._constants:
                constant = intervals.sum_products(
                    constant, [(intervals.enclose_rational(weight), self._constants[name])]
                )
            else:
                slots.append(self._slots[name] if name in self._slots else self._compile_application(name))
                weights.append(intervals.enclose_rational(weight))
        return Combination(slots, weights, constant, weights == [(1, 1)] and constant == (0, 0))

    def _compile_application(self, name: str) -> int:
        assert isinstance(name, Application), f"{name} is not a variable of the program"
        is_power = name.operator == "^"
        operands = [self._compile_term(operand) for operand in name.operands[: 1 if is_power else 2]]
        exponent = int(name.operands[1].constant) if is_power else 0
        self.instructions.append(Instruction(name.operator, exponent, operands))
        return self._slots.setdefault(name, len(self._slots))

    def enclose_intervals(self, box: Sequence[FloatInterval]) -> list[FloatInterval]:
        """`box` must be finite. Raise EnclosureError if it may leave the domain of a function."""
        values = list(box) if self.instructions else box
        for instruction in self.instructions:
            result = instruction.enclose_value([operand.enclose_value(values) for operand in instruction.operands])
            values.append(result)  # type: ignore[attr-defined]
        return [output.enclose_value(values) for output in self.outputs]

    @cached_property
    def output_matrix(self) -> tuple[Array, Array]:
        """The outputs' weights, with the constant last, and a radius that also covers products with them."""
        return self._to_matrix(self.outputs)

    @cached_property
    def _operand_matrices(self) -> list[tuple[Array, Array] | None]:
        return [
            None if all(operand.is_copy for operand in operands) else self._to_matrix(operands)
            for _, _, operands in self.instructions
        ]

    def _to_matrix(self, combinations: list[Combination]) -> tuple[Array, Array]:
        bounds = np.zeros((len(combinations), len(self._slots) + 1, 2))
        for row, combination in zip(bounds, combinations, strict=True):
            row[[*combination.slots, -1]] = [*combination.weights, combination.constant]
        midpoint = bounds.mean(axis=2)
        counts = np.array([[compute_gamma(len(combination.slots))] for combination in combinations]).reshape(-1, 1)
        return midpoint, bounds[..., 1] - bounds[..., 0] + counts * np.abs(midpoint)

    def enclose_models(
        self, algebra: Algebra, coefficients: Array, radii: Array, box: Sequence[FloatInterval]
    ) -> tuple[Array, Array]:
        """Return the outputs' coefficients and radii, valid where the variables also lie in `box`."""
        count, slot_count = len(coefficients), len(self._slots)
        table, table_radii = np.zeros((slot_count + 1, coefficients.shape[1])), np.zeros(slot_count + 1)
        table[:count], table_radii[:count], table[-1, 0] = coefficients, radii, 1
        norms, values = sum_magnitudes(table) + table_radii, list(box)

        def combine_rows(weights: Array, weight_radii: Array) -> tuple[Array, Array]:
            return weights @ table, round_up(np.abs(weights) @ table_radii + weight_radii @ norms)

        for instruction, matrices in zip(self.instructions, self._operand_matrices, strict=True):
            if matrices is None:
                slots = [operand.slots[0] for operand in instruction.operands]
                models = [TaylorModel(table[slot], float(table_radii[slot])) for slot in slots]
            else:
                rows, row_radii = combine_rows(*matrices)
                models = list(map(TaylorModel, rows, row_radii.tolist(), strict=True))
            domains = [operand.enclose_value(values) for operand in instruction.operands]
            if instruction.operator == "*":
                image, result = instruction.enclose_value(domains), multiply_models(algebra, *models)
            else:
                domain = _intersect_range(domains[0], models[0])
                image = instruction.enclose_value([domain])
                result = apply_function(algebra, *instruction[:2], models[0], domain, image)
            slot = len(values)
            table[slot], table_radii[slot] = result
            norms[slot] = np.abs(result.coefficients).sum() + result.radius
            values.append(image)
        return combine_rows(*self.output_matrix)


def _intersect_range(domain: FloatInterval, model: TaylorModel) -> FloatInterval:
    center, radius = float(model.coefficients[0]), float(np.abs(model.coefficients[1:]).sum()) + model.radius
    low, high = intervals.add_intervals((center, center), (-round_up(radius), round_up(radius)))
    low, high = max(low, domain[0]), min(high, domain[1])
    return (low, high) if low <= high else domain
