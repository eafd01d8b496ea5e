"""The steps of a network, and their exact images on polyhedra. Products of automata are built lazily."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import product

from cpsverify.arithmetic.polyhedra import UNIVERSE, Polyhedron, intersect_formula, make_polyhedron, project_constraints
from cpsverify.model.linear import (
    EQ,
    FALSE,
    LE,
    LT,
    TRUE,
    Formula,
    InMode,
    LinearConstraint,
    get_conjuncts,
    is_primed,
    make_and,
    make_constraint,
    make_integer_constraint,
    map_atoms,
    rename_variables,
    substitute_location,
    to_primed,
    to_unprimed,
)
from cpsverify.model.network import TIME, Jump, Location, Network, Step
from cpsverify.semantics.delays import DURATION, TIME_FLOW, integrate_rates
from cpsverify.semantics.transitions import ActionTable, Participants, get_target_location, get_written_variables
from cpsverify.util.budget import Budget

_GUARD_FILTER_THRESHOLD = 4
TIME_IS_ZERO = LinearConstraint(((TIME, 1),), EQ, 0)


def to_auxiliary(name: str) -> str:
    """Return the name for the pre-state value in an image, or for the post-state value in a preimage."""
    return name + "@"


def get_constraint_variables(constraints: Iterable[LinearConstraint]) -> set[str]:
    return {name for constraint in constraints for name, _ in constraint.terms}


class Flow:
    """The non-empty set of rates that a location allows."""

    def __init__(self, rates: Polyhedron) -> None:
        self.rates = rates
        self.zero_rate_variables = frozenset(
            to_unprimed(constraint.terms[0][0])
            for constraint in rates.constraints
            if constraint[1:] == (EQ, 0) and len(constraint.terms) == 1
        )
        self._is_closed = all(constraint.relation is not LT for constraint in rates.constraints)
        self._bounded = {TIME: True}
        self._coupled_variables = {
            to_unprimed(rate)
            for constraint in rates.constraints
            if len(constraint.terms) > 1
            for rate, _ in constraint.terms
        }

    def _is_bounded(self, name: str) -> bool:
        if name not in self._bounded:
            self._bounded[name] = all(self.rates.get_supremum([(to_primed(name), sign)]) for sign in (1, -1))
        return self._bounded[name]

    def is_exact_at_zero_delay(self, continuous: Iterable[str]) -> bool:
        """Return whether `get_displacement` at duration 0 says exactly that `continuous` are unchanged."""
        return self._is_closed and all(map(self._is_bounded, continuous))

    @cached_property
    def _forward_constraints(self) -> list[LinearConstraint]:
        return self._build_displacement(to_auxiliary, str)

    @cached_property
    def _backward_constraints(self) -> list[LinearConstraint]:
        return self._build_displacement(str, to_auxiliary)

    def get_displacement(self, continuous: Collection[str], is_forward: bool = True) -> list[LinearConstraint]:
        """Return constraints for a delay of DURATION from (if `is_forward`) or to the auxiliary names."""
        constraints = self._forward_constraints if is_forward else self._backward_constraints
        # A rate that is coupled to no other does not constrain the other variables.
        return [
            constraint
            for constraint in constraints
            if any(name in continuous or name in self._coupled_variables for name, _ in constraint.terms)
        ]

    def compute_image(
        self,
        region: Polyhedron,
        continuous: Collection[str],
        invariant: Sequence[LinearConstraint],
        is_forward: bool,
        budget: Budget | None,
    ) -> list[Polyhedron]:
        """Return the delay image or preimage of `region` within `invariant`; only `continuous` change."""
        includes_zero_delay = self.is_exact_at_zero_delay(continuous)
        constraints = [
            *(
                rename_variables(constraint, lambda name: to_auxiliary(name) if name in continuous else name)
                for constraint in region.constraints
            ),
            *self.get_displacement(continuous, is_forward),
            LinearConstraint(((DURATION, -1),), LE if includes_zero_delay else LT, 0),
        ]
        eliminated = get_constraint_variables(constraints) & {
            *map(to_auxiliary, [*continuous, *self._coupled_variables]),
            DURATION,
        }
        image = project_constraints([*constraints, *invariant], eliminated, budget)
        if image is None:
            return [region]
        return [image] if includes_zero_delay or region.is_subset_of(image.constraints) else [image, region]

    def _build_displacement(self, start: Callable[[str], str], end: Callable[[str], str]) -> list[LinearConstraint]:
        constraints = []
        for constraint in [*self.rates.constraints, TIME_FLOW]:
            weights = integrate_rates(constraint, start, end, self.zero_rate_variables)
            if len(weights) > 1:
                constraints.append(make_integer_constraint(weights, constraint.relation, 0))
        return constraints


def apply_frame_condition(constraints: Iterable[LinearConstraint], writes: Collection[str]) -> list[LinearConstraint]:
    """Return a jump's `constraints` with each primed variable that is not in `writes` unprimed."""
    return [
        rename_variables(constraint, lambda name: name if to_unprimed(name) in writes else to_unprimed(name))
        for constraint in constraints
    ]


