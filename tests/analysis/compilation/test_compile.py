import json
import logging
import shutil
from random import Random

import pytest

from cpsverify import InputError, Monitor, compile_proofs
from cpsverify.online import seed_file
from cpsverify.online.live_query import build_live_query
from cpsverify.online.proof_file import load_proofs
from cpsverify.parametric.coverage.gap_solver import GapSolver
from cpsverify.parametric.failures import FailureLog
from cpsverify.parametric.runtime.proof_cache import ProofCache
from cpsverify.parametric.runtime.request_validation import RequestReader
from cpsverify.readers.yaml_model import parse_model
from cpsverify.util.budget import Budget
from tests.paths import MODELS, ROOT

TANK = MODELS / "tank.yaml"
DATA = ROOT / "tests" / "online" / "data"
SAFE = {"fill": 1, "drain": 2, "delay": 2, "level0": 1}

# Sampling cannot find the one unsafe value of `k`, nor the undefined one of `tau`.
NEEDLE = """
name: needle
horizon: 1
parameters:
  k:   {default: 1, live: true, range: [0, 10]}
  tau: {default: 1, live: true, range: [-1, 1]}
derived: {rate: 1 / (tau - 0.3141592)}
automata:
  a:
    variables: [x, y]
    start: run
    initially: x == k and y == 0
    modes: {run: {flow: "x' == 0 and y' == rate"}}
properties:
  misses: {never: a.x == 7.0123456789}
"""


def load_cache(path, model=TANK):
    query, model_hash = build_live_query(model, None, None, ())
    cache, failures = ProofCache(query), FailureLog()
    return cache, load_proofs(path, cache, model_hash, failures), failures


def decide(cache, params):
    outcome, is_final = cache.evaluate_obligations(RequestReader(cache.query).read_values(params)).compute_outcome()
    return outcome.reason if is_final else None


@pytest.fixture(scope="module")
def compiled_tank(tmp_path_factory):
    path = tmp_path_factory.mktemp("compiled") / "tank.proofs"
    assert compile_proofs(TANK, path, timeout=600).complete
    return path


@pytest.fixture
def tank_file(compiled_tank, tmp_path):
    return shutil.copy(compiled_tank, tmp_path / "tank.proofs")


def test_complete_proofs_decide_every_request(compiled_tank):
    (cache, saved, _), random = load_cache(compiled_tank), Random(1)
    assert (saved.is_complete, saved.coverage, saved.seeds) == (True, 1, ())
    for _ in range(2000):
        fill, drain, delay, level0 = (
            random.randint(low, high) / 2 for low, high in [(1, 10), (1, 10), (0, 8), (-4, 26)]
        )
        is_safe = fill * delay <= 2 and drain * delay <= 4 and 1 <= level0 <= 10
        expected = "blocked" if level0 > 10 else "safe" if is_safe else "unsafe"
        assert decide(cache, {"fill": fill, "drain": drain, "delay": delay, "level0": level0}) == expected


def test_solver_finds_the_gap_that_each_removed_proof_leaves(compiled_tank):
    full = load_cache(compiled_tank)[0]
    for removed in full:
        cache = ProofCache(full.query)
        for proof in full:
            if proof is not removed:
                cache.add_proof(proof)
        assert GapSolver(cache, removed.seed.obligation).find_gap(Budget()) is not None
        assert GapSolver(full, removed.seed.obligation).find_gap(Budget()) is None


def test_a_single_unsafe_value_is_found_and_an_undefined_one_is_excluded():
    result = compile_proofs(parse_model(NEEDLE), timeout=600)
    assert result.complete
    assert [decide(result.cache, {"k": k, "tau": 0}) for k in (7.0123456789, 7.012345679)] == ["unsafe", "safe"]


@pytest.mark.parametrize("rate", ["rate", "1 / tau"])
def test_an_undefined_end_of_a_range_is_no_valid_request(rate):
    text = NEEDLE.replace("[-1, 1]", "[0, 1]").replace("1 / (tau - 0.3141592)", "1 / tau" if rate == "rate" else "1")
    result = compile_proofs(parse_model(text.replace("y' == rate", f"y' == {rate}")), timeout=600)
    assert (result.complete, result.coverage, result.uncovered) == (True, 1, ())


def test_an_irrational_coefficient_does_not_prevent_completeness():
    result = compile_proofs(
        parse_model(NEEDLE.replace("x == k", "x == exp(1) * k").replace("== 7.", ">= 7.")), timeout=600
    )
    assert result.complete
    assert [decide(result.cache, {"k": k, "tau": 0}) for k in (2.5796, 2.5798)] == ["safe", "unsafe"]


def test_timeout_gives_an_incomplete_file_with_undecided_requests(tmp_path):
    laser, path = MODELS / "laser.yaml", tmp_path / "laser.proofs"
    result = compile_proofs(laser, path, timeout=0.3)
    cache, saved, _ = load_cache(path, laser)
    assert not result.complete and not saved.is_complete and result.coverage < 1 and len(cache) == result.proofs
    assert result.uncovered and all(decide(cache, params) is None for params in result.uncovered)


