"""A command replaces its own earlier output, and no other file."""

import json
import shutil

import pytest
from click.testing import CliRunner

import cpsverify
from cpsverify.cli.common import verification
from cpsverify.cli.main import cli as root_command
from cpsverify.util.budget import BudgetExceededError
from cpsverify.util.outputs import OutputKind, check_output, is_output
from tests.paths import MODELS

TANK, ABRO = MODELS / "tank.yaml", MODELS / "abro.strl"
SWEEP = ["sweep", TANK, "--over", "delay=1,3", "-j", "1"]
COMMANDS = [
    (["bmc", TANK, "--report"], "a.html", OutputKind.REPORT),
    (["bmc", TANK, "--junit"], "a.xml", OutputKind.JUNIT),
    (["bmc", TANK, "--plot"], "a.png", OutputKind.PICTURE),
    (["bmc", TANK, "--plot"], "a.svg", OutputKind.PICTURE),
    (["prove", TANK, "--certificate"], "a.smt2", OutputKind.CERTIFICATE),
    ([*SWEEP, "-o"], "a.csv", OutputKind.SWEEP),
    ([*SWEEP, "-o"], "a.json", OutputKind.SWEEP),
    (["automaton", ABRO, "-o"], "a.dot", OutputKind.AUTOMATON),
    (["automaton", ABRO, "-o"], "a.json", OutputKind.AUTOMATON),
    (["ltl", "G a", "-o"], "a.hoa", OutputKind.BUCHI),
]


def invoke_command(*arguments):
    return CliRunner().invoke(root_command, list(map(str, arguments)))


@pytest.mark.parametrize(("arguments", "name", "kind"), COMMANDS)
def test_only_the_same_kind_of_output_is_replaced(tmp_path, arguments, name, kind):
    shutil.copy(TANK, path := tmp_path / name)
    refusal = invoke_command(*arguments, path)
    assert (refusal.exit_code, path.read_bytes()) == (2, TANK.read_bytes())
    assert f"is not {kind.description}" in refusal.stderr
    path.write_bytes(b"")
    assert [invoke_command(*arguments, path).exit_code for _ in range(2)] == [0, 0]
    assert [candidate for candidate in OutputKind if is_output(path, candidate)] == [kind]


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_an_input_is_protected_under_any_name(tmp_path, link):
    shutil.copy(TANK, model := tmp_path / "tank.yaml")
    getattr(tmp_path / "tank.xml", link)(model)
    refusal = invoke_command("convert", model, "-o", tmp_path / "tank.xml", "--force")
    assert (refusal.exit_code, model.read_bytes()) == (2, TANK.read_bytes())
    assert "another of this command's files" in refusal.stderr


def test_convert_replaces_only_models_when_forced(tmp_path):
    arguments = "convert", TANK, "-o", tmp_path / "tank.xml", "--force"
    assert [invoke_command(*arguments).exit_code for _ in range(2)] == [0, 0]
    (tmp_path / "tank.cfg").write_text("[site]\nname = pumps\n")
    assert invoke_command(*arguments).exit_code == 2
    assert (tmp_path / "tank.cfg").read_text() == "[site]\nname = pumps\n"


def test_a_timeout_while_reading_leaves_no_stale_report(tmp_path, monkeypatch):
    def time_out(*_, **__):
        raise BudgetExceededError("out of time")

    arguments = "bmc", TANK, "--report", tmp_path / "a.html", "--plot", tmp_path / "a.svg"
    assert invoke_command(*arguments).exit_code == 0
    monkeypatch.setattr(verification, "load", time_out)
    assert invoke_command(*arguments).exit_code == 3
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["test001.in", "coverage.json"])
def test_testgen_keeps_files_that_it_did_not_write(tmp_path, name):
    (path := tmp_path / name).write_text('{"mine": true}\n')
    assert invoke_command("testgen", ABRO, "-o", tmp_path).exit_code == 2
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], '{"mine": true}\n')
    path.unlink()
    assert [invoke_command("testgen", ABRO, "-o", tmp_path).exit_code for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("source", [TANK, MODELS.parent / "tests/daemon/format1.jsonl"], ids=["model", "log"])
def test_proofs_replace_no_other_file(tmp_path, source):
    shutil.copy(source, path := tmp_path / "proofs")
    with pytest.raises(cpsverify.InputError, match="is not a file of saved proofs"):
        cpsverify.Monitor(TANK, proofs=path)
    assert path.read_bytes() == source.read_bytes()


def test_proofs_of_another_model_are_replaced_through_a_link(tmp_path):
    (target := tmp_path / "target").write_text('{"format": 1, "model": "other", "proofs": []}')
    (link := tmp_path / "link").symlink_to(target)
    with cpsverify.Monitor(TANK, proofs=link) as monitor:
        pass
    assert (link.is_symlink(), json.loads(target.read_text())["model"]) == (True, monitor.hash)


def test_a_device_is_accepted_for_several_outputs():
    assert invoke_command("bmc", TANK, "--junit", "/dev/null", "--report", "/dev/null").exit_code == 0


def test_two_outputs_need_two_files(tmp_path):
    with pytest.raises(cpsverify.InputError, match="another of this command's files"):
        check_output(tmp_path / "a", OutputKind.JUNIT, [tmp_path / "." / "a"])
