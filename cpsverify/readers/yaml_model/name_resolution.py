"""Resolves the names in an expression to indices, parameters, variables and mode tests."""

from collections.abc import Callable
from fractions import Fraction

from cpsverify.model.errors import InputError, format_suggestion
from cpsverify.model.expressions import (
    Constant,
    Expression,
    Index,
    Indexed,
    ModeTest,
    Operation,
    Parameter,
    Variable,
)
from cpsverify.model.network import TIME
from cpsverify.model.terms import Sort
from cpsverify.readers.parameters import BOOLEANS
from cpsverify.readers.yaml_model.expression_parser import OffsetLocator, SyntaxNode
from cpsverify.readers.yaml_model.symbol_table import NameScope, ValueType


class NameResolver:
    """`resolve_subscript` resolves an expression between square brackets."""

    def __init__(
        self, scope: NameScope, locate: OffsetLocator, resolve_subscript: Callable[[SyntaxNode], Expression]
    ) -> None:
        self.scope = scope
        self.symbol_table = scope.symbol_table
        self.locate = locate
        self.resolve_subscript = resolve_subscript

    def make_error(self, node: SyntaxNode, message: str) -> InputError:
        return InputError(message, self.locate(node.offset))

    def resolve_name(self, node: SyntaxNode) -> Expression:
        name, scope = node.text, self.scope
        parameter = self.symbol_table.parameters.get(name)
        if node.children:
            return self._resolve_array_element(node)
        if name in scope.indices:
            return Index(scope.indices[name])
        if name in BOOLEANS:
            return Constant(BOOLEANS[name])
        if name == "time" or name in self.symbol_table.shared_variables:
            return Variable(None, TIME if name == "time" else name)
        is_scalar = parameter is not None and not parameter.is_array
        if scope.automaton and self.symbol_table.automata[scope.automaton.name].has_variable(name):
            if is_scalar:
                raise self.make_error(node, f"'{name}' is both a parameter and a variable here; rename one")
            return Variable(scope.automaton, name)
        if is_scalar:
            if owners := self.symbol_table.find_owners(name):
                note = f"'{name}' outside {owners[0]} means the parameter, and not {owners[0]}.{name}"
                self.symbol_table.notes[note] = None
            return Parameter(name, None, self.locate(node.offset))
        if name == "pi" and not (
            parameter or self.symbol_table.find_owners(name) or name in self.symbol_table.pending_derived
        ):
            location = self.locate(node.offset)
            return Operation(
                "*", (Constant(Fraction(4)), Operation("atan", (Constant(Fraction(1)),), location)), location
            )
        return self._resolve_external_variable(node)

    def _resolve_array_element(self, node: SyntaxNode) -> Parameter:
        name = node.text
        parameter = self.symbol_table.parameters.get(name)
        if parameter and parameter.is_array:
            if len(node.children) > 1:
                raise self.make_error(node, f"an array takes one index; write {name}[i]")
            return Parameter(name, self.resolve_subscript(node.children[0]), self.locate(node.offset))
        if owners := [
            owner for owner in self.symbol_table.find_owners(name) if self.symbol_table.automata[owner].arity
        ]:
            raise self.make_error(node, f"the index goes on the automaton; write {owners[0]}[i].{name}")
        if parameter or self.symbol_table.find_owners(name) or name in self.symbol_table.shared_variables:
            raise self.make_error(node, f"'{name}' is not an array; remove the index")
        raise self._make_unknown_name_error(node)

    def _resolve_external_variable(self, node: SyntaxNode) -> Variable:
        name, automata = node.text, self.symbol_table.automata
        owners = self.symbol_table.find_owners(name)
        if name in self.symbol_table.parameters:
            raise self.make_error(node, f"'{name}' is an array; give an index, as in {name}[i]")
        if not owners:
            raise self._make_unknown_name_error(node)
        if len(owners) > 1 or automata[owners[0]].arity:
            alternatives = " or ".join(f"{owner}{'[i]' * bool(automata[owner].arity)}.{name}" for owner in owners[:4])
            raise self.make_error(node, f"more than one variable is named '{name}'; write {alternatives}")
        return Variable(Indexed(owners[0], (), self.locate(node.offset)), name)

    def _make_unknown_name_error(self, node: SyntaxNode) -> InputError:
        identifier, symbol_table = node.text, self.symbol_table
        if identifier in symbol_table.pending_derived:
            return self.make_error(node, f"'{identifier}' is derived further down, so it has no value yet; move it up")
        if identifier in symbol_table.automata:
            return self.make_error(
                node, f"'{identifier}' is an automaton; add a mode or a variable, as in {identifier}.NAME"
            )
        for owner, signature in symbol_table.automata.items():
            if identifier in signature.modes or identifier in (signature.outputs or ()):
                return self.make_error(
                    node, f"'{identifier}' needs its prefix; write {owner}{'[i]' * bool(signature.arity)}.{identifier}"
                )
        variables = [
            name for signature in symbol_table.automata.values() for name in signature.variables + signature.clocks
        ]
        known_names = [
            *self.scope.indices,
            *variables,
            *symbol_table.shared_variables,
            *symbol_table.parameters,
            "time",
        ]
        return self.make_error(node, f"unknown name '{identifier}'{format_suggestion(identifier, known_names)}")

    def resolve_member(self, node: SyntaxNode, expected_type: ValueType | None) -> Expression:
        """Resolve `owner.name`. `expected_type` disambiguates a mode and a variable with the same name."""
        owner = self._resolve_owner(node.children[0])
        signature = self.symbol_table.automata[owner.name]
        if node.text in signature.modes and (expected_type == "bool" or not signature.has_variable(node.text)):
            return ModeTest(owner, signature.modes[node.text])
        if signature.outputs and node.text in signature.outputs:
            self.symbol_table.outputs_read.add((owner.name, node.text))
            if signature.outputs[node.text] is Sort.BOOL and expected_type != "real":
                return Operation("<=", (Constant(Fraction(1)), Variable(owner, node.text)), owner.location)
        if signature.has_variable(node.text):
            return Variable(owner, node.text)
        hint = format_suggestion(node.text, [*signature.variables, *signature.clocks, *signature.modes])
        member_kind = "variable or mode" if signature.outputs is None else "output"
        raise self.make_error(node, f"{owner.name} has no {member_kind} '{node.text}'{hint}")

    def _resolve_owner(self, node: SyntaxNode) -> Indexed:
        name, enclosing_automaton = node.text, self.scope.automaton
        if name not in self.symbol_table.automata:
            raise self.make_error(
                node, f"unknown automaton '{name}'{format_suggestion(name, self.symbol_table.automata)}"
            )
        if enclosing_automaton and enclosing_automaton.name == name and not node.children:
            return enclosing_automaton
        arity = self.symbol_table.automata[name].arity
        if len(node.children) != arity:
            usage = f"{name}[{', '.join('ijklmn'[:arity])}]" if arity else name
            raise self.make_error(node, f"{name} takes {arity or 'no'} index{'es' * (arity > 1)}; write {usage}")
        return self.resolve_indexed(node)

    def resolve_indexed(self, node: SyntaxNode) -> Indexed:
        return Indexed(node.text, tuple(map(self.resolve_subscript, node.children)), self.locate(node.offset))

    def resolve_rate(self, node: SyntaxNode) -> Variable:
        enclosing_automaton, reference = self.scope.automaton, node.children[0]
        variable = (
            self.resolve_member(reference, "real") if reference.kind == "member" else self.resolve_name(reference)
        )
        if not isinstance(variable, Variable) or enclosing_automaton is None or variable.owner != enclosing_automaton:
            hint = "list it under this automaton's `variables`"
            raise self.make_error(node, f"a flow gives the rates of its own automaton's variables only; {hint}")
        if variable.name in self.symbol_table.automata[enclosing_automaton.name].clocks:
            raise self.make_error(node, f"a clock always has rate 1; move '{variable.name}' to `variables`")
        return Variable(enclosing_automaton, variable.name, rate=True)
