"""Parses Esterel v5, and expands derived statements as Berry's "Esterel v5 Language Primer" does."""

from collections.abc import Iterable
from functools import cache
from typing import Any, Literal

from lark import Lark, Token, UnexpectedInput, v_args

from cpsverify.model.errors import InputError, format_suggestion
from cpsverify.readers.esterel import syntax
from cpsverify.readers.esterel.error_hints import refine_syntax_error
from cpsverify.readers.esterel.expression_parser import ExpressionTransformer, ParseError, convert_to_test
from cpsverify.readers.esterel.grammar import GRAMMAR
from cpsverify.readers.esterel.syntax import NOTHING, Declaration, Delay, Expression, Module, Statement, Test
from cpsverify.readers.lark_parser import build_parser, make_syntax_error
from cpsverify.readers.source import Source

Cases = tuple[tuple[Any, Statement], ...]
Signals = dict[Token, Declaration | None]


def _require_unique_names(names: Iterable[Token], are_signals: bool = True) -> tuple[Token, ...]:
    seen: dict[Token, None] = {}
    for name in names:
        if are_signals and name == syntax.TICK:
            raise ParseError("'tick' is predefined; remove it here, or choose another name", name)
        if name in seen:
            raise ParseError(f"'{name}' is listed twice; remove or rename one", name)
        seen[name] = None
    return tuple(seen)


def _make_connective(op: Literal["and", "or"], operands: tuple[Test, ...]) -> Test:
    return operands[0] if len(operands) == 1 else syntax.Connective(op, operands)


def _make_sequence(*statements: Statement) -> Statement:
    return statements[0] if len(statements) == 1 else syntax.Sequence(statements)


def _make_await(delay: Delay) -> Statement:
    return syntax.Abort(syntax.Halt(delay.token), ((delay, NOTHING),))


def _make_upto(body: Statement, delay: Delay) -> Statement:
    return syntax.Abort(_make_sequence(body, syntax.Halt(delay.token)), ((delay, NOTHING),))


def _check_handler_traps(test: Test, traps: Signals) -> None:
    worklist = [test]
    for subtest in worklist:
        if isinstance(subtest, syntax.Connective):
            worklist.extend(subtest.operands)
        elif isinstance(subtest, syntax.Exited) and subtest.trap not in traps:
            message = f"this statement declares no trap '{subtest.trap}'{format_suggestion(subtest.trap, traps)}"
            raise ParseError(message, subtest.trap)


