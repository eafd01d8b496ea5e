"""The `check` command and its lints."""

import json

import pytest

from cpsverify.analysis.lint.templates import lint_template
from cpsverify.readers.yaml_model import parse_model, read_model
from tests.paths import MODELS

MODEL_WITH_WARNINGS = """\
parameters: {spare: 1}
automata:
  door:
    variables: [angle]
    start: shut
    modes:
      shut: {invariant: angle <= 90}
      open: {invariant: angle <= 90}
      broken:
    jumps:
      - {from: shut, to: open, event: push}
      - {from: open, to: shut, event: pul}
      - {from: open, to: shut, send: slam}
      - {from: open, to: shut, receive: wind}
  hand:
    modes: {idle: }
    jumps:
      - {from: idle, to: idle, event: push}
properties:
  intact: {never: door.broken}
  one_mode: {never: door.open and door.shut}
  assumed: {always: angle <= 90}
  real: {always: angle <= 80}
"""


def test_each_finding_has_its_code_and_line():
    findings = list(lint_template(parse_model(MODEL_WITH_WARNINGS)))
    assert sorted((finding.location.line, finding.code) for finding in findings) == [
        (1, "unused"),
        (3, "free_start"),
        (9, "unreachable_mode"),
        (11, "refuses"),
        (12, "no_partner"),
        (13, "no_partner"),
        (14, "no_partner"),
        (20, "never_fails"),
        (21, "never_fails"),
        (22, "never_fails"),
    ]
    assert "door refuses the event push in open, broken" in [finding.message for finding in findings]


@pytest.mark.parametrize("path", sorted(MODELS.glob("*.yaml")), ids=lambda path: path.stem)
def test_the_examples_have_no_warning(path):
    assert [finding for finding in lint_template(read_model(path)) if finding.level == "warning"] == []


def test_warnings_fail_only_if_strict(cli, tmp_path):
    (tmp_path / "door.yaml").write_text(MODEL_WITH_WARNINGS)
    lenient, strict = (
        cli("check", "door.yaml", *extra_options, cwd=tmp_path) for extra_options in ([], ["--strict", "--json"])
    )
    assert (lenient.returncode, strict.returncode) == (0, 1)
    assert "door.yaml:9: warning: the mode broken of door is unreachable" in lenient.stdout
    report = json.loads(strict.stdout)
    assert (len(report["warnings"]), len(report["notes"])) == (9, 1)
    assert f"hash: {report['hash']}" in lenient.stdout


def test_check_and_bmc_report_the_same_hash(cli):
    options = [MODELS / "tank.yaml", "--set", "off_mark=9", "--json"]
    assert json.loads(cli("check", *options).stdout)["hash"] == json.loads(cli("bmc", *options).stdout)["hash"]


DISCRETE_MODELS = {
    "a.lus": ("node a(x: bool) returns (y: bool); let y = x; --%PROPERTY true; tel", "never_fails"),
    "a.strl": ("module A: output O; halt end module", "silent_output"),
    "a.smv": ("MODULE main VAR x: boolean; INVARSPEC TRUE", "never_fails"),
}


@pytest.mark.parametrize("name", DISCRETE_MODELS)
def test_discrete_models_are_linted(name, cli, tmp_path):
    text, code = DISCRETE_MODELS[name]
    (tmp_path / name).write_text(text)
    assert code in [
        warning["code"] for warning in json.loads(cli("check", tmp_path / name, "--json").stdout)["warnings"]
    ]
