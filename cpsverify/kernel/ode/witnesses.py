"""Confirms that a proposed run exists, by enclosing it and checking each condition on the whole enclosure.

A delay is given by the boundary at which it ends, not by its duration. Once the enclosure is past that
boundary, the intermediate value theorem gives a first crossing, at which the term equals the bound exactly.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import product
from math import inf
from typing import NamedTuple

import numpy as np

from cpsverify.arithmetic.validated.evaluation import TermProgram
from cpsverify.arithmetic.validated.intervals import EnclosureError, FloatInterval
from cpsverify.kernel.ode.advice import Advisor
from cpsverify.kernel.ode.conditions import (
    NEGATIVE,
    NULL,
    UNIT,
    Bounds,
    Case,
    conjoin_cases,
    derive_bounds,
    get_exact_values,
    make_case,
    restrict_case,
    substitute_case,
)
from cpsverify.kernel.ode.delays import Delay, merge_regions, take_transition
from cpsverify.kernel.ode.flows.flowpipes import generate_segments
from cpsverify.kernel.ode.flows.segments import Segment
from cpsverify.kernel.ode.parametrization import Parametrization, parametrize_constraints
from cpsverify.kernel.ode.proofs import propagate_bounds
from cpsverify.kernel.ode.reachability import Node, Query, Reachability
from cpsverify.kernel.ode.regions import Space
from cpsverify.kernel.ode.state_sets import StateSet
from cpsverify.kernel.ode.systems import TIME_TERM, HybridSystem, Location, Transition, to_constraint
from cpsverify.model.linear import LE, And, Formula, InMode, LinearConstraint, make_constraint
from cpsverify.model.network import TIME
from cpsverify.model.real_terms import RealTerm, to_term
from cpsverify.util.budget import Budget


class WitnessError(EnclosureError):
    """The enclosure does not show that the proposed run exists."""


class DelayStep(NamedTuple):
    """Flow with constant `inputs` until `term` is about to exceed `bound`, or to fall below it if `sign` < 0."""

    inputs: Sequence[Fraction]
    term: RealTerm
    bound: Fraction
    sign: int


class JumpStep(NamedTuple):
    inputs: Sequence[Fraction]
    transition: Transition


class Start(NamedTuple):
    """The initial states in `location` that satisfy `case`, a subset of which `parametrization` describes."""

    location: Location
    case: Case
    parametrization: Parametrization


def list_starts(system: HybridSystem) -> list[Start]:
    starts = []
    for location, raw_case in system.list_initial_cases():
        # An algebraic variable can take any value that its own bounds allow.
        case = conjoin_cases(raw_case, {to_term(name): UNIT for name in location.algebraic_inputs})
        if case is None:
            continue
        case = {term: bounds for term, bounds in case.items() if term.text not in location.algebraic_inputs}
        limits = []
        for name, bounds in propagate_bounds(system, conjoin_cases(case, location.invariant or {}) or case).items():
            low, high = bounds.lower[0], bounds.upper[0]
            low = low if low > -inf else min(high, 0) - 100
            if (bounds.point is None and bounds != case.get(to_term(name))) or high == inf or bounds.lower[0] == -inf:
                limits.append((to_term(name), Bounds.from_ends(low, high if high < inf else max(low, 0) + 100)))
        parametrization = parametrize_constraints(case.items(), system.variables, 0)
        if len(parametrization.solutions) < len(system.variables):
            parametrization = parametrize_constraints([*case.items(), *limits], system.variables, 0)
        starts.append(Start(location, case, parametrization))
    return starts


def _bind_inputs(names: Sequence[str], values: Sequence[Fraction]) -> dict[str, RealTerm]:
    if any(abs(value) > 1 for value in values):
        raise WitnessError("an input is outside [-1, 1]")
    return {name: to_term(value) for name, value in zip(names, values, strict=True)}


class Witness:
    """Encloses the last state of one run. `start` must come from `list_starts`; each method extends the run."""

    def __init__(self, start: Start, inputs: Sequence[Fraction], advisor: Advisor, budget: Budget) -> None:
        self.location, self._advisor, self._budget = start.location, advisor, budget
        self.system = system = start.location.system
        self._space = Space(system, (), advisor)
        solutions, names, residual = start.parametrization
        values = _bind_inputs(names, inputs)
        if len(solutions) < len(system.variables) or residual is None:
            raise WitnessError("the initial condition has no explicit solution")
        solutions = {name: solutions[name].substitute(values) for name in system.variables}
        box = system.get_program(solutions.values()).enclose_intervals([(0.0, 0.0)] * len(solutions))
        self.states = StateSet.from_box(box)
        self.facts: Case = {}
        self._require_case(substitute_case(residual, values), "the initial condition")
        exact = [(to_term(name) - value, NULL) for name, value in solutions.items()]
        self.facts = make_case(exact, start.case) or {}
        self.jump_counts = [0] * len(self.location.modes)
        self.input_values: dict[str, RealTerm] | None = None
        """The inputs of the delay that has just ended, if any."""
        invariant = self.location.invariant if self.location.is_exact else None
        no_inputs = dict.fromkeys(self.location.inputs, to_term(0))
        self.exists = invariant is not None and self.satisfies_case(substitute_case(invariant, no_inputs))
        """Whether the initial state satisfies the invariant; if not, there is no run."""

    def satisfies_case(self, case: Case | None) -> bool:
        """Whether the last state certainly satisfies `case`."""
        if case is None:
            return False
        for term, bounds in case.items():
            for outside in bounds.list_complement():
                restricted = restrict_case({term: outside}, self.facts)
                if restricted is not None and self._space.intersect_case(self.states, restricted):
                    return False
        return True

    def _require_case(self, case: Case | None, subject: str) -> None:
        if not self.satisfies_case(case):
            raise WitnessError(f"{subject} may not hold")

    def _substitute_algebraic(self, case: Case) -> Case | None:
        """After a delay the algebraic variables have that delay's values; otherwise they are not known."""
        if self.input_values is None and any(term.variables & self.location.algebraic_inputs for term in case):
            return None
        return substitute_case(
            case,
            {
                name: value
                for name, value in (self.input_values or {}).items()
                if name in self.location.algebraic_inputs
            },
        )

    def violates_invariant(self) -> bool:
        invariant = self.location.model_invariant
        return invariant is None or any(
            term.variables.isdisjoint(self.location.inputs) and self.satisfies_case({term: outside})
            for term, bounds in invariant.items()
            for outside in bounds.list_complement()
        )

    def apply_jump(self, step: JumpStep) -> None:
        transition = step.transition
        if transition not in self.location.transitions or not transition.is_exact:
            raise WitnessError("the jump does not leave this location")
        inputs = _bind_inputs(transition.inputs, step.inputs)
        cases = [self._substitute_algebraic(case) for case in transition.guard]
        if not any(case is not None and self.satisfies_case(substitute_case(case, inputs)) for case in cases):
            raise WitnessError("the guard may not hold")
        if any(term.variables & self.location.algebraic_inputs for term in transition.reset.values()):
            if self.input_values is None:
                raise WitnessError("the reset reads an algebraic variable before any delay")
            inputs |= {name: self.input_values[name] for name in self.location.algebraic_inputs}
        region = self._space.intersect_case(self.states, self.facts)
        assert region is not None, "the enclosure of an existing run is empty"
        self.states, self.facts = merge_regions([take_transition(region, transition, inputs)])
        self.location, self.input_values = self.system.get_location(transition.target), None
        self.jump_counts = [jumps + (index in transition.moving) for index, jumps in enumerate(self.jump_counts)]

    def apply_delay(self, step: DelayStep) -> None:
        location, (_, term, bound, sign) = self.location, step
        inputs = _bind_inputs(location.inputs, step.inputs)
        if location.is_urgent or location.invariant is None or location.flow_condition is None or not location.is_exact:
            raise WitnessError("no delay is allowed in this location")
        required = make_case(
            [
                (key.substitute(inputs), limits)
                for case in (location.invariant, location.flow_condition)
                for key, limits in case.items()
            ]
        )
        excess = (term.substitute(inputs) - bound) * sign
        before, boundary = make_case([(excess, Bounds(upper=(0, 0)))]), make_case([(excess, NULL)])
        if required is None or not before or not boundary:
            raise WitnessError("the inputs violate the flow or the invariant")
        self._require_case(before, "the start of the delay")
        if not self.satisfies_case(make_case([(excess, NEGATIVE)])):
            self._require_case(
                make_case([(location.get_derivative(excess).substitute(inputs), NEGATIVE)]), "a positive delay"
            )
        violations = [{key: outside} for key, limits in required.items() for outside in limits.list_complement()]
        space, field = Space(self.system, location.inputs, self._advisor), location.constant_input_field
        states = self.states.append_variables([Bounds.from_ends(value, value).interval for value in step.inputs])
        states = states.absorb_radius(self._advisor, not field.is_affine)
        states = states.change_basis(*self._advisor.choose_symbols(states, field))
        delay, regions = Delay(location, space, self.facts, before), []
        violations = [case for case in violations if delay.conjoin_facts(case) is not None]
        controller = self._advisor.create_controller(field, states, before)

        def is_near_event(segment: Segment) -> bool:
            return any(space.may_intersect(segment.box, case) for case in (boundary, *violations))

        with np.errstate(all="ignore"):
            for segment in generate_segments(field, states, space, {}, controller, is_near_event):
                self._budget.charge_work()
                if delay.permanent is not None and delay.advance_segment(segment):
                    if any(
                        space.may_intersect(segment.box, case) and delay.find_overlap(segment, case)
                        for case in violations
                    ):
                        raise WitnessError("the invariant may not hold")
                    restricted = delay.conjoin_facts(boundary) if space.may_intersect(segment.box, boundary) else None
                    if restricted is not None and (span := delay.locate_case(segment, restricted)):
                        regions.append(span.region.apply_reset(list(map(to_term, self.system.variables)), restricted))
                if space.enclose_term(excess, segment.end_box)[0] > 0:
                    break
        assert regions, "the enclosure of an existing run is empty"
        self.states, self.facts = merge_regions(regions)
        self.input_values = inputs

    @property
    def box(self) -> list[FloatInterval]:
        return self._space.clip_box(self.states.box, self.facts) or self.states.box

    @property
    def time(self) -> Bounds:
        return derive_bounds(TIME_TERM, self.facts)

    def is_timelocked(self, advisor: Advisor) -> bool:
        """Whether no run from the last state reaches the horizon or, without one, lets time diverge."""
        horizon = self.system.network.horizon
        predicates = [] if horizon is None else [make_constraint({TIME: -1}, LE, -horizon)]
        search = Reachability(self.system, Query(predicates), advisor, self._budget)
        is_complete = search.explore_from(Node(self.location, self.states, self.facts, tuple(self.jump_counts)))
        return self.exists and is_complete and not search.overlaps and (horizon is not None or not search.has_cycles)


