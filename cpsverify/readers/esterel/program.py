"""Connects a main module and its observer to the environment, and builds the transition system."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from lark import Token

from cpsverify.model.errors import InputError, format_suggestion
from cpsverify.model.esterel import (
    OBSERVER_OUTPUT,
    VALUE_PREFIX,
    EsterelProgram,
    SemanticErrorCondition,
    make_never_specification,
)
from cpsverify.model.system import InputRelation, Signal
from cpsverify.model.terms import FALSE, Term, and_, encode_at_most_one, eq, get_variables, implies, not_, or_, var
from cpsverify.readers.esterel.circuit import Circuit
from cpsverify.readers.esterel.data_path import SORTS, STRING, get_sort
from cpsverify.readers.esterel.modules import ModuleTable
from cpsverify.readers.esterel.netlist import HIGH, LOW, ZEROS, Cycle, Wire
from cpsverify.readers.esterel.scopes import (
    PAUSE_CODE,
    TERMINATE_CODE,
    Completion,
    ModuleInstance,
    SignalBinding,
    TranslationContext,
)
from cpsverify.readers.esterel.syntax import TICK, Module
from cpsverify.readers.source import compute_digest


def compile_program(module_table: ModuleTable, main: Module, observer: Module | None) -> EsterelProgram:
    top_level = _TopLevelCircuit(module_table, main)
    alarms = [name for name in top_level.outputs if name == OBSERVER_OUTPUT] + (
        top_level.attach_observer(observer) if observer else []
    )
    modules, data = [main, observer] if observer else [main], top_level.circuit.data
    data.connect_channels()
    has_data = bool(data.registers or data.test_inputs)
    control = _build_program(module_table, top_level, modules, alarms, is_abstract=True)
    if not has_data:
        return control
    program = _add_data(_build_program(module_table, top_level, modules, alarms, is_abstract=False), top_level)
    return replace(program, control=_add_test_inputs(control, top_level))


def _add_test_inputs(control: EsterelProgram, top_level: _TopLevelCircuit) -> EsterelProgram:
    """Add an input for each data test on which the control depends."""
    data = top_level.circuit.data
    signal_terms = [signal.term for signal in control.signals.values()]
    hazards = [hazard.condition for hazard in control.error_conditions]
    used = set(get_variables([*control.updates.values(), *signal_terms, control.terminated, *hazards]))
    inputs = [variable for variable in data.test_inputs if variable in used]
    signals = {variable.value: Signal(variable, "input") for variable in inputs}
    return replace(
        control, inputs=(*control.inputs, *inputs), signals={**control.signals, **signals}, is_abstraction=True
    )


def _add_data(program: EsterelProgram, top_level: _TopLevelCircuit) -> EsterelProgram:
    """Add the data registers, the values of the interface signals and variables, and the unspecified values."""
    data, get_term = top_level.circuit.data, top_level.circuit.netlist.get_term
    updates = {register.variable: get_term(register.current) for register in data.registers.values()}
    return replace(
        program,
        state=(*program.state, *updates),
        inputs=(*program.inputs, *top_level.input_values.values(), *data.unspecified),
        init=and_(program.init, *[eq(variable, ZEROS[variable.sort]) for variable in updates]),
        updates={**program.updates, **updates},
        constraints=(*program.constraints, *data.iter_congruence_constraints()),
        signals=top_level.add_value_signals(program.signals),
        applications=tuple(data.iter_applications()),
        unspecified=data.unspecified | top_level.host_inputs,
    )


def _build_program(
    module_table: ModuleTable, top_level: _TopLevelCircuit, modules: list[Module], alarms: list[str], is_abstract: bool
) -> EsterelProgram:
    """Return the control part of the program. If `is_abstract`, its data tests are free variables."""
    circuit, netlist, main = top_level.circuit, top_level.circuit.netlist, modules[0]
    cycles = netlist.compute_terms(is_abstract)
    relations = tuple(relation for module in modules for relation in _compile_relations(module, top_level.inputs))
    signals = {**top_level.build_interface_signals(), **top_level.build_local_signals()}
    return EsterelProgram(
        name=str(main.name),
        state=tuple(register.variable for register in circuit.registers),
        inputs=tuple(top_level.inputs.values()),
        init=and_(*[not_(register.variable) for register in circuit.registers]),
        updates={register.variable: netlist.get_term(register.next) for register in circuit.registers},
        constraints=tuple(relation.condition for relation in relations),
        signals=signals,
        notes=tuple(module_table.notes),
        digest=compute_digest([*(source.text for source in module_table.sources), main.name]),
        source_order=top_level.get_layout(),
        relations=relations,
        terminated=netlist.get_term(top_level.terminated),
        exclusions=tuple(tuple(map(netlist.get_term, group)) for group in circuit.exclusions),
        error_conditions=tuple(
            hazard for hazard in _find_hazards(circuit, cycles, main) if hazard.condition is not FALSE
        ),
        default_specifications=tuple(
            make_never_specification(name, signals[name].term) for name in dict.fromkeys(alarms)
        ),
    )


class _TopLevelCircuit:
    """The circuit of the main module. `outputs` maps each output signal to its externally visible wire."""

    def __init__(self, module_table: ModuleTable, main: Module) -> None:
        instance = ModuleInstance(main)
        self.circuit = circuit = Circuit(module_table.resolve_callee, instance)
        netlist = circuit.netlist
        self._main, self._go = main, circuit.boot
        self.inputs = {
            str(name): var(str(name)) for name, direction in main.interface.items() if direction.startswith("input")
        }
        self.input_values: dict[str, Term] = {}
        self.host_inputs: dict[Term, str] = {}
        input_wires = {name: netlist.add_leaf(variable) for name, variable in self.inputs.items()}
        self._bindings: dict[str, SignalBinding] = {}
        self._declare_signals(instance, [Token("NAME", TICK), *main.interface], {TICK: HIGH, **input_wires})
        completion = self._translate_instance(instance, self._bindings)
        self.terminated = completion.get_wire(TERMINATE_CODE)
        running = netlist.add_or(self._go, completion.selected)
        self.outputs = {
            str(name): netlist.add_or(
                self._bindings[name].emitted, netlist.add_and(input_wires.get(name, LOW), running)
            )
            for name, direction in main.interface.items()
            if direction.endswith("output")
        }

    def _declare_signals(
        self, instance: ModuleInstance, names: Iterable[Token], input_wires: Mapping[str, Wire]
    ) -> None:
        module, context = instance.module, TranslationContext(instance, {})
        self.circuit.expressions.bind_declarations(instance)
        for name in names:
            binding = self._bindings[name] = self.circuit.declare_signal(
                name, None, context, input_wires.get(name, LOW)
            )
            declaration = module.data.valued_signals.get(name)
            channel = binding.channel = self.circuit.expressions.declare_channel(None, declaration, self._go, context)
            if channel and module.interface[name] != "output":
                binding.is_sensor = module.interface[name] == "sensor"
                variable = self.input_values[name] = var(VALUE_PREFIX + name, get_sort(channel.type_name))
                channel.emissions.append((input_wires.get(name, HIGH), self.circuit.netlist.add_leaf(variable)))
                if channel.type_name not in SORTS:
                    self.host_inputs[variable] = f"the host type {channel.type_name}"

    def _translate_instance(self, instance: ModuleInstance, signals: Mapping[str, SignalBinding]) -> Completion:
        context = TranslationContext(instance, signals)
        completion = self.circuit.translate_module(self._go, context)
        if completion.selected != LOW:
            self.circuit.exclusions.append([self._go, completion.selected])
        self.circuit.update_pre_registers(signals.values(), Completion({PAUSE_CODE: HIGH}), context)
        return completion

    def attach_observer(self, observer: Module) -> list[str]:
        """Compose `observer` in parallel, check that it cannot affect the program, and return its alarm signals."""
        netlist, instance, main = self.circuit.netlist, ModuleInstance(observer), self._main
        shared_bindings = {name: self._bindings[name] for name in observer.interface if name in main.interface}
        observer_signals = [name for name in observer.interface if name not in shared_bindings]
        for name in observer_signals:
            if observer.interface[name] != "output":
                message = f"the observer reads '{name}', which is no input or output of {main.name}"
                raise InputError(message + format_suggestion(name, main.interface), observer.locate_token(name))
        read_signals = {
            name for name, binding in shared_bindings.items() if binding.test_location or name in self.inputs
        }
        driver_counts = {name: netlist.get_fan_in(binding.emitted) for name, binding in shared_bindings.items()}
        self._declare_signals(instance, observer_signals, {})
        self._translate_instance(instance, {name: self._bindings[name] for name in (TICK, *observer.interface)})
        emitted = [
            name for name in shared_bindings if netlist.get_fan_in(shared_bindings[name].emitted) > driver_counts[name]
        ]
        for name in emitted:
            if name in read_signals or observer.interface[name] != "output":
                message = f"the observer emits '{name}', which would change what {main.name} does"
                raise InputError(f"{message}; emit an output of its own", observer.locate_token(name))
        if not observer_signals and not emitted:
            message = f"the observer has no output; declare one, such as {OBSERVER_OUTPUT}, and emit it on a violation"
            raise InputError(message, observer.locate_token(observer.name))
        self.outputs.update({str(name): self._bindings[name].status for name in observer_signals})
        return [str(name) for name in (*observer_signals, *emitted)]

    def get_layout(self) -> tuple[Term, ...]:
        inputs = {self._bindings[name]: variable for name, variable in self.inputs.items()}
        variables = [inputs.get(item) if isinstance(item, SignalBinding) else item for item in self.circuit.layout]
        return tuple(filter(None, variables))

    def build_interface_signals(self) -> dict[str, Signal]:
        input_signals = {
            f"{name}.input" if name in self.outputs else name: Signal(variable, "input")
            for name, variable in self.inputs.items()
        }
        get_term = self.circuit.netlist.get_term
        return input_signals | {name: Signal(get_term(wire), "output") for name, wire in self.outputs.items()}

    def add_value_signals(self, statuses: Mapping[str, Signal]) -> dict[str, Signal]:
        """Return `statuses`, with `?S` after each valued interface signal S, and then the variables."""
        data, get_term = self.circuit.data, self.circuit.netlist.get_term
        string_labels = {STRING: {code: text for text, code in data.string_codes.items()}}
        signals = {}
        sensors = [name for name in self.input_values if name not in self.inputs]
        for name in dict.fromkeys([*sensors, *statuses]):
            status, declared_name = statuses.get(name), name.removesuffix(".input")
            if status:
                signals[name] = status
            if (binding := self._bindings.get(declared_name)) and (channel := binding.channel):
                labels = string_labels.get(channel.type_name, {})
                signals[VALUE_PREFIX + name] = (
                    Signal(get_term(channel.held), "output", labels)
                    if status and status.role == "output"
                    else Signal(self.input_values[declared_name], "input", labels)
                )
        for register in data.variables:
            name = register.variable.value.partition(" ")[2]
            signals[f"var.{name}" if name in signals else name] = Signal(
                get_term(register.current), labels=string_labels.get(register.type_name, {})
            )
        return signals

    def build_local_signals(self) -> dict[str, Signal]:
        """Return the local signals. A duplicate name is qualified by its module, and numbered if still ambiguous."""
        incarnations: dict[tuple[ModuleInstance, object, Token], list[Term]] = defaultdict(list)
        for binding in self.circuit.bindings:
            if binding.declaration is not None:
                key = binding.owner, binding.declaration, binding.name
                incarnations[key].append(self.circuit.netlist.get_term(binding.status))
        name_counts = Counter([*self._bindings, *(name for _, _, name in incarnations)])
        qualified_counts = Counter((owner.module.name, name) for owner, _, name in incarnations)
        occurrence_counts: Counter[tuple[str, str]] = Counter()
        signals = {}
        for (owner, _, name), terms in incarnations.items():
            module = owner.module.name
            occurrence_counts[module, name] += 1
            scope = module if qualified_counts[module, name] == 1 else f"{module}_{occurrence_counts[module, name]}"
            signals[str(name) if name_counts[name] == 1 else f"{scope}.{name}"] = Signal(or_(*terms))
        return signals


def _compile_relations(module: Module, inputs: Mapping[str, Term]) -> Iterator[InputRelation]:
    input_names = [name for name, direction in module.interface.items() if direction != "output" and name in inputs]
    for relation in module.relations:
        for name in relation.signals:
            if name not in input_names:
                message = (
                    f"a relation is between inputs of the program, and '{name}' is none"
                    f"{format_suggestion(name, input_names)}"
                )
                raise InputError(message, module.locate_token(name))
        terms = [inputs[name] for name in relation.signals]
        condition = encode_at_most_one(terms) if relation.op == "#" else implies(*terms)
        yield InputRelation(f" {relation.op} ".join(relation.signals), condition)


def _find_hazards(circuit: Circuit, cycles: list[Cycle], main: Module) -> Iterator[SemanticErrorCondition]:
    """Yield the cycles first, in topological order, since terms that read an undefined wire are arbitrary."""
    bindings_by_gate = {binding.emitted: binding for binding in circuit.bindings}
    bindings_by_value = {binding.channel.value: binding for binding in circuit.bindings if binding.channel}
    for cycle in cycles:
        bindings = [bindings_by_gate[gate] for gate in sorted(cycle.rails) if gate in bindings_by_gate]
        undefined_conditions: dict[str, Term] = {}
        for binding in bindings:
            rails = cycle.rails.get(binding.status) or cycle.rails[binding.emitted]
            undefined_conditions[str(binding.name)] = or_(
                undefined_conditions.get(binding.name, FALSE), rails.undefined
            )
        test_locations = {str(binding.name): binding.test_location for binding in bindings if binding.test_location}
        for gate in sorted(bindings_by_value.keys() & cycle.rails.keys()):
            binding = bindings_by_value[gate]
            name = VALUE_PREFIX + binding.name
            undefined_conditions[name] = or_(undefined_conditions.get(name, FALSE), cycle.rails[gate].undefined)
            if binding.test_location:
                test_locations[name] = binding.test_location
        yield SemanticErrorCondition(
            cycle.non_constructive, main.locate_token(main.name), undefined_conditions, test_locations
        )
    for location, wires in circuit.loop_wires.items():
        yield SemanticErrorCondition(or_(*map(circuit.netlist.get_term, wires)), location)