@v_args(inline=True)
class _KernelTransformer(ExpressionTransformer):
    """One method for each rule of the grammar below the level of modules."""

    pause = staticmethod(syntax.Pause)
    halt = staticmethod(syntax.Halt)
    emit = staticmethod(syntax.Emit)
    exit = staticmethod(syntax.Exit)
    assign = staticmethod(syntax.Assign)
    call = staticmethod(syntax.Call)
    abort = staticmethod(syntax.Abort)
    local = staticmethod(syntax.Local)
    pre = staticmethod(syntax.Pre)
    was_exited = staticmethod(syntax.Exited)
    sequence = staticmethod(_make_sequence)
    upto = staticmethod(_make_upto)

    def signals(self, *signals: Token | Declaration) -> Signals:
        names = _require_unique_names(signal if isinstance(signal, Token) else signal.name for signal in signals)
        return {
            name: None if isinstance(signal, Token) else signal for name, signal in zip(names, signals, strict=True)
        }

    def variables(self, *children: Any) -> Statement:
        declarations = tuple(declaration for group in children[:-1] for declaration in group)
        _require_unique_names([declaration.name for declaration in declarations], are_signals=False)
        return syntax.Variables(declarations, children[-1])

    def condition(self, expression: Expression) -> Test:
        return expression

    def exclusion(self, *signals: Token) -> syntax.InputRelation:
        return syntax.InputRelation("#", _require_unique_names(signals))

    def implication(self, *signals: Token) -> syntax.InputRelation:
        return syntax.InputRelation("=>", signals)

    def any_of(self, *operands: Test) -> Test:
        return _make_connective("or", operands)

    def all_of(self, *operands: Test) -> Test:
        return _make_connective("and", operands)

    def negation(self, test: Test) -> Test:
        return syntax.Connective("not", (test,))

    def immediate_delay(self, _keyword: Token, test: Test) -> Delay:
        return Delay(test, immediate=True)

    def delay(self, prefix: Expression, test: Test | None) -> Delay:
        if test is not None:
            return Delay(test, max(1, prefix.literal) if prefix.op == "integer" else prefix)
        if prefix.op == "call" and len(prefix.operands) == 1:  # `N (A or B)` parses as a call.
            return Delay(convert_to_test(prefix.operands[0]), self.reference(prefix.token))
        return Delay(convert_to_test(prefix))

    def cases(self, *children: Any) -> Cases:
        return tuple((guard, body or NOTHING) for guard, body in zip(children[::2], children[1::2], strict=True))

    def statement(self, *branches: Statement) -> Statement:
        return branches[0] if len(branches) == 1 else syntax.Parallel(branches)

    def nothing(self) -> Statement:
        return NOTHING

    def sustain(self, signal: Token, value: Expression | None) -> Statement:
        return syntax.Loop(_make_sequence(syntax.Emit(signal, value), syntax.Pause(signal)))

    def present(self, cases: Cases, otherwise: Statement | None) -> Statement:
        return syntax.Present(cases, otherwise or NOTHING)

    def loop(self, keyword: Token, body: Statement) -> Statement:
        return syntax.Loop(body, keyword)

    def loop_each(self, keyword: Token, body: Statement, delay: Delay) -> Statement:
        return syntax.Loop(_make_upto(body, delay), keyword)

    def repeat(self, positive: Token | None, keyword: Token, count: Expression, body: Statement) -> Statement:
        if count.op != "integer":
            loop = syntax.Loop(body, keyword, count)
            is_positive = Expression(">", count.token, (count, Expression("integer", keyword, literal=0)))
            return loop if positive else syntax.Present(((is_positive, loop),), NOTHING)
        times = max(count.literal, 1 if positive else 0)
        return syntax.Loop(body, keyword, times) if times else NOTHING

    def await_(self, cases: Cases) -> Statement:
        return syntax.Abort(syntax.Halt(cases[0][0].token), cases)

    def weak_abort(self, body: Statement, cases: Cases) -> Statement:
        termination_trap, *abort_traps = (Token("NAME", f"%{index}") for index in range(len(cases) + 1))
        trap_cases = list(zip(abort_traps, cases, strict=True))
        watcher = self.await_(tuple((delay, syntax.Exit(trap)) for trap, (delay, _) in trap_cases))
        branches = _make_sequence(body, syntax.Exit(termination_trap)), watcher
        # A count is evaluated before the body's assignments, so its branch must be translated first.
        has_count_expression = any(isinstance(delay.count, Expression) for delay, _ in cases)
        statement: Statement = syntax.Parallel(branches[::-1] if has_count_expression else branches, is_derived=True)
        for trap, (_, handler) in [(termination_trap, (None, NOTHING)), *trap_cases]:
            statement = syntax.Trap({trap: None}, statement, handler)
        return statement

    def every(self, delay: Delay, body: Statement) -> Statement:
        return _make_sequence(_make_await(delay), syntax.Loop(_make_upto(body, Delay(delay.test, delay.count))))

    def suspend(self, body: Statement, immediate: Token | None, test: Test) -> Statement:
        if immediate is None:
            return syntax.Suspend(body, test)
        return _make_sequence(_make_await(Delay(self.negation(test), immediate=True)), syntax.Suspend(body, test))

    def handler(self, test: Test, body: Statement) -> tuple[Test, Statement]:
        return test, body

    def trap(self, names: Signals, body: Statement, *handlers: tuple[Test, Statement]) -> Statement:
        for test, _ in handlers:
            _check_handler_traps(test, names)
        # A single trap's handler always runs. A test would add a false bypass to the constructiveness analysis.
        guarded_handlers = [
            handler
            if len(names) == 1 and isinstance(test, syntax.Exited)
            else syntax.Present(((test, handler),), NOTHING)
            for test, handler in handlers
        ]
        return syntax.Trap(names, body, self.statement(*guarded_handlers) if guarded_handlers else NOTHING)

    def renamings(self, *names: Token) -> list[tuple[Token, Token]]:
        return list(zip(names[::2], names[1::2], strict=True))

    def data_renamings(self, kind: Token, *children: Any) -> list[tuple[str, Expression, Token]]:
        return [(str(kind), actual, formal) for actual, formal in zip(children[::2], children[1::2], strict=True)]

    def run(self, _alias: Token | None, module: Token, *groups: list[Any]) -> Statement:
        renamings = [renaming for group in groups for renaming in group]
        signal_renamings = tuple(renaming for renaming in renamings if len(renaming) == 2)
        _require_unique_names(formal for _, formal in signal_renamings)
        return syntax.Run(module, signal_renamings, tuple(renaming for renaming in renamings if len(renaming) == 3))

    def watching(self, body: Statement, delay: Delay, timeout: Statement | None) -> Statement:
        return syntax.Abort(body, ((delay, timeout or NOTHING),))


@cache
def _get_parser() -> Lark:
    # The contextual lexer would read `emitO` as two words.
    return build_parser(GRAMMAR, _KernelTransformer(), lexer="basic")


def parse_modules(source: Source) -> list[Module]:
    try:
        modules: list[Any] = _get_parser().parse(source.text).children
        return [_build_module(source, *tree.children) for tree in modules]
    except UnexpectedInput as error:
        raise refine_syntax_error(make_syntax_error(_get_parser(), error, source.get_location)) from None
    except ParseError as parse_error:
        message, token = parse_error.args
        raise InputError(message, source.get_location(token.line, token.column)) from None


def _build_module(source: Source, name: Any, declarations: Any, body: Any) -> Module:
    signal_directions: list[tuple[Token, str]] = []
    relations: list[syntax.InputRelation] = []
    data = syntax.DataDeclarations()
    constants: list[Declaration] = []
    for declaration in declarations.children:
        match declaration.data:
            case "relations":
                relations.extend(declaration.children)
            case "types":
                data.types.extend(declaration.children)
            case "constants":
                constants.extend(constant for group in declaration.children for constant in group)
            case "functions":
                data.functions.update({key: (types, result) for key, types, result in declaration.children})
            case "procedures":
                data.procedures.update({key: (types, values) for key, types, values in declaration.children})
            case _:
                direction, signals = declaration.children
                for signal, valued_signal in signals.items():
                    signal_directions.append((signal, str(direction)))
                    if valued_signal:
                        data.valued_signals[signal] = valued_signal
                    elif direction == "sensor":
                        raise ParseError(f"the sensor '{signal}' has no type; write `{signal} : TYPE`", signal)
    _require_unique_names(signal for signal, _ in signal_directions)
    data.constants.update(zip(_require_unique_names(constant.name for constant in constants), constants, strict=True))
    return Module(source, name, dict(signal_directions), tuple(relations), body, data)