def has_initial_state(system: HybridSystem, advisor: Advisor, budget: Budget) -> bool:
    """Try the center of each start, and then points along its diagonal."""
    for start, value in product(list_starts(system), [Fraction(step, 4) for step in (0, 4, -4, 2, -2, 3, -3, 1, -1)]):
        with suppress(EnclosureError):
            if Witness(start, [value] * len(start.parametrization.inputs), advisor, budget).exists:
                return True
    return False


def check_violation(bad: Formula, deciding: Sequence[Witness], others: Sequence[Witness]) -> bool:
    """Whether the runs, one for each component, form a run of the network that ends in `bad`.

    `bad` reads only the `deciding` runs, which must end at the same time. The `others` must last as long.
    """
    time = deciding[0].time
    if not all(witness.exists for witness in (*deciding, *others)):
        return False
    if len(deciding) > 1 and (time.point is None or any(witness.time != time for witness in deciding)):
        return False
    if any(witness.time.lower[0] < time.upper[0] for witness in others):
        return False
    facts = {term: bounds for witness in deciding for term, bounds in witness.facts.items()}
    box = {
        name: interval
        for witness in deciding
        for name, interval in zip(witness.system.variables, witness.box, strict=True)
    }
    modes = {
        index: mode
        for witness in deciding
        for index, mode in zip(witness.system.automaton_indices, witness.location.modes, strict=True)
    }
    algebraic = {
        name: term.substitute(witness.input_values or {})
        for witness in deciding
        for name, term in witness.location.algebraic.items()
    }
    return _satisfies_formula(bad, modes, algebraic, facts, box, deciding[0].system.constants)


def _satisfies_formula(
    formula: Formula,
    modes: Mapping[int, int],
    algebraic: Mapping[str, RealTerm],
    facts: Case,
    box: Mapping[str, FloatInterval],
    constants: Mapping[str, FloatInterval],
) -> bool:
    if isinstance(formula, InMode):
        return (modes[formula.automaton] in formula.modes) == formula.inside
    if not isinstance(formula, LinearConstraint):
        combine = all if isinstance(formula, And) else any
        return combine(_satisfies_formula(part, modes, algebraic, facts, box, constants) for part in formula.operands)
    term, bounds = to_constraint(formula)
    term = term.substitute(algebraic)
    if any(
        bounds.contains_bounds(derive_bounds(form, facts)) for form in (term, term.substitute(get_exact_values(facts)))
    ):
        return True
    if not term.variables <= {*box, *constants}:
        return False
    return bounds.contains_bounds(
        Bounds.from_ends(*TermProgram([term], list(box), constants).enclose_intervals(list(box.values()))[0])
    )
