"""The bounded search and `keeps_running` on seeded random networks, against the interleaving oracle."""

from collections import Counter
from dataclasses import replace

import pytest

from cpsverify.api.query import run_engines
from cpsverify.engines.hybrid.forward.reachability import to_mode_tests
from cpsverify.engines.hybrid.trace.completion import make_equalities
from cpsverify.model.linear import EQ, LE, LT, TRUE, InMode, make_and, make_constraint, make_or
from cpsverify.model.network import TIME
from cpsverify.model.results import Verdict
from cpsverify.model.settings import Settings
from cpsverify.util.budget import Budget
from tests.engines.hybrid.bounded_search import search_bounded
from tests.engines.hybrid.interleaving import InterleavingOracle
from tests.engines.hybrid.random_networks import generate_network

JUMPS = 2


def compare_properties(seed):
    network = generate_network(seed)
    within_bound = InterleavingOracle(network, JUMPS * len(network.automata), JUMPS)
    beyond_bound = InterleavingOracle(network, 7)
    expected = {prop.name: within_bound.is_reachable(prop.bad) for prop in network.properties}
    proved, verdicts = set(), []
    for engine in (None, "paths", "forward"):
        for result in search_bounded(network, JUMPS, Budget(), engine):
            allowed = [Verdict.UNSAFE] if expected[result.name] else [Verdict.SAFE, Verdict.BOUNDED]
            assert result.verdict in allowed, (seed, engine, result.name)
            proved |= {result.name} if result.verdict is Verdict.SAFE else set()
            verdicts.append(result.verdict)
    assert not beyond_bound.is_reachable(make_or(prop.bad for prop in network.properties if prop.name in proved)), seed
    return verdicts


@pytest.mark.parametrize("first", [0, 40])
def test_bounded_search_agrees_with_oracle(first):
    verdict_counts = Counter(verdict for seed in range(first, first + 25) for verdict in compare_properties(seed))
    assert verdict_counts.keys() == {Verdict.SAFE, Verdict.UNSAFE, Verdict.BOUNDED}


def can_time_pass(network, location, values, duration, steps):
    """Whether a short run from the state lasts longer than `duration`, or gets to the horizon."""
    ends = [make_constraint({TIME: -1}, LT, -values[TIME] - duration)]
    ends += [] if network.horizon is None else [make_constraint({TIME: -1}, LE, -network.horizon)]
    start = make_and([*to_mode_tests(location), *make_equalities(values)])
    return InterleavingOracle(network, steps, start=start).is_reachable(make_or(ends))


def iter_boundary_states(network):
    oracle = InterleavingOracle(network, 3)
    for index, automaton in enumerate(network.automata):
        for mode_index, mode in enumerate(automaton.modes):
            for boundary in (
                [TRUE] if mode.urgent else [constraint._replace(relation=EQ) for constraint in mode.invariant]
            ):
                if state := oracle.find_state(make_and([InMode(index, frozenset([mode_index])), boundary])):
                    yield state


def compare_keeps_running(seed):
    network = replace(generate_network(seed, max_automata=2), properties=(), requires_time_progress=True)
    messages = run_engines(network, Settings(), Budget(), 4)
    (result,) = (message for message in messages if not isinstance(message, str))
    if result.verdict is Verdict.SAFE:
        assert all(can_time_pass(network, *state, 0, 6) for state in iter_boundary_states(network)), seed
    elif result.note.startswith("time stops"):
        final_state = result.trace[-1]
        location = tuple(int(final_state.modes[automaton.name][1:]) for automaton in network.automata)
        assert not can_time_pass(network, location, {**final_state.values, TIME: final_state.time}, 1, 5), seed
    return result.verdict, result.engine


def test_keeps_running_agrees_with_oracle():
    outcome_counts = Counter(compare_keeps_running(seed) for seed in range(60))
    assert {
        (Verdict.SAFE, "progress"),
        (Verdict.SAFE, "escapes"),
        (Verdict.BLOCKED, "forward"),
    } <= outcome_counts.keys()
