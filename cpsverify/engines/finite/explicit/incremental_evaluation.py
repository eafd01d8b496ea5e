"""Event-driven evaluation of terms in a sequence of explicit states, symbolically in the inputs.

A term's value is a constant if the state determines it, and otherwise a function of the inputs. Only the
fan-out of changed variables is re-evaluated, so a step's cost follows the program's activity, not its
size. Wide gates become balanced trees, through which one change propagates in logarithmic time.

Invariant: between calls, each node holds the value of its term in the current state.
"""

import math
from collections.abc import Iterable, Mapping
from heapq import heapify, heappop, heappush
from itertools import product
from typing import Any

from cpsverify.model.terms import OPERATOR_FUNCTIONS, Op, Sort, Term, Value, iter_postorder
from cpsverify.solvers.bdd.manager import Bdd, BddManager
from cpsverify.util.budget import Budget

Cases = dict[Value, Bdd]
SymbolicValue = Value | Bdd | Cases | None
"""A constant, a BDD over the inputs for a Boolean, `Cases` for a number, or None for an arbitrary value."""

NodeLiteral = int
"""Twice a node's index, plus one for its negation."""


class IncrementalEvaluator:
    """`values[literals[term]]` is a term's value. `leaves` gives each variable its initial value."""

    def __init__(
        self, roots: Iterable[Term], leaves: Mapping[Term, SymbolicValue], manager: BddManager, budget: Budget
    ) -> None:
        self._manager, self._budget = manager, budget
        self.literals: dict[Term, NodeLiteral] = {}
        self.values: list[Any] = []
        self._gates: dict[NodeLiteral, tuple[NodeLiteral, NodeLiteral]] = {}
        self._operations: dict[NodeLiteral, tuple[Op, Sort, list[NodeLiteral]]] = {}
        self._fanout: list[list[NodeLiteral]] = []
        for term in iter_postorder([*leaves, *roots]):
            self.literals[term] = self._compile_term(term, leaves)
        budget.charge_work(len(self.values))
        self._propagate_changes([*self._gates, *self._operations])

    def assign_variables(self, changes: Iterable[tuple[NodeLiteral, SymbolicValue]]) -> list[NodeLiteral]:
        """Apply `changes`, and return the positive literal of each node whose value changed."""
        changed, stale = [], set()
        for literal, value in changes:
            self.values[literal : literal + 2] = value, _negate_value(value)
            changed.append(literal)
            stale.update(self._fanout[literal >> 1])
        return changed + self._propagate_changes(list(stale))

    def get_cases(self, value: SymbolicValue) -> Cases:
        """Map each possible result of `value` to the inputs that give it."""
        assert value is not None
        if isinstance(value, Bdd):
            return {False: ~value, True: value}
        return value if isinstance(value, dict) else {value: self._manager.true}

    def _add_node(self, operands: Iterable[NodeLiteral] = (), value: SymbolicValue = None) -> NodeLiteral:
        literal = len(self.values)
        self.values += value, _negate_value(value)
        self._fanout.append([])
        for operand in operands:
            self._fanout[operand >> 1].append(literal)
        return literal

    def _compile_term(self, term: Term, leaves: Mapping[Term, SymbolicValue]) -> NodeLiteral:
        operands = [self.literals[arg] for arg in term.args]
        if not operands:
            return self._add_node((), term.value if term.op is Op.CONST else leaves[term])
        if term.op is Op.NOT:
            return operands[0] ^ 1
        if term.op is Op.AND:
            return self._add_conjunction(operands)
        if term.op is Op.OR:
            return self._add_conjunction([operand ^ 1 for operand in operands]) ^ 1
        literal = self._add_node(operands)
        self._operations[literal] = term.op, term.sort, operands
        return literal

    def _add_conjunction(self, operands: list[NodeLiteral]) -> NodeLiteral:
        while len(operands) > 1:
            pairs = {self._add_node(pair): pair for pair in zip(operands[::2], operands[1::2], strict=False)}
            self._gates.update(pairs)
            operands = [*pairs, *operands[2 * len(pairs) :]]
        return operands[0]

    def _propagate_changes(self, stale: list[NodeLiteral]) -> list[NodeLiteral]:
        """Re-evaluate `stale` and its fan-out. Nodes are in topological order, so each is evaluated once."""
        values, gates, fanout = self.values, self._gates, self._fanout
        heapify(stale)
        changed, last, work = [], -1, 0
        while stale:
            literal = heappop(stale)
            if literal == last:
                continue
            last, work = literal, work + 1
            if gate := gates.get(literal):
                left, right = values[gate[0]], values[gate[1]]
                if left is False or right is True:
                    value, negation = left, values[gate[0] ^ 1]
                elif right is False or left is True:
                    value, negation = right, values[gate[1] ^ 1]
                elif left is None or right is None:
                    value = negation = None
                elif (value := left & right).satisfiable():
                    negation = ~value
                else:
                    value, negation = False, True
            else:
                value = self._evaluate_operation(*self._operations[literal])
                negation = _negate_value(value)
            if value is not values[literal] and value != values[literal]:
                values[literal], values[literal + 1] = value, negation
                changed.append(literal)
                for dependent in fanout[literal >> 1]:
                    heappush(stale, dependent)
        self._budget.charge_work(work)
        return changed

    def _evaluate_operation(self, op: Op, sort: Sort, operands: list[NodeLiteral]) -> SymbolicValue:
        arguments: list[SymbolicValue] = [self.values[operand] for operand in operands]
        if op is Op.ITE and isinstance(arguments[0], bool):
            return arguments[1 if arguments[0] else 2]
        if any(argument is None for argument in arguments):
            return None
        if not any(isinstance(argument, Bdd | dict) for argument in arguments):
            constant: Value = OPERATOR_FUNCTIONS[op](*arguments)
            return constant
        cases = self._evaluate_cases(op, list(map(self.get_cases, arguments)))
        if len(cases) == 1:
            return next(iter(cases))
        return cases[True] if sort is Sort.BOOL else cases

    def _evaluate_cases(self, op: Op, arguments: list[Cases]) -> Cases:
        self._budget.charge_work(len(arguments) * math.prod(map(len, arguments)))
        cases: Cases = {}
        for combination in product(*[argument.items() for argument in arguments]):
            guard = self._manager.make_and(guard for _, guard in combination)
            if guard.satisfiable():
                value = OPERATOR_FUNCTIONS[op](*[value for value, _ in combination])
                cases[value] = cases[value] | guard if value in cases else guard
        return cases


def _negate_value(value: SymbolicValue) -> SymbolicValue:
    if isinstance(value, Bdd):
        return ~value
    return not value if isinstance(value, bool) else None
