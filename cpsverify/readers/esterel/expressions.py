"""Type-checks data expressions and declarations, and translates them to wires.

Integers are unbounded, with the division of C. `float` and `double` are exact rationals.
"""

from collections.abc import Callable, Hashable, Sequence
from fractions import Fraction
from functools import partial

from lark import Token

from cpsverify.model.terms import Op, Sort, Term, and_, const, eq, ite, make_operation, not_, or_
from cpsverify.readers.esterel import syntax
from cpsverify.readers.esterel.data_path import (
    BOOLEAN,
    INTEGER,
    SORTS,
    STRING,
    Combiner,
    DataPath,
    DataRegister,
    TypedWire,
    ValueChannel,
    get_sort,
)
from cpsverify.readers.esterel.netlist import HIGH, LOW, ZEROS, Wire
from cpsverify.readers.esterel.scopes import ModuleInstance, TranslationContext, resolve_name
from cpsverify.readers.esterel.syntax import Expression

MAX_CONSTANT_BITS = 4096

_NUMERIC_TYPES = (INTEGER, "float", "double")


def _negate_number(operand: Term) -> Term:
    return make_operation(Op.SUB, ZEROS[operand.sort], operand)


def _divide_towards_zero(op: Op, left: Term, right: Term) -> Term:
    if left.sort is Sort.REAL:
        return make_operation(Op.DIVIDE, left, right)
    negative_case = _negate_number(make_operation(op, _negate_number(left), right))
    return ite(make_operation(Op.LE, const(0), left), make_operation(op, left, right), negative_case)


_LOGICAL_OPERATORS: dict[str, Callable[..., Term]] = {"not": not_, "and": and_, "or": or_}
_COMPARISONS: dict[str, Callable[..., Term]] = {
    "=": eq,
    "<>": lambda left, right: not_(eq(left, right)),
    "<": partial(make_operation, Op.LT),
    "<=": partial(make_operation, Op.LE),
    ">": lambda left, right: make_operation(Op.LT, right, left),
    ">=": lambda left, right: make_operation(Op.LE, right, left),
}
_ARITHMETIC_OPERATORS: dict[str, Callable[..., Term]] = {
    "negate": _negate_number,
    "+": partial(make_operation, Op.ADD),
    "-": partial(make_operation, Op.SUB),
    "*": partial(make_operation, Op.MUL),
    "/": partial(_divide_towards_zero, Op.DIV),
    "mod": partial(_divide_towards_zero, Op.MOD),
}
_OPERATORS = _LOGICAL_OPERATORS | _COMPARISONS | _ARITHMETIC_OPERATORS


