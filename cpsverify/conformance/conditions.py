"""Compiles formulas to cases of code that narrows registers. Every simplification weakens the formula."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, product
from typing import NamedTuple

from cpsverify.conformance import tables
from cpsverify.conformance.tables import Instruction
from cpsverify.conformance.terms import Form, Level, Scope, TermBuilder, add_forms
from cpsverify.model.expressions import Aggregate, Constant, Expression, ModeTest, Operation, Parameter

_MAX_CASES = 64
_MAX_COMBINED_CONSTRAINTS = 40


class Comparison(NamedTuple):
    """A comparison of two registers that do not depend on the state."""

    opcode: int
    left: int
    right: int


class Constraint(NamedTuple):
    """`form <= 0`, or `form == 0`."""

    form: Form
    is_equation: bool = False


type Case = list[Comparison | Constraint]

_TRUE: list[Case] = [[]]


class ConditionBuilder:
    def __init__(self, terms: TermBuilder) -> None:
        self._terms = terms

    def compile_formula(self, node: Expression, scope: Scope, is_positive: bool = True) -> list[Case]:
        """Return the disjunctive normal form of `node`, or of its negation."""
        node, scope = self._terms.resolve_derived(node, scope)
        match node:
            case Constant(value):
                return _TRUE if bool(value) == is_positive else []
            case Parameter():
                return self.compile_choice(node, scope, [int(is_positive)])
            case ModeTest(owner, tested_mode) if not scope.is_sample:
                modes = range(len(self._terms.query.template.automata[owner.name].modes))
                indices = tuple([self._terms.compile_term(index, scope) for index in owner.indices])
                entries = [mode for mode in modes if (mode == tested_mode) == is_positive]
                return self.require_any_flag([self._terms.load_foreign(owner.name, mode, indices) for mode in entries])
            case Operation("not", (operand,)):
                return self.compile_formula(operand, scope, not is_positive)
            case Operation("==" | "<=" | "<"):
                return self._compile_comparison(node, scope, is_positive)
            case Operation():
                operands = [(operand, scope) for operand in node.operands]
            case Aggregate() if (scopes := self._terms.unroll_ranges(node, scope)) is not None:
                operands = [(node.body, inner) for inner in scopes]
            case _:
                return _TRUE
        if (node.operator == "and") == is_positive:
            return self.conjoin_cases(self.compile_formula(*operand, is_positive) for operand in operands)
        # A case excludes the earlier conditions on parameters, so that most combinations of switched flows drop out.
        cases, remaining = [], _TRUE
        for operand, inner in sorted(operands, key=lambda pair: pair[0].reads_state):
            cases += self.conjoin_cases([self.compile_formula(operand, inner, is_positive), remaining])
            if node.reads_state and not operand.reads_state:
                remaining = self.conjoin_cases([remaining, self.compile_formula(operand, inner, not is_positive)])
        return _TRUE if [] in cases or len(cases) > _MAX_CASES else cases

    def require_any_flag(self, flags: Sequence[Form]) -> list[Case]:
        """A flag that is not tracked is an unknown, which may be set."""
        return self._compare_forms("<=", self._terms.to_constant_form(1), add_forms(*[(1, flag) for flag in flags]))

    def conjoin_cases(self, conjuncts: Iterable[list[Case]]) -> list[Case]:
        """Leaves out a conjunct that would give too many cases."""
        cases = _TRUE
        for conjunct in conjuncts:
            merged = [
                left + [atom for atom in right if atom not in left]
                for left, right in product(cases, conjunct)
                if not any(self._is_contradiction(*pair) for pair in product(left, right))
            ]
            cases = merged if len(merged) <= _MAX_CASES else cases
        return cases

    def _is_contradiction(self, first: Comparison | Constraint, second: Comparison | Constraint) -> bool:
        if not (isinstance(first, Comparison) and isinstance(second, Comparison)):
            return False
        if first.opcode == second.opcode == tables.TEST_EQUAL:
            registers, levels = self._terms.registers, self._terms.levels
            values = [registers[atom.right] for atom in (first, second) if levels[atom.right] is Level.CONSTANT]
            is_disjoint = len(values) == 2 and max(values[0].low, values[1].low) > min(values[0].high, values[1].high)
            return first.left == second.left and is_disjoint
        is_reversed = (first.left, first.right) == (second.right, second.left)
        is_same = first[1:] == second[1:] and tables.TEST_EQUAL in (first.opcode, second.opcode)
        return (is_reversed or is_same) and tables.TEST_LESS in (first.opcode, second.opcode)

    def compile_choice(self, node: Parameter, scope: Scope, codes: Iterable[int]) -> list[Case]:
        """Return the cases in which the flag or choice `node` has one of `codes`."""
        terms = self._terms
        form = terms.compile_term(node, scope)
        return [case for code in codes for case in self._compare_forms("==", form, terms.to_constant_form(code))]

    def _compile_comparison(self, node: Operation, scope: Scope, is_positive: bool) -> list[Case]:
        resolved = [self._terms.resolve_derived(operand, scope) for operand in node.operands]
        parameters = self._terms.query.template.parameters
        for (operand, inner), (other, _) in (resolved, reversed(resolved)):
            if isinstance(operand, Parameter) and (choices := parameters[operand.name].choices):
                if not isinstance(other, Constant):
                    return _TRUE
                codes = [code for code, choice in enumerate(choices) if (choice == other.value) == is_positive]
                return self.compile_choice(operand, inner, codes)
        left, right = [self._terms.compile_term(operand, scope) for operand in node.operands]
        if is_positive:
            return self._compare_forms(node.operator, left, right)
        if node.operator == "==":
            return self._compare_forms("<", left, right) + self._compare_forms("<", right, left)
        return self._compare_forms("<" if node.operator == "<=" else "<=", right, left)

    def _compare_forms(self, relation: str, left: Form, right: Form) -> list[Case]:
        terms, difference = self._terms, add_forms((1, left), (-1, right))
        if (value := terms.get_constant_value(difference)) is not None:
            return _TRUE if {"==": value == 0, "<=": value <= 0, "<": value < 0}[relation] else []
        if all(terms.levels[register] < Level.STATE for register in difference):
            opcode = {"==": tables.TEST_EQUAL, "<=": tables.TEST_AT_MOST, "<": tables.TEST_LESS}[relation]
            return [[Comparison(opcode, terms.emit_form(left), terms.emit_form(right))]]
        if relation == "==":
            return [[Constraint(difference, True)]]
        return [list(self._split_maxima(difference, _MAX_CASES))]

    def _split_maxima(self, form: Form, limit: int) -> Iterator[Constraint]:
        """`e + max(a, b) <= 0` is `e + a <= 0 and e + b <= 0`, which can narrow the variables of a and b."""
        for register, weight in form.items():
            sign, operands = self._terms.convex_operands.get(register, (0, []))
            if sign * weight > 0 and self._terms.levels[register] is Level.STATE and len(operands) <= limit:
                for operand in operands:
                    branch = add_forms((1, form), (-1, {register: weight}), (sign * weight, operand))
                    yield from self._split_maxima(branch, limit // len(operands))
                return
        yield Constraint(form)

    def emit_case(self, case: Case, targets: range) -> tuple[list[Instruction], list[int]]:
        """Return the code of `case`, which narrows the registers in `targets`, and the registers that it reads."""
        steps = [Instruction(atom.opcode, 0, atom.left, atom.right) for atom in case if isinstance(atom, Comparison)]
        constraints = [atom for atom in case if isinstance(atom, Constraint)]
        simple = [atom for atom in constraints if len(self._find_unknowns(atom.form, targets)) <= 1]
        relational = [atom for atom in constraints if atom not in simple]
        if relational:
            simple += self._eliminate_unknowns(constraints, targets)
        for constraint in simple + relational * min(len(relational), 2):
            steps += self._emit_constraint(constraint, targets)
        code: list[Instruction] = []
        reads: list[int] = []
        for step in steps:
            code += [*self._terms.select_code((step.left, step.right), Level.STATE), step]
            reads += step.left, step.right
        return code, reads

    def _find_unknowns(self, form: Form, targets: range) -> set[int]:
        return {register for register in self._terms.collect_registers(form) if register in targets}

    def _eliminate_unknowns(self, constraints: Sequence[Constraint], targets: range) -> list[Constraint]:
        """Return the bounds on single targets that Fourier-Motzkin elimination adds to `constraints`."""
        forms = [
            add_forms((sign, atom.form)) for atom in constraints for sign in ((1, -1) if atom.is_equation else (1,))
        ]
        bounds: list[Form] = []
        for kept in targets:
            rows = forms
            for target in targets:
                if target != kept and len(rows) <= _MAX_COMBINED_CONSTRAINTS:
                    rows = [row for row in rows if target not in row] + [
                        add_forms((abs(second[target]), first), (abs(first[target]), second))
                        for first, second in combinations(rows, 2)
                        if first.get(target, 0) * second.get(target, 0) < 0
                    ]
            for row in rows:
                if kept in row and self._find_unknowns(row, targets) == {kept} and row not in forms:
                    bound = add_forms((1 / abs(row[kept]), row))
                    bounds += [] if bound in bounds else [bound]
        return [Constraint(bound) for bound in bounds[:_MAX_COMBINED_CONSTRAINTS]]

    def _emit_constraint(self, constraint: Constraint, targets: range) -> list[Instruction]:
        terms, (form, is_equation) = self._terms, constraint
        steps = []
        for register, weight in form.items():
            remainder = {other: value for other, value in form.items() if other != register}
            for target, factor in terms.iter_factorings(register):
                if target not in targets:
                    continue
                if factor == terms.one:
                    opcode = tables.EQUAL_TO if is_equation else tables.AT_MOST if weight > 0 else tables.AT_LEAST
                    steps.append(
                        Instruction(opcode, target, terms.emit_form(add_forms((-1 / weight, remainder))), factor)
                    )
                    continue
                for sign in (1, -1) if is_equation else (1,):
                    bound, scale = (
                        terms.emit_form(add_forms((-sign, remainder))),
                        terms.emit_form({factor: sign * weight}),
                    )
                    steps.append(Instruction(tables.SCALED_AT_MOST, target, bound, scale))
        if not any(register in targets for register in form):
            opcode = tables.TEST_EQUAL if is_equation else tables.TEST_AT_MOST
            steps.append(Instruction(opcode, 0, terms.emit_form(form), terms.get_constant(0)))
        return steps
