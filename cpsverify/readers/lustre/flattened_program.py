"""A Lustre program with its calls inlined, and its translation to a transition system.

Each variable of each node instance starts as a wire: a placeholder that its equation defines, so equations can come in
any order. Substituting the definitions for the wires also detects instantaneous cycles.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from cpsverify.model.errors import InputError
from cpsverify.model.system import FunctionApplication, Signal, Specification, TransitionSystem
from cpsverify.model.terms import (
    FALSE,
    TRUE,
    Op,
    Sort,
    Term,
    and_,
    const,
    eq,
    get_variables,
    ite,
    make_operation,
    not_,
    substitute_terms,
    var,
)
from cpsverify.readers.lustre.parsing.tokens import Token
from cpsverify.readers.lustre.values import Range, Type

MAX_SIZE = 1_000_000
RESULT_PREFIX = "%result"

_ZERO = {Sort.BOOL: FALSE, Sort.INT: const(0), Sort.REAL: make_operation(Op.TO_REAL, const(0))}
_IS_FIRST_INSTANT = var("%first")


@dataclass(frozen=True, slots=True)
class Clock:
    """Whether a node instance is active, is in its first activation since a restart, and is being restarted."""

    active: Term = TRUE
    first: Term = _IS_FIRST_INSTANT
    restart: Term = FALSE


def make_range_constraint(term: Term, bounds: Range) -> Term:
    low, high = bounds
    return and_(
        TRUE if low == -math.inf else make_operation(Op.LE, const(int(low)), term),
        TRUE if high == math.inf else make_operation(Op.LE, term, const(int(high))),
    )


class FlattenedProgram:
    """`ranges` has the declared range of each wire, input and register that has one."""

    def __init__(self) -> None:
        self.inputs: list[Term] = []
        self.updates: dict[Term, Term] = {_IS_FIRST_INSTANT: FALSE}
        self.constraints: list[Term] = []
        self.ranges: dict[Term, Range] = {}
        self.signals: dict[str, Signal] = {}
        self.specifications: dict[str, Specification] = {}
        self.wires: dict[Term, tuple[Term, Token]] = {}
        self._initial_conditions = {_IS_FIRST_INSTANT: _IS_FIRST_INSTANT}
        self._domains: dict[Term, range] = {}
        self._arbitrary_inputs: dict[object, Term] = {}
        self._registers: dict[tuple[Term, Range | None, Clock], Term] = {}
        self._uninitialized_registers: set[Term] = set()
        self._obligation_names: dict[str, str] = {}
        self._subclocks: dict[tuple[Clock, Term, Term], Clock] = {}
        self._operation_count = 0
        self.has_bitwise_operations = False

    def count_operations(self, operation_count: int, token: Token) -> None:
        self._operation_count += operation_count
        if self._operation_count > MAX_SIZE:
            raise token.make_error(
                f"with its calls inlined and arrays expanded, the program exceeds the limit of {MAX_SIZE:,} "
                "operations; check a smaller part with --main"
            )

    def add_input(self, variable: Term, bounds: Range | None) -> Term:
        self.inputs.append(variable)
        self._restrict_range(variable, bounds)
        return variable

    def create_input(self, sort: Sort, bounds: Range | None) -> Term:
        return self.add_input(var(f"%any{len(self.inputs)}", sort), bounds)

    def add_constant(self, variable: Term, bounds: Range | None) -> None:
        self.updates[variable] = variable
        self._restrict_range(variable, bounds)

    def _restrict_range(self, variable: Term, bounds: Range | None) -> None:
        if bounds is None:
            return
        self.ranges[variable] = low, high = bounds
        if isinstance(low, int) and isinstance(high, int):
            self._domains[variable] = range(low, high + 1)
        else:
            self.constraints.append(make_range_constraint(variable, bounds))

    def get_arbitrary_input(self, scalar_type: Type, key: object = None) -> Term:
        """Return an input with an arbitrary value in each instant. Equal keys other than None share one input."""
        assert scalar_type.sort
        if key is None or key not in self._arbitrary_inputs:
            self._arbitrary_inputs[key] = self.create_input(scalar_type.sort, scalar_type.intrinsic_range)
        return self._arbitrary_inputs[key]

    def translate_pre(
        self, term: Term, scalar_type: Type, clock: Clock, is_guarded: bool = True, ignores_subrange: bool = True
    ) -> Term:
        """Return the term for `pre term`. Unless `is_guarded`, each occurrence has its own arbitrary initial value.

        That value is in the range of `term`, unless that is a subrange and `ignores_subrange`.
        """
        if (register := self._registers.get(key := (term, scalar_type.intrinsic_range, clock))) is None:
            register = self._registers[key] = self._add_register(term, scalar_type, clock)
        if is_guarded:
            return register
        is_unbounded = ignores_subrange and not scalar_type.intrinsic_range and register in self.ranges
        if not is_unbounded and clock.first is _IS_FIRST_INSTANT and register not in self._uninitialized_registers:
            self._uninitialized_registers.add(register)
            return register
        bounds = None if is_unbounded else self.ranges.get(register)
        return ite(clock.first, self.create_input(term.sort, bounds), register)

    def _add_register(self, term: Term, scalar_type: Type, clock: Clock) -> Term:
        register = var(f"pre({term.value})", term.sort)
        if term.op is not Op.VAR or register in self.updates:
            register = var(f"pre(%{len(self.updates)})", term.sort)
        self.updates[register] = ite(clock.active, term, register)
        if scalar_type.intrinsic_range:
            self._restrict_range(register, scalar_type.range)
        elif term in self.ranges:
            self.ranges[register] = self.ranges[term]
            self._initial_conditions[register] = make_range_constraint(register, self.ranges[term])
        return register

    def sample_clock(self, clock: Clock, active: Term, restart: Term = FALSE) -> Clock:
        """Return the subclock of `clock` on which `active` holds. A restart takes effect at its next activation."""
        if active is TRUE and restart is FALSE:
            return clock
        if (key := (clock, active, restart)) not in self._subclocks:
            self._subclocks[key] = self._create_subclock(*key)
        return self._subclocks[key]

    def _create_subclock(self, clock: Clock, active: Term, restart: Term) -> Clock:
        active = and_(clock.active, active)
        is_pending = var(f"%first{len(self.updates)}")
        restart = make_operation(Op.OR, and_(active, restart), clock.restart)
        first = make_operation(Op.OR, is_pending, restart)
        self.updates[is_pending] = and_(first, not_(active))
        self._initial_conditions[is_pending] = is_pending
        return Clock(active, first, restart)

    def is_time_invariant(self, term: Term) -> bool:
        return all(self.updates.get(variable) is variable for variable in get_variables([term]))

    def is_syntactically_in_range(self, term: Term, bounds: Range) -> bool:
        """Return whether each if-then-else branch of `term` is a constant, or has a declared range, within `bounds`."""
        branches, visited = [term], set()
        while branches:
            branch = branches.pop()
            if branch.op is not Op.ITE:
                default_bounds = (branch.value,) * 2 if branch.op is Op.CONST else (-math.inf, math.inf)
                low, high = self.ranges.get(branch, default_bounds)
                if low < bounds[0] or high > bounds[1]:
                    return False
            elif branch not in visited:
                visited.add(branch)
                branches += branch.args[1:]
        return True

    def add_specification(self, specification: Specification) -> str:
        """Add `specification` under a unique name, and return that name."""
        name, occurrence_count = specification.name, 1
        while name in self.specifications:
            occurrence_count += 1
            name = f"{specification.name} ({occurrence_count})"
        self.specifications[name] = replace(specification, name=name)
        return name

    def add_obligation(self, name: str, condition: Term) -> None:
        """Add `condition` to the generated invariant `name`, which is a conjunction."""
        if condition is TRUE:
            return
        if name not in self._obligation_names:
            self._obligation_names[name] = self.add_specification(Specification(name, "Invariant", TRUE))
        specification = self.specifications[self._obligation_names[name]]
        assert isinstance(specification.formula, Term)
        formula = and_(specification.formula, condition)
        self.specifications[specification.name] = replace(specification, formula=formula)

    def add_latch(self, term: Term, condition: Term) -> Term:
        """Return a register with the last earlier value of `term` where `condition` held, or else 0 or false."""
        register = var(f"%latch{len(self.updates)}", term.sort)
        self.updates[register] = ite(condition, term, register)
        self._initial_conditions[register] = self._make_default_initial_condition(register)
        return register

    def to_transition_system(self, name: str, applications: Sequence[FunctionApplication]) -> TransitionSystem:
        property_terms = [
            term
            for specification in self.specifications.values()
            for term in (specification.formula, specification.assumption)
        ]
        signal_terms = [signal.term for signal in self.signals.values()]
        roots = [
            *self.updates.values(),
            *self.constraints,
            *signal_terms,
            *(term for call in applications for term in (call.condition, *call.arguments, call.result)),
            *(candidate for candidate in property_terms if isinstance(candidate, Term)),
        ]
        resolved = self.substitute_wires([*self.wires, *roots])
        unread_registers = self._find_initially_unread_registers([resolved[root] for root in roots])
        duplicates = self._find_duplicate_registers(unread_registers, resolved)
        resolved = dict(zip(roots, substitute_terms([resolved[root] for root in roots], duplicates), strict=True))
        updates = {register: resolved[term] for register, term in self.updates.items() if register not in duplicates}
        initial_conditions = [
            *self._initial_conditions.items(),
            *[(register, self._make_default_initial_condition(register)) for register in unread_registers],
        ]
        return TransitionSystem(
            name,
            state=tuple(updates),
            inputs=tuple(self.inputs),
            domains={variable: domain for variable, domain in self._domains.items() if variable not in duplicates},
            init=and_(
                *[condition for register, condition in dict(initial_conditions).items() if register not in duplicates]
            ),
            updates=updates,
            constraints=tuple(resolved[term] for term in self.constraints if resolved[term] is not TRUE),
            signals={name: replace(signal, term=resolved[signal.term]) for name, signal in self.signals.items()},
            has_bitwise_operations=self.has_bitwise_operations,
            applications=tuple(
                FunctionApplication(
                    call.function,
                    resolved[call.condition],
                    tuple(resolved[argument] for argument in call.arguments),
                    resolved[call.result],
                )
                for call in applications
            ),
            specifications=tuple(
                replace(
                    specification,
                    formula=resolved[specification.formula],
                    assumption=resolved[specification.assumption],
                )
                for specification in self.specifications.values()
                if isinstance(specification.formula, Term)
            ),
        )

    def _find_initially_unread_registers(self, roots: list[Term]) -> list[Term]:
        """Return the registers whose initial value no term in `roots` reads."""
        initial_variables = (
            get_variables(substitute_terms(roots, {_IS_FIRST_INSTANT: TRUE})) if self._uninitialized_registers else []
        )
        read_registers = self._uninitialized_registers.intersection(initial_variables)
        return [register for register in self._registers.values() if register not in read_registers]

    def _find_duplicate_registers(self, unread_registers: list[Term], resolved: dict[Term, Term]) -> dict[Term, Term]:
        """Map each of `unread_registers` to an earlier one with the same update and range, if there is one."""
        representatives: dict[object, Term] = {}
        duplicates = {}
        for register in unread_registers:
            key = resolved[self.updates[register]], self.ranges.get(register)
            if representatives.setdefault(key, register) is not register:
                duplicates[register] = representatives[key]
        return duplicates

    def _make_default_initial_condition(self, register: Term) -> Term:
        """Return a condition that fixes the unread initial value of `register`, so that it adds no states."""
        low, high = self.ranges.get(register, (0, 0))
        return eq(register, _ZERO[register.sort] if low <= 0 <= high else const(int(low if low > 0 else high)))

    def substitute_wires(self, roots: Iterable[Term]) -> dict[Term, Term]:
        wires = self.wires
        resolved: dict[Term, Term] = {}
        path: dict[Term, None] = {}
        stack = [(root, False) for root in roots][::-1]
        while stack:
            term, is_expanded = stack.pop()
            if is_expanded:
                del path[term]
                operands = [resolved[arg] for arg in term.args]
                resolved[term] = make_operation(term.op, *operands) if operands else resolved[wires[term][0]]
            elif term in path:
                raise self._make_cycle_error(list(path)[list(path).index(term) :])
            elif term not in resolved:
                if operands := list(term.args or wires.get(term, ())[:1]):
                    path[term] = None
                    stack += [(term, True), *[(operand, False) for operand in operands]]
                else:
                    resolved[term] = term
        return resolved

    def _make_cycle_error(self, terms: list[Term]) -> InputError:
        wires = [term for term in terms if term in self.wires and not term.value.startswith(RESULT_PREFIX)]
        names = [wire.value for wire in (*wires, wires[0])]
        displayed_names = names if len(names) < 12 else [*names[:8], "...", *names[-2:]]
        return self.wires[wires[0]][1].make_error(
            f"instantaneous cycle: {' needs '.join(displayed_names)}; break it with 'pre'"
        )