def test_monitor_has_no_miss_and_leaves_the_file_unchanged(tank_file):
    content = tank_file.read_bytes()
    with Monitor(TANK, proofs=tank_file) as monitor:
        assert [monitor.check(SAFE | {"delay": delay}).reason for delay in (2, 2.5)] == ["safe", "unsafe"]
        assert (monitor.coverage, monitor.stats.misses) == (1, 0)
    assert tank_file.read_bytes() == content


def test_loaded_proofs_keep_their_certificates_for_the_prover(compiled_tank):
    for proof in load_cache(compiled_tank)[0]:
        certificate = proof.certificate
        proof.prepare_for_cycles()
        assert proof.certificate == certificate


def test_file_of_another_model_is_reported_and_kept(tank_file, caplog):
    content = tank_file.read_bytes()
    cache, saved, _ = load_cache(tank_file, MODELS / "trains.yaml")
    seed_file.save_seeds(tank_file, "another model", [])
    assert not len(cache) and not saved.is_compiled and "another model or other options" in caplog.text
    assert tank_file.read_bytes() == content


def test_compiling_another_model_keeps_the_previous_file(tank_file):
    content = tank_file.read_bytes()
    result = compile_proofs(TANK, tank_file, params={"off_mark": 9}, timeout=0.01)
    assert json.loads(tank_file.read_text())["model"] == result.model
    assert tank_file.with_name("tank.proofs.previous").read_bytes() == content


def test_file_of_a_later_format_is_kept(tank_file):
    tank_file.write_text(content := tank_file.read_text().replace('"format":2', '"format":3'))
    with pytest.raises(InputError, match="later release"):
        compile_proofs(TANK, tank_file)
    assert not load_cache(tank_file)[1].is_compiled and tank_file.read_text() == content


def test_tampered_certificates_give_no_wrong_go_and_are_proved_again(tank_file):
    document = json.loads(tank_file.read_text())
    document["certificates"] = [20 if node == 2 else node for node in document["certificates"]]
    tank_file.write_text(json.dumps(document))
    cache, saved, failures = load_cache(tank_file)
    assert failures.rejection_count and not saved.is_complete and saved.seeds
    assert decide(cache, SAFE | {"delay": 2.5}) != "safe"
    assert compile_proofs(TANK, tank_file, timeout=600).complete and load_cache(tank_file)[1].is_complete


def test_resuming_keeps_every_proof(tank_file):
    seeds = {proof.seed for proof in load_cache(tank_file)[0]}
    assert {proof.seed for proof in compile_proofs(TANK, tank_file, timeout=600).cache} == seeds


def test_command_upgrades_a_format_1_file_and_reads_requests(cli, tmp_path):
    path, requests = shutil.copy(DATA / "tank-1.proofs", tmp_path), tmp_path / "requests.jsonl"
    lines = [SAFE, {"id": "1", "params": SAFE}, {"format": 1, "request": {"id": "2", "params": SAFE}}, {"fill": 1}]
    requests.write_text("\ufeff" + "\r\n\r\n".join(map(json.dumps, lines)))
    result = cli("compile", DATA / "tank.yaml", "-o", path, "--requests", requests, "--json")
    assert (
        json.loads(result.stdout)["complete"]
        and load_cache(tmp_path / "tank-1.proofs", DATA / "tank.yaml")[1].is_complete
    )
    assert "skipped 1 of 4 requests" in result.stderr and "requests.jsonl:7" in result.stderr


def test_bad_inputs_are_refused_before_any_file_changes(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("not proofs")
    with pytest.raises(InputError, match="is not a file of saved proofs"):
        compile_proofs(TANK, notes)
    with pytest.raises(InputError, match=r"notes\.txt:1.*not JSON"):
        compile_proofs(TANK, tmp_path / "new.proofs", requests=notes)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"] and notes.read_text() == "not proofs"


def test_pinned_proofs_are_never_evicted(compiled_tank, monkeypatch):
    monkeypatch.setattr("cpsverify.parametric.runtime.proof_index.MAX_PER_KEY", 1)
    monkeypatch.setattr("cpsverify.parametric.runtime.proof_index.MAX_PER_OBLIGATION", 0)
    cache = load_cache(compiled_tank)[0]
    pinned = set(cache)
    for proof in load_cache(compiled_tank)[0]:
        cache.add_proof(proof)
    assert set(cache) == pinned and len(cache) == len(pinned) > 8


def test_dask_cluster_gives_a_complete_file(caplog):
    distributed = pytest.importorskip("distributed")
    options = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", **options) as cluster:
        assert compile_proofs(TANK, scheduler=cluster.scheduler_address, timeout=600).complete
    assert not [record for record in caplog.records if record.name.startswith("cps") and record.levelno > logging.INFO]
