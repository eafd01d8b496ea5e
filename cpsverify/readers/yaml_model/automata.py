"""Reads `automata` in two passes: all signatures, which any expression may refer to, then the bodies."""

from cpsverify.model.errors import InputError, format_suggestion
from cpsverify.model.expressions import Expression, Index, Indexed, Parameter, Variable, walk_expression
from cpsverify.model.template import Assignment, AutomatonTemplate, JumpTemplate, ModeTemplate
from cpsverify.readers.parameters import format_value
from cpsverify.readers.yaml_model.expressions import (
    read_conjunction,
    read_event,
    read_expression,
    read_formula,
    read_index_ranges,
    read_interval,
)
from cpsverify.readers.yaml_model.symbol_table import (
    AutomatonSignature,
    NameScope,
    SymbolTable,
    read_identifier,
    read_label,
    require_unique_names,
)
from cpsverify.readers.yaml_model.type_checker import CONSTANT_CONTEXT, FLOW_CONTEXT, INVARIANT_CONTEXT, VALUE_CONTEXT
from cpsverify.readers.yaml_nodes import ScalarNode, YamlNode, get_entries, get_fields, get_items, read_boolean

AUTOMATON_KEYS = ("each", "variables", "clocks", "measured", "start", "initially", "modes", "jumps")
MODE_KEYS = ("flow", "invariant", "urgent")
EVENT_ROLES = ("event", "send", "receive")
JUMP_KEYS = ("from", "to", "when", *EVENT_ROLES, "set", "each")


class AutomatonReader:
    """The constructor declares the automaton in the symbol table; `read_automaton` reads its body."""

    def __init__(self, key: ScalarNode, node: YamlNode, symbol_table: SymbolTable) -> None:
        self.key = key
        self.name = read_identifier(key, "an automaton")
        self.fields = get_fields(node, f"the automaton {self.name}", AUTOMATON_KEYS, required=["modes"])
        self.index_ranges, scope = read_index_ranges(self.fields.get("each"), NameScope(symbol_table))
        self.self_reference = Indexed(
            self.name, tuple([Index(index_range.name) for index_range in self.index_ranges]), key.location
        )
        self.scope = scope._replace(automaton=self.self_reference)
        self.mode_entries = get_entries(self.fields["modes"], "`modes`")
        if not self.mode_entries:
            raise self.fields["modes"].make_error(f"{self.name} has no mode; add one, such as `idle: {{}}`")
        self.signature = symbol_table.automata[self.name] = self._read_signature(symbol_table)

    def _read_signature(self, symbol_table: SymbolTable) -> AutomatonSignature:
        variables, clocks = get_items(self.fields.get("variables")), get_items(self.fields.get("clocks"))
        declared_names = require_unique_names(
            variables + clocks, [read_identifier(node, "a variable") for node in variables + clocks]
        )
        for node, name in zip(variables + clocks, declared_names, strict=True):
            if name in symbol_table.shared_variables or name in self.scope.indices:
                conflict = "a shared variable" if name in symbol_table.shared_variables else "the index"
                raise node.make_error(f"'{name}' is also the name of {conflict}; rename one")
        keys: list[YamlNode] = [key for key, _ in self.mode_entries]
        modes = require_unique_names(keys, [read_label(key, "a mode") for key in keys])
        mode_indices = {mode: index for index, mode in enumerate(modes)}
        return AutomatonSignature(
            len(self.index_ranges), declared_names[: len(variables)], declared_names[len(variables) :], mode_indices
        )

    def read_automaton(self) -> AutomatonTemplate:
        modes = tuple([self._read_mode(key, node) for key, node in self.mode_entries])
        return AutomatonTemplate(
            self.name,
            self.key.location,
            modes,
            self._read_start(),
            tuple([self._read_jump(node) for node in get_items(self.fields.get("jumps"))]),
            self.index_ranges,
            self.signature.variables,
            self.signature.clocks,
            frozenset(self.signature.variables) - _find_continuous_variables(modes),
            read_formula(self.fields.get("initially"), self.scope),
            measured=self._read_measured(),
        )

    def _read_measured(self) -> tuple[str, ...]:
        nodes, own_names = get_items(self.fields.get("measured")), self.signature.variables + self.signature.clocks
        names = require_unique_names(nodes, [read_identifier(node, "a variable") for node in nodes])
        for node, name in zip(nodes, names, strict=True):
            if name not in own_names:
                raise node.make_error(f"{self.name} has no variable '{name}'{format_suggestion(name, own_names)}")
        bounds = [bound for index_range in self.index_ranges for bound in (index_range.low, index_range.high)]
        if names and any(isinstance(item, Index) for bound in bounds for item in walk_expression(bound)):
            raise nodes[0].make_error("`measured` needs an `each` whose ranges do not depend on each other")
        return names

    def _read_mode(self, key: ScalarNode, node: YamlNode) -> ModeTemplate:
        name = read_label(key, "a mode")
        fields = get_fields(node, f"the mode {name}", MODE_KEYS)
        flow = read_conjunction(fields.get("flow"), self.scope, FLOW_CONTEXT)
        invariant = read_conjunction(fields.get("invariant"), self.scope, INVARIANT_CONTEXT)
        return ModeTemplate(name, key.location, flow, invariant, "urgent" in fields and read_boolean(fields["urgent"]))

    def _read_mode_index(self, node: YamlNode) -> int:
        name = read_label(node, "a mode")
        if name not in self.signature.modes:
            raise node.make_error(
                f"{self.name} has no mode {format_value(name)}{format_suggestion(name, self.signature.modes)}"
            )
        return self.signature.modes[name]

    def _read_mode_indices(self, node: YamlNode) -> tuple[int, ...]:
        if not get_items(node):
            raise node.make_error("no mode is named here; give a mode or a list of modes")
        return tuple(dict.fromkeys(map(self._read_mode_index, get_items(node))))

    def _read_start(self) -> tuple[int, ...] | Expression:
        node = self.fields.get("start")
        if node is None and len(self.mode_entries) > 1:
            raise self.key.make_error(f"{self.name} has no `start`; add the mode in which it starts")
        if node is None:
            return (0,)
        name = node.value.partition("[")[0].strip() if isinstance(node, ScalarNode) else ""
        parameter = self.scope.symbol_table.parameters.get(name)
        if parameter is None or (name in self.signature.modes and not parameter.choices):
            return self._read_mode_indices(node)
        if isinstance(node, ScalarNode) and node.value in self.signature.modes and not parameter.is_array:
            raise node.make_error(f"'{name}' is both a mode and a parameter; rename one")
        if not parameter.choices:
            raise node.make_error(f"the parameter {name} names no mode; give it `choices`")
        for choice in parameter.choices:
            if choice not in self.signature.modes:
                hint = format_suggestion(choice, self.signature.modes)
                raise node.make_error(f"{name} may be {format_value(choice)}, which is not a mode of {self.name}{hint}")
        start = read_expression(node, self.scope, CONSTANT_CONTEXT, "choice")
        assert isinstance(start, Parameter)
        return start

    def _read_jump(self, node: YamlNode) -> JumpTemplate:
        fields = get_fields(node, "a jump", JUMP_KEYS, required=["from", "to"])
        index_ranges, scope = read_index_ranges(fields.get("each"), self.scope)
        roles = [role for role in EVENT_ROLES if role in fields]
        if len(roles) > 1:
            message = f"a jump cannot have both `{roles[0]}` and `{roles[1]}`"
            raise fields[roles[1]].make_error(f"{message}; make two jumps with an urgent mode between them")
        assignments = [self._read_assignment(*entry, scope) for entry in get_entries(fields.get("set"), "`set`")]
        for index, assignment in enumerate(assignments):
            if any(earlier.target == assignment.target for earlier in assignments[:index]):
                raise InputError(f"'{assignment.target.name}' is set twice; remove one", assignment.location)
        return JumpTemplate(
            node.location,
            self._read_mode_indices(fields["from"]),
            self._read_mode_index(fields["to"]),
            index_ranges,
            read_formula(fields.get("when"), scope),
            read_event(fields[roles[0]], scope) if roles else None,
            roles[0] if roles else "event",  # type: ignore[arg-type]
            tuple(assignments),
        )

    def _read_assignment(self, key: ScalarNode, node: YamlNode, scope: NameScope) -> Assignment:
        return Assignment(
            self._read_assignment_target(key, scope), key.location, *read_interval(node, scope, VALUE_CONTEXT)
        )

    def _read_assignment_target(self, key: ScalarNode, scope: NameScope) -> Variable:
        if self.signature.has_variable(key.value):
            return Variable(self.self_reference, key.value)
        target = read_expression(key, scope, VALUE_CONTEXT)
        is_shared = (
            isinstance(target, Variable) and not target.owner and target.name in scope.symbol_table.shared_variables
        )
        if isinstance(target, Variable) and (target.owner == self.self_reference or is_shared):
            return target
        if isinstance(target, Variable) and target.owner and scope.symbol_table.automata[target.owner.name].outputs:
            raise key.make_error(f"{format_value(key.value)} is a controller's output, which only its program can set")
        hint = "list it under the model's `variables` to share it"
        raise key.make_error(
            f"{format_value(key.value)} is not a variable of {self.name}, so it cannot be set here; {hint}"
        )


