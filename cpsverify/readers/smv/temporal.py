"""Converts a parsed specification to a temporal formula."""

from dataclasses import replace

from cpsverify.model.system import Logic
from cpsverify.model.temporal import TemporalFormula, make_temporal
from cpsverify.model.terms import Term, const
from cpsverify.readers.smv.evaluator import TEMPORAL_OPERATORS, ExpressionEvaluator, ModuleInstance
from cpsverify.readers.smv.expression_parser import SyntaxNode
from cpsverify.readers.smv.values import INTEGER, ErrorConditions, Value

MAX_STEPS = 10_000
_CONNECTIVES = {"!": "not", "&": "and", "|": "or", "->": "or"}
_CONNECTIVES |= dict.fromkeys(["<->", "xnor", "=", "xor", "!="], "iff")
# A bounded operator is unrolled with a next-step operator and a connective that combines the steps.
_UNROLLINGS = {"F": ("X", "or"), "G": ("X", "and"), "O": ("Y", "or"), "H": ("Z", "and")}
_UNROLLINGS |= {
    f"{quantifier}B{op}": (f"{quantifier}X", "and" if op == "G" else "or") for quantifier in "EA" for op in "FGU"
}


class FormulaBuilder:
    """`error_conditions` collects the error conditions of the formulas' atoms."""

    def __init__(self, evaluator: ExpressionEvaluator, scope: ModuleInstance, logic: Logic) -> None:
        self._evaluator, self._scope, self._logic = evaluator, scope, logic
        self.error_conditions: list[ErrorConditions] = []

    def build_formula(self, node: SyntaxNode) -> TemporalFormula:
        return self._build_temporal(node) or self._build_atom(node)

    def _build_atom(self, node: SyntaxNode) -> Term:
        value = self._evaluator.evaluate_condition(node, self._scope)
        self.error_conditions.append(value.error_conditions)
        return value.term

    def _build_temporal(self, node: SyntaxNode) -> TemporalFormula | None:
        """Return the formula for `node`, or None if it contains no temporal operator."""
        if node.op in TEMPORAL_OPERATORS:
            return self._build_temporal_operator(node)
        if node.op in ("forall", "forany"):
            return self._expand_replicator(node)
        if node.op not in _CONNECTIVES:
            return None
        subformulas = [self._build_temporal(arg) for arg in node.args]
        if not any(subformulas):
            return None
        args = [subformula or self._build_atom(arg) for subformula, arg in zip(subformulas, node.args, strict=True)]
        if node.op in ("->", "xor", "!="):
            args[0] = make_temporal("not", args[0])
        return make_temporal(_CONNECTIVES[node.op], *args)

    def _expand_replicator(self, node: SyntaxNode) -> TemporalFormula:
        body, *members = node.args
        values: list[Value] = []
        for member in members:
            if member.op == "..":
                first, last = (self._evaluator.evaluate_constant(bound, self._scope) for bound in member.args)
                if not 0 <= last - first < MAX_STEPS:
                    raise self._evaluator.tokens.make_error(
                        f"the range needs 1 to {MAX_STEPS:,} values", node.token_index
                    )
                values += [Value(INTEGER, const(number)) for number in range(first, last + 1)]
            else:
                values.append(self._evaluator.evaluate_expression(member, self._scope))
        outer_scope, instances = self._scope, []
        for value in values:
            self._scope = replace(outer_scope, members={**outer_scope.members, node.text: value})
            instances.append(self.build_formula(body))
        self._scope = outer_scope
        return make_temporal("and" if node.op == "forall" else "or", *instances) if instances[1:] else instances[0]

    def _build_temporal_operator(self, node: SyntaxNode) -> TemporalFormula:
        logic = "LTL" if len(node.op) == 1 else "CTL"
        if logic != self._logic:
            hint = f"state the formula as {logic}"
            if self._logic == "CTL":
                hint += ", or put A or E before it, as in AG p and E[p U q]"
            raise self._evaluator.tokens.make_error(f"{node.op} is an operator of {logic}; {hint}", node.token_index)
        if len(node.args) <= 2:
            return make_temporal("R" if node.op == "V" else node.op, *[self.build_formula(arg) for arg in node.args])
        first, last = (self._evaluator.evaluate_constant(bound, self._scope) for bound in node.args[-2:])
        if not 0 <= first <= last <= MAX_STEPS:
            raise self._evaluator.tokens.make_error(
                f"the steps must rise from 0 to at most {MAX_STEPS:,}", node.token_index
            )
        *left_operands, goal = [self.build_formula(arg) for arg in node.args[:-2]]
        step_operator, connective = _UNROLLINGS[node.op]
        result = goal
        for step_index in reversed(range(last)):
            result = (
                make_temporal("and", *left_operands, make_temporal(step_operator, result))
                if left_operands
                else make_temporal(step_operator, result)
            )
            if step_index >= first:
                result = make_temporal(connective, goal, result)
        return result
