"""Resolves SMV names and evaluates expressions in the scope of a module instance.

Parameters, DEFINEs and variables with `x := e` are aliases of expressions. Each is evaluated lazily and once, so the
order of declarations does not matter.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from cpsverify.model.errors import format_suggestion
from cpsverify.model.terms import FALSE, TRUE, Op, Term, const, eq, iter_postorder, make_next, make_operation
from cpsverify.readers.smv import words
from cpsverify.readers.smv.expression_parser import BINARY_TEMPORAL, PREFIX_TEMPORAL, SyntaxNode
from cpsverify.readers.smv.operators import FUNCTIONS, apply_operator
from cpsverify.readers.smv.tokens import SmvCursor
from cpsverify.readers.smv.values import (
    BOOLEAN,
    ENUMERATION,
    FIRST_SYMBOL_CODE,
    INTEGER,
    Branches,
    Content,
    ErrorSite,
    OperandTypeError,
    Type,
    Value,
    build_case,
    merge_error_conditions,
)

TEMPORAL_OPERATORS = PREFIX_TEMPORAL | BINARY_TEMPORAL | {"EU", "AU", "ER", "AR", "EBU", "ABU"}
_REFERENCE_OPERATORS = frozenset({"name", ".", "index", "array"})
_MAX_DIGITS = 18


@dataclass(eq=False, slots=True)
class ModuleInstance:
    """`prefix` qualifies each member's name. `process` is the index of the instance's process."""

    prefix: str = ""
    process: int = 0
    members: dict[str, Entity | Alias] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Alias:
    """A name for the expression `node`, which is evaluated in `scope`."""

    name: str
    node: SyntaxNode
    scope: ModuleInstance
    resolved: Entity | None = None
    is_evaluating: bool = False


@dataclass(eq=False, slots=True)
class Variable:
    """`section` is VAR, IVAR or FROZENVAR. `definition` is the right side of `x := e`."""

    term: Term
    type: Type
    domain: Sequence[int] | None
    section: str
    definition: Alias | None = None


type Array = dict[int, Entity]
type Entity = ModuleInstance | Variable | Value | Array


@dataclass(frozen=True, slots=True)
class SymbolTable:
    """The names that a formula can use: the members of `main`, and the enumeration symbols with their codes."""

    main: ModuleInstance
    symbols: dict[str, int]


def encode_symbols(symbols: Iterable[str]) -> dict[str, int]:
    return {symbol: code for code, symbol in enumerate(dict.fromkeys(symbols), FIRST_SYMBOL_CODE)}


class ExpressionEvaluator:
    def __init__(self, tokens: SmvCursor, symbols: dict[str, int]) -> None:
        self.tokens = tokens
        self.symbols = symbols
        self.inputs: set[Term] = set()
        self.has_computed_indices = False
        self._symbol_values = {name: Value(ENUMERATION, const(code)) for name, code in symbols.items()}
        self._next_state_cache: dict[Term, Term] = {}

    def evaluate_expression(self, node: SyntaxNode, scope: ModuleInstance) -> Value:
        op = node.op
        try:
            if op in _REFERENCE_OPERATORS:
                return self.get_value(self.resolve_entity(node, scope))
            if op == "number":
                return _parse_number(node.text)
            if op == "TRUE" or op == "FALSE":
                return Value(BOOLEAN, TRUE if op == "TRUE" else FALSE)
            if op in TEMPORAL_OPERATORS:
                raise OperandTypeError(f"the temporal operator {op} is not allowed here, only at a specification's top")
            operands = [self.evaluate_expression(arg, scope) for arg in node.args]
            if op == "case":
                return self._evaluate_case(node, operands)
            return (
                self._evaluate_call(node, operands) if op == "call" else apply_operator(op, operands, node.token_index)
            )
        except OperandTypeError as error:
            raise self.tokens.make_error(str(error), node.token_index) from None

    def evaluate_condition(self, node: SyntaxNode, scope: ModuleInstance) -> Value:
        return self._require_boolean(self.evaluate_expression(node, scope), node)

    def evaluate_constant(self, node: SyntaxNode, scope: ModuleInstance) -> int:
        try:
            return self.evaluate_expression(node, scope).constant
        except OperandTypeError as error:
            raise self.tokens.make_error(str(error), node.token_index) from None

    def resolve_entity(self, node: SyntaxNode, scope: ModuleInstance) -> Entity:
        """Return the instance, variable or array that `node` refers to, or else its value."""
        try:
            match node.op:
                case "name":
                    return self._resolve_name(node.text, scope)
                case ".":
                    return self._resolve_member(self.resolve_entity(node.args[0], scope), node.text)
                case "index":
                    array, index = (
                        self.resolve_entity(node.args[0], scope),
                        self.evaluate_expression(node.args[1], scope),
                    )
                    return self._select_element(array, index, node.token_index)
                case "array":
                    return dict(enumerate([self.resolve_entity(element, scope) for element in node.args]))
        except OperandTypeError as error:
            raise self.tokens.make_error(str(error), node.token_index) from None
        return self.evaluate_expression(node, scope)

    def get_value(self, entity: Entity) -> Value:
        if isinstance(entity, Value):
            return entity
        if isinstance(entity, Variable):
            if entity.definition:
                content = self.get_value(self.resolve_alias(entity.definition)).content
                if isinstance(content, Term) and content.sort is entity.term.sort:
                    return Value(entity.type, content)
            return Value(entity.type, entity.term)
        if isinstance(entity, ModuleInstance):
            raise OperandTypeError(
                "this is an instance of a module, not a value; name one of its variables after a dot"
            )
        raise OperandTypeError("this is a whole array, not a value; give an index")

    def resolve_alias(self, member: Entity | Alias) -> Entity:
        if not isinstance(member, Alias):
            return member
        if member.resolved is None:
            if member.is_evaluating:
                raise OperandTypeError(f"'{member.name}' is defined in terms of itself; break the cycle with next()")
            member.is_evaluating = True
            entity = self.resolve_entity(member.node, member.scope)
            if isinstance(entity, Variable):
                self.get_value(entity)
            member.resolved = entity
        return member.resolved

    def _resolve_name(self, name: str, scope: ModuleInstance) -> Entity:
        if (member := scope.members.get(name)) is not None:
            if name in self._symbol_values:
                raise OperandTypeError(f"'{name}' is both declared here and a value of an enumeration; rename one")
            return self.resolve_alias(member)
        if name in self._symbol_values:
            return self._symbol_values[name]
        if name == "self":
            return scope
        owner, dot, member_name = name.rpartition(".")
        if dot:
            return self._resolve_member(self._resolve_name(owner, scope), member_name)
        if "-" in name and name.partition("-")[0] in scope.members:
            raise OperandTypeError(f"unknown name '{name}'; a name can contain '-', so put spaces around a minus sign")
        if name == "not":
            raise OperandTypeError("unknown name 'not'; write '!'")
        raise OperandTypeError(
            f"unknown name '{name}'{format_suggestion(name, [*scope.members, *self.symbols, 'TRUE', 'FALSE'])}"
        )

    def _resolve_member(self, owner: Entity, name: str) -> Entity:
        if not isinstance(owner, ModuleInstance):
            raise OperandTypeError(f"the expression before '.{name}' is not an instance of a module; check the name")
        if name not in owner.members:
            raise OperandTypeError(f"unknown name '{owner.prefix}{name}'{format_suggestion(name, owner.members)}")
        return self.resolve_alias(owner.members[name])

    def _select_element(self, array: Entity, index: Value, token_index: int) -> Entity:
        if not isinstance(array, dict):
            raise OperandTypeError("only an array takes an index; for one bit of a word write w[i:i]")
        index_term = index.term if index.type.width else index.integer_term
        if index_term.op is Op.CONST and index_term.value in array and not index.error_conditions:
            return array[index_term.value]
        self.has_computed_indices |= index_term.op is not Op.CONST
        rows = [row for row in array.values() if isinstance(row, dict)]
        if rows:
            if len(rows) < len(array) or any(row.keys() != rows[0].keys() for row in rows):
                raise OperandTypeError("the rows of this array differ in length; make them alike")
            columns = {key: dict(zip(array, [row[key] for row in rows], strict=True)) for key in rows[0]}
            return {key: self._select_element(column, index, token_index) for key, column in columns.items()}
        guards = [Value(BOOLEAN, eq(index_term, const(key))) for key in array]
        out_of_bounds = ErrorSite(
            f"this index can be outside {min(array)}..{max(array)}; guard it with a case", token_index
        )
        selected = build_case(guards, [self.get_value(element) for element in array.values()], out_of_bounds)
        return selected._replace(
            error_conditions=merge_error_conditions([selected.error_conditions, index.error_conditions])
        )

    def _require_boolean(self, value: Value, node: SyntaxNode) -> Value:
        try:
            return value._replace(content=value.condition)
        except OperandTypeError as error:
            raise self.tokens.make_error(str(error), node.token_index) from None

    def _evaluate_case(self, node: SyntaxNode, operands: Sequence[Value]) -> Value:
        guards = [self._require_boolean(*pair) for pair in zip(operands[::2], node.args[::2], strict=True)]
        not_exhaustive = ErrorSite(
            "the conditions of this case are not exhaustive; end it with `TRUE : ...;`", node.token_index
        )
        return build_case(guards, operands[1::2], not_exhaustive)

    def _evaluate_call(self, node: SyntaxNode, operands: Sequence[Value]) -> Value:
        name = node.text
        if name == "init":
            raise OperandTypeError("init() is only allowed on the left of an assignment")
        if name != "next" and name not in FUNCTIONS:
            raise OperandTypeError(
                f"the function '{name}' is not supported{format_suggestion(name, ['next', *FUNCTIONS])}"
            )
        arity = 1 if name == "next" else FUNCTIONS[name][0]
        if not operands or arity not in (0, len(operands)):
            raise OperandTypeError(f"{name}() takes {arity or 'some'} argument{'s' * (arity != 1)}")
        if name != "next":
            return apply_operator(name, operands, node.token_index)
        value_type, content, error_conditions = operands[0]
        return Value(
            value_type,
            self._shift_content(content),
            {error_site: self._shift_term(condition) for error_site, condition in error_conditions.items()},
        )

    def _shift_content(self, content: Content) -> Content:
        if isinstance(content, Branches):
            guards = [self._shift_term(guard) for guard in content.guards]
            return Branches(guards, [self._shift_content(branch) for branch in content.contents])
        if isinstance(content, list):
            return [self._shift_content(member) for member in content]
        return content if isinstance(content, range) else self._shift_term(content)

    def _shift_term(self, root: Term) -> Term:
        shifted = self._next_state_cache
        for term in iter_postorder([root], shifted):
            if term.op is Op.NEXT:
                raise OperandTypeError("next() cannot be nested in next(); keep the value in a variable")
            if term in self.inputs:
                raise OperandTypeError(f"the input '{term.value}' has no next value; declare it with VAR")
            if term.args:
                shifted[term] = make_operation(term.op, *[shifted[arg] for arg in term.args])
            else:
                shifted[term] = make_next(term) if term.op is Op.VAR else term
        return shifted[root]


def _parse_number(text: str) -> Value:
    if "." in text:
        raise OperandTypeError("real numbers are not supported; scale them to integers")
    if not text.isdigit():
        return words.parse_literal(text)
    if len(text) > _MAX_DIGITS:
        raise OperandTypeError(f"this integer has more than the limit of {_MAX_DIGITS} digits; use a word")
    return Value(INTEGER, const(int(text)))
