"""Searches for violating runs by maximizing a margin over the simulator's decisions, and has them confirmed.

The margin of a run is the robustness of the bad condition (Fainekos and Pappas, 2009): positive inside it.
"""

import random
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import cast

import numpy as np
lazy from scipy.optimize import minimize

from cpsverify.arithmetic.validated.evaluation import TermProgram
from cpsverify.arithmetic.validated.intervals import EnclosureError
from cpsverify.arithmetic.validated.matrices import Array
from cpsverify.engines.ode.advisor import LevelAdvisor, WitnessAdvisor
from cpsverify.engines.ode.sampling import PointEvaluator
from cpsverify.engines.ode.simulation import Decide, Run, Simulator, measure_margin
from cpsverify.engines.ode.traces import ConfirmedRun, Counterexample, assemble_trace, read_state
from cpsverify.kernel.ode.decomposition import Decomposition
from cpsverify.kernel.ode.systems import to_constraint
from cpsverify.kernel.ode.witnesses import DelayStep, JumpStep, Witness, check_violation
from cpsverify.model.linear import And, Formula, InMode, LinearConstraint
from cpsverify.model.network import TIME
from cpsverify.model.results import URGENT_START_HINT
from cpsverify.util.budget import Budget

_JOINT_SAMPLES = 600
_STAYS_PER_SIMULATION = 40
"""A run with more stays than this counts as several simulations."""
_MAX_CONFIRMATIONS = 6
_WRONG_MODE = -1e12


@dataclass
class Decisions:
    """A decision vector. A choice that has no value yet takes one from `default`."""

    default: Decide
    values: dict[Hashable, float] = field(default_factory=dict)
    used: dict[Hashable, None] = field(default_factory=dict)

    def for_component(self, component: int) -> Decide:
        def get_decision(key: Hashable) -> float:
            self.used[component, key] = None
            if (component, key) not in self.values:
                self.values[component, key] = self.default((component, key))
            return self.values[component, key]

        return get_decision

    def apply_changes(self, changes: Mapping[Hashable, float]) -> Decisions:
        return Decisions(self.default, {**self.values, **changes})


def generate_decisions(seed: int) -> Iterator[Decisions]:
    """Yield constant vectors, then random ones: mostly vertices, and half of them with constant inputs."""
    for value in (1.0, -1.0, 0.0):
        yield Decisions(lambda _, value=value: value)  # type: ignore[misc]
    generator = random.Random(seed)
    while True:
        yield Decisions(_make_random_default(generator.random(), generator.random() < 0.5, generator.random() < 0.7))


def _make_random_default(seed: float, has_constant_inputs: bool, is_vertex: bool) -> Decide:
    def get_decision(key: Hashable) -> float:
        component, choice = cast("tuple[int, Sequence[object]]", key)
        is_selection = choice == "start" or choice[0] == "jump"
        if has_constant_inputs and choice[0] == "input":
            choice = choice[:2]
        value = random.Random(f"{seed}{component}{choice}").uniform(-1, 1)
        return float(np.sign(value)) if is_vertex and not is_selection else value

    return get_decision


class _SearchEnded(Exception):
    """A violation is confirmed, or the simulations allowed are spent."""


