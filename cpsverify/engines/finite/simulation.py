"""Runs a discrete model on given inputs.

Lustre and Esterel are functions of their inputs. An SMV model is a relation, so each step is a search
for values that agree with those given; where it has a choice, a seeded generator makes it.
"""

import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, pairwise

from cpsverify.engines.finite.explicit.all_sat import ModelEnumerator
from cpsverify.engines.finite.explicit.explicit_space import build_step_constraints
from cpsverify.kernel.offline.discrete_trace import Valuation, get_default_value, to_instant
from cpsverify.model.dependencies import DependencyTracker
from cpsverify.model.results import Instant
from cpsverify.model.system import TransitionSystem
from cpsverify.model.terms import Sort, Term, TermEvaluator, Value, make_next
from cpsverify.util.budget import Budget


class InfeasibleInputError(Exception):
    """No step of the model agrees with the values given for `instant`. `reason` has the cause and a hint."""

    def __init__(self, instant: int, reason: str) -> None:
        super().__init__(instant, reason)
        self.instant, self.reason = instant, reason


@dataclass(slots=True)
class Simulation:
    """`instants` is shorter than the inputs if the program has `terminated` or reached a `dead_end`.

    `dependencies` maps each unspecified value that affects an output to the first instant in which it does.
    """

    instants: list[Instant] = field(default_factory=list)
    terminated: bool = False
    dead_end: bool = False
    dependencies: dict[str, int] = field(default_factory=dict)


def simulate_system(
    system: TransitionSystem, inputs: Iterable[Valuation], budget: Budget | None = None, seed: int = 0
) -> Simulation:
    """An input that an element of `inputs` omits is absent, or 0."""
    if system.is_relational:
        return _RandomSuccessorSampler(system, budget or Budget(), seed).simulate_inputs(inputs)
    return _simulate_deterministic(system, inputs, budget or Budget())


def _simulate_deterministic(system: TransitionSystem, inputs: Iterable[Valuation], budget: Budget) -> Simulation:
    simulation = Simulation()
    termination = system.terminated
    signal_terms = [signal.term for signal in system.signals.values()]
    evaluate = TermEvaluator([system.init, termination, *system.constraints, *system.updates.values(), *signal_terms])
    defaults = {variable: get_default_value(system, variable) for variable in system.variables}
    state = {variable: term.value for variable, term in system.get_initial_values().items()}
    tracker = DependencyTracker(system, [signal.term for signal in system.signals.values() if signal.role == "output"])
    for instant, input_values in enumerate(inputs):
        values = evaluate({**defaults, **state, **input_values})
        if not all(values[term] for term in system.constraints) or not (instant or values[system.init]):
            violated = [f"`{relation.text}`" for relation in system.relations if not values[relation.condition]]
            cause = violated[0] if violated else "an assertion or assumption"
            raise InfeasibleInputError(instant, f"the inputs break {cause}; give others, or pass --ignore-relations")
        simulation.instants.append(to_instant(system, values))
        for dependency in tracker.track_instant(values):
            simulation.dependencies.setdefault(dependency, instant)
        if values[termination]:
            simulation.terminated = True
            break
        state = {variable: values[term] for variable, term in system.updates.items()}
        budget.charge_work(len(values) / 4)
    return simulation


class _RandomSuccessorSampler:
    def __init__(self, model: TransitionSystem, budget: Budget, seed: int) -> None:
        self._model, self._budget, self._random = model, budget, random.Random(seed)
        self._state_variables = set(model.state)
        self._get_enumerator = cache(self._build_enumerator)

    def _build_enumerator(self, is_step: bool, fixed: Sequence[Term]) -> tuple[list[Term], ModelEnumerator]:
        model, fixed_set = self._model, set(fixed)
        variables = [*model.inputs, *map(make_next, model.state)] if is_step else model.state
        constraints = build_step_constraints(model) if is_step else [model.init, *model.constraints]
        free = [variable for variable in variables if variable not in fixed_set]
        return [*fixed, *free], ModelEnumerator(fixed, free, constraints, model.domains, self._budget)

    def _sample_solution(self, is_step: bool, fixed: Mapping[Term, Value]) -> dict[Term, Value] | None:
        variables, enumerator = self._get_enumerator(is_step, tuple(fixed))
        solution = next(enumerator(list(fixed.values()), self._random), None)
        return None if solution is None else dict(zip(variables, solution, strict=True))

    def _sample_initial_state(self, fixed: Valuation) -> dict[Term, Value]:
        state = self._sample_solution(
            False, {variable: fixed[variable] for variable in fixed if variable in self._state_variables}
        )
        if state is None:
            raise InfeasibleInputError(
                0, f"there is no initial state{' with these values' * bool(fixed)}; check init and INIT"
            )
        return state

    def simulate_inputs(self, inputs: Iterable[Valuation]) -> Simulation:
        """Choose each instant's inputs together with the next state, so that a successor exists."""
        model, simulation = self._model, Simulation()
        evaluate = TermEvaluator(signal.term for signal in model.signals.values())
        absent = {variable: False for variable in model.inputs if variable.sort is Sort.BOOL}
        defaults = {variable: get_default_value(model, variable) for variable in model.inputs}
        state: dict[Term, Value] = {}
        for instant, (fixed, next_fixed) in enumerate(pairwise(chain(inputs, [{}]))):
            self._budget.charge_work(len(model.variables))
            state = state if instant else self._sample_initial_state(fixed)
            current_values = {**state, **fixed}
            next_values = {
                make_next(variable): next_fixed[variable]
                for variable in next_fixed
                if variable in self._state_variables
            }
            step = self._sample_solution(True, absent | current_values | next_values)
            if step is None and (step := self._sample_solution(True, current_values | next_values)) is None:
                if self._sample_solution(True, current_values) is not None:
                    raise InfeasibleInputError(
                        instant + 1, "no step leads to these values; change them, or empty the cells"
                    )
                if self._sample_solution(True, state) is not None:
                    raise InfeasibleInputError(instant, "TRANS or INVAR rules out these inputs; give others")
            simulation.instants.append(to_instant(model, evaluate(defaults | current_values | (step or {}))))
            if step is None:
                simulation.dead_end = True
                break
            state = {variable: step[make_next(variable)] for variable in model.state}
        return simulation
