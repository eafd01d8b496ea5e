"""Simulates one component with SciPy's LSODA, resolving each nondeterministic choice from a decision vector.

A simulated run proves nothing. It is a plan that `kernel.ode.witnesses` may confirm.
"""

import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property

import numpy as np
from scipy.integrate import odeint

from cpsverify.arithmetic.validated.intervals import EnclosureError
from cpsverify.arithmetic.validated.matrices import Array, Indices
from cpsverify.engines.ode.sampling import get_evaluator
from cpsverify.kernel.ode.conditions import Bounds, Case
from cpsverify.kernel.ode.systems import TIME_TERM, HybridSystem, Location, Modes, Transition
from cpsverify.kernel.ode.witnesses import DelayStep, JumpStep, Start, list_starts
from cpsverify.model.linear import Formula
from cpsverify.model.real_terms import RealTerm
from cpsverify.util.budget import Budget

MAX_JUMPS = 20_000
_ZENO_JUMPS = 40
"""For each automaton: a run ends once this many jumps take almost no time."""
_MIN_SAMPLES, _MAX_SAMPLES, _MAX_CROSSINGS = 48, 4000, 16

type Decide = Callable[[Hashable], float]
"""Returns a value in [-1, 1] for each choice, which the key identifies across runs."""

type Boundary = tuple[RealTerm, Fraction, int]
"""A term reaches a bound, upwards if the sign is positive."""


def measure_margin(values: Array, bounds: Bounds) -> Array:
    """Return the signed distance into `bounds`. Within rounding of an end, the sign says if that end is closed."""
    margin = np.full(values.shape, np.inf)
    for sign, (end, offset) in ((1, bounds.lower), (-1, bounds.upper)):
        if not isinstance(end, float):
            distance, tolerance = (values - float(end)) * sign, 1e-10 * abs(float(end)) + 1e-12
            margin = np.minimum(
                margin, np.where(np.abs(distance) <= tolerance, -tolerance if offset else tolerance, distance)
            )
    margin[np.isnan(margin)] = -np.inf
    return margin


@dataclass
class Stay:
    """The samples of one stay in a location: `points` has rows for the state and then the inputs.

    `boundaries` says at which samples a term reaches a bound. `jump` leaves from the last sample.
    """

    location: Location
    points: Array
    boundaries: dict[int, Boundary] = field(default_factory=dict)
    jump: JumpStep | None = None

    @property
    def times(self) -> Array:
        times: Array = self.points[len(self.location.system.variables) - 1]
        return times

    def list_delays(self, last: int, end_time: Fraction | None = None) -> list[DelayStep]:
        """Return one delay for each stretch of constant inputs, up to sample `last` or else `end_time`."""
        inputs = self.points[len(self.location.system.variables) :, : last + 1]
        changes = np.flatnonzero((inputs[:, 2:] != inputs[:, 1:-1]).any(axis=0)) + 1
        delays = []
        for index in [*changes.tolist(), last][: len(changes) + (last > 0)]:
            boundary = self.boundaries.get(index) or (TIME_TERM, Fraction(f"{self.times[index]:.12g}"), 1)
            if index == last and end_time is not None:
                boundary = TIME_TERM, end_time, 1
            delays.append(DelayStep(list(map(Fraction, inputs[:, index].tolist())), *boundary))
        return delays


@dataclass
class Run:
    """`is_stuck` if the run ends before the end time, with no jump left to take."""

    start: Start
    initial_inputs: list[Fraction]
    stays: list[Stay]
    is_stuck: bool = False

    @cached_property
    def times(self) -> Array:
        return np.concatenate([stay.times for stay in self.stays])

    @cached_property
    def modes(self) -> Array:
        """A row for each automaton, and a column for each sample."""
        modes = np.array([stay.location.modes for stay in self.stays]).reshape(len(self.stays), -1)
        return np.repeat(modes, [len(stay.times) for stay in self.stays], axis=0).T

    @cached_property
    def values(self) -> dict[str, Array]:
        """The samples of each variable, the algebraic ones too."""
        system = self.start.location.system
        states = np.hstack([stay.points[: len(system.variables)] for stay in self.stays])
        values = dict(zip(system.variables, states, strict=True))
        for name in system.algebraic:
            parts = []
            for stay in self.stays:
                try:
                    program = system.get_program([stay.location.algebraic[name]], stay.location.inputs)
                    parts.append(get_evaluator(program)(stay.points)[0])
                except KeyError, EnclosureError:
                    parts.append(np.zeros(len(stay.times)))
            values[name] = np.concatenate(parts)
        return values

    def list_steps(self, sample: int, end_time: Fraction | None = None) -> list[DelayStep | JumpStep]:
        """Return the plan of the run up to the sample with this index, or up to `end_time` just before it."""
        steps: list[DelayStep | JumpStep] = []
        for stay in self.stays:
            if sample < len(stay.times):
                return [*steps, *stay.list_delays(sample, end_time)]
            assert stay.jump
            steps += [*stay.list_delays(len(stay.times) - 1), stay.jump]
            sample -= len(stay.times)
        raise IndexError(f"the run ends {sample} samples too early")