class Falsifier:
    """`max_jumps` bounds the jumps of each automaton of the network."""

    def __init__(self, decomposition: Decomposition, max_jumps: int | None, budget: Budget) -> None:
        self._decomposition, self._max_jumps, self._budget = decomposition, max_jumps, budget
        self._simulators: dict[tuple[int, Formula | None], Simulator] = {}
        self._evaluators: dict[LinearConstraint, tuple[list[str], PointEvaluator]] = {}

    def get_simulator(self, component: int, watched: Formula | None = None) -> Simulator:
        if (component, watched) not in self._simulators:
            system = self._decomposition.systems[component]
            self._simulators[component, watched] = Simulator(system, watched, self._max_jumps, self._budget)
        return self._simulators[component, watched]

    def find_violation(self, bad: Formula, end_time: Fraction, effort: int) -> Counterexample | None:
        """Return the trace of a confirmed run into `bad`. Each step of `effort` doubles the simulations."""
        components = sorted(self._decomposition.find_components(bad)) or [0]
        simulators = [self.get_simulator(index, bad if len(components) == 1 else None) for index in components]
        piece_count, simulation_count, confirmation_count = min(12 * 2**effort, 48), 0, 0
        counterexample = None

        def measure(decisions: Decisions) -> float:
            nonlocal simulation_count, confirmation_count, counterexample
            simulation_count += 1
            if simulation_count > 60 * 2**effort or confirmation_count >= _MAX_CONFIRMATIONS:
                raise _SearchEnded
            runs = {}
            for component, simulator in zip(components, simulators, strict=True):
                run = simulator.simulate_run(decisions.for_component(component), float(end_time), piece_count)
                if run is None:
                    return 2 * _WRONG_MODE
                runs[component] = run
                simulation_count += len(run.stays) // _STAYS_PER_SIMULATION
            margins = self._measure_runs(bad, runs, end_time)
            index = int(margins.argmax())
            if margins[index] > 0:
                confirmation_count += 1
                time = None if len(runs) == 1 else end_time * index / _JOINT_SAMPLES
                if counterexample := self._confirm_violation(bad, runs, index, time):
                    raise _SearchEnded
            return max(float(margins[index]), 2 * _WRONG_MODE)

        try:
            with np.errstate(all="ignore"):
                _maximize_measure(measure, generate_decisions(effort), 8 * 2**effort)
        except _SearchEnded, EnclosureError:
            pass
        return counterexample

    def _measure_runs(self, bad: Formula, runs: Mapping[int, Run], end_time: Fraction) -> Array:
        """Return the margin at each sample of a single run, or at equally spaced times of several."""
        values: dict[str, Array] = {}
        modes: dict[int, Array] = {}
        times = np.linspace(0, float(end_time), _JOINT_SAMPLES + 1)
        is_alive = np.ones(len(times), dtype=bool)
        for run in runs.values():
            indices = run.start.location.system.automaton_indices
            if len(runs) == 1:
                return self._measure_formula(bad, run.values, dict(zip(indices, run.modes, strict=True)))
            values |= {name: np.interp(times, run.times, column) for name, column in run.values.items()}
            samples = np.searchsorted(run.times, times * (1 - 1e-10))
            is_alive &= samples < len(run.times)
            modes |= dict(zip(indices, run.modes[:, np.minimum(samples, len(run.times) - 1)], strict=True))
        return np.where(is_alive, self._measure_formula(bad, values | {TIME: times}, modes), -np.inf)

    def _measure_formula(self, formula: Formula, values: Mapping[str, Array], modes: Mapping[int, Array]) -> Array:
        if isinstance(formula, InMode):
            is_inside = np.isin(modes[formula.automaton], list(formula.modes)) == formula.inside
            return np.where(is_inside, np.inf, _WRONG_MODE)
        if isinstance(formula, LinearConstraint):
            term, bounds = to_constraint(formula)
            scale = Fraction(max([abs(weight) for _, weight in formula.terms], default=1))
            if formula not in self._evaluators:
                constants = self._decomposition.systems[0].constants
                names = sorted({TIME, *term.variables} - constants.keys())
                scaled = (term - term.constant) / scale
                self._evaluators[formula] = names, PointEvaluator(TermProgram([scaled], names, constants))
            names, evaluate = self._evaluators[formula]
            return measure_margin(
                evaluate(np.array([values[name] for name in names]))[0],
                bounds.transform_affinely(1 / scale, -term.constant / scale),
            )
        margins = [self._measure_formula(part, values, modes) for part in formula.operands]
        if isinstance(formula, And):
            return np.minimum.reduce([np.full(len(values[TIME]), np.inf), *margins])
        return np.maximum.reduce([np.full(len(values[TIME]), -np.inf), *margins])

    def _replay_run(self, run: Run, sample: int, end_time: Fraction | None, level: int = 0) -> ConfirmedRun:
        """Raise EnclosureError unless the kernel confirms `run` up to `sample`, or up to `end_time` if given."""
        if end_time is not None:
            sample = int(np.searchsorted(run.times, float(end_time) * (1 - 1e-10)))
            if sample == len(run.times):
                raise EnclosureError("the run ends too early")
        system = run.start.location.system
        witness = Witness(run.start, run.initial_inputs, WitnessAdvisor(system, level), self._budget)
        states = [read_state(witness)]
        for step in run.list_steps(sample, end_time):
            if isinstance(step, JumpStep):
                witness.apply_jump(step)
            else:
                assert isinstance(step, DelayStep)
                witness.apply_delay(step)
            states.append(read_state(witness))
        return ConfirmedRun(run, witness, states)

    def _confirm_violation(
        self, bad: Formula, runs: Mapping[int, Run], sample: int, time: Fraction | None
    ) -> Counterexample | None:
        for level in range(2):
            try:
                deciding = [self._replay_run(run, sample, time, level) for run in runs.values()]
                witnesses = [confirmed.witness for confirmed in deciding]
                if check_violation(bad, witnesses, []):
                    others = self._complete_runs(runs, witnesses[0])
                    if check_violation(bad, witnesses, [confirmed.witness for confirmed in others]):
                        return assemble_trace(self._decomposition.network, deciding, others)
            except EnclosureError:
                continue
        return None

    def _complete_runs(self, runs: Mapping[int, Run], witness: Witness) -> list[ConfirmedRun]:
        """Confirm a run of each component that is not in `runs`, for as long as `witness` lasts."""
        end_time, completed = Fraction(witness.time.upper[0]), []
        for component in range(len(self._decomposition.systems)):
            for attempt, decisions in zip(range(0 if component in runs else 12), generate_decisions(0), strict=False):
                run = self.get_simulator(component).simulate_run(decisions.for_component(component), float(end_time), 1)
                try:
                    if run is None:
                        raise EnclosureError("no initial state was found")
                    completed.append(self._replay_run(run, 0, end_time))
                    break
                except EnclosureError:
                    if attempt == 11:
                        raise
        return completed

    def find_timelock(
        self, component: int, end_time: Fraction, effort: int
    ) -> tuple[str, Counterexample | None] | None:
        """Return the cause and the trace of a confirmed run after which time cannot go on."""
        simulator, confirmation_count = self.get_simulator(component), 0
        for _, decisions in zip(range(8 * 2**effort), generate_decisions(effort), strict=False):
            try:
                with np.errstate(all="ignore"):
                    run = simulator.simulate_run(decisions.for_component(component), float(end_time), 4)
                    if run is None or not run.is_stuck or (confirmation_count := confirmation_count + 1) > 3:
                        continue
                    witness = Witness(run.start, run.initial_inputs, WitnessAdvisor(simulator.system, 0), self._budget)
                    if witness.violates_invariant():
                        modes = simulator.system.describe_location(witness.location.modes)
                        names = ", ".join(f"{name}.{mode}" for name, mode in modes.items())
                        cause = f"`initially` allows a state that breaks the invariant of {names}"
                        return f"{cause}; {URGENT_START_HINT}", None
                    confirmed = self._replay_run(run, len(run.times) - 1, None)
                    if confirmed.witness.is_timelocked(LevelAdvisor(simulator.system, 1)):
                        others = self._complete_runs({component: run}, confirmed.witness)
                        counterexample = assemble_trace(self._decomposition.network, [confirmed], others)
                        time = float(counterexample.trace[-1].time)
                        return (
                            f"time stops: no run goes on from the state at time {time:.6g}",
                            counterexample,
                        )
            except EnclosureError:
                continue
        return None


