"""Writes the locations of a subsystem as `tables`, each when it is first needed."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from math import inf

from cpsverify.kernel.enclosure import tables
from cpsverify.kernel.enclosure.subsystems import Subsystem
from cpsverify.kernel.enclosure.tables import DECISION_COUNT, FIRST_PROPERTY_TARGET, RUNS_TARGET, Opcode
from cpsverify.kernel.enclosure.tape_builder import Prelude, TapeBuilder
from cpsverify.kernel.ode.conditions import (
    NEGATIVE,
    NONPOSITIVE,
    NULL,
    Bounds,
    Case,
    Condition,
    conjoin_conditions,
    make_case,
    normalize_term,
    subtract_condition,
)
from cpsverify.kernel.ode.parametrization import parametrize_constraints
from cpsverify.kernel.ode.systems import Location, Modes, Transition
from cpsverify.model.linear import Formula
from cpsverify.model.real_terms import ONE, ZERO, Application, RealTerm, apply_operator, sum_terms, to_term

_FALSE_CASE: Case = {ZERO: NEGATIVE}
_RELAXED_OPERATORS = ("abs", "ramp", "sqrt")


class Tabulator:
    """`bad_formulas` are the targets from FIRST_PROPERTY_TARGET on. An unbounded rate or start raises EnclosureError.

    `modes` has each location that has an index, and `locations` its table if it has been written.
    """

    def __init__(self, subsystem: Subsystem, bad_formulas: Sequence[Formula]) -> None:
        self._subsystem, self._variables = subsystem, subsystem.system.variables
        self._bad_formulas = [subsystem.convert_formula(formula) for formula in bad_formulas]
        self.prelude = Prelude(subsystem.builder.evaluator)
        self._horizon = self.prelude.emit_term(subsystem.horizon)
        self.modes: list[Modes] = []
        self.locations: list[list[tables.Location]] = []
        self._location_indices: dict[Modes, int] = {}
        self._keys: dict[Hashable, int] = {}
        self._conjunctions: dict[Hashable, tables.Conjunction] = {}
        self._split_terms: dict[tuple[RealTerm, Bounds], tuple[RealTerm, int, int, bool, bool]] = {}
        self._surfaces: dict[tuple[RealTerm, Bounds], int] = {}

    def build_system(self, starts: list[tables.Start], property_ids: list[int]) -> tables.System:
        """Return the tables written so far. They do not change afterwards."""
        prelude, literals, dimension = self.prelude.build_tape([]), self.prelude.literals[:], len(self._variables)
        return tables.System(
            literals, prelude, self._horizon, property_ids, dimension, starts, self._get_key("start"), self.locations[:]
        )

    def _get_index(self, modes: Modes) -> int:
        if modes not in self._location_indices:
            self._location_indices[modes] = len(self.modes)
            self.modes.append(modes)
            self.locations.append([])
        return self._location_indices[modes]

    def _get_key(self, *choice: Hashable) -> int:
        return self._keys.setdefault(choice, len(self._keys) % DECISION_COUNT)

    def _build_conjunction(
        self,
        case: Case,
        inputs: Mapping[str, int] = {},
        outputs: Sequence[RealTerm] = (),
        variables: Sequence[str] | None = None,
    ) -> tables.Conjunction:
        """`inputs` has the key of each input. The tape reads `variables` in place of the state, if they are given."""
        variables = self._variables if variables is None else variables
        read = frozenset().union(*[term.variables for term in (*case, *outputs)])
        inputs = {name: key for name, key in inputs.items() if name in read}
        if (key := (tuple(case.items()), tuple(inputs.items()), tuple(outputs), *variables)) not in self._conjunctions:
            builder, constraints = TapeBuilder(self.prelude, [*variables, *inputs]), []
            for term, bounds in case.items():
                remainder, lower, upper, is_lower_strict, is_upper_strict = self._split_bounds(term, bounds)
                variable = variables.index(remainder.text) if remainder.text in variables else -1
                slot = builder.emit_term(remainder)
                constraints.append(tables.Constraint(slot, variable, lower, upper, is_lower_strict, is_upper_strict))
            tape = builder.build_tape(outputs)
            self._conjunctions[key] = tables.Conjunction(constraints, tape, list(inputs.values()))
        return self._conjunctions[key]

    def _split_bounds(self, term: RealTerm, bounds: Bounds) -> tuple[RealTerm, int, int, bool, bool]:
        """Return the part of `term` that reads the state, the prelude's slots of its bounds, and their strictness."""
        if (term, bounds) not in self._split_terms:
            constant, remainder = self.prelude.split_constant(term)
            if not remainder.weights:
                constant, remainder, factor = ZERO, term, 1
            else:
                remainder, factor = normalize_term(remainder)  # type: ignore[assignment]
            ends = (bounds.lower, bounds.upper)[:: 1 if factor > 0 else -1]
            lower, upper = (
                infinity if abs(value) == inf else self.prelude.emit_term((to_term(value) - constant) / factor)  # type: ignore[arg-type]
                for (value, _), infinity in zip(ends, self.prelude.infinities, strict=True)
            )
            self._split_terms[term, bounds] = remainder, lower, upper, ends[0][1] != 0, ends[1][1] != 0
        return self._split_terms[term, bounds]

    def build_starts(self, modes: Modes) -> list[tables.Start]:
        location, starts = self._subsystem.system.get_location(modes), []
        for case in self._subsystem.get_initial_condition(location):
            solutions, inputs, residual = parametrize_constraints(case.items(), self._variables, 0)
            if residual is not None:
                outputs = [solutions.get(name) or to_term(name) for name in self._variables]
                breaches = subtract_condition([case], [] if location.invariant is None else [location.invariant])
                start = tables.Start(
                    self._get_index(modes),
                    self._build_conjunction(residual, {}, outputs, inputs),
                    [self._get_key("start", name) for name in inputs],
                    self._build_conjunction(case),
                    [self._build_conjunction(breach) for breach in breaches],
                )
                starts.append(start)
        return starts

    def tabulate_location(self, index: int) -> None:
        subsystem, location = self._subsystem, self._subsystem.system.get_location(self.modes[index])
        invariant, inputs = subsystem.get_invariant(location), self._get_flow_keys(location)

        def build_targets(conditions: Sequence[Condition], first: int = FIRST_PROPERTY_TARGET) -> list[tables.Target]:
            return [
                tables.Target(target, self._build_conjunction(case, all_inputs))
                for target, condition in enumerate(conditions, first)
                for case in condition
            ]

        guards = [
            (transition, case)
            for transition in location.transitions
            for case in subsystem.restrict_time(transition.guard)
        ]
        all_inputs = inputs | {
            name: self._get_key("jump", name)
            for transition in location.transitions
            for name in transition.inputs
            if name not in inputs
        }
        bad = [location.to_condition(formula) for formula in self._bad_formulas]
        stuck = subsystem.restrict_time(location.find_stuck_condition(location.transitions))
        at_horizon = subsystem.restrict_time([invariant], NULL)
        traps = [case for transition in location.transitions for case in transition.empty_update]
        traps += subtract_condition([invariant], [] if location.flow_condition is None else [location.flow_condition])
        boundaries = []
        for case, label, is_attained in self._iter_boundaries(location, invariant):
            enabled = [
                (transition, guard)
                for transition, guard in guards
                if is_attained and conjoin_conditions([guard], [case])
            ]
            traps += subtract_condition(subsystem.restrict_time([case], NEGATIVE), [guard for _, guard in enabled])
            exits = [
                self._build_exit(
                    location, transition, conjoin_conditions([guard], [case])[0], all_inputs, has_surface=False
                )
                for transition, guard in enabled
            ]
            residuals = [
                {
                    term: bounds
                    for term, bounds in guard.items()
                    if term not in case or not bounds.contains_bounds(case[term])
                }
                for _, guard in enabled
            ]
            conjunctions = [self._build_conjunction(residual, all_inputs) for residual in residuals]
            boundaries.append(tables.Boundary(exits, conjunctions, self._get_key("boundary", label)))
        table = tables.Location(
            location.is_urgent,
            self._build_conjunction(invariant),
            self._build_field(location, inputs),
            [self._build_exit(location, *guard, all_inputs, has_surface=True) for guard in guards],
            build_targets([stuck, *(conjoin_conditions(condition, [invariant]) for condition in bad)], RUNS_TARGET),
            boundaries,
            [self._build_conjunction(case, all_inputs) for case in traps],
            build_targets(bad),
            build_targets([subtract_condition(at_horizon, condition) for condition in bad]),
        )
        self.locations[index] = [table]

    def _get_flow_keys(self, location: Location) -> dict[str, int]:
        """Key each input by a rate that it drives, so that it keeps its key while other automata jump."""
        keys, anonymous = {}, dict.fromkeys(location.inputs, ONE)
        for name in location.inputs:
            driven = [(variable, rate) for variable, rate in location.rates.items() if name in rate.variables]
            keys[name] = self._get_key(*[(variable, rate.substitute(anonymous)) for variable, rate in driven])
        return keys

    def _iter_boundaries(self, location: Location, invariant: Case) -> Iterator[tuple[Case, Hashable, bool]]:
        """Yield the states in which a run with constant inputs may have to jump, and whether it attains them."""
        if location.is_urgent:
            yield invariant, location.modes, True
            return
        for term, bounds in (location.model_invariant or {}).items():
            for sign, (value, offset) in ((-1, bounds.lower), (1, bounds.upper)):
                outward = location.get_derivative(term) * sign
                if -inf < value < inf and (outward.weights or outward.constant > 0):
                    closure = {key: limits.closure for key, limits in invariant.items()} if offset else invariant
                    case = make_case([(term, Bounds.from_ends(value, value)), (-outward, NONPOSITIVE)], closure)
                    if case is not None:
                        yield case, term, not offset

    def _build_exit(
        self, location: Location, transition: Transition, guard: Case, inputs: Mapping[str, int], has_surface: bool
    ) -> tables.Exit:
        outputs = [transition.reset.get(name) or to_term(name) for name in self._variables]
        surface, departure = -1, _FALSE_CASE
        for term, bounds in guard.items() if has_surface and not transition.reset else ():
            limits = (location.model_invariant or {}).get(term)
            if bounds.point is not None and limits and limits.point is None:
                surface = self._surfaces.setdefault((term, bounds), len(self._surfaces))
                if sign := (limits.upper == bounds.upper) - (limits.lower == bounds.lower):
                    inward = make_case([(location.get_derivative(term) * sign, NEGATIVE)])
                    departure = _FALSE_CASE if inward is None else inward
        changes = [(index, location.modes[index], transition.target[index]) for index in sorted(transition.moving)]
        return tables.Exit(
            self._build_conjunction(guard, inputs, outputs),
            self._get_index(transition.target),
            surface,
            self._build_conjunction(departure, inputs),
            self._get_key("exit", *changes),
        )

    def _build_field(self, location: Location, inputs: Mapping[str, int]) -> tables.Field:
        relaxed: dict[Application, int] = {}
        rates = [self._relax_term(location.rates.get(name, ZERO), relaxed) for name in self._variables]
        columns = [*self._variables, *inputs, *(f"%input{index}" for index in range(len(relaxed)))]
        variables = [*columns, *(f"%coefficient{index}" for index in range(4 * len(relaxed)))]
        varying = {name for name, rate in zip(self._variables, rates, strict=True) if rate != ZERO}
        jacobian = TapeBuilder(self.prelude, variables, varying)
        entries = [
            tables.JacobianEntry(row, column, jacobian.emit_term(rate.differentiate({name: ONE})))
            for row, rate in enumerate(rates)
            for column, name in enumerate(columns)
            if name in rate.variables
        ]
        operands = [application.operands[0] for application in relaxed]
        is_differentiable = all(operand.variables.isdisjoint(inputs) for operand in operands)
        return tables.Field(
            TapeBuilder(self.prelude, variables, varying).build_tape(rates),
            jacobian.build_tape(rates),
            entries,
            list(inputs.values()),
            [Opcode[application.operator.upper()] for application in relaxed],
            TapeBuilder(self.prelude, variables).build_tape(operands),
            TapeBuilder(self.prelude, variables).build_tape(
                list(map(location.get_derivative, operands)) if is_differentiable else []
            ),
        )

    def _relax_term(self, term: RealTerm, relaxed: dict[Application, int]) -> RealTerm:
        """Replace each function that may not be smooth, and give it an index in `relaxed`."""
        constant, remainder = self.prelude.split_constant(term)
        summands = [(1, constant)]
        for name, weight in remainder.weights.items():
            value = to_term(name)
            if isinstance(name, Application):
                operands = [self._relax_term(operand, relaxed) for operand in name.operands]
                value = apply_operator(name.operator, operands)
                if name.operator in _RELAXED_OPERATORS:
                    index = relaxed.setdefault(name, len(relaxed))
                    slope, offset, radius, share = (to_term(f"%coefficient{4 * index + part}") for part in range(4))
                    value = slope * operands[0] + offset + radius * to_term(f"%input{index}")
                    if name.operator == "sqrt":
                        value += share * apply_operator("sqrt", [share * operands[0] + 1 - share])
            summands.append((weight, value))  # type: ignore[arg-type]
        return sum_terms(summands)
