"""The engine portfolio: agreement between engines, certificates, symmetry and deadlines."""

import json
from collections import Counter
from dataclasses import replace
from fractions import Fraction
from itertools import islice

import psutil
import pytest

import cpsverify
from cpsverify.api.query import run_engines
from cpsverify.engines.hybrid.backward import engine as backward
from cpsverify.engines.hybrid.backward.search import BackwardReachability
from cpsverify.engines.hybrid.backward.symmetry import find_symmetries
from cpsverify.engines.hybrid.backward.transitions import BitmaskTransitions
from cpsverify.engines.hybrid.decomposition import Decomposition
from cpsverify.engines.hybrid.jobs import SECONDS_PER_WORK, JobPlanner
from cpsverify.engines.hybrid.subgoals import Subgoals
from cpsverify.engines.registry import AUTOMATA_STRATEGIES
from cpsverify.engines.scheduler import Failure, Scheduler
from cpsverify.kernel.offline.hybrid_invariant import check_invariant
from cpsverify.kernel.offline.initial_states import has_initial_state
from cpsverify.kernel.offline.proof import ProofChecker
from cpsverify.lowering.network import instantiate_template
from cpsverify.model.errors import InputError
from cpsverify.model.linear import TRUE, make_or
from cpsverify.model.network import Property
from cpsverify.model.results import PropertyResult
from cpsverify.model.settings import Settings
from cpsverify.readers.yaml_model import parse_model, read_model
from cpsverify.util.budget import Budget, BudgetExceededError
from tests.engines.hybrid.interleaving import InterleavingOracle
from tests.engines.hybrid.random_networks import generate_network
from tests.paths import CORPUS, MODELS, read_corpus_rows
from tests.readers.lustre.test_evidence import run_cvc5

# Linear invariants cannot express that n stays even, so `whole` holds but no engine can prove it.
COUNTER = """
name: counter
variables: [n]
initially: n == 0
automata:
  walker:
    start: on
    modes: {on: {}}
    jumps:
      - {from: on, to: on, set: {n: n + 2}}
      - {from: on, to: on, set: {n: n - 2}}
properties:
  whole: {never: n == 1}
  small: {always: n < 5}
"""

ENGINES = {name: engines for name, engines in AUTOMATA_STRATEGIES.items() if name != "auto"}


def load_bundled_network(name, **params):
    return replace(instantiate_template(read_model(MODELS / f"{name}.yaml"), params), requires_time_progress=False)


def parse_network(text):
    return replace(instantiate_template(parse_model(text), {}), requires_time_progress=False)


def prove_by_name(network, budget=None, **settings):
    messages = run_engines(network, Settings(**settings), budget or Budget())
    return {result.name: result for result in messages if isinstance(result, PropertyResult)}


def run_first_round(network, bad, engine):
    checker = ProofChecker(replace(network, properties=(Property("property", bad),)))
    subgoals = Subgoals(Decomposition(checker, None), {"property": bad})
    scheduler = Scheduler(seconds_per_work=SECONDS_PER_WORK)
    JobPlanner(subgoals, AUTOMATA_STRATEGIES[engine], scheduler, Budget()).add_jobs()
    outcomes = list(scheduler.run_sequential(Budget(), until=1))
    assert not any(isinstance(outcome.evidence, Failure) for outcome in outcomes)
    (result,) = subgoals.assemble_results(iter(outcomes))
    return None if result.verdict == "unknown" else result.verdict


@pytest.mark.parametrize("seed", range(12))
def test_engines_agree_with_each_other_and_with_oracle(seed):
    network = generate_network(seed + 20)
    oracle = InterleavingOracle(network, 3)
    for prop in network.properties:
        if oracle.is_reachable(prop.bad):
            assert {run_first_round(network, prop.bad, engine) for engine in ENGINES} - {None} == {"unsafe"}
        else:
            provers = ENGINES.keys() - {"local-time", "paths"}
            assert len({run_first_round(network, prop.bad, engine) for engine in provers} - {None}) == 1


def test_random_networks_are_decided_soundly():
    verdicts = Counter()
    for network in map(generate_network, range(100, 160)):
        if not has_initial_state(network, Budget()):
            continue
        oracle, results = InterleavingOracle(network, 3), prove_by_name(network, certificate=True)
        for prop in network.properties:
            verdicts[results[prop.name].verdict] += 1
            assert results[prop.name].verdict == "unsafe" or not oracle.is_reachable(prop.bad)
    assert verdicts.keys() == {"safe", "unsafe"}


@pytest.mark.corpus
@pytest.mark.parametrize("row", read_corpus_rows("spaceex/expected.csv"), ids=lambda row: row.get("name"))
def test_corpus_verdicts(row):
    assert cpsverify.prove(CORPUS / "spaceex" / row["xml"]).verdict == row["truth"]