def _maximize_measure(
    measure: Callable[[Decisions], float], candidates: Iterator[Decisions], sample_count: int
) -> None:
    """Sample, ascend towards the vertex that the gradient points to, and polish; until `measure` raises."""
    while True:
        samples = [
            (measure(decisions), decisions) for _, decisions in zip(range(sample_count), candidates, strict=False)
        ]
        value, best = max(samples, key=lambda sample: sample[0])
        if not best.used:
            return
        is_improving = True
        while is_improving:
            vertex = {}
            trials = []
            for key in best.used:
                step = -0.5 if best.values[key] > 0 else 0.5
                trial = best.apply_changes({key: best.values[key] + step})
                trials.append((measure(trial), trial))
                if abs(trials[-1][0] - value) > 1e-8 * abs(value):
                    vertex[key] = float(np.sign((trials[-1][0] - value) * step))
            trials.append((measure(trial := best.apply_changes(vertex)), trial))
            trial_value, trial = max(trials, key=lambda sample: sample[0])
            if is_improving := trial_value > value + 1e-3 * abs(value):
                value, best = trial_value, trial
        keys = list(best.used)
        if len(keys) <= 12:
            minimize(
                lambda point, best=best, keys=keys: (
                    -measure(best.apply_changes(dict(zip(keys, point.tolist(), strict=True))))
                ),
                [best.values[key] for key in keys],
                method="Nelder-Mead",
                bounds=[(-1, 1)] * len(keys),
                options={
                    "maxfev": 10 * len(keys),
                    "initial_simplex": _build_simplex([best.values[key] for key in keys]),
                },
            )


def _build_simplex(point: list[float]) -> Array:
    center = np.array(point)
    return np.vstack([center, center + np.diag(np.where(center > 0, -0.3, 0.3))])
