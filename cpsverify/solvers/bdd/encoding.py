"""Conversion between finite-domain terms and BDDs.

A value is encoded as its index in the variable's domain. Each current-state bit is directly followed by its
next-state bit, so that renaming preserves the variable order.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import reduce
from itertools import product

from cpsverify.model.terms import (
    FALSE,
    OPERATOR_FUNCTIONS,
    TRUE,
    Op,
    Sort,
    Term,
    Value,
    const,
    eq,
    ite,
    make_next,
    or_,
)
from cpsverify.model.terms import make_operation as apply_term
from cpsverify.solvers.bdd.integers import BddArithmetic, BddInteger
from cpsverify.solvers.bdd.manager import Bdd, BddManager, iter_inner_nodes, list_set_bits
from cpsverify.util.budget import Budget

Domains = Mapping[Term, Sequence[int]]
_BOOLEAN_DOMAIN = (False, True)
_WORK_PER_TERM = 3


def get_domain_size(domain: Sequence[int]) -> int:
    """Return the size of `domain`. Unlike `len`, this accepts a 64-bit range."""
    return domain.stop - domain.start if isinstance(domain, range) and domain.step == 1 else len(domain)


def get_bit_count(domain: Sequence[int]) -> int:
    return (get_domain_size(domain) - 1).bit_length()


class BddEncoding:
    """`order` lists groups of variables from the top down; within a group, their bits are interleaved.

    `bits` has the BDD variables of each VAR and NEXT term, least significant first.
    """

    def __init__(
        self, order: Iterable[Sequence[Term]], state: Collection[Term], domains: Domains, budget: Budget
    ) -> None:
        self.bits: dict[Term, list[int]] = {}
        self.domains: dict[Term, Sequence[int]] = {}
        bit_count = 0
        for group in order:
            for variable in group:
                for copy in (variable, make_next(variable)) if variable in state else (variable,):
                    self.bits[copy], self.domains[copy] = [], domains.get(variable, _BOOLEAN_DOMAIN)
            widths = {variable: get_bit_count(self.domains[variable]) for variable in group}
            for bit_index, variable in product(reversed(range(max(widths.values()))), group):
                if bit_index < widths[variable]:
                    for copy in (variable, make_next(variable)) if variable in state else (variable,):
                        self.bits[copy].insert(0, bit_count)
                        bit_count += 1
        self.manager = BddManager(bit_count, budget)
        self._budget = budget
        self._arithmetic = BddArithmetic(self.manager)
        self._booleans: dict[Term, Bdd] = {}
        self._integers: dict[Term, BddInteger] = {}
        self._reals: dict[Term, dict[Value, Bdd]] = {}
        self._supports: dict[Term, int] = {}

    def to_bdd(self, term: Term) -> Bdd:
        """Return the BDD of the Boolean `term`. Its value on codes outside a domain is unspecified."""
        supports = self._supports
        stack = [(term, _get_operands(term))]
        while stack:
            subterm, operands = stack[-1]
            if subterm in supports:
                stack.pop()
            elif missing := [(operand, _get_operands(operand)) for operand in operands if operand not in supports]:
                stack += missing
            else:
                self._translate_term(subterm, operands)
        return self._booleans[term]

    def get_support(self, term: Term) -> set[int]:
        """Return the BDD variables on which the already translated `term` can depend."""
        return set(list_set_bits(self._supports[term]))

    def _translate_term(self, term: Term, operands: Sequence[Term]) -> None:
        if term.sort is Sort.BOOL:
            self._booleans[term] = self._translate_boolean(term, operands)
        elif term.sort is Sort.INT:
            self._integers[term] = self._translate_integer(term)
        else:
            self._reals[term] = self._translate_by_cases(term)
        mask = 0 if operands else sum(1 << bit for bit in self.bits.get(term, ()))
        for operand in operands:
            mask |= self._supports[operand]
        self._supports[term] = mask
        self.manager.poll_budget(_WORK_PER_TERM)

    def make_domain_constraint(self, variable: Term) -> Bdd:
        size = get_domain_size(self.domains[variable])
        return self._arithmetic.make_less_than(self._get_code(variable), BddInteger(size, size))

    def get_bits(self, variables: Iterable[Term]) -> list[int]:
        return [bit for variable in variables for bit in self.bits[variable]]

    def decode_values(self, solution: Sequence[bool], variables: Iterable[Term]) -> dict[Term, Value]:
        return {
            variable: self.domains[variable][
                sum(1 << bit_index for bit_index, bit in enumerate(self.bits[variable]) if solution[bit])
            ]
            for variable in variables
        }

    def encode_values(self, values: Mapping[Term, Value]) -> Bdd:
        literals = {}
        for variable, value in values.items():
            code = self.domains[variable].index(value)
            literals.update({bit: bool(code >> bit_index & 1) for bit_index, bit in enumerate(self.bits[variable])})
        return self.manager.make_minterm(literals)

    def to_term(self, function: Bdd) -> Term:
        """The inverse of `to_bdd`, within the domains."""
        owners = {bit: (owner, bit_index) for owner, bits in self.bits.items() for bit_index, bit in enumerate(bits)}
        tests: dict[int, Term] = {}
        terms = {self.manager.true: TRUE, self.manager.false: FALSE}
        for node, bit, then, otherwise in iter_inner_nodes(function):
            if bit not in tests:
                tests[bit] = self._make_bit_test(*owners[bit])
            terms[node] = ite(tests[bit], terms[then], terms[otherwise])
        return terms[function]

    def _make_bit_test(self, variable: Term, bit_index: int) -> Term:
        domain = self.domains[variable]
        if variable.sort is Sort.BOOL:
            return variable
        if get_domain_size(domain) <= 64 or not _is_interval(domain):
            return or_(*(eq(variable, const(value)) for code, value in enumerate(domain) if code >> bit_index & 1))
        shifted = apply_term(Op.DIV, apply_term(Op.SUB, variable, const(domain[0])), const(1 << bit_index))
        return eq(apply_term(Op.MOD, shifted, const(2)), const(1))

    def _get_code(self, variable: Term) -> BddInteger:
        bits = [self.manager.variables[bit] for bit in self.bits[variable]]
        return BddInteger(0, (1 << len(bits)) - 1, bits)

    def _translate_comparison(self, op: Op, left: Term, right: Term) -> Bdd:
        if op is Op.EQ and left in self.bits:
            if right.op is Op.CONST:
                return (
                    self.encode_values({left: right.value}) if right.value in self.domains[left] else self.manager.false
                )
            if self.domains[left] == self.domains.get(right):
                return self._arithmetic.make_equal(self._get_code(left), self._get_code(right))
        a, b = self._integers[left], self._integers[right]
        if op is Op.EQ:
            return self._arithmetic.make_equal(a, b)
        return self._arithmetic.make_less_than(a, b) if op is Op.LT else ~self._arithmetic.make_less_than(b, a)

    def _translate_boolean(self, term: Term, args: Sequence[Term]) -> Bdd:
        manager, op = self.manager, term.op
        if op is Op.CONST:
            return manager.true if term.value else manager.false
        if not args:
            return manager.variables[self.bits[term][0]]
        if args[0].sort is Sort.REAL:
            return self._translate_by_cases(term).get(True, manager.false)
        if args[0].sort is Sort.INT:
            return self._translate_comparison(op, *args)
        operands = [self._booleans[arg] for arg in args]
        match op:
            case Op.NOT:
                return ~operands[0]
            case Op.AND:
                return manager.make_and(operands)
            case Op.OR:
                return manager.make_or(operands)
            case Op.EQ if len(operands) == 2:
                return operands[0].equiv(operands[1])
        return operands[0].ite(operands[1], operands[2])

    def _translate_integer(self, term: Term) -> BddInteger:
        arithmetic, op, args = self._arithmetic, term.op, term.args
        if op is Op.CONST:
            return BddInteger(term.value, term.value)
        if not args:
            domain, code = self.domains[term], self._get_code(term)
            if _is_interval(domain):
                return BddInteger(domain[0], domain[-1], code.bits)
            conditions = (arithmetic.make_equal(code, BddInteger(index, index)) for index in range(len(domain)))
            return self._merge_cases(dict(zip(domain, conditions, strict=True)))
        if op is Op.TO_INT:
            return self._merge_cases(self._translate_by_cases(term))
        if op is Op.ITE:
            return arithmetic.make_ite(self._booleans[args[0]], self._integers[args[1]], self._integers[args[2]])
        operands = [self._integers[arg] for arg in args]
        if op is Op.DIV or op is Op.MOD:
            return arithmetic.make_divmod(*operands)[op is Op.MOD]
        combine = {Op.ADD: arithmetic.make_sum, Op.SUB: arithmetic.make_difference, Op.MUL: arithmetic.make_product}[op]
        return reduce(combine, operands)

    def _merge_cases(self, cases: Mapping[Value, Bdd]) -> BddInteger:
        low, high = int(min(cases)), int(max(cases))
        bit_indices = range((high - low).bit_length())
        offsets = {int(value) - low: value_condition for value, value_condition in cases.items()}
        bits = [
            self.manager.make_or(offsets[offset] for offset in offsets if offset >> bit_index & 1)
            for bit_index in bit_indices
        ]
        return BddInteger(low, high, bits)

    def _iter_cases(self, term: Term) -> Iterable[tuple[Value, Bdd]]:
        if term.sort is Sort.BOOL:
            yield from [(True, self._booleans[term]), (False, ~self._booleans[term])]
        elif term.sort is Sort.REAL:
            yield from self._reals[term].items()
        else:
            number = self._integers[term]
            for value in range(number.low, number.high + 1):
                self._budget.charge_work(_WORK_PER_TERM)
                yield value, self._arithmetic.make_equal(number, BddInteger(value, value))

    def _translate_by_cases(self, term: Term) -> dict[Value, Bdd]:
        """Map each value of `term` to its condition. In a finite system, a real term has few values."""
        if term.op is Op.CONST:
            return {term.value: self.manager.true}
        cases: dict[Value, Bdd] = {}
        for choice in product(*map(self._iter_cases, term.args)):
            self._budget.charge_work(_WORK_PER_TERM)
            value_condition = self.manager.make_and(value_condition for _, value_condition in choice)
            if value_condition.satisfiable():
                value = OPERATOR_FUNCTIONS[term.op](*(value for value, _ in choice))
                cases[value] = cases.get(value, self.manager.false) | value_condition
        return cases


def _get_operands(term: Term) -> Sequence[Term]:
    """Return the operands of `term`, distributing `ite == leaf` over the branches to avoid a bit vector."""
    if term.op is Op.EQ and term.args[0].sort is Sort.INT:
        for conditional, leaf in (term.args, term.args[::-1]):
            if conditional.op is Op.ITE and not leaf.args:
                condition, then, otherwise = conditional.args
                return condition, eq(leaf, then), eq(leaf, otherwise)
    return term.args


def _is_interval(domain: Sequence[int]) -> bool:
    return domain[-1] - domain[0] + 1 == get_domain_size(domain)
