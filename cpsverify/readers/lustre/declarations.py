"""Translates Lustre's type, constant and variable declarations."""

import math
from abc import ABC
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

from cpsverify.model.system import Signal, Specification
from cpsverify.model.terms import FALSE, TRUE, Op, Sort, Term, and_, const, implies, make_operation, var
from cpsverify.readers.lustre.expressions import ExpressionTranslator
from cpsverify.readers.lustre.flattened_program import FlattenedProgram, make_range_constraint
from cpsverify.readers.lustre.machine_integers import find_machine_type
from cpsverify.readers.lustre.parsing.syntax import Declaration, Expr, Program
from cpsverify.readers.lustre.parsing.tokens import Token
from cpsverify.readers.lustre.scope import LazyDefinition, Scope, resolve_name
from cpsverify.readers.lustre.values import (
    BOOL,
    INT,
    REAL,
    Type,
    Value,
    check_types,
    make_sequence_type,
)

Role = Literal["input", "output", "local"]


def _make_enum_type(expr: Expr) -> Type:
    labels = tuple(name.text for name in expr.value)
    if not labels:
        raise expr.token.make_error("this enumeration is empty; give it a value")
    return Type(f"enum {{{', '.join(labels)}}}", Sort.INT, labels, range=(0, len(labels) - 1))


def make_abstract_type(name: Token) -> Type:
    return Type(f"type {name.text}", Sort.INT)


