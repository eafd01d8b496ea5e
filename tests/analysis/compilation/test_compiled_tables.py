"""Compiled files whose path tables decide what the stored proofs leave open."""

import json
from collections import Counter
from itertools import islice
from math import inf

import pytest
from click.testing import CliRunner

from cpsverify import Monitor, compile_proofs
from cpsverify.analysis.compilation import compiler
from cpsverify.cli.commands import export
from cpsverify.kernel.parametric.obligations import ObligationKind
from cpsverify.online.live_query import build_live_query
from cpsverify.online.proof_file import load_proofs
from cpsverify.parametric.coverage.requests import to_request
from cpsverify.parametric.coverage.sampling import RequestSampler
from cpsverify.parametric.coverage.table_search import TableSearch
from cpsverify.parametric.failures import FailureLog
from cpsverify.parametric.runtime.proof_cache import ProofCache
from cpsverify.readers.yaml_model import parse_model, read_model
from cpsverify.util.budget import Budget
from tests.parametric.helpers import InProcessMonitor
from tests.paths import MODELS

TRAINS = MODELS / "trains.yaml"

# Time stops at `stop`, so the violation at time 2 of any `tank` is real only if `stop` is 2 or more.
STALLING = """
name: stalling
horizon: 4
parameters:
  stop: {default: 5, live: true, range: [1, 5]}
automata:
  tank:
    each: i in 1..2
    variables: [x]
    start: filling
    initially: x == 0
    modes: {filling: {flow: x' == 1}}
  timer:
    clocks: [t]
    start: running
    modes: {running: {invariant: t <= stop}}
properties:
  low: {each: i in 1..2, never: "tank[i].x >= 2"}
"""


def load_trains(path, uses_tables):
    query, model_hash = build_live_query(TRAINS, None, None, ())
    cache, failures = ProofCache(query), FailureLog()
    return cache, load_proofs(path, cache, model_hash, failures, uses_tables), failures


@pytest.fixture(scope="module")
def compiled_trains(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "trains.proofs"
    with pytest.MonkeyPatch.context() as monkeypatch:
        for name, value in {"_TABLED_SHARE": 0, "_LOADING_SECONDS": 0, "_TASK_SECONDS": 0.3}.items():
            monkeypatch.setattr(compiler, name, value)
        return path, compile_proofs(TRAINS, path, timeout=600, jobs=1)


def test_the_trains_are_complete_and_agree_with_the_offline_engines(compiled_trains):
    (path, result), reference, methods = compiled_trains, InProcessMonitor(read_model(TRAINS)), Counter()
    assert result.complete and result.tables
    with Monitor(TRAINS, proofs=path) as monitor:
        for values in islice(RequestSampler(reference.query, seed=7).iter_requests(), 300):
            decision = monitor.check(params := to_request(reference.query, values), 60_000)
            methods[decision.decided_by] += 1
            if decision.decided_by != "proof" and methods[decision.decided_by] <= 2:
                assert (decision.reason, decision.failed) == reference.decide_offline(params)[:2], params
        assert monitor.stats.misses == 0
    assert methods["proof"] and methods["table"] and methods[None]


def test_without_tables_the_file_gives_every_proof_and_is_not_complete(compiled_trains):
    path, result = compiled_trains
    cache, saved, _ = load_trains(path, uses_tables=False)
    assert (len(cache), cache.path_tables, saved.is_complete) == (result.proofs, {}, False)
    assert 0 < saved.coverage < 1


@pytest.mark.parametrize("seed", [[0, [], []], [99, [2], []], [6, [7], []]])
def test_a_corrupt_plan_is_reported_and_the_spare_proofs_are_loaded(compiled_trains, tmp_path, seed):
    path, result = compiled_trains
    document = json.loads(path.read_bytes())
    document["tables"]["seeds"][0] = seed
    (corrupt := tmp_path / "corrupt.proofs").write_text(json.dumps(document))
    cache, saved, failures = load_trains(corrupt, uses_tables=True)
    assert (len(cache), saved.is_complete, failures.rejection_count) == (result.proofs, False, 1)


@pytest.mark.parametrize(("stop", "reason"), [(1.9, "blocked"), (2, "unsafe"), (3, "unsafe"), (4, "unsafe")])
def test_a_violation_in_a_subnetwork_is_confirmed_on_the_network_that_blocks(stop, reason):
    monitor = InProcessMonitor(parse_model(STALLING))
    cache, values = monitor.cache, monitor.read_values({"stop": stop})
    for obligation in cache.obligations:
        search = TableSearch(cache, obligation.index, Budget())
        for instance in cache.enumerators[obligation.index].get_instances(values):
            if obligation.kind in (ObligationKind.DEFINED, ObligationKind.INITIAL_STATES):
                monitor.learner.learn_proof(obligation.index, values, instance, Budget())
                continue
            assert search.cover_sample(values, instance)
            if obligation.kind is ObligationKind.PROPERTY:
                inconclusive = cache.decide_obligations(values, inf).get_inconclusive_verdicts()
                assert search.cover_sample(values, instance, inconclusive)
        for table in search.tables:
            cache.add_table(table)
    outcome, is_final = cache.decide_obligations(values, inf).compute_outcome()
    assert (outcome.reason, is_final) == (reason, True)
    assert outcome[:2] == monitor.decide_offline({"stop": stop})[:2]


def test_export_searches_for_proofs_where_the_file_relies_on_tables(compiled_trains, tmp_path, monkeypatch):
    path, original, searches = compiled_trains[0], compiled_trains[0].read_bytes(), []

    def record_search(*arguments, **options):
        searches.append(options["tables"])
        return compile_proofs(*arguments, **options)

    monkeypatch.setattr(export, "compile_proofs", record_search)
    arguments = [TRAINS, "--proofs", path, "-o", tmp_path, "--timeout", 1, "--max", "n=10"]
    CliRunner().invoke(export.command, list(map(str, arguments)), catch_exceptions=False)
    assert searches == [False] and (tmp_path / "trains_monitor.c").exists() and path.read_bytes() == original
