"""Translates statements to gates and registers, as in Berry's "The Constructive Semantics of Pure Esterel".

A statement is started by a `go` wire and outputs one wire per completion code. Each `pause` is a register. A loop may
terminate and restart its body in one instant, so the body is translated twice: its depth, which resumes it, and its
surface, which is the part that can run in its first instant. The two incarnations share registers, but have separate
local signals, traps and synchronizers.

Invariant: an incarnation is never started while one of its registers is set, and the depth of a statement is translated
once, before any surface.
"""

from collections import Counter
from collections.abc import Callable, Generator, Hashable, Iterable
from typing import Any

from lark import Token

from cpsverify.model.errors import InputError, SourceLocation
from cpsverify.model.terms import Term, var
from cpsverify.readers.esterel import syntax
from cpsverify.readers.esterel.data_path import BOOLEAN, DataPath, DataRegister
from cpsverify.readers.esterel.expressions import ExpressionTranslator
from cpsverify.readers.esterel.netlist import HIGH, LOW, Netlist, Wire, negate_wire
from cpsverify.readers.esterel.scopes import (
    MAX_NESTING,
    PAUSE_CODE,
    TERMINATE_CODE,
    Completion,
    ModuleInstance,
    Register,
    SignalBinding,
    TranslationContext,
    TrapScope,
    resolve_name,
)
from cpsverify.readers.esterel.syntax import Module, Statement

type TranslationStep[Result] = Generator[Any, Any, Result]
"""A generator that yields its recursive calls to the trampoline in `Circuit.translate_module`."""

type _Counter = list[Register] | DataRegister
"""For a constant count, bits that count up from 0. Otherwise, an integer that counts down."""