class ExpressionTranslator:
    """`accesses` logs each use of a variable as (register, name, whether it is written)."""

    def __init__(self, data: DataPath) -> None:
        self._data, self._netlist = data, data.netlist
        self.accesses: list[tuple[DataRegister, Token, bool]] = []

    def bind_declarations(
        self, instance: ModuleInstance, run: syntax.Run | None = None, caller: TranslationContext | None = None
    ) -> None:
        """Resolve the types, functions and constants of `instance`, with the renamings of `run`."""
        module, context = instance.module, TranslationContext(instance, {})
        instance.types = {name: str(name) for name in (*module.data.types, *SORTS)}
        instance.host_names = {name: str(name) for name in (*module.data.functions, *module.data.procedures)}
        instance.inherited_constants = caller.instance.inherited_constants | caller.instance.constants if caller else {}
        actual_constants: dict[str, TypedWire] = {}
        for kind, actual, formal in run.data_renamings if run else ():
            assert caller is not None
            if kind == "constant":
                resolve_name(f"constant of {module.name}", formal, module.data.constants, caller)
                actual_constants[formal] = self.translate_expression(actual, HIGH, caller._replace(variables={}))
            elif kind == "type":
                resolve_name(f"type of {module.name}", formal, instance.types, caller)
                instance.types[formal] = self.resolve_type(actual.token, caller)
            else:
                resolve_name(f"{kind} of {module.name}", formal, instance.host_names, caller)
                instance.host_names[formal] = (
                    str(actual.token)
                    if actual.token in _OPERATORS
                    else resolve_name(kind, actual.token, caller.instance.host_names, caller)
                )
        for name, declaration in module.data.constants.items():
            type_name = self.resolve_type(declaration.type_name, context)
            if name in actual_constants:
                value = actual_constants[name]
            elif declaration.initial:
                value = self.translate_expression(declaration.initial, HIGH, context)
            elif name in instance.inherited_constants:
                value = instance.inherited_constants[name]
            else:
                value = TypedWire(self._data.get_host_constant(name, type_name), type_name)
            instance.constants[name] = TypedWire(self._convert_value(value, type_name, name, context), type_name)

    def resolve_type(self, name: Token, context: TranslationContext) -> str:
        return resolve_name("type", name, context.instance.types, context)

    def declare_channel(
        self, key: Hashable, declaration: syntax.Declaration | None, go: Wire, context: TranslationContext
    ) -> ValueChannel | None:
        """Return the channel of a signal or trap whose scope `go` enters, or None if it is pure."""
        if declaration is None:
            return None
        type_name = self.resolve_type(declaration.type_name, context)
        initial = self.translate_as(declaration.initial, type_name, go, context) if declaration.initial else None
        value, previous = (self._netlist.add_placeholder(get_sort(type_name)) for _ in range(2))
        combiner = self._make_combiner(declaration.combiner, type_name, context) if declaration.combiner else None
        name = str(declaration.name)
        channel = ValueChannel(
            (context.instance, key, name), name, type_name, combiner, go, context.is_depth, initial, value, previous
        )
        self._data.channels.append(channel)
        return channel

    def _make_combiner(self, operator: Token, type_name: str, context: TranslationContext) -> Combiner:
        def combine_values(go: Wire, left: Wire, right: Wire) -> Wire:
            operands = [TypedWire(left, type_name), TypedWire(right, type_name)]
            result = (
                self._apply_operator(operator, operator, operands, context)
                if operator in _OPERATORS
                else self._call_function(operator, operands, go, context)
            )
            return self._convert_value(result, type_name, operator, context)

        return combine_values

    def emit_value(
        self, channel: ValueChannel | None, name: Token, value: Expression | None, go: Wire, context: TranslationContext
    ) -> None:
        if channel and value:
            channel.emissions.append((go, self.translate_as(value, channel.type_name, go, context)))
        elif channel:
            raise context.make_error(f"'{name}' has the type {channel.type_name}; write {name}(VALUE)", name)
        elif value:
            raise context.make_error(f"'{name}' is pure and takes no value; declare it as `{name} : TYPE`", name)

    def declare_variable(self, declaration: syntax.Declaration, go: Wire, context: TranslationContext) -> DataRegister:
        type_name, name = self.resolve_type(declaration.type_name, context), declaration.name
        register = self._data.allocate_register((context.instance, declaration), name, type_name)
        self._data.variables[register] = None
        initial = (
            self.translate_as(declaration.initial, type_name, go, context)
            if declaration.initial
            else self._data.add_unspecified(f"the uninitialized variable {name}", get_sort(type_name))
        )
        self._data.assign_register(register, go, initial)
        return register

    def assign_variable(self, name: Token, value: TypedWire, go: Wire, context: TranslationContext) -> None:
        register = resolve_name("variable", name, context.variables, context)
        self.accesses.append((register, name, True))
        self._data.assign_register(register, go, self._convert_value(value, register.type_name, name, context))

    def call_procedure(self, call: syntax.Call, go: Wire, context: TranslationContext) -> None:
        """Give each reference argument an arbitrary value."""
        name = call.procedure
        reference_types, value_types = resolve_name("procedure", name, context.instance.module.data.procedures, context)
        for variable in call.references:
            if variable not in context.variables and variable in context.instance.constants:
                message = f"the constant '{variable}' cannot be passed by reference; move it to the second list"
                raise context.make_error(message, variable)
        registers = [resolve_name("variable", variable, context.variables, context) for variable in call.references]
        references = [TypedWire(register.current, register.type_name) for register in registers]
        values = [self.translate_expression(value, go, context) for value in call.values]
        arguments = [
            *self._convert_arguments(name, references, reference_types, context),
            *self._convert_arguments(name, values, value_types, context),
        ]
        description = f"the host procedure {context.instance.host_names[name]}"
        for variable, (_, type_name) in zip(call.references, references, strict=True):
            result = self._data.add_unspecified(description, get_sort(type_name), *[wire for wire, _ in arguments])
            self.assign_variable(variable, TypedWire(result, type_name), go, context)

    def reject_shared_variables(self, branch_offsets: Sequence[int], context: TranslationContext) -> None:
        """Check the accesses of parallel branches. Those of each branch start at its offset in `accesses`."""
        is_written: dict[DataRegister, bool] = {}
        for start, end in zip(branch_offsets, [*branch_offsets[1:], len(self.accesses)], strict=True):
            for register, name, is_write in self.accesses[start:end]:
                if register in is_written and (is_write or is_written[register]):
                    message = f"the variable '{name}' is written in one parallel branch and used in another"
                    raise context.make_error(f"{message}; use a valued signal", name)
            for register, _, is_write in self.accesses[start:end]:
                is_written[register] = is_write or is_written.get(register, False)

    def translate_as(self, expression: Expression, type_name: str, go: Wire, context: TranslationContext) -> Wire:
        value = self.translate_expression(expression, go, context)
        return self._convert_value(value, type_name, expression.token, context)

    def translate_expression(self, root: Expression, go: Wire, context: TranslationContext) -> TypedWire:
        """Return the value of `root`, which is evaluated when `go` is high."""
        nodes, values = [root], dict[Expression, TypedWire]()
        for node in nodes:
            nodes.extend(node.operands)
        for node in reversed(nodes):
            operands = [values[operand] for operand in node.operands]
            if node.op in _OPERATORS:
                values[node] = self._apply_operator(node.op, node.token, operands, context)
            elif node.op == "call":
                values[node] = self._call_function(node.token, operands, go, context)
            else:
                values[node] = self._translate_leaf(node, context)
        return values[root]

    def _translate_leaf(self, node: Expression, context: TranslationContext) -> TypedWire:
        name = node.token
        match node.op:
            case "name" if name in context.variables:
                register = context.variables[name]
                self.accesses.append((register, name, False))
                return TypedWire(register.current, register.type_name)
            case "name" if name in context.instance.constants or name not in context.signals:
                return resolve_name("variable or constant", name, context.instance.constants, context)
            case "name" | "test":
                message = f"a signal is no data expression; write ?{name} for its value, or test it with `present`"
                raise context.make_error(message, name)
            case "value" | "previous_value":
                binding = resolve_name("signal", name, context.signals, context)
                binding.test_location = binding.test_location or context.instance.module.locate_token(name)
                channel = binding.channel
            case "trap_value":
                channel = resolve_name("handled trap", name, context.handled_traps, context).channel
            case _:
                codes = self._data.string_codes
                value = codes.setdefault(node.literal, len(codes)) if node.op == STRING else node.literal
                return TypedWire(self._netlist.add_leaf(const(value)), node.op)
        if channel is None:
            raise context.make_error(f"'{name}' is pure and has no value; declare it as `{name} : TYPE`", name)
        self._data.read_channel_keys.add(channel.key)
        return TypedWire(channel.previous if node.op == "previous_value" else channel.value, channel.type_name)

    def _convert_value(self, value: TypedWire, type_name: str, token: Token, context: TranslationContext) -> Wire:
        if value.type_name == type_name:
            return value.wire
        if get_sort(type_name) is not Sort.REAL or value.type_name not in _NUMERIC_TYPES:
            raise context.make_error(f"expected a value of type {type_name}, found {value.type_name}", token)
        if value.type_name != INTEGER:
            return value.wire
        return self._netlist.add_operation(partial(make_operation, Op.TO_REAL), Sort.REAL, value.wire)

    def _convert_arguments(
        self, name: Token, arguments: Sequence[TypedWire], types: Sequence[Token], context: TranslationContext
    ) -> list[TypedWire]:
        if len(arguments) != len(types):
            raise context.make_error(f"'{name}' is declared with {len(types)} arguments, not {len(arguments)}", name)
        type_names = [self.resolve_type(type_name, context) for type_name in types]
        return [
            TypedWire(self._convert_value(argument, type_name, name, context), type_name)
            for argument, type_name in zip(arguments, type_names, strict=True)
        ]

    def _call_function(
        self, name: Token, operands: list[TypedWire], go: Wire, context: TranslationContext
    ) -> TypedWire:
        parameter_types, result_type = resolve_name("function", name, context.instance.module.data.functions, context)
        arguments = self._convert_arguments(name, operands, parameter_types, context)
        host_name, type_name = context.instance.host_names[name], self.resolve_type(result_type, context)
        if host_name not in _OPERATORS:
            return TypedWire(self._data.call_function(host_name, arguments, type_name, go), type_name)
        operator = "negate" if host_name == "-" and len(arguments) == 1 else host_name
        if len(arguments) != (1 if operator in ("negate", "not") else 2):
            raise context.make_error(f"the operator {host_name} cannot take {len(arguments)} arguments", name)
        return self._apply_operator(operator, name, arguments, context)

    def _apply_operator(
        self, operator: str, token: Token, operands: list[TypedWire], context: TranslationContext
    ) -> TypedWire:
        type_names = [operand.type_name for operand in operands]
        if operator in _LOGICAL_OPERATORS or operator == "mod":
            type_name = INTEGER if operator == "mod" else BOOLEAN
        elif all(name in _NUMERIC_TYPES for name in type_names):
            type_name = max(type_names, key=_NUMERIC_TYPES.index)
        elif operator in ("=", "<>"):
            type_name = type_names[0]
        else:
            raise context.make_error(f"'{token}' takes numbers, not {' and '.join(type_names)}", token)
        wires = [self._convert_value(operand, type_name, token, context) for operand in operands]
        result_type = BOOLEAN if operator in _COMPARISONS else type_name
        sort, netlist = get_sort(result_type), self._netlist
        result = netlist.add_operation(_OPERATORS[operator], sort, *wires)
        if operator in ("/", "mod") and netlist.get_constant(wires[1]) in (None, ZEROS[sort]):
            arbitrary = self._data.add_unspecified(f"a division by zero in line {token.line}", sort)
            is_zero = netlist.add_operation(partial(eq, ZEROS[sort]), Sort.BOOL, wires[1])
            result = netlist.add_operation(ite, sort, is_zero, arbitrary, result)
        if (constant := netlist.get_constant(result)) and _count_bits(Fraction(constant.value)) > MAX_CONSTANT_BITS:
            raise context.make_error(f"this value has more than the limit of {MAX_CONSTANT_BITS} bits; scale it", token)
        return TypedWire(result, result_type)

    def start_counter(
        self, key: Hashable, count: int | Expression, go: Wire, context: TranslationContext
    ) -> int | DataRegister:
        """Return a constant count, at least 1, or else a register that is loaded with the count when `go` is high."""
        if isinstance(count, int):
            return count
        wire = self.translate_as(count, INTEGER, go, context)
        if (constant := self._netlist.get_constant(wire)) is not None:
            return max(1, int(constant.value))
        register = self._data.allocate_register((context.instance, key), f"line{count.token.line}_count", INTEGER)
        self._data.assign_register(register, go, wire)
        return register

    def test_last_count(self, counter: DataRegister, line: int | None) -> Wire:
        is_last = self._netlist.add_operation(partial(_COMPARISONS[">="], const(1)), Sort.BOOL, counter.stored)
        return self._data.add_test(is_last, f"count@{line}")

    def decrement_counter(self, counter: DataRegister, go: Wire) -> None:
        if go != LOW:
            decremented = self._netlist.add_operation(
                lambda count: make_operation(Op.SUB, count, const(1)), Sort.INT, counter.stored
            )
            self._data.assign_register(counter, go, decremented)


def _count_bits(number: Fraction) -> int:
    return max(number.numerator.bit_length(), number.denominator.bit_length())
