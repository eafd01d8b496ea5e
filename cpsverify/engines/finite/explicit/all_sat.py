"""Enumerates the solutions of constraints over finite-domain variables, by backtracking.

Variables are assigned in a fixed order. A variable's candidates are the values that make none of its
constraints false in ternary logic. They depend on few earlier variables, so they are cached.
"""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any

from cpsverify.model.terms import (
    OPERATOR_FUNCTIONS,
    Op,
    Term,
    Value,
    and_,
    get_conjuncts,
    get_variables,
    iter_postorder,
    var,
)
from cpsverify.util.budget import Budget

_SMALL_DOMAIN_SIZE = 3
_MAX_CACHE_SIZE = 2**16
_STEPS_PER_POLL = 1000
_MAX_SHUFFLED = 2**12


def _evaluate_partially(op: Op, operands: list[Any]) -> Any:
    """Return the value of `op` when some operand is unknown (None), or None if it is undetermined."""
    if op is Op.AND and False in operands:
        return False
    if op is Op.OR and True in operands:
        return True
    if op is Op.ITE and operands[0] is not None:
        return operands[1] if operands[0] else operands[2]
    return None


class _PartialEvaluator:
    def __init__(self, root: Term) -> None:
        terms = list(iter_postorder([root]))
        self._root = root
        self._leaves = {term: term.value if term.op is Op.CONST else None for term in terms if not term.args}
        self._operations = [(term, OPERATOR_FUNCTIONS[term.op], term.args) for term in terms if term.args]
        self.size = len(terms)

    def _evaluate_terms(self, assignment: Mapping[Term, Value]) -> dict[Term, Any]:
        values = {**self._leaves, **assignment}
        for term, function, args in self._operations:
            operands = [values[arg] for arg in args]
            values[term] = _evaluate_partially(term.op, operands) if None in operands else function(*operands)
        return values

    def __call__(self, assignment: Mapping[Term, Value]) -> Any:
        return self._evaluate_terms(assignment)[self._root]

    def infer_candidates(self, assignment: Mapping[Term, Value], variable: Term) -> set[int] | None:
        """Return the only values of `variable` that can satisfy the root, or None if equalities do not fix them."""
        values = self._evaluate_terms(assignment)
        candidates: dict[Term, set[int] | None] = {}
        for term, _, args in self._operations:
            operand_candidates = [set() if values[arg] is False else candidates.get(arg) for arg in args]
            if term.op is Op.EQ and variable in args:
                other = values[args[args[0] is variable]]
                candidates[term] = None if other is None else {other}
            elif term.op is Op.AND:
                candidates[term] = min(
                    (subset for subset in operand_candidates if subset is not None), key=len, default=None
                )
            elif term.op is Op.ITE and values[args[0]] is not None:
                candidates[term] = operand_candidates[1 if values[args[0]] else 2]
            elif term.op is Op.ITE or term.op is Op.OR:
                branches = operand_candidates[term.op is Op.ITE :]
                candidates[term] = (
                    None if None in branches else {value for subset in branches for value in subset or ()}
                )
        return set() if values[self._root] is False else candidates.get(self._root)


class _DecisionLevel:
    """The assignment of one variable. `earlier` maps the variables assigned before it to their indices."""

    def __init__(
        self, variable: Term, domain: Sequence[Value], constraints: list[Term], earlier: Mapping[Term, int]
    ) -> None:
        self._variable, self._domain = variable, domain
        self._support_indices = {leaf: earlier[leaf] for leaf in get_variables(constraints) if leaf in earlier}
        self.get_cache_key: Callable[[list[Any]], Any] = (
            itemgetter(*self._support_indices.values()) if self._support_indices else len
        )
        self.cache: dict[Any, Sequence[Value]] = {}
        self._evaluator = _PartialEvaluator(and_(*constraints)) if constraints else None

    def compute_candidates(self, assignment: list[Any], budget: Budget) -> Sequence[Value]:
        support_values = {leaf: assignment[index] for leaf, index in self._support_indices.items()}
        values = self._domain
        if self._evaluator:
            if (
                values[_SMALL_DOMAIN_SIZE:]
                and (inferred := self._evaluator.infer_candidates(support_values, self._variable)) is not None
            ):
                values = [value for value in sorted(inferred) if value in values]
            values, unfiltered = [], values
            for value in unfiltered:
                budget.charge_work(self._evaluator.size / 2)
                if self._evaluator({**support_values, self._variable: value}) is not False:
                    values.append(value)
        if len(self.cache) == _MAX_CACHE_SIZE:
            self.cache.clear()
        self.cache[self.get_cache_key(assignment)] = values
        return values


class ModelEnumerator:
    """`fixed` and `free` are VAR or NEXT terms, and include every variable of `constraints`."""

    def __init__(
        self,
        fixed: Sequence[Term],
        free: Sequence[Term],
        constraints: Sequence[Term],
        domains: Mapping[Term, Sequence[int]],
        budget: Budget,
    ) -> None:
        self._budget = budget
        self._fixed = fixed
        occurrences: dict[Term, list[Term]] = {variable: [] for variable in free}
        fixed_constraints = []
        for constraint in get_conjuncts(and_(*constraints)):
            support = [leaf for leaf in get_variables([constraint]) if leaf in occurrences]
            for leaf in support:
                occurrences[leaf].append(constraint)
            if not support:
                fixed_constraints.append(constraint)
        self._fixed_evaluator = _PartialEvaluator(and_(*fixed_constraints)) if fixed_constraints else None
        indices = {variable: index for index, variable in enumerate(fixed)}
        self._levels = []
        for variable in free:
            domain = domains.get(var(variable.value, variable.sort), (False, True))
            self._levels.append(_DecisionLevel(variable, domain, occurrences[variable], indices))
            indices[variable] = len(indices)

    def __call__(self, fixed_values: Sequence[Value], rng: random.Random | None = None) -> Iterator[list[Any]]:
        """Yield each solution in one reused list: `fixed_values`, then the values of the free variables."""
        if self._fixed_evaluator and not self._fixed_evaluator(dict(zip(self._fixed, fixed_values, strict=True))):
            return
        levels, offset, depth, step_count = self._levels, len(fixed_values), 0, 0
        assignment: list[Any] = [*fixed_values, *[None] * len(levels)]
        choice_points: list[tuple[int, Iterator[Value]]] = []
        while True:
            for index in range(depth, len(levels)):
                level = levels[index]
                if (values := level.cache.get(level.get_cache_key(assignment))) is None:
                    values = level.compute_candidates(assignment, self._budget)
                if not values:
                    break
                if values[1:2]:
                    choice_points.append((index, alternatives := iter(_shuffle_values(values, rng) if rng else values)))
                    assignment[offset + index] = next(alternatives)
                else:
                    assignment[offset + index] = values[0]
            else:
                yield assignment
            if (step_count := step_count + 1) % _STEPS_PER_POLL == 0:
                self._budget.charge_work(_STEPS_PER_POLL * (1 + len(levels) / 8))
            while choice_points and (value := next(choice_points[-1][1], None)) is None:
                choice_points.pop()
            if not choice_points:
                return
            depth = choice_points[-1][0] + 1
            assignment[offset + depth - 1] = value


def _shuffle_values(values: Sequence[Value], rng: random.Random) -> Iterator[Value]:
    prefix = list(values[:_MAX_SHUFFLED])
    rng.shuffle(prefix)
    yield from prefix
    yield from values[_MAX_SHUFFLED:]
