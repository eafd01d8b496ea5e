"""Covers the initial states of each component with cells, and derives `safe` from their enclosures.

Invariant: the cells of a `Cover` together contain all initial states. A cell inherits what was proved of the
cell that it was split from.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from fractions import Fraction
from math import ceil, inf

from cpsverify.arithmetic.validated import intervals
from cpsverify.arithmetic.validated.intervals import EnclosureError
from cpsverify.kernel.ode.advice import Advisor
from cpsverify.kernel.ode.conditions import UNBOUNDED, Bounds, Case, conjoin_cases, restrict_case, subtract_condition
from cpsverify.kernel.ode.decomposition import Decomposition
from cpsverify.kernel.ode.delays import merge_regions
from cpsverify.kernel.ode.reachability import STUCK, Node, Overlap, Query, Reachability
from cpsverify.kernel.ode.regions import Space
from cpsverify.kernel.ode.state_sets import StateSet
from cpsverify.kernel.ode.systems import HybridSystem, Location
from cpsverify.kernel.ode.tubes import Local, Requirement, Tube, find_joint_overlap, list_components
from cpsverify.model.linear import EQ, LinearConstraint, iter_atoms, to_primed
from cpsverify.model.real_terms import Application, RealTerm, find_variables, to_term
from cpsverify.semantics.slicing import iter_formulas
from cpsverify.util.budget import Budget

_PROPAGATION_ROUNDS = 8


class Status(IntEnum):
    """How much is proved. That of a conjunction is the minimum."""

    OPEN = 0
    BOUNDED = 1
    PROVED = 2


def propagate_bounds(system: HybridSystem, case: Case) -> dict[str, Bounds]:
    """Return the bounds on each state variable that `case` implies, by interval constraint propagation."""
    bounds = {name: case.get(to_term(name), UNBOUNDED) for name in system.variables}
    bounds |= {name: Bounds.from_ends(*interval) for name, interval in system.constants.items()}

    def enclose_variable(name: str) -> Bounds:
        if name in bounds or not isinstance(name, Application):
            return bounds.get(name, UNBOUNDED)
        term = to_term(name)
        try:
            box = [
                intervals.require_finite(*bounds[key].interval) if key in term.variables else (0.0, 0.0)
                for key in system.variables
            ]
            return Bounds.from_ends(*system.get_program([term]).enclose_intervals(box)[0])
        except EnclosureError:
            return Bounds(lower=(0, 0)) if _get_even_root(name) or name.operator == "sqrt" else UNBOUNDED

    def contract_term(term: RealTerm, limits: Bounds) -> None:
        summands = {name: enclose_variable(name).transform_affinely(-weight) for name, weight in term.weights.items()}
        for name, weight in term.weights.items():
            implied = sum(
                [other for key, other in summands.items() if key != name], limits.transform_affinely(1, -term.constant)
            )
            implied = implied.transform_affinely(1 / Fraction(weight)).closure
            if name in system.indices:
                bounds[name] = bounds[name].intersect_bounds(Bounds.from_ends(*implied.interval)) or bounds[name]
            elif isinstance(name, Application) and 0 <= (limit := implied.interval[1]) < inf:
                if name.operator == "sqrt":
                    contract_term(name.operands[0], Bounds.from_ends(0, Fraction(limit) ** 2))
                elif root := _get_even_root(name):
                    limit = intervals.square_root((limit, limit))[1] if root == 2 else limit
                    contract_term(name.operands[0], Bounds.from_ends(-limit, limit))

    for _ in range(_PROPAGATION_ROUNDS):
        before = dict(bounds)
        for term, limits in case.items():
            if term.text not in bounds:
                contract_term(term, limits)
        if bounds == before:
            break
    return {name: bounds[name] for name in system.variables}


def _get_even_root(application: Application) -> int:
    """Return 1 for an absolute value, 2 for a square, and otherwise 0."""
    if application.operator == "^":
        return 2 * (application.operands[1].constant == 2)
    return int(application.operator == "abs")


def _saturate_clocks(system: HybridSystem, query: Query, case: Case) -> Case:
    """Bound each unbounded variable that is only compared with constants, and whose rate cannot bring it back.

    All its values beyond those constants have the same runs, so one of them stands for the rest.
    """
    saturated = {}
    for name in system.variables:
        (low, high), term = case[to_term(name)].interval, to_term(name)
        if high - low < inf or any(
            name in other.variables for other in (*case, *(query.observed or ())) if other != term
        ):
            continue
        flows = [part for automaton in system.automata for mode in automaton.modes for part in mode.flow]
        formulas = [*query.predicates, *[part for automaton in system.automata for part in iter_formulas(automaton)]]
        atoms = [atom for formula in formulas for atom in iter_atoms(formula) if isinstance(atom, LinearConstraint)]
        tests = [atom for atom in atoms if name in find_variables(atom)]
        rates = [part for part in flows if to_primed(name) in find_variables(part)]
        is_only_compared = all(test not in flows and [*dict(test.terms)] == [name] for test in tests)
        has_fixed_rates = all([*dict(rate.terms)] == [to_primed(name)] and rate.relation is EQ for rate in rates)
        if is_only_compared and has_fixed_rates and all(rate.bound >= 0 for rate in rates):
            ends = [Fraction(end) for end in (low, high) if abs(end) < inf] + [Fraction(test.bound) for test in tests]
            limit = Fraction(1 + max([ceil(abs(end)) for end in ends], default=0))
            may_rise = bool(tests) and any(rate.bound for rate in rates)
            saturated[term] = (
                case[term].intersect_bounds(Bounds.from_ends(-inf if may_rise else -limit, limit)) or case[term]
            )
    return saturated


@dataclass(eq=False)
class Cell:
    """The initial states in `location` that satisfy `case`. `completed` has searches that finished, in any order."""

    location: Location
    case: Case
    statuses: dict[int, Status] = field(default_factory=dict)
    completed: list[Reachability] = field(default_factory=list)
    latest: Reachability | None = None


class Cover:
    def __init__(self, system: HybridSystem, query: Query) -> None:
        self.system, self.query = system, query
        self.cells = []
        for location, case in system.list_initial_cases():
            known = {*system.variables, *system.constants}
            case = {term: bounds for term, bounds in case.items() if term.variables <= known}
            inside = conjoin_cases(case, location.invariant or {}) if not query.checks_progress else None
            implied = {to_term(name): bounds for name, bounds in propagate_bounds(system, inside or case).items()}
            case = {**case, **implied}
            self.cells.append(Cell(location, {**case, **_saturate_clocks(system, query, case)}))
        self._tube: Tube | None = None

    def split_cell(self, cell: Cell, variable: str) -> list[Cell]:
        """Bisect `cell` along a bounded `variable`."""
        bounds = cell.case[to_term(variable)]
        middle = Fraction(bounds.lower[0] + bounds.upper[0]) / 2
        halves = [
            replace(cell, case={**cell.case, to_term(variable): half}, statuses=dict(cell.statuses))
            for half in (Bounds(bounds.lower, (middle, 0)), Bounds((middle, 0), bounds.upper))
        ]
        self.cells.remove(cell)
        self.cells += halves
        return halves

    def explore_cell(self, cell: Cell, advisor: Advisor, budget: Budget) -> Reachability:
        """Enclose the runs from `cell`, and record which predicates they avoid."""
        system, location = self.system, cell.location
        search = cell.latest = Reachability(system, self.query, advisor, budget)
        box = [cell.case[to_term(name)].interval for name in system.variables]
        try:
            for name, (low, high) in zip(system.variables, box, strict=True):
                if high - low == inf:
                    raise EnclosureError(f"the initial value of {name} is unbounded")
            space, states = Space(system, location.inputs, advisor), StateSet.from_box(box)
            region = Space(system, (), advisor).intersect_case(states, cell.case)
            if self.query.checks_progress:
                invariant = location.model_invariant
                for case in subtract_condition([{}], [] if invariant is None else [invariant]):
                    restricted = restrict_case(case, cell.case)
                    if restricted is not None and (outside := space.intersect_case(states, restricted)):
                        search.overlaps[STUCK] = Overlap(location, case, outside)
        except EnclosureError as error:
            search.failure = str(error)
            return search
        if region is None or search.explore_from(Node(location, *merge_regions([region]), (0,) * len(location.modes))):
            cell.completed = [*cell.completed[-1:], search]
            self._tube = None
            status = Status.BOUNDED if search.is_truncated else Status.PROVED
            has_progress = self.query.checks_progress and not search.failure
            for index in range(STUCK if has_progress else 0, len(self.query.predicates)):
                if index not in search.overlaps:
                    cell.statuses[index] = max(status, cell.statuses.get(index, status))
        return search

    def get_status(self, predicate: int) -> Status:
        return min([cell.statuses.get(predicate, Status.OPEN) for cell in self.cells], default=Status.PROVED)

    def get_tube(self) -> tuple[Tube, Status] | None:
        """Return the samples of all runs, unless some cell has no complete search."""
        if self.query.observed is None or not all(cell.completed for cell in self.cells):
            return None
        complete = list({cell.completed[-1]: None for cell in self.cells})
        if self._tube is None:
            is_timed = self.system.network.horizon is not None or not any(search.has_cycles for search in complete)
            samples = [sample for search in complete for sample in search.samples]
            self._tube = Tube(samples, len(self.query.observed), is_timed)
        return self._tube, Status.BOUNDED if any(search.is_truncated for search in complete) else Status.PROVED


def create_covers(
    decomposition: Decomposition, checks_progress: bool, max_jumps: int | None, allows_cycles: bool = True
) -> list[Cover]:
    """Return a cover of each component, for the predicates and terms registered so far."""
    return [
        Cover(
            system,
            Query(
                list(predicates),
                None if observed is None else list(observed),
                checks_progress,
                max_jumps,
                allows_cycles,
            ),
        )
        for system, predicates, observed in zip(
            decomposition.systems, decomposition.predicates, decomposition.observed, strict=True
        )
    ]


def check_unreachable(
    covers: Sequence[Cover], requirement: Requirement, depth: int
) -> tuple[Status, tuple[float, float] | None]:
    """Return what is proved and, if the samples of several components leave it open, at which time."""
    if isinstance(requirement, Local):
        return covers[requirement.component].get_status(requirement.predicate), None
    tubes, status = {}, Status.PROVED
    for component in list_components(requirement):
        if (result := covers[component].get_tube()) is None:
            return Status.OPEN, None
        tubes[component], status = result[0], min(status, result[1])
    time = find_joint_overlap(requirement, tubes, depth)
    return Status.OPEN if time else status, time