def get_step_condition(location: Location, step: Step) -> Formula:
    """Return the guards and updates of `step`, with mode tests evaluated in `location`."""
    return make_and(
        conjunct for _, jump in step for conjunct in (substitute_location(jump.guard, location), *jump.update)
    )


class PolyhedralSemantics:
    """Regions lie within their location's invariant. They constrain TIME only if the initial regions do."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self._horizon = () if network.horizon is None else (make_constraint({TIME: 1}, LE, network.horizon),)
        self._flows: dict[tuple[tuple[LinearConstraint, ...], ...], Flow | None] = {}
        self._actions = ActionTable(enumerate(network.automata))

    def get_invariant(self, location: Location, members: Sequence[int] | None = None) -> list[LinearConstraint]:
        """Return the invariant of `members` (default: all automata) in `location`, including the horizon."""
        automata = self.network.automata
        indices = range(len(automata)) if members is None else members
        return [
            *(constraint for i in indices for constraint in automata[i].modes[location[i]].invariant),
            *self._horizon,
        ]

    def get_flow(self, location: Location, members: Sequence[int] | None = None) -> Flow | None:
        """Return the flow of `members` (default: all automata) in `location`, or None if no time can pass."""
        automata = self.network.automata
        modes = [automata[i].modes[location[i]] for i in (range(len(automata)) if members is None else members)]
        if any(mode.urgent for mode in modes):
            return None
        key = tuple([mode.flow for mode in modes])
        if key not in self._flows:
            constraints = [constraint for flow in key for constraint in flow]
            discrete_rates = [
                rate for rate in get_constraint_variables(constraints) if to_unprimed(rate) in self.network.discrete
            ]
            rates = make_polyhedron(
                [*constraints, *(LinearConstraint(((rate, 1),), EQ, 0) for rate in sorted(discrete_rates))]
            )
            self._flows[key] = Flow(rates) if rates else None
        return self._flows[key]

    def iter_initial_locations(self, budget: Budget | None = None) -> Iterator[tuple[Location, Formula]]:
        """Yield each start location that `initially` does not syntactically exclude, with its residue."""
        automata = self.network.automata
        open_indices = [index for index, automaton in enumerate(automata) if len(automaton.start) != 1]
        pending: list[tuple[dict[int, int], Formula]] = [({}, self.network.initially)]
        while pending:
            chosen, formula = pending.pop()
            if budget:
                budget.charge_work()
            if len(chosen) == len(open_indices):
                location = tuple([chosen.get(i, automaton.start[0]) for i, automaton in enumerate(automata)])
                if (residual := substitute_location(formula, location)) != FALSE:
                    yield location, residual
                continue
            index = open_indices[len(chosen)]
            for mode in reversed(automata[index].start):
                if (residual := _substitute_mode(formula, index, mode)) != FALSE:
                    pending.append(({**chosen, index: mode}, residual))

    def iter_initial_regions(self, budget: Budget | None = None) -> Iterator[tuple[Location, Polyhedron]]:
        for location, initially in self.iter_initial_locations(budget):
            for region in intersect_formula(
                UNIVERSE, make_and([initially, TIME_IS_ZERO, *self.get_invariant(location)]), budget
            ):
                yield location, region

    def iter_steps(self, location: Location, region: Polyhedron | None = None) -> Iterator[Step]:
        """Yield the steps out of `location`. With a `region`, most steps disabled in it are omitted."""
        for _, participants in self._actions.iter_actions(location):
            yield from self._iter_action_steps(participants, location, region)

    def _iter_action_steps(
        self, participants: Participants, location: Location, region: Polyhedron | None
    ) -> Iterator[Step]:
        choices = []
        for index, jumps in participants.items():
            choices.append([(index, jump) for jump in _filter_jumps(jumps, location, region)])
            if not choices[-1]:
                return
        if region is None or sum(len(indexed_jumps) > 1 for indexed_jumps in choices) < 2:
            yield from product(*choices)
            return
        pending: list[tuple[Step, Polyhedron]] = [((), region)]
        while pending:
            step, allowed = pending.pop()
            if len(step) == len(choices):
                yield step
                continue
            for indexed_jump in reversed(choices[len(step)]):
                constraints = _get_guard_constraints(indexed_jump[1])
                if narrowed := allowed.intersect_with(constraints) if constraints else allowed:
                    pending.append(((*step, indexed_jump), narrowed))

    def compute_delay_image(
        self, location: Location, region: Polyhedron, budget: Budget | None = None
    ) -> list[Polyhedron]:
        """Return the states reachable from `region` by a delay, zero included."""
        return self._apply_delay(location, region, True, budget)

    def compute_delay_preimage(
        self, location: Location, region: Polyhedron, budget: Budget | None = None
    ) -> list[Polyhedron]:
        """Return the states from which a delay, zero included, leads into `region`."""
        return self._apply_delay(location, region, False, budget)

    def _apply_delay(
        self, location: Location, region: Polyhedron, is_forward: bool, budget: Budget | None
    ) -> list[Polyhedron]:
        flow = self.get_flow(location)
        continuous = (
            get_constraint_variables(region.constraints) - self.network.discrete - flow.zero_rate_variables
            if flow
            else set()
        )
        if flow is None or not continuous:
            return [region]
        return flow.compute_image(region, continuous, self.get_invariant(location), is_forward, budget)

    def compute_step_image(
        self,
        location: Location,
        region: Polyhedron,
        step: Step,
        budget: Budget | None = None,
        dead_variables: Collection[str] = (),
    ) -> list[Polyhedron]:
        """Return the image of `region` under `step`, with `dead_variables` projected out."""
        writes = get_written_variables(step)

        def rename_variable(name: str) -> str:
            return to_unprimed(name) if is_primed(name) else to_auxiliary(name) if name in writes else name

        invariant = self.get_invariant(get_target_location(location, step))
        eliminated = {*map(to_auxiliary, writes), *dead_variables}
        guard = make_and(substitute_location(jump.guard, location) for _, jump in step)
        updates = [constraint for _, jump in step for constraint in jump.update]
        images = (
            project_constraints(
                [
                    *(
                        rename_variables(constraint, rename_variable)
                        for constraint in (*guarded_region.constraints, *updates)
                    ),
                    *invariant,
                ],
                eliminated,
                budget,
            )
            for guarded_region in intersect_formula(region, guard, budget)
        )
        return [image for image in images if image]

    def compute_step_preimage(
        self, location: Location, region: Polyhedron, step: Step, budget: Budget | None = None
    ) -> list[Polyhedron]:
        """Return the states of `location` from which `step` leads into `region`, which is in its target."""
        writes = get_written_variables(step)

        target = region.apply_renaming(lambda name: to_primed(name) if name in writes else name)
        invariant = self.get_invariant(location)
        eliminated = set(map(to_primed, writes))
        images = (
            project_constraints(
                [*apply_frame_condition(guarded_region.constraints, writes), *invariant], eliminated, budget
            )
            for guarded_region in intersect_formula(target, get_step_condition(location, step), budget)
        )
        return [image for image in images if image]


def _filter_jumps(jumps: Sequence[Jump], location: Location, region: Polyhedron | None) -> list[Jump]:
    # Many jumps tend to share guard constraints, so each constraint is tested, and cached, separately.
    if region and len(jumps) > _GUARD_FILTER_THRESHOLD:
        jumps = [jump for jump in jumps if not any(map(region.excludes_constraint, _get_guard_constraints(jump)))]
    return [jump for jump in jumps if _is_guard_possible(jump, location)]


def _get_guard_constraints(jump: Jump) -> list[LinearConstraint]:
    return [conjunct for conjunct in get_conjuncts(jump.guard) if isinstance(conjunct, LinearConstraint)]


def _is_guard_possible(jump: Jump, location: Location) -> bool:
    return (
        jump.guard is TRUE
        or isinstance(jump.guard, LinearConstraint)
        or substitute_location(jump.guard, location) != FALSE
    )


def _substitute_mode(formula: Formula, index: int, mode: int) -> Formula:
    def evaluate_mode_test(atom: LinearConstraint | InMode) -> Formula:
        if isinstance(atom, LinearConstraint) or atom.automaton != index:
            return atom
        return TRUE if (mode in atom.modes) == atom.inside else FALSE

    return map_atoms(formula, evaluate_mode_test)