def _find_continuous_variables(modes: tuple[ModeTemplate, ...]) -> set[str]:
    """Return the variables that have a rate, and check that each has one in every mode."""
    variables_by_mode = [
        {node.name for node in walk_expression(mode.flow) if isinstance(node, Variable) and node.rate} for mode in modes
    ]
    continuous_variables = set().union(*variables_by_mode)
    for mode, mode_variables in zip(modes, variables_by_mode, strict=True):
        if missing := sorted(continuous_variables - mode_variables):
            message = f"{missing[0]} has a rate in other modes but none in {mode.name}"
            raise InputError(f"{message}; give it one, such as {missing[0]}' == 0", mode.location)
    return continuous_variables


def check_events(automata: list[AutomatonTemplate]) -> None:
    """Check that each event is used only as a handshake or only as a broadcast, with one index count."""
    first_uses: dict[str, tuple[Indexed, str]] = {}
    for jump in (jump for automaton in automata for jump in automaton.jumps):
        if jump.event is None:
            continue
        name = jump.event.name
        first_event, first_role = first_uses.setdefault(name, (jump.event, jump.role))
        if (first_role == "event") != (jump.role == "event"):
            message = (
                f"'{name}' is under `{jump.role}` here but under `{first_role}` on line {first_event.location.line}"
            )
            raise InputError(f"{message}; use `event` throughout, or else `send` and `receive`", jump.event.location)
        if len(first_event.indices) != len(jump.event.indices):
            message = (
                f"'{name}' has another number of indices on line {first_event.location.line}, "
                f"so the two never synchronize"
            )
            raise InputError(f"{message}; index both alike, with `each` on the jump if need be", jump.event.location)
