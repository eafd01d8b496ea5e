"""Lowers a family of repeated automata for a few representative indices, whatever the size of the family.

A representative is a named index, such as an obligation's, or a generic index, which stands for any other one.
Repeated jumps and quantifiers range over the representatives, and a marker atom stands for the remaining instances.
Invariant: a guard of the lowering that reads a generic index is recorded for every index of the family.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from cpsverify.arithmetic.polynomial import Coefficient, evaluate_polynomial, get_symbols, get_terms
from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.lowering.evaluation import IndexScope
from cpsverify.lowering.expressions import ExpressionLowering
from cpsverify.lowering.symbolic.evaluator import SymbolicEvaluator, SymbolicIndex, SymbolicLowering, get_term
from cpsverify.lowering.symbolic.operators import Operator
from cpsverify.lowering.symbolic.symbols import Symbol
from cpsverify.model.expressions import Aggregate, Expression, Index, Indexed, Operation, Parameter, walk_expression
from cpsverify.model.linear import EQ, LE, Formula, InMode, Relation, make_and, make_or
from cpsverify.model.template import IndexRanges, ParameterDeclaration
from cpsverify.util.budget import BudgetExceededError

GENERIC_INDICES = ("#a", "#b", "#c", "#d", "#e")
"""Every symbol or variable that depends on a generic index has that index in its name, and no other has."""
UNKNOWN = InMode(-1, frozenset([0]))
"""An atom whose value depends on instances that are not represented."""
FOR_ALL_OTHERS = InMode(-2, frozenset([0]))
"""As UNKNOWN, for the rest of a universal quantifier: if it is false, then it is false for some value of `#b`."""

_MAX_INSTANTIATIONS = 1000
_PARTIAL_OPERATORS = frozenset(["/", "^", "sqrt", "exp", "log"])


class UnsupportedFamilyError(BudgetExceededError):
    """The model has no proof by representatives, at least at these values."""


def get_generic_indices(names: Iterable[str]) -> list[str]:
    """Return the generic indices on which the symbols or variables `names` depend."""
    text = " ".join(names)
    return [index for index in GENERIC_INDICES if index in text]


class FamilyEvaluator(SymbolicEvaluator):
    """Shares its symbols and guards with `base`. At the point, a generic index is the first of the family."""

    def __init__(
        self, base: SymbolicEvaluator, family: IndexRanges, named: Sequence[int] = (), generic_count: int = 0
    ) -> None:
        vars(self).update(vars(base))
        self._base, self._family = base, family
        self._is_exact = self._keeps_choices = False
        self.representatives = list(named)
        if family:
            self.low, self.high = (base.evaluate_integer(bound, {}) for bound in (family[0].low, family[0].high))
            self.require_size(1)
            bounds = self.symbols.get_interval(self.low.term)[0], self.symbols.get_interval(self.high.term)[1]
            definition = Symbol(Operator.ALIAS, (self.low.term,), bounds[0], min(bounds[1], 2**26), is_integer=True)
            for name in GENERIC_INDICES[:generic_count]:
                self.representatives.append(SymbolicIndex(self.low, self.symbols.declare_symbol(name, definition)))

    def require_size(self, size: int) -> None:
        if not self._base.decide_condition(LE, self.high.term - self.low.term + 1 - size):
            raise UnsupportedFamilyError(f"the family has fewer than {size} instances")

    def is_family(self, ranges: IndexRanges) -> bool:
        return bool(ranges) and [(r.low, r.high) for r in ranges] == [(r.low, r.high) for r in self._family]

    def enumerate_scopes(self, ranges: IndexRanges, scope: IndexScope) -> Iterator[IndexScope]:
        if self._is_exact or not self.is_family(ranges[:1]):
            yield from super().enumerate_scopes(ranges, scope)
            return
        for index in self.representatives:
            yield from self.enumerate_scopes(ranges[1:], {**scope, ranges[0].name: index})

    def expand_operands(
        self, node: Operation | Aggregate, scope: IndexScope
    ) -> Iterable[tuple[Expression, IndexScope]]:
        """Only a quantifier over states ranges over the representatives. Any other aggregate is expanded in full."""
        was_exact, self._is_exact = self._is_exact, node.operator == "+" or not node.reads_state
        try:
            return list(super().expand_operands(node, scope))
        finally:
            self._is_exact = was_exact

    def evaluate_unpinned(self, node: Parameter, scope: IndexScope) -> Any:
        """As `evaluate_parameter`, but an open choice or flag gives its symbol, and no guard on its value."""
        self._keeps_choices = node.name in self.template.parameters
        try:
            return self.evaluate_parameter(node, scope)
        finally:
            self._keeps_choices = False

    def _lower_parameter(self, declaration: ParameterDeclaration, index: SymbolicIndex | None) -> Any:
        fixed_value = self.values.get(declaration.name)
        if self._keeps_choices and (fixed_value is None or isinstance(fixed_value, tuple)):
            return self._declare_input(declaration, index, fixed_value or ())
        return super()._lower_parameter(declaration, index)

    def decide_condition(self, relation: Relation, value: Coefficient) -> bool:
        if not get_generic_indices(get_symbols(value)):
            return self._base.decide_condition(relation, value)
        terms = [get_term(index) for index in self.representatives]
        if relation is EQ and any(value == left - right for left in terms for right in terms):
            return False  # Representatives are distinct.
        condition = SignCondition(relation, value)
        branch = condition.get_branch(self.get_sign(value))
        self.require_for_all(branch)
        return branch is condition

    def require_for_all(self, condition: SignCondition) -> None:
        """Record guards that imply `condition` for every value of its generic index."""
        if self.symbols.is_implied_by_intervals(condition):
            return
        relation, value = condition
        generic, *others = get_generic_indices(get_symbols(value))
        if others:
            raise UnsupportedFamilyError(f"a condition relates the instances {generic} and {others[0]}")
        is_affine = all(monomial == (generic,) for monomial in get_terms(value) if get_generic_indices(monomial))
        low, span, values = self.low.term, self.high - self.low, []
        for index in (low, self.high.term) if is_affine else (low + offset for offset in range(span + 1)):
            values.append(self._instantiate_value(value, generic, index))
            if len(values) > _MAX_INSTANTIATIONS or not self.point.satisfies_condition(
                SignCondition(relation, values[-1])
            ):
                raise UnsupportedFamilyError(f"the sign of {value!s:.200} is not known to be that of every instance")
        if not is_affine:
            self._base.decide_condition(EQ, self.high.term - low - span)
        for instance_value in values:
            self._base.decide_condition(relation, instance_value)

    def make_family_minimum(self, value: Coefficient) -> Coefficient:
        """Return the least that `value` is for any value of its generic index. A guard fixes the size of the family."""
        generic, *others = get_generic_indices(get_symbols(value))
        if others or (span := self.high - self.low) >= _MAX_INSTANTIATIONS:
            raise UnsupportedFamilyError(f"{value!s:.200} has too many values")
        self._base.decide_condition(EQ, self.high.term - self.low.term - span)
        negated = [-self._instantiate_value(value, generic, self.low.term + offset) for offset in range(span + 1)]
        return -self._base.make_maximum(negated)

    def _instantiate_value(self, value: Coefficient, generic: str, index: Coefficient) -> Coefficient:
        """Return `value` with `index` for the generic index, and declare the symbols that it then reads."""
        substitution: dict[str, Coefficient] = {}
        for name in sorted(get_symbols(value)):
            symbol = self.symbols[name]
            if generic not in name:
                substitution[name] = self.symbols.declare_symbol(name, symbol)
            elif name == generic:
                substitution[name] = index
            else:
                operands = tuple([self._instantiate_value(operand, generic, index) for operand in symbol.operands])
                substitution[name] = self.symbols.declare_symbol(
                    name.replace(generic, f"({index})"), symbol._replace(operands=operands)
                )
        result: Coefficient = evaluate_polynomial(value, substitution)
        return result


class FamilyLowering(ExpressionLowering):
    """`instances` maps (template name, index terms) to automaton indices; any other instance gets a higher one.

    `aliases` replaces a named index, by its term, wherever it selects an automaton or an event.
    """

    evaluator: FamilyEvaluator

    def __init__(
        self,
        evaluator: FamilyEvaluator,
        base: SymbolicLowering,
        instances: Iterable[tuple[str, tuple[int, ...]]],
        aliases: Mapping[Coefficient, int],
    ) -> None:
        super().__init__(evaluator)
        self._base, self._aliases = base, aliases
        self._indices = {(name, *map(get_term, indices)): index for index, (name, indices) in enumerate(instances)}

    def evaluate_indices(self, node: Indexed, scope: IndexScope) -> tuple[int, ...]:
        return tuple(map(self._get_representative, super().evaluate_indices(node, scope)))

    def _get_representative(self, index: int) -> int:
        by_term = {
            get_term(representative): representative for representative in self.evaluator.representatives
        } | dict(self._aliases)
        if get_term(index) not in by_term and not get_generic_indices(get_symbols(get_term(index))):
            index = self._base.canonicalize_index(index)
        if get_term(index) not in by_term:
            raise UnsupportedFamilyError(f"the index {index!s} is not that of a repeated jump or a quantifier")
        return by_term[get_term(index)]

    def find_automaton_index(self, name: str, indices: tuple[int, ...]) -> int | None:
        if indices and not self.evaluator.is_family(self.evaluator.template.automata[name].index_ranges):
            raise UnsupportedFamilyError(f"{name} is repeated over another range")
        return self._indices.setdefault((name, *map(get_term, indices)), len(self._indices))

    def lower_formula(self, node: Expression, scope: IndexScope, positive: bool = True) -> Formula:
        if not node.reads_state:
            try:
                return super().lower_formula(node, scope, positive)
            except UnsupportedFamilyError:
                self._require_defined(node, scope)
                return UNKNOWN
        formula = super().lower_formula(node, scope, positive)
        if not isinstance(node, Aggregate) or not any(
            self.evaluator.is_family((index_range,)) for index_range in node.ranges
        ):
            return formula
        if (node.operator == "or") == positive:
            return make_or([formula, UNKNOWN])
        has_witness = len(node.ranges) == 1 and GENERIC_INDICES[1] not in map(str, scope.values())
        return make_and([formula, FOR_ALL_OTHERS if has_witness else UNKNOWN])

    def _require_defined(self, root: Expression, scope: IndexScope) -> None:
        """Record the guards under which the condition `root` has a value for every instance."""
        for node in walk_expression(root):
            if isinstance(node, Aggregate) or (isinstance(node, Operation) and node.operator in _PARTIAL_OPERATORS):
                raise UnsupportedFamilyError("a condition that differs between instances may be undefined")
            if isinstance(node, Parameter):
                if node.index is not None and not isinstance(node.index, Index):
                    raise UnsupportedFamilyError(f"{node.name} is read at a computed index")
                self.evaluator.evaluate_unpinned(node, scope)