class Circuit:
    """`resolve_callee` finds the module of a `run`. `loop_wires` are high if a loop body is instantaneous.

    `layout` lists the registers and the tested signals in order of first use in the source. `boot` is high in the
    first instant.
    """

    def __init__(self, resolve_callee: Callable[[Module, Token], Module], main: ModuleInstance) -> None:
        self.netlist = Netlist()
        self.registers: list[Register] = []
        self.bindings: list[SignalBinding] = []
        self.layout: dict[Term | SignalBinding, None] = {}
        self.exclusions: list[list[Wire]] = []
        self.loop_wires: dict[SourceLocation, list[Wire]] = {}
        self._resolve_callee = resolve_callee
        self._label_counts: Counter[str] = Counter()
        booted = self.allocate_register(main, None, "booted")
        self.netlist.drive_bus(booted.next, HIGH)
        self.boot = negate_wire(booted.value)
        self.data = DataPath(self.netlist, self.boot)
        self.expressions = ExpressionTranslator(self.data)

    def allocate_register(self, instance: ModuleInstance, key: Hashable, label: str) -> Register:
        """Return the register for `key`. Its variable "@ LABEL" cannot clash with a signal; duplicates are numbered."""
        if key not in instance.registers:
            self._label_counts[label] += 1
            variable = var(f"@ {label}_{self._label_counts[label]}" if self._label_counts[label] > 1 else f"@ {label}")
            instance.registers[key] = Register(variable, self.netlist.add_leaf(variable), self.netlist.add_bus())
            self.registers.append(instance.registers[key])
            self.layout[variable] = None
        return instance.registers[key]

    def declare_signal(
        self, name: Token, declaration: Hashable, context: TranslationContext, external_wire: Wire = LOW
    ) -> SignalBinding:
        """Declare a signal that is present when it is emitted or `external_wire` is high."""
        emitted = self.netlist.add_bus()
        status = self.netlist.add_or(external_wire, emitted)
        self.bindings.append(SignalBinding(name, context.instance, declaration, context.is_depth, emitted, status))
        return self.bindings[-1]

    def update_pre_registers(
        self, bindings: Iterable[SignalBinding], completion: Completion, context: TranslationContext
    ) -> None:
        """Latch the status of each signal that a `pre` reads, while the signal's scope is active."""
        netlist = self.netlist
        for binding in bindings:
            if register := binding.owner.registers.get((binding.declaration, binding.name)):
                retained = netlist.add_and(context.suspend, register.value)
                self._drive_register(
                    register,
                    netlist.add_or(netlist.add_and(completion.get_wire(PAUSE_CODE), binding.status), retained),
                    context,
                )

    def translate_module(self, go: Wire, context: TranslationContext) -> Completion:
        """Translate the body of the context's module. A trampoline avoids Python's recursion limit."""
        module = context.instance.module
        call_stack: list[TranslationStep[Any]] = [self._translate_statement(module.body, go, context)]
        result: Any = None
        while call_stack:
            try:
                call_stack.append(call_stack[-1].send(result))
                result = None
            except StopIteration as stop:
                call_stack.pop()
                result = stop.value
            if len(call_stack) > MAX_NESTING:
                message = f"statements are nested more than {MAX_NESTING} deep; flatten the program"
                raise InputError(message, module.locate_token(module.name))
        completion: Completion = result
        return completion

    def _translate_statement(
        self, statement: Statement, go: Wire, context: TranslationContext
    ) -> TranslationStep[Completion]:
        if go == LOW and not context.is_depth:
            return Completion({})
        match statement:
            case syntax.Pause() | syntax.Halt():
                return self._translate_pause(statement, go, context)
            case syntax.Emit():
                return self._translate_emit(statement, go, context)
            case syntax.Exit():
                return self._translate_exit(statement, go, context)
            case syntax.Assign(variable, expression):
                value = self.expressions.translate_expression(expression, go, context)
                self.expressions.assign_variable(variable, value, go, context)
                return Completion({TERMINATE_CODE: go})
            case syntax.Call():
                self.expressions.call_procedure(statement, go, context)
                return Completion({TERMINATE_CODE: go})
        return (yield from _COMPOUND_TRANSLATORS[type(statement)](self, statement, go, context))

    def _drive_register(self, register: Register, wire: Wire, context: TranslationContext) -> None:
        self.netlist.drive_bus(register.next, self.netlist.add_and(wire, negate_wire(context.kill)))

    def _translate_pause(
        self, statement: syntax.Pause | syntax.Halt, go: Wire, context: TranslationContext
    ) -> Completion:
        register = self.allocate_register(context.instance, statement, f"line{statement.token.line}")
        selected = register.value if context.is_depth else LOW
        resumed = self.netlist.add_and(selected, context.resume)
        if isinstance(statement, syntax.Halt):
            go, resumed = self.netlist.add_or(go, resumed), LOW
        self._drive_register(
            register, self.netlist.add_or(go, self.netlist.add_and(selected, context.suspend)), context
        )
        return Completion({TERMINATE_CODE: resumed, PAUSE_CODE: go}, selected)

    def _translate_emit(self, statement: syntax.Emit, go: Wire, context: TranslationContext) -> Completion:
        name = statement.signal
        binding = resolve_name("signal", name, context.signals, context)
        if binding.name == syntax.TICK:
            message = f"'{name}' is the predefined `tick`, which cannot be emitted; remove this statement"
            raise InputError(message, context.instance.module.locate_token(name))
        if binding.is_sensor:
            raise context.make_error(f"the sensor '{name}' cannot be emitted; declare it as a signal", name)
        self.expressions.emit_value(binding.channel, name, statement.value, go, context)
        self.netlist.drive_bus(binding.emitted, go)
        return Completion({TERMINATE_CODE: go})

    def _translate_exit(self, statement: syntax.Exit, go: Wire, context: TranslationContext) -> Completion:
        trap = resolve_name("trap", statement.trap, context.traps, context)
        self.expressions.emit_value(trap.channel, statement.trap, statement.value, go, context)
        self.netlist.drive_bus(trap.exited, go)
        return Completion({trap.code: go})

    def _translate_test(self, test: syntax.Test, context: TranslationContext, go: Wire = HIGH) -> TranslationStep[Wire]:
        if isinstance(test, syntax.Expression):
            condition = self.expressions.translate_as(test, BOOLEAN, go, context)
            return LOW if go == LOW else self.data.add_test(condition, f"if@{test.token.line}")
        if isinstance(test, syntax.Exited):
            return context.handled_traps[test.trap].exited
        if not isinstance(test, syntax.Connective):
            return self._read_signal(test, context)
        wires: list[Wire] = []
        for operand in test.operands:
            wires.append((yield self._translate_test(operand, context)))
        if test.op == "not":
            return negate_wire(wires[0])
        return self.netlist.add_and(*wires) if test.op == "and" else self.netlist.add_or(*wires)

    def _read_signal(self, test: Token | syntax.Pre, context: TranslationContext) -> Wire:
        name = test.signal if isinstance(test, syntax.Pre) else test
        binding = resolve_name("signal", name, context.signals, context)
        if binding.is_sensor:
            raise context.make_error(f"the sensor '{name}' has no status; test its value ?{name} with `if`", name)
        self.layout[binding] = None
        binding.test_location = binding.test_location or context.instance.module.locate_token(name)
        if not isinstance(test, syntax.Pre):
            return binding.status
        register = self.allocate_register(binding.owner, (binding.declaration, binding.name), f"pre({binding.name})")
        return register.value if binding.is_resumed else LOW

    def _merge_exclusive(self, completions: list[Completion]) -> Completion:
        """Merge the completions of substatements, of which at most one is selected."""
        wires_by_code: dict[int, list[Wire]] = {}
        for completion in completions:
            for code, wire in completion.codes.items():
                wires_by_code.setdefault(code, []).append(wire)
        selected = [completion.selected for completion in completions if completion.selected != LOW]
        if len(selected) > 1:
            self.exclusions.append(selected)
        return Completion(
            {code: self.netlist.add_or(*wires) for code, wires in wires_by_code.items()}, self.netlist.add_or(*selected)
        )

    def _translate_sequence(
        self, statement: syntax.Sequence, go: Wire, context: TranslationContext
    ) -> TranslationStep[Completion]:
        completions = []
        for child in statement.statements:
            completion = yield self._translate_statement(child, go, context)
            completions.append(completion.exclude_code(TERMINATE_CODE))
            go = completion.get_wire(TERMINATE_CODE)
        return self._merge_exclusive([*completions, Completion({TERMINATE_CODE: go})])

    def _translate_present(
        self, statement: syntax.Present, go: Wire, context: TranslationContext
    ) -> TranslationStep[Completion]:
        netlist, not_taken, completions, is_instantaneous = self.netlist, go, [], True
        for test, branch in (*statement.cases, (None, statement.otherwise)):
            condition = HIGH if test is None else (yield self._translate_test(test, context, not_taken))
            taken, not_taken = netlist.add_and(not_taken, condition), netlist.add_and(not_taken, negate_wire(condition))
            completions.append((yield self._translate_statement(branch, taken, context)))
            is_instantaneous &= netlist.resolve_shortcut(
                completions[-1].get_wire(TERMINATE_CODE)
            ) == netlist.resolve_shortcut(taken)
        completion = self._merge_exclusive(completions)
        if is_instantaneous and completion.selected == LOW:
            return Completion(
                {**completion.codes, TERMINATE_CODE: netlist.add_shortcut(completion.get_wire(TERMINATE_CODE), go)}
            )
        return completion

    def _translate_parallel(
        self, statement: syntax.Parallel, go: Wire, context: TranslationContext
    ) -> TranslationStep[Completion]:
        """A code is output when some branch outputs it and every other has terminated or outputs no higher one."""
        netlist, completions, access_offsets = self.netlist, [], []
        for branch in statement.branches:
            access_offsets.append(len(self.expressions.accesses))
            completions.append((yield self._translate_statement(branch, go, context)))
        if context.is_depth and not statement.is_derived and self.expressions.accesses:
            self.expressions.reject_shared_variables(access_offsets, context)
        selected = netlist.add_or(*[completion.selected for completion in completions])
        finished = [netlist.add_and(selected, negate_wire(completion.selected)) for completion in completions]
        max_codes = [
            max((code for code, wire in completion.codes.items() if wire != LOW), default=TERMINATE_CODE)
            for completion in completions
        ]
        codes = {}
        for code in sorted({code for completion in completions for code in completion.codes}):
            code_wires = [completion.get_wire(code) for completion in completions]
            finished = list(map(netlist.add_or, finished, code_wires, strict=True))
            any_branch = netlist.add_or(*code_wires)
            pending = [wire for wire, max_code in zip(finished, max_codes, strict=True) if max_code > code]
            codes[code] = netlist.add_shortcut(
                netlist.add_and(any_branch, *finished), netlist.add_and(any_branch, *pending)
            )
        return Completion(codes, selected)

    def _allocate_counter(
        self, key: Hashable, token: Token, times: int | syntax.Expression, go: Wire, context: TranslationContext
    ) -> tuple[_Counter, Wire]:
        """Return a counter that `go` starts, and a wire that is high once it has been advanced `times` - 1 times."""
        count = self.expressions.start_counter(key, times, go, context)
        if not context.is_depth:
            return [], LOW
        if isinstance(count, DataRegister):
            return count, self.expressions.test_last_count(count, token.line)
        final_count = count - 1
        bit_indices = range(final_count.bit_length())
        bits = [
            self.allocate_register(context.instance, (key, bit_index), f"line{token.line}_bit{bit_index}")
            for bit_index in bit_indices
        ]
        return bits, self.netlist.add_and(
            *[bit.value for bit_index, bit in enumerate(bits) if final_count >> bit_index & 1]
        )

    def _increment_counter(
        self, bits: _Counter, carry: Wire, completion: Completion, context: TranslationContext
    ) -> None:
        """Add `carry` to the counter while the statement is active, and reset it to 0 afterwards."""
        if isinstance(bits, DataRegister):
            self.expressions.decrement_counter(bits, carry)
            return
        netlist = self.netlist
        for bit in bits:
            overflow = netlist.add_and(bit.value, carry)
            is_active = netlist.add_or(completion.get_wire(PAUSE_CODE), context.suspend)
            self._drive_register(
                bit, netlist.add_and(is_active, netlist.add_or(bit.value, carry), negate_wire(overflow)), context
            )
            carry = overflow

    def _translate_loop(self, loop: syntax.Loop, go: Wire, context: TranslationContext) -> TranslationStep[Completion]:
        netlist, depth, is_last_iteration = self.netlist, Completion({}), LOW
        bits: _Counter = []
        if loop.keyword is not None and loop.times is not None:
            bits, is_last_iteration = self._allocate_counter(loop, loop.keyword, loop.times, go, context)
        if context.is_depth:
            depth = yield self._translate_statement(loop.body, LOW, context)
        restart = netlist.add_or(go, netlist.add_and(depth.get_wire(TERMINATE_CODE), negate_wire(is_last_iteration)))
        surface = yield self._translate_statement(loop.body, restart, context._replace(is_depth=False, suspend=LOW))
        if loop.keyword is not None and surface.get_wire(TERMINATE_CODE) != LOW:
            location = context.instance.module.locate_token(loop.keyword)
            self.loop_wires.setdefault(location, []).append(surface.get_wire(TERMINATE_CODE))
        completion = self._merge_exclusive(
            [
                depth.exclude_code(TERMINATE_CODE),
                surface.exclude_code(TERMINATE_CODE),
                Completion({TERMINATE_CODE: netlist.add_and(depth.get_wire(TERMINATE_CODE), is_last_iteration)}),
            ]
        )
        self._increment_counter(bits, depth.get_wire(TERMINATE_CODE), completion, context)
        return completion

    def _translate_abort(
        self, statement: syntax.Abort, go: Wire, context: TranslationContext
    ) -> TranslationStep[Completion]:
        netlist, resume, triggers = self.netlist, context.resume, []
        for delay, _ in statement.cases:
            condition = yield self._translate_test(delay.test, context)
            bits, is_last_count = self._allocate_counter(delay, delay.token, delay.count, go, context)
            immediate_abort, delayed_abort = (
                (condition if delay.immediate else LOW),
                netlist.add_and(condition, is_last_count),
            )
            triggers.append(
                (bits, condition, netlist.add_and(go, immediate_abort), netlist.add_and(resume, delayed_abort))
            )
            go, resume = (
                netlist.add_and(go, negate_wire(immediate_abort)),
                netlist.add_and(resume, negate_wire(delayed_abort)),
            )
        body = yield self._translate_statement(statement.body, go, context._replace(resume=resume))
        completions = [body]
        for (_, handler), (bits, condition, immediate_abort, delayed_abort) in zip(
            statement.cases, triggers, strict=True
        ):
            if bits:
                self._increment_counter(bits, netlist.add_and(body.selected, resume, condition), body, context)
            aborted = netlist.add_or(immediate_abort, netlist.add_and(body.selected, delayed_abort))
            completions.append((yield self._translate_statement(handler, aborted, context)))
        return self._merge_exclusive(completions)

    def _translate_suspend(
        self, statement: syntax.Suspend, go: Wire, context: TranslationContext
    ) -> TranslationStep[Completion]:
        netlist = self.netlist
        condition = (yield self._translate_test(statement.test, context)) if context.is_depth else LOW
        suspended, resume = (
            netlist.add_and(context.resume, condition),
            netlist.add_and(context.resume, negate_wire(condition)),
        )
        body_context = context._replace(resume=resume, suspend=netlist.add_or(context.suspend, suspended))
        body = yield self._translate_statement(statement.body, go, body_context)
        return self._merge_exclusive([body, Completion({PAUSE_CODE: netlist.add_and(body.selected, suspended)})])

    def _translate_trap(
        self, statement: syntax.Trap, go: Wire, context: TranslationContext
    ) -> TranslationStep[Completion]:
        code, kill = context.trap_code, self.netlist.add_bus()
        local_traps: dict[str, TrapScope] = {
            name: TrapScope(
                code, self.netlist.add_bus(), self.expressions.declare_channel(statement, declaration, go, context)
            )
            for name, declaration in statement.names.items()
        }
        body_context = context._replace(traps={**context.traps, **local_traps}, trap_code=code - 1, kill=kill)
        body = yield self._translate_statement(statement.body, go, body_context)
        self.netlist.drive_bus(kill, self.netlist.add_or(context.kill, body.get_wire(code)))
        handler = yield self._translate_statement(
            statement.handler,
            body.get_wire(code),
            context._replace(handled_traps={**context.handled_traps, **local_traps}),
        )
        return self._merge_exclusive([body.exclude_code(code), handler])

    def _translate_local(
        self, statement: syntax.Local, go: Wire, context: TranslationContext
    ) -> TranslationStep[Completion]:
        local_signals: dict[str, SignalBinding] = {
            name: self.declare_signal(name, statement, context) for name in statement.signals
        }
        for name, declaration in statement.signals.items():
            local_signals[name].channel = self.expressions.declare_channel(statement, declaration, go, context)
        body_context = context._replace(signals={**context.signals, **local_signals})
        body: Completion = yield self._translate_statement(statement.body, go, body_context)
        self.update_pre_registers(local_signals.values(), body, context)
        return body

    def _translate_variables(
        self, statement: syntax.Variables, go: Wire, context: TranslationContext
    ) -> TranslationStep[Completion]:
        variables = dict(context.variables)
        for declaration in statement.declarations:
            variables[declaration.name] = self.expressions.declare_variable(declaration, go, context)
        body: Completion = yield self._translate_statement(statement.body, go, context._replace(variables=variables))
        return body

    def _translate_run(
        self, statement: syntax.Run, go: Wire, context: TranslationContext
    ) -> TranslationStep[Completion]:
        caller = context.instance
        module = self._resolve_callee(caller.module, statement.module)
        signals = {syntax.TICK: context.signals[syntax.TICK]}
        for actual, formal in statement.renamings:
            resolve_name(f"signal of {module.name}", formal, module.interface, context)
            signals[formal] = resolve_name("signal", actual, context.signals, context)
        for formal in module.interface:
            if formal in signals:
                continue
            if formal not in context.signals:
                message = (
                    f"{module.name} needs the signal '{formal}', which is not declared here; "
                    f"declare it, or connect another with [signal OTHER / {formal}]"
                )
                raise InputError(message, caller.module.locate_token(statement.module))
            signals[formal] = context.signals[formal]
        if statement not in caller.children:
            caller.children[statement] = ModuleInstance(module)
            self.expressions.bind_declarations(caller.children[statement], statement, context)
        callee_context = context._replace(
            instance=caller.children[statement], signals=signals, traps={}, handled_traps={}, variables={}
        )
        body: Completion = yield self._translate_statement(module.body, go, callee_context)
        return body


_COMPOUND_TRANSLATORS: dict[type, Callable[[Circuit, Any, Wire, TranslationContext], TranslationStep[Completion]]] = {
    syntax.Sequence: Circuit._translate_sequence,
    syntax.Present: Circuit._translate_present,
    syntax.Parallel: Circuit._translate_parallel,
    syntax.Loop: Circuit._translate_loop,
    syntax.Abort: Circuit._translate_abort,
    syntax.Suspend: Circuit._translate_suspend,
    syntax.Trap: Circuit._translate_trap,
    syntax.Local: Circuit._translate_local,
    syntax.Variables: Circuit._translate_variables,
    syntax.Run: Circuit._translate_run,
}
