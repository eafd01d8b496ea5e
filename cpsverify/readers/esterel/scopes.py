"""The input context and the output wires of a statement's translation."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lark import Token

from cpsverify.model.errors import InputError, SourceLocation, format_suggestion
from cpsverify.model.terms import Term
from cpsverify.readers.esterel import syntax
from cpsverify.readers.esterel.data_path import DataRegister, TypedWire, ValueChannel
from cpsverify.readers.esterel.netlist import HIGH, LOW, Wire
from cpsverify.readers.esterel.syntax import Module

MAX_NESTING = 2000

# Completion codes. A parallel statement returns the maximum of its branches; outer traps have higher codes.
TERMINATE_CODE, PAUSE_CODE, _OUTERMOST_TRAP_CODE = 0, 1, 2 + MAX_NESTING


class Register(NamedTuple):
    variable: Term
    value: Wire
    next: Wire


@dataclass(eq=False)
class ModuleInstance:
    """One `run` of a module. Its registers and children are keyed by statement, and shared by all incarnations.

    `types` and `host_names` map the declared names to the actual ones. `inherited_constants` are those of the callers.
    """

    module: Module
    registers: dict[Hashable, Register] = field(default_factory=dict)
    children: dict[syntax.Run, ModuleInstance] = field(default_factory=dict)
    types: dict[str, str] = field(default_factory=dict)
    host_names: dict[str, str] = field(default_factory=dict)
    constants: dict[str, TypedWire] = field(default_factory=dict)
    inherited_constants: dict[str, TypedWire] = field(default_factory=dict)


@dataclass(eq=False)
class SignalBinding:
    """One incarnation of a signal. It has a previous instant only if `is_resumed`.

    `declaration` is None for an interface signal. `test_location` is where the signal is first read.
    """

    name: Token
    owner: ModuleInstance
    declaration: Hashable
    is_resumed: bool
    emitted: Wire
    status: Wire
    test_location: SourceLocation | None = None
    channel: ValueChannel | None = None
    is_sensor: bool = False


class TrapScope(NamedTuple):
    code: int
    exited: Wire
    channel: ValueChannel | None


class TranslationContext(NamedTuple):
    """`resume` advances the active registers, `suspend` retains their values, and `kill` clears them."""

    instance: ModuleInstance
    signals: Mapping[str, SignalBinding]
    traps: Mapping[str, TrapScope] = {}
    handled_traps: Mapping[str, TrapScope] = {}
    trap_code: int = _OUTERMOST_TRAP_CODE
    is_depth: bool = True
    resume: Wire = HIGH
    suspend: Wire = LOW
    kill: Wire = LOW
    variables: Mapping[str, DataRegister] = {}

    def make_error(self, message: str, token: Token) -> InputError:
        return InputError(message, self.instance.module.locate_token(token))


def resolve_name[Result](kind: str, name: Token, scope: Mapping[Any, Result], context: TranslationContext) -> Result:
    if name not in scope:
        suggestion = format_suggestion(name, [candidate for candidate in scope if candidate[0] != "%"])
        raise context.make_error(f"there is no {kind} named '{name}' here{suggestion}", name)
    return scope[name]


class Completion(NamedTuple):
    """A statement's wire for each completion code. `selected` is high if it paused in the previous instant."""

    codes: Mapping[int, Wire]
    selected: Wire = LOW

    def get_wire(self, code: int) -> Wire:
        return self.codes.get(code, LOW)

    def exclude_code(self, code: int) -> Completion:
        return Completion(
            {other_code: wire for other_code, wire in self.codes.items() if other_code != code}, self.selected
        )