@pytest.mark.parametrize(
    ("engine", "model", "params", "verdict"),
    [
        *[(engine, "tank", {}, "safe") for engine in ("backward", "forward", "envelopes", "k-induction", "pdr")],
        *[(engine, "fischer", {"n": 2, "write": 4}, "unsafe") for engine in ("paths", "local-time", "pdr")],
        ("cegar", "laser", {}, "safe"),
        ("cegar", "crossing", {"n": 3, "delay": 10}, "unsafe"),
        ("pairs", "fischer", {"n": 2}, "unknown"),
    ],
)
def test_selected_engine_gives_expected_verdict(engine, model, params, verdict):
    results = prove_by_name(load_bundled_network(model, **params), engine=engine).values()
    assert {result.verdict for result in results} == {verdict}
    assert {result.engine for result in results} == {"" if verdict == "unknown" else engine}


def test_unknown_engine_raises_input_error():
    with pytest.raises(InputError, match="did you mean 'backward'"):
        prove_by_name(load_bundled_network("tank"), engine="backwards")


def test_rejected_certificate_gives_unknown(monkeypatch):
    monkeypatch.setattr(backward.BackwardReachability, "search_backward", lambda *_: TRUE)
    result = prove_by_name(load_bundled_network("tank", delay=Fraction(3)), engine="backward")["in_range"]
    assert result.verdict == "unknown"
    assert "did not check" in result.note


def test_symmetry_reduces_cube_count_and_keeps_invariant_valid():
    network, budget = load_bundled_network("fischer", n=5), Budget()
    bad = make_or(prop.bad for prop in network.properties)
    transitions = BitmaskTransitions(network, bad, budget)
    goals = transitions.layout.to_cubes(bad, budget)
    baseline, symmetric = (
        BackwardReachability(transitions, goals, symmetries=s)
        for s in ((), find_symmetries(transitions, goals, budget))
    )
    for search in (baseline, symmetric):
        check_invariant(network, search.search_backward(budget), bad, budget)
    assert symmetric.cube_count * 10 < baseline.cube_count


def test_symmetries_preserve_asymmetric_goals():
    network, budget = load_bundled_network("fischer", n=3), Budget()
    first, second, _ = (prop.bad for prop in network.properties)
    transitions = BitmaskTransitions(network, make_or([first, second]), budget)
    (swap,) = find_symmetries(transitions, transitions.layout.to_cubes(first, budget), budget)
    assert (swap.names["process[1].t"], swap.names["process[3].t"]) == ("process[2].t", "process[3].t")


@pytest.mark.parametrize("arguments", [["tank.yaml"], ["trains.yaml"], ["tank.yaml", "--engine", "k-induction"]])
def test_cvc5_confirms_the_certificate(cli, tmp_path, arguments):
    assert cli("prove", *arguments, "--certificate", tmp_path / "proof.smt2", cwd=MODELS).returncode == 0
    text = (tmp_path / "proof.smt2").read_text()
    answers = [answer for script in text.split("(reset)") for answer in run_cvc5(script)]
    assert answers == ["unsat"] * text.count("(check-sat)") != []


def test_cvc5_rejects_a_corrupted_certificate():
    text = prove_by_name(load_bundled_network("tank"), certificate=True)["in_range"].certificate
    assert "sat" in run_cvc5(text.replace("12.0", "11.0"))


def test_deadline_keeps_decided_results_and_leaves_no_process():
    initial_children, verdicts = set(psutil.Process().children()), []
    budget = Budget()
    with pytest.raises(BudgetExceededError, match="out of time"):
        for message in run_engines(parse_network(COUNTER), Settings(), budget):
            if isinstance(message, PropertyResult):
                verdicts.append((message.name, message.verdict))
            elif verdicts:
                budget.deadline = 0
    assert verdicts == [("small", "unsafe")]
    assert set(psutil.Process().children()) == initial_children


def test_timeout_gives_unknown(cli, tmp_path):
    (tmp_path / "counter.yaml").write_text(COUNTER)
    process = cli("prove", tmp_path / "counter.yaml", "--property", "whole", "--timeout", "1", "--json")
    assert (process.returncode, json.loads(process.stdout)["verdict"]) == (3, "unknown")


def test_undecidable_subgoal_does_not_starve_others(monkeypatch):
    monkeypatch.setattr("cpsverify.engines.hybrid.jobs.FORK_TIME", 2)  # The period at which subgoals are split off.
    extra_properties = "".join(f"  away{index}: {{never: walker.lost and n == {index}}}\n" for index in range(6))
    text = COUNTER.replace("{on: {}}", "{on: {}, lost: {}}").replace("  small: {always: n < 5}\n", extra_properties)
    messages = run_engines(parse_network(text), Settings(engine="backward"), Budget(60))
    first_results = islice((result for result in messages if isinstance(result, PropertyResult)), 6)
    assert {result.name: result.verdict for result in first_results} == {f"away{index}": "safe" for index in range(6)}
