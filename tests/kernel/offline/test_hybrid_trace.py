"""The replay of runs, against corrupted evidence."""

from dataclasses import replace
from fractions import Fraction

import pytest

from cpsverify import load
from cpsverify.engines.hybrid.bmc.path_search import PathSearch
from cpsverify.engines.hybrid.trace.path_encoding import concretize_path
from cpsverify.kernel.errors import CertificateError
from cpsverify.kernel.offline.hybrid_trace import Run, replay_hybrid_run
from cpsverify.lowering.network import instantiate_template
from cpsverify.model.linear import TRUE
from cpsverify.util.budget import Budget
from tests.paths import MODELS


@pytest.fixture(scope="module")
def evidence():
    """A run with delays, joint jumps and a reset, in which the train arrives before the gate closes."""
    network = instantiate_template(load(MODELS / "crossing.yaml"), {"delay": 10, "n": 1})
    bad = network.properties[0].bad
    return network, concretize_path(network, PathSearch(network, bad).find_next_violation(Budget()), bad, Budget()), bad


def replace_state(run, index, **changes):
    states = list(run.states)
    states[index] = replace(states[index], **changes)
    return run._replace(states=tuple(states))


def iter_corrupted_runs(run):
    for index, state in enumerate(run.states):
        yield replace_state(run, index, time=state.time + Fraction(1, 10**20))
        yield replace_state(run, index, values={**state.values, "controller.t": state.values["controller.t"] + 1})
        yield replace_state(run, index, values={**state.values, "train[1].x": state.values["train[1].x"] + 999})
        yield replace_state(run, index, values={"gate.angle": state.values["gate.angle"]})
        yield replace_state(run, index, modes={**state.modes, "gate": "raising"})
    for index, step in enumerate(run.steps):
        for corrupted in [step[:1], step[1:], step + step, ()] if step else [next(filter(None, run.steps))]:
            yield run._replace(steps=(*run.steps[:index], corrupted, *run.steps[index + 1 :]))
    yield Run(run.states[1:], run.steps[1:])
    yield Run(run.states[:-1], run.steps[:-1])
    yield Run(run.states, run.steps[:-1])


def test_every_corrupted_run_is_rejected(evidence):
    network, run, bad = evidence
    replay_hybrid_run(network, run, bad)
    for corrupted in iter_corrupted_runs(run):
        with pytest.raises(CertificateError):
            replay_hybrid_run(network, corrupted, bad)


def test_replay_enforces_horizon_and_urgency(evidence):
    network, run, _ = evidence
    end = run.states[-1].time
    replay_hybrid_run(replace(network, horizon=end), run, TRUE)
    with pytest.raises(CertificateError, match="horizon"):
        replay_hybrid_run(replace(network, horizon=end - Fraction(1, 10**20)), run, TRUE)
    train, *others = network.automata
    urgent_train = replace(train, modes=tuple(replace(mode, urgent=True) for mode in train.modes))
    with pytest.raises(CertificateError, match="flow"):
        replay_hybrid_run(replace(network, automata=(urgent_train, *others)), run, TRUE)
