import json
from pathlib import Path

import pytest

from cpsverify.online import seed_file
from cpsverify.readers.yaml_model import read_model
from cpsverify.util.budget import Budget
from tests.parametric.helpers import InProcessMonitor
from tests.paths import MODELS

DATA = Path(__file__).parent / "data"


def reprove_seeds(monitor, seeds):
    for seed in seeds:
        assert monitor.learner.learn_proof(
            seed.obligation, seed_file.reconstruct_values(monitor.cache, seed), seed.instance, Budget()
        )


def test_format_1_file_loads():
    path, monitor = DATA / "tank-1.proofs", InProcessMonitor(read_model(DATA / "tank.yaml"))
    reprove_seeds(monitor, seed_file.load_seeds(path, json.loads(path.read_text())["model"]))
    params = {"fill": 1, "drain": 1, "level0": 1}
    assert [monitor.decide_from_cache(params | {"delay": delay}).reason for delay in (2, 3)] == ["safe", "unsafe"]


def test_seed_holds_only_the_elements_that_its_proof_read(tmp_path):
    template, n = read_model(MODELS / "trains.yaml"), 300
    pos = [1000.0 * index for index in range(n, 0, -1)]
    params = {"n": n, "pos": pos, "ma": [x + 600 for x in pos], "wind": 0}
    params |= {"speed": [20] * n, "slope": [0] * n, "silence": [0] * n}
    params["ma"][200] -= 500
    first, second, path = InProcessMonitor(template), InProcessMonitor(template), tmp_path / "proofs"
    outcome = first.decide_with_prover(params)
    seed_file.save_seeds(path, "hash", [proof.seed for proof in first.cache])
    assert path.stat().st_size < 3000
    reprove_seeds(second, seed_file.load_seeds(path, "hash"))
    assert second.decide_from_cache(params) == outcome


@pytest.mark.parametrize(
    "content",
    [b"", b"\xff\xfe", b"[]", b'{"format": 2, "model": "m", "proofs": []}', b"[" * 100_000]
    + [b'{"format": 1, "model": "m", "proofs": [%s]}' % entry for entry in (b"1", b'[0, [], [["a", null, "x"]]]')],
    ids=range(7),
)
def test_a_corrupt_file_has_no_proofs(tmp_path, content):
    (path := tmp_path / "proofs").write_bytes(content)
    assert seed_file.load_seeds(path, "m") == ()
