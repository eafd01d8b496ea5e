"""Reads a CTL or LTL formula in SMV syntax, over the signals of a discrete model or over free propositions."""

from cpsverify.model.errors import InputError
from cpsverify.model.system import Logic, Specification, TransitionSystem
from cpsverify.model.temporal import TemporalFormula, get_atoms
from cpsverify.model.terms import FALSE, TRUE, Op, Sort, const, eq, get_variables, var
from cpsverify.readers.smv.evaluator import ExpressionEvaluator, ModuleInstance, SymbolTable, encode_symbols
from cpsverify.readers.smv.expression_parser import ExpressionParser, SyntaxNode
from cpsverify.readers.smv.temporal import FormulaBuilder
from cpsverify.readers.smv.tokens import SmvCursor
from cpsverify.readers.smv.values import BOOLEAN, ENUMERATION, INTEGER, Value, build_ite_chain, merge_error_conditions
from cpsverify.readers.smv.well_definedness import check_well_definedness
from cpsverify.readers.source import Source
from cpsverify.readers.tokens import END

_CONSTANTS = {"true": Value(BOOLEAN, TRUE), "false": Value(BOOLEAN, FALSE)}


def read_specification(system: TransitionSystem, logic: Logic, text: str) -> Specification:
    """Parse `text` over the names of `system`. The specification's name is its whitespace-normalized text."""
    symbol_table = system.symbol_table or _build_symbol_table(system)
    assert isinstance(symbol_table, SymbolTable)
    tokens = SmvCursor(Source(f"--{logic.lower()}", text))
    with tokens.guard_recursion():
        node = _parse_formula(tokens, symbol_table.main)
        builder = FormulaBuilder(ExpressionEvaluator(tokens, symbol_table.symbols), symbol_table.main, logic)
        temporal_formula = _reject_next_operator(builder.build_formula(node), tokens)
    error_conditions = merge_error_conditions(builder.error_conditions)
    if any(
        leaf.sort is not Sort.BOOL and leaf not in system.domains for leaf in get_variables(error_conditions.values())
    ):
        raise tokens.make_error(
            "this can be undefined for some unbounded value; simplify it", next(iter(error_conditions)).token_index
        )
    check_well_definedness(error_conditions, system.domains, symbol_table.symbols, tokens)
    return Specification(" ".join(text.split()), logic, temporal_formula)


def read_ltl(text: str) -> TemporalFormula:
    """Parse an LTL formula in which every identifier is a Boolean proposition."""
    tokens = SmvCursor(Source("formula", text))
    scope = ModuleInstance(members=dict(_CONSTANTS))
    with tokens.guard_recursion():
        pending = [node := _parse_formula(tokens, scope)]
        while pending:
            pending += (subexpression := pending.pop()).args
            if subexpression.op == "name":
                scope.members.setdefault(subexpression.text, Value(BOOLEAN, var(subexpression.text)))
        builder = FormulaBuilder(ExpressionEvaluator(tokens, {}), scope, "LTL")
        temporal_formula = _reject_next_operator(builder.build_formula(node), tokens)
    check_well_definedness(merge_error_conditions(builder.error_conditions), {}, {}, tokens)
    return temporal_formula


def _parse_formula(tokens: SmvCursor, scope: ModuleInstance) -> SyntaxNode:
    node = ExpressionParser(tokens, scope.members).parse_expression()
    tokens.accept(";")
    if tokens.peek() != END:
        if tokens.index == 1 and set(first_token := tokens.texts[0]) <= set("AEXFG"):
            raise tokens.make_error(f"unknown operator '{first_token}'; put spaces between operators, as in G F p", 0)
        raise tokens.make_unexpected_error("an operator")
    return node


def _reject_next_operator(temporal_formula: TemporalFormula, tokens: SmvCursor) -> TemporalFormula:
    if any(leaf.op is Op.NEXT for leaf in get_variables(get_atoms(temporal_formula))):
        raise InputError("this formula cannot read next(); use X, EX or AX", tokens.get_location(0))
    return temporal_formula


def _build_symbol_table(system: TransitionSystem) -> SymbolTable:
    symbols = encode_symbols(label for signal in system.signals.values() for label in signal.labels.values())
    main = ModuleInstance(members={name: value for name, value in _CONSTANTS.items() if name not in symbols})
    for name, signal in system.signals.items():
        term = signal.term
        if signal.labels:
            guards = [eq(term, const(value)) for value in signal.labels]
            codes = [const(symbols[label]) for label in signal.labels.values()]
            main.members[name] = Value(ENUMERATION, build_ite_chain(guards, codes))
        elif term.sort is not Sort.REAL:
            main.members[name] = Value(BOOLEAN if term.sort is Sort.BOOL else INTEGER, term)
    return SymbolTable(main, symbols)
