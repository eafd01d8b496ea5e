"""The semantics of one independent component of a network, with locations built on demand.

A variable that no flow gives a rate is algebraic: it may take any value that the invariant allows at any
time. It is not part of the state, and each location replaces it by a term over the state and inputs.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import product

from cpsverify.arithmetic.validated.evaluation import TermProgram
from cpsverify.arithmetic.validated.intervals import EnclosureError, enclose_rational
from cpsverify.kernel.ode.conditions import (
    NEGATIVE,
    NONPOSITIVE,
    NULL,
    UNIT,
    Bounds,
    Case,
    Condition,
    conjoin_conditions,
    make_case,
    substitute_case,
    subtract_condition,
)
from cpsverify.kernel.ode.flows.vector_fields import VectorField
from cpsverify.kernel.ode.parametrization import Constraint, parametrize_constraints
from cpsverify.model.linear import EQ, LE, LT, And, Formula, InMode, LinearConstraint, to_primed
from cpsverify.model.network import TIME, Jump, Network
from cpsverify.model.real_terms import ONE, ZERO, RealTerm, apply_operator, find_variables, to_term
from cpsverify.semantics.transitions import ActionTable

MAX_START_LOCATIONS = 10_000
_LAYER_WIDTH = Fraction(1, 10**9)
TIME_TERM = to_term(TIME)
_RELATION_BOUNDS = {EQ: NULL, LE: NONPOSITIVE, LT: NEGATIVE}

type Modes = tuple[int, ...]
"""The mode of each automaton of a component."""


def to_constraint(constraint: LinearConstraint) -> Constraint:
    return RealTerm(dict(constraint.terms), -constraint.bound), _RELATION_BOUNDS[constraint.relation]


class HybridSystem:
    """The product of the automata at `automaton_indices`, which interact with no other automaton."""

    def __init__(
        self, network: Network, automaton_indices: Sequence[int], variables: Sequence[str], initially: Formula
    ) -> None:
        self.network, self.automaton_indices, self.initially = network, automaton_indices, initially
        self.automata = [network.automata[index] for index in automaton_indices]
        self.constants = {
            name: (enclose_rational(enclosure.low)[0], enclose_rational(enclosure.high)[1])
            for name, enclosure in network.unknowns.items()
        }
        flows = [row for automaton in self.automata for mode in automaton.modes for row in mode.flow]
        in_flows = frozenset().union(*[to_constraint(row)[0].variables for row in flows])
        self.algebraic = {
            name for name in variables if name not in network.discrete and to_primed(name) not in in_flows
        }
        self.variables = [*(name for name in variables if name not in self.algebraic), TIME]
        self.indices = {name: index for index, name in enumerate(self.variables)}
        self.actions = ActionTable(enumerate(self.automata))
        self._locations: dict[Modes, Location] = {}
        self._programs: dict[tuple[tuple[RealTerm, ...], tuple[str, ...]], TermProgram] = {}

    def get_location(self, modes: Modes) -> Location:
        if modes not in self._locations:
            self._locations[modes] = Location(self, modes)
        return self._locations[modes]

    def get_program(self, terms: Iterable[RealTerm], inputs: Sequence[str] = ()) -> TermProgram:
        """Compile `terms` over the state variables followed by `inputs`."""
        key = tuple(terms), tuple(inputs)
        if key not in self._programs:
            variables = [*self.variables, *inputs]
            if (
                unbounded := frozenset()
                .union(*[term.variables for term in key[0]])
                .difference(variables, self.constants)
            ):
                raise EnclosureError(f"nothing bounds {min(unbounded)}")
            self._programs[key] = TermProgram(key[0], variables, self.constants)
        return self._programs[key]

    def list_initial_cases(self) -> list[tuple[Location, Case]]:
        """Return the initial states, without regard to the invariants."""
        initial = []
        for count, modes in enumerate(product(*[automaton.start for automaton in self.automata])):
            if count == MAX_START_LOCATIONS:
                raise EnclosureError(f"there are more than {MAX_START_LOCATIONS:,} start locations")
            location = self.get_location(modes)
            cases = conjoin_conditions(location.to_condition(self.initially), [{TIME_TERM: NULL}])
            initial += [(location, case) for case in cases]
        return initial

    def find_live_variables(self, modes: Modes, formulas: Iterable[Formula], terms: Iterable[RealTerm]) -> set[str]:
        """Return a superset of the variables that a run from `modes`, `formulas` or `terms` may read."""
        parts = list(formulas)
        for automaton, mode in zip(self.automata, modes, strict=True):
            reachable = [mode]
            for source in reachable:
                parts += [*automaton.modes[source].flow, *automaton.modes[source].invariant]
                for jump in automaton.outgoing_jumps[source]:
                    parts += [jump.guard, *jump.update, *jump.empty_if]
                    reachable += [jump.target] * (jump.target not in reachable)
        names = {name for part in parts for name in find_variables(part)}.union(*[term.variables for term in terms])
        return names if self.network.horizon is None else names | {TIME}

    def describe_location(self, modes: Modes) -> dict[str, str]:
        return {
            automaton.name: automaton.modes[mode].name for automaton, mode in zip(self.automata, modes, strict=True)
        }


@dataclass(frozen=True, eq=False)
class Transition:
    """A joint jump. `guard` includes the target's invariant; it and `reset` may read `inputs`.

    `inputs` starts with the source's. Unless `is_exact`, the guard is weaker than the model's.
    """

    target: Modes
    moving: frozenset[int]
    guard: Condition
    reset: Mapping[str, RealTerm]
    inputs: list[str]
    is_exact: bool
    empty_update: Condition


class Location:
    """`invariant` includes the horizon. The flow is `rates` for the `inputs` that satisfy `flow_condition`."""

    def __init__(self, system: HybridSystem, modes: Modes) -> None:
        self.system, self.modes = system, modes
        active = [automaton.modes[mode] for automaton, mode in zip(system.automata, modes, strict=True)]
        self.raw_invariant = [to_constraint(row) for mode in active for row in mode.invariant]
        self.algebraic, self.inputs, residual = parametrize_constraints(self.raw_invariant, system.algebraic, 0)
        self.algebraic_inputs = frozenset(self.inputs)
        self.model_invariant, self.is_exact = self._drop_unbounded(residual)
        horizon = system.network.horizon
        until_horizon = [] if horizon is None else [(TIME_TERM, Bounds(upper=(horizon, 0)))]
        self.invariant = None if self.model_invariant is None else make_case(until_horizon, self.model_invariant)
        self.is_urgent = any(mode.urgent for mode in active)
        self.flow_condition: Case | None = {}
        self.rates = {TIME: ONE}
        self._derivatives: dict[RealTerm, RealTerm] = {}
        if not self.is_urgent:
            self._solve_flow([to_constraint(row) for mode in active for row in mode.flow])

    def _solve_flow(self, flow: list[Constraint]) -> None:
        names = [name for name in self.system.variables[:-1] if name not in self.system.network.discrete]
        flow = [(term.substitute(self.algebraic), bounds) for term, bounds in flow]
        solutions, inputs, self.flow_condition = parametrize_constraints(
            flow, list(map(to_primed, names)), len(self.inputs)
        )
        self.inputs = self.inputs + inputs
        self.rates |= {name: solutions.get(to_primed(name)) or to_term(to_primed(name)) for name in names}
        self.is_urgent = self.flow_condition is None

    def _drop_unbounded(self, case: Case | None) -> tuple[Case | None, bool]:
        """Remove the constraints on algebraic variables that have no solution, and report if there were none."""
        if case is None:
            return None, True
        unbounded = self.system.algebraic | set(map(to_primed, self.system.algebraic))
        kept = {term: bounds for term, bounds in case.items() if term.variables.isdisjoint(unbounded)}
        return kept, len(kept) == len(case)

    def get_derivative(self, term: RealTerm) -> RealTerm:
        if term not in self._derivatives:
            self._derivatives[term] = term.differentiate(self.rates)
        return self._derivatives[term]

    @cached_property
    def vector_field(self) -> VectorField:
        return self._build_field(self.system.variables, self.inputs)

    @cached_property
    def constant_input_field(self) -> VectorField:
        """The flow with the inputs as further state variables, whose rate is 0."""
        return self._build_field([*self.system.variables, *self.inputs], [])

    def _build_field(self, variables: list[str], inputs: list[str]) -> VectorField:
        rates = [self.rates.get(name, ZERO) for name in variables]
        return VectorField(rates, variables, inputs, self.system.get_program(rates, self.inputs), self.system.constants)

    def to_condition(self, formula: Formula, replacements: Mapping[str, RealTerm] | None = None) -> Condition:
        """Decide the mode tests, and replace the algebraic variables and then `replacements`."""
        if isinstance(formula, LinearConstraint):
            term, bounds = to_constraint(formula)
            case = make_case([(term.substitute(self.algebraic).substitute(replacements or {}), bounds)])
            return [] if case is None else [case]
        if isinstance(formula, InMode):
            mode = self.modes[self.system.automaton_indices.index(formula.automaton)]
            return [{}] if (mode in formula.modes) == formula.inside else []
        if not isinstance(formula, And):
            return [case for part in formula.operands for case in self.to_condition(part, replacements)]
        condition: Condition = [{}]
        for part in formula.operands:
            condition = condition and conjoin_conditions(condition, self.to_condition(part, replacements))
        return condition

    @cached_property
    def transitions(self) -> list[Transition]:
        """The jumps that may change the state."""
        transitions = [self._build_transition(dict(step)) for step in self.system.actions.iter_steps(self.modes)]
        return [
            transition
            for transition in transitions
            if transition.empty_update or (transition.guard and (transition.reset or transition.target != self.modes))
        ]

    def _build_transition(self, step: Mapping[int, Jump]) -> Transition:
        system, jumps = self.system, step.values()
        target = tuple([step[index].target if index in step else mode for index, mode in enumerate(self.modes)])
        written = frozenset().union(*[jump.writes for jump in jumps])
        after = {name: to_term(to_primed(name)) for name in written}
        unchanged = {
            to_primed(name): to_term(name) for name in (*system.variables, *system.algebraic) if name not in written
        }
        constraints = [to_constraint(row) for jump in jumps for row in jump.update]
        constraints += [(term.substitute(after), bounds) for term, bounds in system.get_location(target).raw_invariant]
        constraints = [(term.substitute(unchanged).substitute(self.algebraic), bounds) for term, bounds in constraints]
        solutions, inputs, residual = parametrize_constraints(
            constraints, list(map(to_primed, written)), len(self.inputs)
        )
        residual, is_exact = self._drop_unbounded(residual)
        inputs = self.inputs + inputs
        solutions |= {name: term.substitute(self.algebraic) for name, term in unchanged.items()}
        enabled = conjoin_conditions(
            self.to_condition(And(tuple([jump.guard for jump in jumps])), solutions), [self.invariant or {}]
        )
        guard = [] if residual is None else conjoin_conditions(enabled, [residual])
        guard = [
            {
                term: bounds
                for term, bounds in case.items()
                if not (term.text in inputs and bounds.contains_bounds(UNIT))
            }
            for case in guard
        ]
        reset = {name: solutions.get(to_primed(name)) or after[name] for name in sorted(written - system.algebraic)}
        empty = [
            case
            for jump in jumps
            for row in jump.empty_if
            for case in conjoin_conditions(enabled, self.to_condition(row))
        ]
        moving = frozenset([index for index, jump in step.items() if not jump.idle])
        reset = {name: term for name, term in reset.items() if term != to_term(name)}
        return Transition(target, moving, guard, reset, inputs, is_exact, empty)

    def _find_steering(self, term: RealTerm) -> RealTerm:
        """Return how much the inputs that affect no other constraint's rate can change that of `term`."""
        others = [self.get_derivative(other) for other in self.model_invariant or () if other != term]
        shared = self.algebraic_inputs.union(*[other.variables for other in (*others, *(self.flow_condition or ()))])
        steering = ZERO
        for name in self.inputs:
            if name not in shared and name in (derivative := self.get_derivative(term)).variables:
                with suppress(ValueError):  # The rate is discontinuous in the input.
                    gain = derivative.differentiate({name: ONE})
                    steering += apply_operator("abs", [gain]) if gain.variables.isdisjoint(self.inputs) else ZERO
        return steering

    def find_stuck_condition(self, transitions: Iterable[Transition]) -> Condition:
        """Return the states before the horizon that may allow neither a delay nor one of `transitions`.

        Every input is set to 0, unless it can steer away from one boundary alone. A delay is possible in the interior
        of the invariant, and on its boundary if the flow points inwards. The condition also covers empty flows and
        empty updates.
        """
        assert self.model_invariant is not None and self.invariant is not None
        if self.flow_condition is None or not self.is_exact:
            return [self.invariant]
        horizon = self.system.network.horizon
        before_horizon: Condition = [{} if horizon is None else {TIME_TERM: Bounds(upper=(horizon, -1))}]
        guards = [
            case
            for transition in transitions
            for raw_case in transition.guard
            if transition.is_exact and all(term.variables.isdisjoint(self.algebraic_inputs) for term in raw_case)
            if (case := substitute_case(raw_case, dict.fromkeys(transition.inputs, ZERO))) is not None
        ]
        stuck = [case for transition in self.transitions for case in transition.empty_update]
        if self.is_urgent:
            return stuck + subtract_condition(conjoin_conditions([self.invariant], before_horizon), guards)
        no_inputs = dict.fromkeys(self.inputs, ZERO)
        flow_condition = substitute_case(self.flow_condition, no_inputs)
        stuck += subtract_condition([self.invariant], [] if flow_condition is None else [flow_condition])
        rates = {name: rate.substitute(no_inputs) for name, rate in self.rates.items()}
        for term, bounds in self.model_invariant.items():
            for sign, (value, offset) in ((-1, bounds.lower), (1, bounds.upper)):
                if isinstance(value, float):
                    continue  # This side is unbounded.
                outward = term.substitute(no_inputs).differentiate(rates) * sign
                outward -= self._find_steering(term)
                if term.text in term.variables:
                    outward = outward.substitute({term.text: to_term(value)})
                if not outward.weights and outward.constant <= 0:
                    continue  # Solutions are unique, so none crosses this boundary.
                # A run never reaches a strict boundary, but first crosses a thin layer inside it, moving outwards.
                inner = value - sign * abs(offset) * _LAYER_WIDTH * (1 + abs(Fraction(value)))
                layer = Bounds.from_ends(min(value, inner), max(value, inner))
                boundary = make_case([(term, layer), (-outward, NONPOSITIVE)], self.invariant)
                if boundary is not None:
                    stuck += subtract_condition(conjoin_conditions([boundary], before_horizon), guards)
        return stuck