class DeclarationTranslator(ExpressionTranslator, ABC):
    """`assumptions` collects the constraints on the environment of the main node."""

    def __init__(self, program: Program, flattened: FlattenedProgram) -> None:
        super().__init__(program, flattened)
        self.assumptions = flattened.constraints
        self.globals = Scope(ChainMap(), stateless_context="a global type")
        self._expanding_types: list[str] = []
        self._types = {lustre_type.name: partial(replace, lustre_type) for lustre_type in (BOOL, INT, REAL)} | {
            name: LazyDefinition(expr.token._replace(text=name), partial(self.resolve_type, expr, self.globals))
            for name, expr in program.types.items()
        }
        for expr in program.enumerations:
            lustre_type = _make_enum_type(expr)
            for index, name in enumerate(expr.value):
                self.globals.declare_name(name, partial(Value, lustre_type, (const(index),)))
        # As in Kind 2, an index in a global constant has no bounds obligation.
        self.declare_constants(program.constants, replace(self.globals, index_premise=FALSE))
        self.evaluate_constants(program.constants, self.globals)

    def resolve_type(self, expr: Expr, scope: Scope) -> Type:
        match expr.op:
            case "name":
                return self._resolve_named_type(expr, scope)
            case "abstract":
                return make_abstract_type(expr.token)
            case "enum":
                return _make_enum_type(expr)
            case "subrange":
                return self._resolve_subrange(expr, scope)
            case "array":
                return self.make_array_type(self.resolve_type(expr.args[0], scope), expr.args[1], scope)
            case "refinement":
                return self._resolve_refinement(expr, scope)
        if expr.op == "tuple":
            lustre_type = make_sequence_type("tuple", [self.resolve_type(arg, scope) for arg in expr.args])
        else:
            fields = {field.name.text: self.resolve_type(field.type, scope) for field in expr.value}
            if len(fields) < len(expr.value):
                raise expr.token.make_error("a field is declared twice; rename or remove one")
            lustre_type = Type("record", components=tuple(fields.items()))
        self.flattened.count_operations(
            sum(len(component_type.scalars) for _, component_type in lustre_type.components), expr.token
        )
        return lustre_type

    def _resolve_named_type(self, expr: Expr, scope: Scope) -> Type:
        name = expr.token
        if name.text in scope.types:
            return scope.types[name.text]
        if name.text not in self._types and (machine_type := find_machine_type(name)):
            return machine_type
        get_type = resolve_name(name, self._types, "type")
        parameters = self.program.type_parameters.get(name.text, [])
        if not (types := self.bind_type_arguments(name, parameters, expr.type_arguments, scope)):
            return get_type()
        if name.text in self._expanding_types:
            raise name.make_error(f"'{name.text}' is defined in terms of itself; break the cycle")
        self._expanding_types.append(name.text)
        lustre_type = self.resolve_type(self.program.types[name.text], replace(self.globals, types=types))
        self._expanding_types.pop()
        return lustre_type

    def resolve_literal_type(self, expr: Expr, field_values: dict[str, Value], scope: Scope) -> Type:
        """Return the type of the record literal `expr`, inferring omitted type arguments from `field_values`."""
        name = expr.token.text
        if (
            self.program.type_parameters.get(name)
            and not expr.type_arguments
            and self.program.types[name].op == "record"
        ):
            types: dict[str, Type] = {}
            for field in self.program.types[name].value:
                if field.name.text in field_values:
                    types = self.infer_types(field.type, field_values[field.name.text].type) | types
            arguments = tuple(Expr("name", parameter) for parameter in self.program.type_parameters[name])
            expr, scope = expr._replace(type_arguments=arguments), replace(scope, types=types)
        return self.resolve_type(expr._replace(op="name"), scope)

    def bind_type_arguments(
        self, name: Token, parameters: Sequence[Token], arguments: Sequence[Expr], scope: Scope
    ) -> dict[str, Type]:
        if len(arguments) != len(parameters):
            raise name.make_error(
                f"'{name.text}' takes {len(parameters)} type(s) but gets {len(arguments)}; make them agree"
            )
        return {
            parameter.text: self.resolve_type(argument, scope)
            for parameter, argument in zip(parameters, arguments, strict=True)
        }

    def infer_types(self, formal: Expr, actual: Type) -> dict[str, Type]:
        """Match `formal` against `actual`. Return the base type at the position of each type name."""
        components = [component for _, component in actual.components]
        if formal.op == "name" and formal.type_arguments and formal.token.text in self.program.types:
            types = self.infer_types(self.program.types[formal.token.text], actual)
            parameters = zip(self.program.type_parameters[formal.token.text], formal.type_arguments, strict=False)
            pairs = [(argument, types[parameter.text]) for parameter, argument in parameters if parameter.text in types]
        elif formal.op == "name":
            return {formal.token.text: actual.base_type}
        elif formal.op == "refinement":
            pairs = [(formal.args[0], actual)]
        elif formal.op == "record":
            pairs = list(zip([field.type for field in formal.value], components, strict=False))
        else:
            pairs = list(zip(formal.args[:1] if formal.op == "array" else formal.args, components, strict=False))
        return {name: match for pair in reversed(pairs) for name, match in self.infer_types(*pair).items()}

    def _resolve_subrange(self, expr: Expr, scope: Scope) -> Type:
        low, high = (bound and self.translate_term(bound, scope, INT, "a bound") for bound in expr.value)
        bounds = (
            low.value if low and low.op is Op.CONST else -math.inf,
            high.value if high and high.op is Op.CONST else math.inf,
        )
        if bounds[0] > bounds[1]:
            raise expr.token.make_error("this subrange is empty; put the lower bound first")
        if all(bound.op is Op.CONST for bound in (low, high) if bound):
            return replace(INT, range=bounds)

        def build_predicate(value: Value) -> Term:
            (term,) = value.terms
            return and_(
                make_operation(Op.LE, low, term) if low else TRUE, make_operation(Op.LE, term, high) if high else TRUE
            )

        return replace(INT, range=bounds, predicate=build_predicate)

    def _resolve_refinement(self, expr: Expr, scope: Scope) -> Type:
        base_type = self.resolve_type(expr.args[0], scope)

        def build_predicate(value: Value) -> Term:
            base_predicate = base_type.predicate(value) if base_type.predicate else TRUE
            return and_(base_predicate, self.translate_term(expr.args[1], scope.bind_name(expr.token, value)))

        return replace(base_type, predicate=build_predicate)

    def build_type_predicate(self, value: Value, lustre_type: Type) -> Term:
        """Return the subrange and refinement constraints of `lustre_type` on `value` that are not trivially true."""
        conjuncts = []
        for component in Value(lustre_type, value.terms).iter_nested_values():
            bounds = None if component.type.intrinsic_range else component.type.range
            if bounds and not self.flattened.is_syntactically_in_range(component.terms[0], bounds):
                conjuncts.append(make_range_constraint(component.terms[0], bounds))
            if component.type.predicate:
                conjuncts.append(component.type.predicate(component))
        return and_(*conjuncts)

    def add_property(self, name: str, condition: Term, scope: Scope) -> None:
        formula = implies(scope.clock.active, condition)
        self.flattened.add_specification(Specification(scope.prefix + name, "Invariant", formula))

    def add_type_obligation(self, name: Token, value: Value, lustre_type: Type, scope: Scope) -> None:
        check_types([value], [lustre_type], name, f"'{name.text}'")
        if (predicate := self.build_type_predicate(value, lustre_type)) is not TRUE:
            self.add_property(f"{name.text} in range", predicate, scope)

    def declare_constants(self, declarations: list[Declaration], scope: Scope) -> None:
        stateless_scope = replace(scope, stateless_context="a constant")
        for declaration in declarations:
            if declaration.is_constant:
                name = declaration.name
                scope.declare_name(
                    name, LazyDefinition(name, partial(self._evaluate_constant, declaration, stateless_scope))
                )

    def evaluate_constants(self, declarations: list[Declaration], scope: Scope) -> None:
        """Type-check every constant, used or not, and assume the type predicate of each one that has no value."""
        for declaration in declarations:
            value = scope.names[declaration.name.text]()
            if declaration.is_constant and declaration.value is None:
                self.assumptions.append(self.build_type_predicate(value, value.type))

    def _evaluate_constant(self, declaration: Declaration, scope: Scope) -> Value:
        if declaration.value is None:
            value = self.create_variable(declaration, "local", scope)
            self.make_free(value, is_constant=True)
            return value
        value = self.translate_value(declaration.value, scope)
        if declaration.type:
            self.add_type_obligation(declaration.name, value, self.resolve_type(declaration.type, scope), scope)
        return value

    def create_variable(self, declaration: Declaration, role: Role, scope: Scope) -> Value:
        """Create a wire and a trace signal for each scalar component of the variable."""
        assert declaration.type
        lustre_type, terms = self.resolve_type(declaration.type, scope), []
        self.flattened.count_operations(len(lustre_type.scalars), declaration.name)
        for suffix, scalar_type in lustre_type.scalars:
            assert scalar_type.sort
            name = scope.prefix + declaration.name.text + suffix
            while name in self.flattened.signals:
                name += "'"
            terms.append(term := var(name, scalar_type.sort))
            self.flattened.signals[name] = Signal(term, role, dict(enumerate(scalar_type.labels)), scope.prefix[:-1])
            if scalar_type.range:
                self.flattened.ranges[term] = scalar_type.range
        return Value(lustre_type, tuple(terms))

    def make_free(self, value: Value, is_constant: bool) -> None:
        """Make `value` an input or, if `is_constant`, a constant with an arbitrary value."""
        add_variable = self.flattened.add_constant if is_constant else self.flattened.add_input
        for term, (_, scalar_type) in zip(value.terms, value.type.scalars, strict=True):
            add_variable(term, scalar_type.range)

    def define_variable(self, variable: Value, value: Value, name: Token, scope: Scope) -> None:
        if any(wire in self.flattened.wires for wire in variable.terms):
            raise name.make_error(f"'{name.text}' has two equations; remove one")
        self.add_type_obligation(name, value, variable.type, scope)
        self.connect_wires(variable, value, name)

    def connect_wires(self, variable: Value, value: Value, name: Token) -> None:
        self.flattened.wires.update(zip(variable.terms, [(term, name) for term in value.terms], strict=True))