class Simulator:
    """Samples are added where the terms of guards and of `watched` reach their bounds."""

    def __init__(self, system: HybridSystem, watched: Formula | None, max_jumps: int | None, budget: Budget) -> None:
        self.system, self._watched, self._max_jumps, self._budget = system, watched, max_jumps, budget
        self._starts = [
            start for start in list_starts(system) if len(start.parametrization.solutions) == len(system.variables)
        ]
        self._levels: dict[Modes, list[tuple[RealTerm, Fraction]]] = {}

    def _evaluate_terms(self, terms: Sequence[RealTerm], inputs: Sequence[str], points: Array) -> Array:
        return get_evaluator(self.system.get_program(terms, inputs))(points)

    def _measure_case(self, case: Case, inputs: Sequence[str], points: Array) -> Array:
        margin = np.full(points.shape[1], np.inf)
        for values, bounds in zip(self._evaluate_terms(list(case), inputs, points), case.values(), strict=True):
            margin = np.minimum(margin, measure_margin(values, bounds))
        return margin

    def choose_start(self, decide: Decide) -> tuple[Start, list[Fraction], Array] | None:
        """Return an initial state, which may violate the invariant."""
        if not self._starts:
            return None
        start = self._starts[_choose_index(decide, "start", len(self._starts))]
        solutions, names, residual = start.parametrization
        inputs = np.array([decide(("initial", name)) for name in names])
        # A point outside a curved initial set moves towards the center.
        for factor in (1, 0.98, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.3, 0) if residual is not None else ():
            point = np.append(np.zeros(len(solutions)), inputs * factor)[:, None]
            if residual is not None and self._measure_case(residual, names, point)[0] > 0:
                state = self._evaluate_terms([solutions[name] for name in self.system.variables], names, point)[:, 0]
                return start, list(map(Fraction, (inputs * factor).tolist())), state
        return None

    def simulate_run(self, decide: Decide, end_time: float, piece_count: int) -> Run | None:
        """The inputs are constant on each of `piece_count` equal parts of the time up to `end_time`."""
        if (chosen := self.choose_start(decide)) is None:
            return None
        start, initial_inputs, state = chosen
        run, location = Run(start, initial_inputs, []), start.location
        counts, visited = np.zeros(len(location.modes)), [location.modes]
        lag = _ZENO_JUMPS * max(len(counts), 1)
        for number in range(MAX_JUMPS):
            self._budget.charge_work()
            stay = self._integrate_stay(location, state, decide, end_time, piece_count)
            run.stays.append(stay)
            options = self._list_options(stay, decide, number, counts, visited)
            is_finished = stay.times[-1] >= end_time * (1 - 1e-10)
            index = _choose_index(decide, ("jump", number), len(options) + is_finished)
            is_zeno = number >= lag and stay.times[0] - run.stays[-lag].times[0] < 1e-4 * end_time
            if index == len(options) or is_zeno:
                run.is_stuck = not is_finished
                break
            transition, extra_inputs, samples = options[index]
            # The earliest and the latest instant each get a share of the decision's range.
            position = min(max(0.5 + 0.7 * decide(("delay", number)), 0), 1) if len(samples) > 1 else 0
            last = int(samples[round(position * (len(samples) - 1))])
            stay.points = stay.points[:, : last + 1]
            point = np.append(stay.points[:, -1], extra_inputs)
            stay.jump = JumpStep(list(map(Fraction, point[len(state) :].tolist())), transition)
            state = point[: len(state)].copy()
            if transition.reset:
                values = self._evaluate_terms(list(transition.reset.values()), transition.inputs, point[:, None])
                state[[self.system.indices[name] for name in transition.reset]] = values[:, 0]
            location = self.system.get_location(transition.target)
            counts[list(transition.moving)] += 1
            visited = [
                *(visited if stay.times[-1] - stay.times[0] < 1e-9 * end_time else [stay.location.modes]),
                location.modes,
            ]
        return run

    def _list_options(
        self, stay: Stay, decide: Decide, number: int, counts: Array, visited: list[Modes]
    ) -> list[tuple[Transition, Array, Indices]]:
        """Return each enabled transition, with its own inputs and the samples at which it is enabled."""
        options, fallbacks = [], []
        for transition in stay.location.transitions:
            if self._max_jumps is not None and any(counts[index] >= self._max_jumps for index in transition.moving):
                continue
            names = transition.inputs[len(stay.location.inputs) :]
            extra = np.array([decide(("reset", number, name)) for name in names])
            points = np.vstack([stay.points, np.repeat(extra[:, None], len(stay.times), axis=1)])
            is_enabled = np.zeros(len(stay.times), dtype=bool)
            for case in transition.guard:
                is_enabled |= self._measure_case(case, transition.inputs, points) > 0
            if is_enabled[0] and transition.target in visited:
                is_enabled[0] = False
                fallbacks += [(transition, extra, np.arange(1))] * (bool(transition.reset) and len(stay.times) == 1)
            if is_enabled.any():
                options.append((transition, extra, np.flatnonzero(is_enabled)))
        return options or fallbacks

    def _integrate_stay(
        self, location: Location, state: Array, decide: Decide, end_time: float, piece_count: int
    ) -> Stay:
        """Flow until the invariant or `end_time` stops it."""

        def get_inputs(piece: int) -> list[float]:
            return [decide(("input", name, min(piece, piece_count - 1))) for name in location.inputs]

        piece = int(state[-1] / end_time * piece_count + 1e-9) if end_time else 0
        stay = Stay(location, np.append(state, get_inputs(piece))[:, None])
        if location.is_urgent or location.invariant is None:
            return stay
        deadline, boundary = self._find_deadline(location, state, end_time)
        while stay.times[-1] < deadline - 1e-10 * deadline:
            inputs = get_inputs(piece)
            while (
                (piece := piece + 1) < piece_count
                and piece * end_time < deadline * piece_count
                and get_inputs(piece) == inputs
            ):
                pass
            end = min(piece * end_time / piece_count if piece < piece_count else deadline, deadline)
            points, boundaries, has_exit = self._integrate_piece(
                location, np.append(stay.points[: len(state), -1], inputs), end
            )
            offset = len(stay.times) - 1
            stay.boundaries |= {offset + index: crossing for index, crossing in boundaries.items()}
            stay.points = np.hstack([stay.points, points[:, 1:]])
            if has_exit:
                return stay
        if boundary and len(stay.times) > 1:
            stay.boundaries[len(stay.times) - 1] = boundary
        return stay

    def _find_deadline(self, location: Location, state: Array, end_time: float) -> tuple[float, Boundary | None]:
        """Return the earliest time at which a clock reaches its bound in the invariant, and that bound."""
        deadline, boundary = end_time * (1 + 1e-10), None
        for term, bounds in (location.invariant or {}).items():
            rate = location.get_derivative(term)
            if term.text in self.system.indices and rate.constant and not rate.weights:
                sign = 1 if rate.constant > 0 else -1
                end, offset = bounds.upper if sign > 0 else bounds.lower
                time = state[-1] + (float(end) - state[self.system.indices[term.text]]) / float(rate.constant)
                if not offset and time < deadline - 1e-10 * time * bool(boundary):
                    deadline, boundary = time, (term, Fraction(end), sign)
        return min(deadline, end_time), boundary

    def _integrate_piece(self, location: Location, start: Array, end: float) -> tuple[Array, dict[int, Boundary], bool]:
        """Integrate with constant inputs. Return the samples, the boundaries, and whether the run must stop."""
        assert location.invariant is not None
        evaluate, count = get_evaluator(location.constant_input_field.program), len(self.system.variables)
        rates = lambda point, _: evaluate(point)  # noqa: E731
        frequency = np.abs(np.linalg.eigvals(evaluate.estimate_jacobian(start)[1]).imag).max()
        duration = end - start[count - 1]
        required = {**location.invariant, **(location.flow_condition or {})}
        for _ in range(6):
            grid = np.linspace(0, duration, int(min(_MIN_SAMPLES * 4 + 8 * frequency * duration, _MAX_SAMPLES)))
            points = _solve_flow(rates, start, grid)
            is_outside = ~(self._measure_case(required, location.inputs, points) > 0) | ~(np.abs(points) < 1e50).all(
                axis=0
            )
            exit_index = int(is_outside.argmax()) if is_outside.any() else len(grid)
            if exit_index == 0 or exit_index >= _MIN_SAMPLES // 2:
                break
            duration = grid[exit_index] * 1.5
        else:
            exit_index = 0
        if exit_index == 0:
            return start[:, None], {}, True
        points, is_complete = points[:, : exit_index + 1], exit_index == len(grid)
        crossings = self._find_crossings(location, points, lambda point, grid: _solve_flow(rates, point, grid))
        merged = np.column_stack([points[:, :exit_index], *[point for point, _ in crossings]])
        order = np.argsort(merged[count - 1], kind="stable")
        order = order[
            : np.append(~(self._measure_case(required, location.inputs, merged[:, order]) > 0), True).argmax()
        ]
        boundaries = {
            rank: crossings[index - exit_index][1] for rank, index in enumerate(order.tolist()) if index >= exit_index
        }
        return merged[:, order], boundaries, not is_complete or duration < (end - start[count - 1]) * (1 - 1e-9)

    def _get_levels(self, location: Location) -> list[tuple[RealTerm, Fraction]]:
        if location.modes not in self._levels:
            cases = [
                location.invariant or {},
                *[case for transition in location.transitions for case in transition.guard],
            ]
            cases += location.to_condition(self._watched) if self._watched else []
            known = {*self.system.variables, *self.system.constants, *location.inputs}
            levels = {
                (term, Fraction(end)): None
                for case in cases
                for term, bounds in case.items()
                for end, _ in (bounds.lower, bounds.upper)
                if not isinstance(end, float) and term.variables <= known
            }
            self._levels[location.modes] = list(levels)
        return self._levels[location.modes]

    def _find_crossings(
        self, location: Location, points: Array, solve: Callable[[Array, Array], Array]
    ) -> list[tuple[Array, Boundary]]:
        crossings, time = [], points[len(self.system.variables) - 1]
        for term, level in self._get_levels(location):
            tolerance = 1e-10 * abs(float(level)) + 1e-12
            values = self._evaluate_terms([term], location.inputs, points)[0] - float(level)
            is_crossing = (np.abs(values[:-1]) > tolerance) & (values[1:] * np.sign(values[:-1]) <= tolerance)
            for index in np.flatnonzero(is_crossing)[:_MAX_CROSSINGS].tolist():
                pair, ends = points[:, index : index + 2], values[index : index + 2]
                duration = time[index + 1] - time[index]
                for _ in range(3 if location.get_derivative(term).weights else 0):
                    fine = solve(pair[:, 0], np.linspace(0, duration * 1.02, 52))
                    refined = self._evaluate_terms([term], location.inputs, fine)[0] - float(level)
                    if not (after := int((refined * ends[0] <= 0).argmax())):
                        break
                    pair, ends, duration = fine[:, after - 1 : after + 1], refined[after - 1 : after + 1], duration / 50
                point = pair[:, 0] + (pair[:, 1] - pair[:, 0]) * (ends[0] / (ends[0] - ends[1]))
                crossings.append((point, (term, level, 1 if values[index] < 0 else -1)))
        return crossings


def _solve_flow(rates: Callable[[Array, float], Array], start: Array, grid: Array) -> Array:
    """Return a column for each time of `grid`; NaN from where the integrator fails."""
    with warnings.catch_warnings(action="ignore"):
        points, report = odeint(rates, start, grid, rtol=1e-9, atol=1e-12, full_output=True, mxstep=2000)
    if report["message"] != "Integration successful.":
        points[1 + np.append(~(report["tcur"] >= grid[1:]), True).argmax() :] = np.nan
    samples: Array = points.T
    return samples


def _choose_index(decide: Decide, key: Hashable, count: int) -> int:
    return min(int((decide(key) + 1) / 2 * count), count - 1) if count > 1 else 0
