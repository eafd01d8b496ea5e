import csv
import json
import os
import pty
import signal
import subprocess
import sys
import tracemalloc
from fractions import Fraction

import psutil
import pytest

from cpsverify.analysis.sweep.grid import read_grid
from cpsverify.analysis.sweep.runner import SweepConfig, sweep_locally, sweep_on_cluster
from cpsverify.model.errors import InputError
from cpsverify.readers.yaml_model import read_model
from cpsverify.report.sweep_table import generate_csv
from tests.paths import MODELS

TANK = MODELS / "tank.yaml"
AXES = ["delay=0:3:61", "fill=0.5:4:43"]


def assert_tank_verdicts(lines, point_count=61 * 43):
    """The tank overflows past 10 + fill * delay > 12, and runs dry past 5 - 2 * delay < 1."""
    rows = list(csv.DictReader(lines))
    assert len({(row["delay"], row["fill"]) for row in rows}) == len(rows) == point_count
    for row in rows:
        delay, fill = Fraction(row["delay"]), Fraction(row["fill"])
        assert row["verdict"] == ("safe" if fill * delay <= 2 and delay <= 2 else "unsafe"), row


def test_csv_and_plot_output(cli, tmp_path):
    completed = cli("sweep", TANK, "--over", *AXES, "--plot", tmp_path / "region.svg")
    assert completed.returncode == 0 and "2,623 points" in completed.stderr
    assert_tank_verdicts(completed.stdout.splitlines())
    assert "<svg" in (tmp_path / "region.svg").read_text()


def test_json_over_a_fixed_parameter_with_a_progress_bar_on_a_terminal(tmp_path):
    master_fd, terminal_fd = pty.openpty()
    axis, path = "off_mark=10:10.000000000000000001:2", tmp_path / "out.json"
    command = [
        sys.executable,
        "-m",
        "cpsverify",
        "sweep",
        TANK,
        "--over",
        axis,
        "--set",
        "drain=1",
        "-o",
        path,
    ]
    subprocess.run(command, stderr=terminal_fd, check=True, env={**os.environ, "TERM": "xterm"})
    assert b"100%" in os.read(master_fd, 10_000)
    os.close(master_fd), os.close(terminal_fd)
    assert json.loads(path.read_text(), parse_float=str)["points"] == [
        {"params": {"off_mark": 10}, "verdict": "safe", "failed": []},
        {"params": {"off_mark": "10.000000000000000001"}, "verdict": "unsafe", "failed": ["in_range"]},
    ]


def test_bad_input_preserves_existing_output(cli, tmp_path):
    (path := tmp_path / "out.csv").write_text(earlier := "delay,verdict,failed,detail\n1,safe,,\n")
    completed = cli("sweep", TANK, "--over", AXES[0], "--set", "drian=1", "-o", path)
    assert completed.returncode == 2 and "drain" in completed.stderr and path.read_text() == earlier


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("delay=0:1:4", ["0", "0.333333333333333", "0.666666666666667", "1"]),
        ("delay = 0.3 : 0.1 : 3", ["0.3", "0.2", "0.1"]),
        ("delay=2:9:1", ["2"]),
        ("level0=1e3,-1/8", ["1000", "-0.125"]),
    ],
)
def test_axis_values(text, values):
    assert read_grid([text], read_model(TANK)).axes[0].texts == values


@pytest.mark.parametrize(
    ("texts", "message_pattern"),
    [
        (["delay=0:4"], "NAME=LO:HI:COUNT"),
        (["delay=0:4:0.1"], "not a step"),
        (["dealy=0:4:5"], "did you mean 'delay'"),
        (["delay=0:11:5"], "out of its range"),
        (["delay=0,5:4:5"], "decimal point"),
        (["delay=1", "delay=2"], "twice"),
        (["delay=0:1:1000", "fill=1:2:1000", "drain=1:2:1000"], "past the limit"),
    ],
)
def test_invalid_grid_is_rejected(texts, message_pattern):
    with pytest.raises(InputError, match=message_pattern):
        read_grid(texts, read_model(TANK))


def run_sweep_and_kill_worker(run_sweep, get_worker_pid, axes=AXES):
    template = read_model(TANK)
    grid = read_grid(axes, template)
    texts = generate_csv(grid, run_sweep(SweepConfig(template, tuple(grid.names), {}, None, (), 60), grid))
    first = next(texts)
    os.kill(get_worker_pid(), signal.SIGKILL)
    assert_tank_verdicts("".join([first, *texts]).splitlines(), grid.size)


def test_a_local_worker_is_killed_midway():
    initial_children = set(psutil.Process().children())
    # More results than a pipe holds, so no worker can have finished.
    axes = ["delay=0:3:301", "fill=0.5:4:201"]
    get_worker_pid = lambda: (set(psutil.Process().children()) - initial_children).pop().pid  # noqa: E731
    run_sweep_and_kill_worker(lambda config, grid: sweep_locally(config, grid, 2), get_worker_pid, axes)


def test_a_dask_worker_is_killed_midway():
    distributed = pytest.importorskip("distributed")
    cluster_options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **cluster_options) as cluster:
        worker_pid = cluster.workers[0].pid
        run_sweep_and_kill_worker(
            lambda config, grid: sweep_on_cluster(config, grid, cluster.scheduler_address), lambda: worker_pid
        )


def test_a_cluster_with_no_workers_is_reported(monkeypatch, caplog):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr("cpsverify.analysis.cluster._MAX_SECONDS_WITHOUT_WORKERS", 1)
    template = read_model(TANK)
    config, grid = SweepConfig(template, ("delay",), {}, None, (), 60), read_grid(["delay=1"], template)
    options = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        distributed.LocalCluster(n_workers=0, host="127.0.0.1", **options) as cluster,
        pytest.raises(InputError, match="no workers"),
    ):
        list(sweep_on_cluster(config, grid, cluster.scheduler_address))
    assert "no workers" in caplog.text


def test_an_oversized_grid_is_refused_before_its_values_are_allocated():
    template = read_model(TANK)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="past the limit"):
            read_grid(["delay=0:1:2000000", "fill=1:2:2000000"], template)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()
