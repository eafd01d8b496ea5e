"""Compiles terms to tapes. Each subterm that reads only parameters goes to the prelude, which runs once a request."""

from collections.abc import Collection, Sequence
from fractions import Fraction
from math import inf, nextafter, pi

from cpsverify.arithmetic.validated.intervals import EnclosureError, enclose_rational
from cpsverify.kernel.enclosure.scalars import Range
from cpsverify.kernel.enclosure.tables import Instruction, Opcode, Tape
from cpsverify.lowering.symbolic.evaluator import SymbolicEvaluator
from cpsverify.lowering.symbolic.operators import Operator
from cpsverify.model.real_terms import ONE, Application, RealTerm, apply_operator, get_read_variables, to_term


class TapeBuilder:
    """The tape reads `variables`, of which those in `varying` change in time."""

    def __init__(self, prelude: Prelude, variables: Sequence[str], varying: Collection[str] = ()) -> None:
        self.instructions: list[Instruction] = []
        self._prelude, self._varying = prelude, varying
        self._variable_indices = {name: index for index, name in enumerate(variables)}
        self._slots: dict[tuple[int, int, int] | RealTerm, int] = {}

    def build_tape(self, outputs: Sequence[RealTerm]) -> Tape:
        slots = [self.emit_term(term) for term in outputs]
        return Tape(list(self.instructions), slots)

    def emit_term(self, term: RealTerm) -> int:
        """Return the slot that holds `term`."""
        if term not in self._slots:
            constant, remainder = self._split_term(term)
            slots = [self._emit_summand(name, weight) for name, weight in remainder.weights.items()]
            if constant.weights or constant.constant or not slots:
                slots.append(self._emit_constant(constant))
            total = slots[0]
            for slot in slots[1:]:
                total = self._emit(Opcode.ADD, total, slot)
            self._slots[term] = total
        return self._slots[term]

    def _split_term(self, term: RealTerm) -> tuple[RealTerm, RealTerm]:
        return self._prelude.split_constant(term)

    def _emit_constant(self, term: RealTerm) -> int:
        return self._emit(Opcode.CONSTANT, self._prelude.emit_term(term))

    def _emit(self, opcode: Opcode, left: int, right: int = 0, is_varying: bool = False) -> int:
        if opcode is Opcode.MULTIPLY and self.instructions[left].is_varying:
            left, right = right, left
        if (key := (opcode, left, right)) not in self._slots:
            operands = () if opcode <= Opcode.CONSTANT else (left, right) if opcode <= Opcode.MULTIPLY else (left,)
            is_varying = is_varying or any(self.instructions[slot].is_varying for slot in operands)
            self._slots[key] = len(self.instructions)
            self.instructions.append(Instruction(opcode, left, right, is_varying))
        return self._slots[key]

    def _emit_summand(self, name: str, weight: Fraction | int) -> int:
        slot = self._emit_application(name) if isinstance(name, Application) else self._emit_variable(name)
        return slot if weight == 1 else self._emit(Opcode.MULTIPLY, self._emit_constant(to_term(weight)), slot)

    def _emit_variable(self, name: str) -> int:
        if name not in self._variable_indices:
            raise EnclosureError(f"nothing bounds {name}")
        return self._emit(Opcode.VARIABLE, self._variable_indices[name], is_varying=name in self._varying)

    def _emit_application(self, application: Application) -> int:
        if (key := to_term(application)) not in self._slots:
            operator, operand = application.operator, self.emit_term(application.operands[0])
            if operator == "*":
                self._slots[key] = self._emit(Opcode.MULTIPLY, operand, self.emit_term(application.operands[1]))
            elif operator == "^":
                self._slots[key] = self._emit_power(operand, int(application.operands[1].constant))
            elif operator in ("sin", "cos"):
                sine, is_varying = len(self.instructions), self.instructions[operand].is_varying
                self.instructions.append(Instruction(Opcode.SIN, operand, sine + 1, is_varying))
                self.instructions.append(Instruction(Opcode.COS, operand, sine, is_varying))
                for offset, name in enumerate(("sin", "cos")):
                    self._slots[to_term(Application(name, application.operands))] = sine + offset  # type: ignore[arg-type]
            else:
                self._slots[key] = self._emit(Opcode[operator.upper()], operand)
        return self._slots[key]

    def _emit_power(self, base: int, exponent: int) -> int:
        if exponent < 0:
            return self._emit(Opcode.RECIPROCAL, self._emit_power(base, -exponent))
        if exponent == 1:
            return base
        square = self._emit(Opcode.SQUARE, self._emit_power(base, exponent // 2))
        return self._emit(Opcode.MULTIPLY, base, square) if exponent % 2 else square


class Prelude(TapeBuilder):
    """The tape of the constants. It reads the symbols in `inputs`, which grows as terms need them."""

    def __init__(self, evaluator: SymbolicEvaluator) -> None:
        super().__init__(self, ())
        self._evaluator = evaluator
        self.inputs: list[str] = []
        self.literals = [Range(-inf, -inf), Range(inf, inf)]
        self.infinities = [self._emit(Opcode.CONSTANT, index) for index in range(2)]
        self._literal_indices: dict[Fraction | int, int] = {}

    def split_constant(self, term: RealTerm) -> tuple[RealTerm, RealTerm]:
        """Return the summands that read only parameters, and the others."""
        symbols = self._evaluator.symbol_by_variable.keys()
        constant = {name: weight for name, weight in term.weights.items() if get_read_variables(name) <= symbols}
        remainder = {name: weight for name, weight in term.weights.items() if name not in constant}
        return RealTerm(constant, term.constant), RealTerm(remainder)

    def _split_term(self, term: RealTerm) -> tuple[RealTerm, RealTerm]:
        return to_term(term.constant), RealTerm(term.weights)

    def _emit_constant(self, term: RealTerm) -> int:
        if (index := self._literal_indices.setdefault(term.constant, len(self.literals))) == len(self.literals):
            self.literals.append(Range(*enclose_rational(term.constant)))
        return self._emit(Opcode.CONSTANT, index)

    def _emit_variable(self, name: str) -> int:
        symbol = self._evaluator.symbols[symbol_name := self._evaluator.symbol_by_variable[name]]
        if symbol.operator in (Operator.INPUT, Operator.INDEX):
            self.inputs += [symbol_name] * (symbol_name not in self.inputs)
            return self._emit(Opcode.VARIABLE, self.inputs.index(symbol_name))
        operands = [self._evaluator.to_real_term({}, operand) for operand in symbol.operands]
        if symbol.operator is Operator.ATAN and operands == [ONE]:
            # The reader writes `pi` as 4 * atan(1). The double `pi` is the nearest one below the true value.
            self.literals.append(Range(pi / 4, nextafter(pi / 4, inf)))
            return self._emit(Opcode.CONSTANT, len(self.literals) - 1)
        if symbol.operator in (Operator.FIND, Operator.ATAN):
            raise EnclosureError(f"{symbol.operator} has no enclosure")
        if symbol.operator is Operator.RECIPROCAL:
            return self.emit_term(ONE / operands[0])
        return self.emit_term(
            operands[0] if symbol.operator is Operator.ALIAS else apply_operator(symbol.operator, operands)
        )
