"""Defines a Lustre node's variables by its equations, blocks and frames."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from cpsverify.model.terms import TRUE, const, not_
from cpsverify.readers.lustre.declarations import DeclarationTranslator
from cpsverify.readers.lustre.parsing.syntax import (
    Equation,
    Expr,
    Frame,
    IfBlock,
    PropertyDeclaration,
    RestartBlock,
    Statement,
)
from cpsverify.readers.lustre.parsing.tokens import Token
from cpsverify.readers.lustre.scope import Scope, resolve_name
from cpsverify.readers.lustre.values import Type, Value, check_types, make_aggregate, make_conditional, make_scalar

Assignments = dict[str, tuple[Token, Value]]


class EquationTranslator:
    """`variables` maps the name of each variable that needs an equation to its declaration token and its value.

    `properties` collects the assertions and properties inside blocks, each with its scope.
    """

    def __init__(self, translator: DeclarationTranslator, variables: Mapping[str, tuple[Token, Value]]) -> None:
        self._translator, self._variables = translator, variables
        self.properties: list[tuple[PropertyDeclaration, Scope]] = []

    def define_variables(self, statements: Sequence[Statement], scope: Scope, asserted: Container[str] = ()) -> None:
        """An output in `asserted` may lack an equation, and is then arbitrary."""
        assignments = self._collect_assignments(statements, scope)
        for name, value in assignments.values():
            self._translator.define_variable(self._variables[name.text][1], value, name, scope)
        for name, variable in self._variables.values():
            if name.text not in assignments:
                if name.text not in asserted:
                    raise name.make_error(f"'{name.text}' has no equation; add one, or make it an input")
                self._translator.make_free(variable, is_constant=False)
                message = f"'{name.text}' has no equation, so only assertions constrain it; Kind 2 4.0 needs 'any'"
                self._translator.program.add_warning(name, message)

    def _collect_assignments(self, statements: Sequence[Statement], scope: Scope) -> Assignments:
        assignments: Assignments = {}
        for statement in statements:
            if isinstance(statement, Equation):
                definitions = self._translate_equation(statement, scope)
            elif isinstance(statement, IfBlock):
                definitions = self._translate_if_block(statement, scope)
            elif isinstance(statement, RestartBlock):
                block_scope = self._translator.restart_scope(statement.condition, scope)
                definitions = list(self._collect_assignments(statement.statements, block_scope).values())
            elif isinstance(statement, PropertyDeclaration):
                definitions = []
                self.properties.append((statement, scope))
            else:
                definitions = self._translate_frame(statement, scope)
            for name, value in definitions:
                if name.text in assignments:
                    raise name.make_error(f"'{name.text}' has two equations; remove one")
                assignments[name.text] = name, value
        return assignments

    def _get_target_variable(self, name: Token, scope: Scope) -> Value:
        if name.text not in self._variables:
            resolve_name(name, scope.names, "variable")
            raise name.make_error(f"'{name.text}' is an input or a constant; define only outputs and locals")
        return self._variables[name.text][1]

    def _translate_equation(self, equation: Equation, scope: Scope) -> list[tuple[Token, Value]]:
        names = [target.name for target in equation.targets]
        types = [self._get_target_variable(name, scope).type for name in names]
        if indexed_targets := [target for target in equation.targets if target.indices]:
            if len(names) > 1:
                raise names[0].make_unsupported_error("indices in an equation of several variables", "split it")
            element_scope = replace(scope, index_premise=TRUE)
            values = [self._translate_elements(types[0], indexed_targets[0].indices, equation.value, element_scope)]
        else:
            values = self._translator.translate_values(equation.value, scope)
        description = f"the equation of {', '.join(repr(name.text) for name in names)}" if names else "a statement"
        check_types(values, types, names[0] if names else equation.value.token, description)
        return list(zip(names, values, strict=True))

    def _translate_elements(self, lustre_type: Type, indices: Sequence[Token], expr: Expr, scope: Scope) -> Value:
        if not indices:
            value = self._translator.translate_value(expr, scope)
            check_types([value], [lustre_type], expr.token, "each element")
            return value
        if lustre_type.name != "array":
            raise indices[0].make_error(f"{lustre_type} is not an array; remove the index")
        elements = [
            self._translate_elements(
                element_type, indices[1:], expr, scope.bind_name(indices[0], make_scalar(const(index)))
            )
            for index, (_, element_type) in enumerate(lustre_type.components)
        ]
        return make_aggregate(lustre_type, elements)

    def _translate_if_block(self, block: IfBlock, scope: Scope) -> list[tuple[Token, Value]]:
        condition = self._translator.translate_term(block.condition, scope)
        branches = []
        for statements, guard in (block.then_statements, condition), (block.else_statements, not_(condition)):
            start_index = len(self.properties)
            branch_scope = self._translator.sample_scope(guard, scope) if block.is_lazy else scope
            branches.append(self._collect_assignments(statements, branch_scope))
            if not block.is_lazy and self.properties[start_index:]:
                raise self.properties[start_index][0].condition.token.make_error(
                    "an 'if' block cannot hold an assertion or a property; use '=>', or a 'when' block"
                )
        definitions = []
        for name, _ in (branches[1] | branches[0]).values():
            if name.text not in scope.last_values and not all(name.text in branch for branch in branches):
                raise name.make_error(f"'{name.text}' is not defined in every branch; define it, or use a frame")
            values = [
                assignments[name.text][1] if name.text in assignments else scope.last_values[name.text]()
                for assignments in branches
            ]
            definitions.append((name, make_conditional(condition, *values)))
        return definitions

    def _translate_frame(self, frame: Frame, scope: Scope) -> list[tuple[Token, Value]]:
        initial = self._collect_assignments(frame.initial, scope)

        @cache
        def get_last_value(name: str) -> Value:
            token, variable = self._variables[name]
            value = self._translator.translate_pre(variable, token, scope.with_guarded(name in initial))
            return make_conditional(scope.clock.first, initial[name][1], value) if name in initial else value

        last_values: dict[str, Callable[[], Value]] = {name: partial(get_last_value, name) for name in self._variables}
        assignments = self._collect_assignments(frame.body, replace(scope, last_values=last_values))
        frame_variables = {name.text: name for name in frame.names if self._get_target_variable(name, scope)}
        for name, _ in (initial | assignments).values():
            if name.text not in frame_variables:
                raise name.make_error(f"'{name.text}' is not in the frame's list; add it")
        return [assignments.get(name) or (token, get_last_value(name)) for name, token in frame_variables.items()]
