"""Compiles the automata that have `measured`, and those whose variables they depend on, to a `Program`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import count
from typing import NamedTuple

from cpsverify.conformance import tables
from cpsverify.conformance.conditions import Case, ConditionBuilder, Constraint
from cpsverify.conformance.intervals import WHOLE_LINE
from cpsverify.conformance.selection import (
    find_initial_conjuncts,
    find_partners,
    get_owner_name,
    iter_variables,
    list_variables,
    select_automata,
)
from cpsverify.conformance.tables import Program, Span
from cpsverify.conformance.terms import Level, Scope, TermBuilder, TubeEntry, to_form
from cpsverify.kernel.enclosure.scalars import Range
from cpsverify.lowering.symbolic.query import ParametricQuery
from cpsverify.model.expressions import TRUE, Aggregate, Expression, Parameter
from cpsverify.model.template import Assignment, AutomatonTemplate, JumpTemplate
from cpsverify.parametric.runtime.instances import iter_parameter_names


class CompiledModel(NamedTuple):
    """`inputs` names the parameters that the program reads. It keeps recent values of the first `recent_input_count`.

    `automata` and `variable_names` describe the program's automata.
    """

    program: Program
    inputs: tuple[str, ...]
    recent_input_count: int
    automata: tuple[AutomatonTemplate, ...]
    variable_names: tuple[tuple[str, ...], ...]


def compile_model(query: ParametricQuery) -> CompiledModel:
    return _ProgramBuilder(query).build_model()


def _extend_table[T](table: list[T], entries: Iterable[T]) -> Span:
    entries = list(entries)  # Building an entry may extend the same table.
    table += entries
    return Span(len(table) - len(entries), len(table))


class _ProgramBuilder:
    def __init__(self, query: ParametricQuery) -> None:
        self._query, self._template = query, query.template
        self._automata, entries = select_automata(query.template)
        self._variable_names = tuple(map(list_variables, self._automata))
        width = max(map(len, self._variable_names))
        mode_count = max(len(automaton.modes) for automaton in self._automata)
        self._references: dict[tuple[str, TubeEntry], tables.Reference] = {}
        for index, automaton in enumerate(self._automata):
            event_offsets = count(width + mode_count)
            for entry in (entry for owner, entry in entries if owner == automaton.name):
                if isinstance(entry, str):
                    offset = self._variable_names[index].index(entry)
                else:
                    offset = width + entry if isinstance(entry, int) else next(event_offsets)
                self._references[automaton.name, entry] = tables.Reference(index, offset)
        tube_width = max([width + mode_count, *[reference.variable + 1 for reference in self._references.values()]])
        self._terms = TermBuilder(query, width, self._references)
        self._conditions = ConditionBuilder(self._terms)
        self._variable_registers, self._rate_registers = range(width), range(width, 2 * width)
        self._program = Program(
            [], [], [], [], [], [], [], [], [], [], Span(0, 0), width, tube_width, mode_count, False
        )
        self._reads: list[int] = []

    def build_model(self) -> CompiledModel:
        program, terms = self._program, self._terms
        early_references: set[tables.Reference] = set()
        for index, (automaton, names) in enumerate(zip(self._automata, self._variable_names, strict=True)):
            program.automata.append(self._build_automaton(automaton, names))
            early_references |= {entry for entry in terms.references if entry.automaton >= index}
        program.setup = _extend_table(program.code, terms.select_code(self._reads, Level.REQUEST))
        program.registers = terms.registers
        program.references = [replace(entry, is_read_early=entry in early_references) for entry in terms.references]
        program.is_coupled = any(item.opcode == tables.LOAD_FOREIGN for item in program.code)
        recent = {item.right for item in program.code if item.opcode == tables.LOAD_RECENT}
        order = sorted(range(len(terms.inputs)), key=lambda index: index not in recent)
        program.code = [
            replace(item, right=order.index(item.right))
            if item.opcode in (tables.LOAD_SAMPLE, tables.LOAD_RECENT)
            else item
            for item in program.code
        ]
        inputs = tuple([terms.inputs[index] for index in order])
        return CompiledModel(program, inputs, len(recent), tuple(self._automata), self._variable_names)

    def _reads_live_parameter(self, node: Expression) -> bool:
        return not set(iter_parameter_names(self._template, node)).isdisjoint(self._query.open)

    def _emit_case(self, case: Case, targets: range, results: Sequence[int] = ()) -> Span:
        code, reads = self._conditions.emit_case(case, targets)
        self._reads += [*reads, *results]
        return _extend_table(self._program.code, code + self._terms.select_code(results, Level.STATE))

    def _emit_condition(self, cases: list[Case], targets: range) -> Span:
        return _extend_table(self._program.cases, [self._emit_case(case, targets) for case in cases])

    def _emit_setup(self, first_read: int, available: Span) -> Span:
        """Emit the values for an instance that the code since `first_read` reads, except those in `available`."""
        known = self._program.code[available.start : available.end]
        code = self._terms.select_code(self._reads[first_read:], Level.INSTANCE)
        return _extend_table(self._program.code, [item for item in code if item not in known])

    def _build_automaton(self, automaton: AutomatonTemplate, names: tuple[str, ...]) -> tables.Automaton:
        program, terms = self._program, self._terms
        indices = {item.name: terms.add_register(Level.INSTANCE) for item in automaton.index_ranges}
        forms = {name: to_form(register) for name, register in indices.items()}
        scope = Scope(automaton.name, tuple(forms.values()), names, forms)
        sample_scope = scope._replace(is_sample=True)
        dimensions = []
        for item in automaton.index_ranges:
            bounds = [terms.emit_form(terms.compile_term(bound, sample_scope)) for bound in (item.low, item.high)]
            self._reads += bounds
            dimensions.append(tables.Dimension(indices[item.name], *bounds))
        first_read = len(self._reads)
        sample = self._emit_condition(self._compile_sample(automaton, sample_scope), self._variable_registers)
        starts = self._build_starts(automaton, sample_scope, [])
        switches = self._build_switches(automaton, scope)
        setup = self._emit_setup(first_read, Span(0, 0))
        flows = [self._conditions.compile_formula(mode.flow, scope) for mode in automaton.modes]
        modes = [self._build_mode(automaton, index, flow, scope, setup) for index, flow in enumerate(flows)]
        variables = [self._describe_variable(automaton, name, index, flows) for index, name in enumerate(names)]
        return tables.Automaton(
            _extend_table(program.dimensions, dimensions),
            _extend_table(program.variables, variables),
            _extend_table(program.modes, modes),
            setup,
            sample,
            starts,
            switches,
        )

    def _compile_sample(self, automaton: AutomatonTemplate, scope: Scope) -> list[Case]:
        template, conjuncts = self._template, []
        own_bounds = [(item.low, item.high) for item in automaton.index_ranges]
        for node in find_initial_conjuncts(template, automaton):
            is_universal = isinstance(node, Aggregate) and node.operator == "and"
            if isinstance(node, Aggregate) and is_universal and [(r.low, r.high) for r in node.ranges] == own_bounds:
                indices = dict(zip([item.name for item in node.ranges], scope.own_indices, strict=True))
                inner = scope._replace(indices={**scope.indices, **indices})
                conjuncts.append(self._conditions.compile_formula(node.body, inner))
            else:
                conjuncts.append(self._conditions.compile_formula(node, scope))
        formulas = [template.initially, *[other.initially for other in template.automata.values()]]
        mentioned = {item.name for item in iter_variables(formulas) if get_owner_name(item) == automaton.name}
        zero_clocks: Case = [
            Constraint(to_form(index), True)
            for index, name in enumerate(scope.variables)
            if name not in automaton.variables and name not in mentioned
        ]
        return self._conditions.conjoin_cases([[zero_clocks], *conjuncts])

    def _build_starts(self, automaton: AutomatonTemplate, scope: Scope, updates: list[tables.Update]) -> Span:
        start, names = automaton.start, [mode.name for mode in automaton.modes]
        if isinstance(start, tuple):
            guards: list[tuple[int, Case]] = [(mode, []) for mode in start]
        else:
            node, inner = self._terms.resolve_derived(start, scope)
            assert isinstance(node, Parameter)
            guards = [
                (names.index(choice), case)
                for code, choice in enumerate(self._template.parameters[node.name].choices)
                for case in self._conditions.compile_choice(node, inner, [code])
            ]
        span, always = _extend_table(self._program.updates, updates), self._emit_condition([[]], range(0))
        jumps = [tables.Jump(mode, self._emit_case(case, range(0)), span, -1, always) for mode, case in guards]
        return _extend_table(self._program.jumps, jumps)

    def _build_switches(self, automaton: AutomatonTemplate, scope: Scope) -> Span:
        """Requests report the mode by a live `start`, or by the live flags that lead out of an urgent start mode."""
        start = automaton.start
        if isinstance(start, tuple):
            is_reported = any(
                automaton.modes[source].urgent and not jump.guard.reads_state and self._reads_live_parameter(jump.guard)
                for jump in automaton.jumps
                for source in set(jump.sources) & set(start)
            )
            return self._build_starts(automaton, scope, []) if is_reported else Span(0, 0)
        if not self._reads_live_parameter(start):
            return Span(0, 0)
        # A switch may or may not reset a clock.
        clocks = [name for name in automaton.clocks if name not in automaton.measured]
        unknown = self._terms.emit_form(self._terms.create_unknown())
        updates = [tables.Update(scope.variables.index(name), unknown) for name in clocks]
        return self._build_starts(automaton, scope, updates)

    def _build_mode(
        self, automaton: AutomatonTemplate, index: int, flow: list[Case], scope: Scope, available: Span
    ) -> tables.Mode:
        mode, first_read = automaton.modes[index], len(self._reads)
        flow_span = self._emit_condition(flow, self._rate_registers)
        is_differential = not self._terms.collect_registers(self._reads[first_read:]).isdisjoint(
            self._variable_registers
        )
        cases = self._conditions.compile_formula(mode.invariant, scope)
        invariant = self._emit_condition(cases, self._variable_registers)
        jumps = [
            entry
            for jump in automaton.jumps
            if index in jump.sources
            for entry in self._build_jumps(automaton, jump, scope)
        ]
        setup = self._emit_setup(first_read, available)
        jump_span = _extend_table(self._program.jumps, jumps)
        return tables.Mode(setup, invariant, flow_span, jump_span, mode.urgent, is_differential)

    def _build_jumps(self, automaton: AutomatonTemplate, jump: JumpTemplate, scope: Scope) -> Iterator[tables.Jump]:
        """Yield a jump for each case of the guard. The indices of a jump's own `each` are unrolled, or else unknown."""
        event = (jump.event.name if jump.event else "",)
        reference = self._references.get((automaton.name, event)) if jump.role != "receive" else None
        scopes = self._terms.unroll_ranges(Aggregate("or", jump.index_ranges, TRUE), scope)
        for inner in [scope] if scopes is None else scopes:
            partners = self._emit_condition(self._compile_partners(automaton, jump, inner), range(0))
            updates = [
                tables.Update(scope.variables.index(assignment.target.name), self._emit_assignment(assignment, inner))
                for assignment in jump.assignments
                if get_owner_name(assignment.target) == scope.automaton
            ]
            span, sources = _extend_table(self._program.updates, updates), [update.source for update in updates]
            for case in self._conditions.compile_formula(jump.guard, inner):
                guard = self._emit_case(case, self._variable_registers, sources)
                yield tables.Jump(jump.target, guard, span, reference.variable if reference else -1, partners)

    def _compile_partners(self, automaton: AutomatonTemplate, jump: JumpTemplate, scope: Scope) -> list[Case]:
        flags = []
        for partner in find_partners(self._template, automaton, jump):
            assert jump.event
            indices = [self._terms.compile_term(index, scope) for index in jump.event.indices if partner.index_ranges]
            flags.append(self._terms.load_foreign(partner.name, (jump.event.name,), tuple(indices)))
        groups = [flags] if jump.role == "receive" and flags else [[flag] for flag in flags]
        return self._conditions.conjoin_cases(map(self._conditions.require_any_flag, groups))

    def _emit_assignment(self, assignment: Assignment, scope: Scope) -> int:
        terms = self._terms
        low = terms.emit_form(terms.compile_term(assignment.low, scope))
        if assignment.high is None:
            return low
        high = terms.emit_form(terms.compile_term(assignment.high, scope))
        at_least_low = terms.emit_operation(tables.MAXIMUM, low, terms.emit_form(terms.create_unknown()))
        return terms.emit_operation(tables.MINIMUM, at_least_low, high)

    def _describe_variable(
        self, automaton: AutomatonTemplate, name: str, index: int, flows: list[list[Case]]
    ) -> tables.Variable:
        terms = self._terms
        rate = Fraction(name not in automaton.variables)
        is_continuous = name in automaton.variables and name not in automaton.discrete
        constraints = [atom for flow in flows for case in flow for atom in case if isinstance(atom, Constraint)]
        is_self_dependent = any(
            {index, terms.width + index} <= terms.collect_registers(atom.form) for atom in constraints
        )
        rates = WHOLE_LINE if is_continuous else Range(float(rate), float(rate))
        return tables.Variable(self._find_role(automaton, name), rates, is_self_dependent)

    def _find_role(self, automaton: AutomatonTemplate, name: str) -> int:
        if name in automaton.measured:
            return tables.MEASURED
        for conjunct in find_initial_conjuncts(self._template, automaton):
            variables = {(get_owner_name(item), item.name) for item in iter_variables([conjunct])}
            if (automaton.name, name) in variables and (len(variables) > 1 or self._reads_live_parameter(conjunct)):
                return tables.REPORTED
        return tables.UNREPORTED
