"""The verification commands, run as subprocesses."""

import json
import os
import pty
import signal
import subprocess
import sys
import time
from xml.etree import ElementTree

import psutil
import pytest

import cpsverify
from tests.paths import MODELS

TANK = MODELS / "tank.yaml"

# No power of 2 above 1 is a power of 3, but no linear invariant proves it.
HARD_MODEL = """
name: hard
variables: [a, b]
initially: a == 1 and b == 1
automata:
  mill:
    start: on
    modes: {on: {}}
    jumps:
      - {from: on, to: on, set: {a: 2 * a}}
      - {from: on, to: on, set: {b: 3 * b}}
properties:
  apart: {never: a == b and a > 1}
"""


@pytest.fixture
def hard_model_path(tmp_path):
    (tmp_path / "hard.yaml").write_text(HARD_MODEL)
    return tmp_path / "hard.yaml"


def test_json_trace_is_exact(cli):
    process = cli("bmc", TANK, "--set", "delay=2.000000000000000001", "--json")
    output = json.loads(process.stdout)
    assert (process.returncode, process.stderr, output["model"], output["verdict"]) == (1, "", "tank", "unsafe")
    violated, time_progress = output["properties"]
    assert violated["trace"][0] == {
        "time": "0",
        "modes": {"tank": "on"},
        "values": {"tank.level": "1", "tank.wait": "0"},
    }
    assert violated["trace"][-1]["values"]["tank.level"].endswith("/" + "1" + "0" * 18)
    assert (time_progress["name"], time_progress["verdict"]) == ("keeps_running", "safe")
    assert "trace" not in time_progress


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        (["bmc", TANK], 0, "tank: safe"),
        (["bmc", TANK, "--jumps", "1"], 3, "tank: bounded"),
        (["prove", TANK, "--set", "level0=11", "--property", "in_range"], 3, "blocked  keeps_running"),
        (["path", TANK, "--path", "tank=on, going_off", "--set", "delay=3"], 1, "tank -> going_off"),
    ],
)
def test_verdicts_and_exit_statuses(cli, arguments, status, text):
    process = cli(*arguments)
    assert (process.returncode, process.stderr) == (status, "")
    assert text in process.stdout
    assert "\x1b" not in process.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tank.yaml"], "tank.yaml: cannot be read"),
        (["README.md"], "names no language"),
        ([TANK, "--never", "X"], "--never does not apply"),
        ([TANK, "--horizon", "1,5"], "decimal point"),
        ([TANK, "--timeout", "nan"], "not a finite number"),
        ([TANK, "--engine", "path"], "did you mean 'paths'"),
        ([TANK, "--junit", TANK], "would overwrite"),
        ([TANK, "--report", "no/such/directory.html"], "directory does not exist"),
    ],
)
def test_bad_input_exits_with_status_2(cli, arguments, message):
    process = cli("bmc", *arguments)
    assert (process.returncode, process.stdout) == (2, "")
    assert message in process.stderr


def test_junit_passes_only_safe(cli, tmp_path):
    cli("bmc", TANK, "--set", "delay=3", "--junit", tmp_path / "out.xml")
    suite = ElementTree.parse(tmp_path / "out.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["2", "1", "0"]
    assert "going_off" in suite.find("testcase[@name='in_range']/failure").text


def test_timeout_keeps_partial_results(hard_model_path):
    result = cpsverify.prove(cpsverify.load(hard_model_path), timeout=3)
    assert [(property_result.verdict, property_result.note) for property_result in result.properties] == [
        ("unknown", "out of time"),
        ("safe", ""),
    ]


def test_memory_limit_gives_unknown(cli, hard_model_path):
    process = cli("prove", hard_model_path, "--memory", 1, "--json")
    assert process.returncode == 3
    assert json.loads(process.stdout)["properties"][0]["note"] == "out of memory"


def test_sigint_gives_unknown_and_terminates_children(hard_model_path):
    command = [sys.executable, "-m", "cpsverify", "prove", hard_model_path, "--json"]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        while len(children := process.children(recursive=True)) < min(2, os.cpu_count()):
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        output = json.loads(process.communicate()[0])
    assert (process.returncode, output["properties"][0]["note"]) == (3, "interrupted")
    _, alive = psutil.wait_procs(children, 2)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)


@pytest.mark.parametrize(("no_color", "is_coloured"), [("", True), ("1", False)])
def test_terminal_colour_respects_no_color(no_color, is_coloured):
    reader, terminal = pty.openpty()
    command = [sys.executable, "-m", "cpsverify", "bmc", TANK]
    subprocess.run(command, stdout=terminal, env=os.environ | {"NO_COLOR": no_color}, check=True)
    assert (b"\x1b[" in os.read(reader, 4096)) == is_coloured
    os.close(reader)
    os.close(terminal)


def test_broken_pipe_exits_silently():
    command = [sys.executable, "-m", "cpsverify", "bmc", TANK]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_version_and_completion(cli, monkeypatch):
    assert cli("--version").stdout == f"cpsverify {cpsverify.__version__}\n"
    for name, value in {
        "_CPSVERIFY_COMPLETE": "bash_complete",
        "COMP_WORDS": "cpsverify bmc --ju",
        "COMP_CWORD": "2",
    }.items():
        monkeypatch.setenv(name, value)
    assert cli().stdout.split() == ["plain,--jumps", "plain,--junit"]


def test_examples_command_keeps_modified_files(cli, tmp_path):
    assert cli("examples", tmp_path).returncode == 0
    copy = tmp_path / "models" / "tank.yaml"
    assert copy.read_bytes() == TANK.read_bytes()
    copy.write_text("mine")
    assert (cli("examples", tmp_path).returncode, copy.read_text()) == (2, "mine")
