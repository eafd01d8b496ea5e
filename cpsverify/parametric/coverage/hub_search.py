"""Looks for the violations of a large hub, in requests that start in a cube which a stored invariant excludes.

One instance of a property, at random values, mostly fails by a long run of many others, or not at all. The requests
that a plant sends when something is wrong have a few instances in unexpected modes, near the model's guards. The cubes
list those combinations of modes.
"""

from contextlib import suppress
from fractions import Fraction
from time import thread_time
from typing import Any

import numpy as np

from cpsverify.kernel.compositional.arguments import CubeInvariant
from cpsverify.kernel.parametric.obligations import Obligation, ObligationKind, ObligationVerdict
from cpsverify.lowering.symbolic.query import InstanceIndex, ParameterValues, ParametricQuery
from cpsverify.model.errors import InputError
from cpsverify.model.expressions import Constant, Parameter, walk_expression
from cpsverify.model.network import Location
from cpsverify.model.template import AutomatonTemplate
from cpsverify.parametric.coverage.sampling import RequestSampler
from cpsverify.parametric.coverage.search import SearchState
from cpsverify.parametric.search.learner import Learner
from cpsverify.util.budget import Budget

_TIME_SHARE = 4
"""This search gets as much time as this many obligations."""


def _find_guard_span(query: ParametricQuery) -> tuple[float, float]:
    """Return an interval around the numbers that guards and invariants compare with."""
    numbers = [Fraction(1)]
    for automaton in query.template.automata.values():
        for root in (*(mode.invariant for mode in automaton.modes), *(jump.guard for jump in automaton.jumps)):
            for node in walk_expression(root):
                constant = node.value if isinstance(node, Constant) else None
                value = query.fixed.get(node.name) if isinstance(node, Parameter) else constant
                if isinstance(value, Fraction):
                    numbers.append(abs(value))
    largest = float(min(max(numbers), Fraction(10**9)))
    return -largest / 2, 1.3 * largest


class HubSearch:
    """Has the interface of ObligationSearch."""

    def __init__(self, learner: Learner, sampler: RequestSampler) -> None:
        self._learner, self._sampler = learner, sampler
        self._query = learner.cache.query
        self._span = _find_guard_span(self._query)
        self._invariants: dict[Obligation, CubeInvariant] = {}
        self._pending: list[tuple[Obligation, Location]] = []
        self.state = SearchState()

    def run_step(self, budget: Budget) -> None:
        start_time, cache, proof_count = thread_time(), self._learner.cache, len(self._learner.cache)
        if not self._pending:
            self._list_cubes()
        with suppress(InputError, IndexError, ValueError):  # A center may have too few instances for the cube.
            obligation, location = self._pending.pop()
            values, index = self._sample_request(obligation, location)
            status = cache.evaluate_obligations(values)
            instances = np.array(status.open.get(obligation.index, ()), ndmin=2)
            if not status.compute_outcome()[1] and instances.size and (instances == index).all(axis=1).any():
                self._learner.learn_violation(obligation.index, values, index, budget)
        elapsed = (thread_time() - start_time) / _TIME_SHARE
        self.state.seconds += elapsed
        self.state.stalled_seconds = 0.0 if len(cache) != proof_count else self.state.stalled_seconds + elapsed

    def _list_cubes(self) -> None:
        """Queue each location of a cube once, so that those nearest to a bad state come first."""
        cache = self._learner.cache
        for obligation in cache.obligations:
            if obligation.kind is ObligationKind.PROPERTY and obligation not in self._invariants:
                for proof in cache.proof_indexes[obligation.index]:
                    argument = proof.verdict is ObligationVerdict.HOLDS and proof.certificate.argument
                    if isinstance(argument, CubeInvariant):
                        self._invariants.setdefault(obligation, argument)
        cubes = [
            (obligation, cube.location)
            for obligation, invariant in self._invariants.items()
            for cube in invariant.cubes
        ]
        self._pending = list(dict.fromkeys(cubes))[::-1]

    def _sample_request(self, obligation: Obligation, location: Location) -> tuple[ParameterValues, InstanceIndex]:
        """Return a center with random instances in the modes of `location`, and the obligation's instance."""
        query, random = self._query, self._sampler.random
        center, parameters = self._sampler.choose_item(self._sampler.centers), query.template.parameters
        arrays = {name: np.array(center.floats[name], dtype=float) for name in query.open}
        members = [query.template.automata[name] for name in self._invariants[obligation].members]
        hub, family = ([member for member in members if bool(member.index_ranges) is kind] for kind in (False, True))
        size = min(array.size for array in arrays.values() if array.ndim)
        offsets = random.choice(size, (len(location) - len(hub)) // max(len(family), 1), replace=False)
        offsets[: len(obligation.ranges)].sort()
        automata: list[tuple[AutomatonTemplate, Any]] = [
            *((member, ()) for member in hub),
            *((member, offset) for offset in offsets for member in family),
        ]
        for (automaton, offset), mode in zip(automata, location, strict=True):
            if isinstance(start := automaton.start, Parameter) and start.name in arrays:
                choice = parameters[start.name].choices.index(automaton.modes[mode].name)
                arrays[start.name][offset if arrays[start.name].ndim else ()] = choice
        for name, array in arrays.items():
            low, high = parameters[name].low, parameters[name].high
            span = np.clip(self._span, -np.inf if low is None else float(low), np.inf if high is None else float(high))
            if parameters[name].type == "real" and array.ndim:
                array[offsets] = np.clip(random.uniform(span[0], span[1], len(offsets)).round(2), *span)
        floats = {**center.floats, **{name: array.tolist() for name, array in arrays.items()}}
        exact = {name: value for name, value in center.exact.items() if name not in arrays}
        return ParameterValues(floats, exact), tuple((offsets[: len(obligation.ranges)] + 1).tolist())
