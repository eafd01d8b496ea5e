"""Differential equations through the readers, `convert`, JSON, plots and reports."""

import json

import pytest
from click.testing import CliRunner

from cpsverify import InputError, Verdict, load, prove, value_range
from cpsverify.cli.main import cli
from cpsverify.lowering.network import instantiate_template
from cpsverify.readers.yaml_model import parse_model
from tests.engines.ode.plants import build_model, get_verdicts
from tests.paths import ROOT

BALL = ROOT / "benchmarks" / "ode_models" / "bouncing_ball.yaml"


def invoke(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)


def load_spaceex(directory, invariant, flow, initially, forbidden):
    parameters = '<param name="x" type="real"/><param name="t" type="real"/>'
    parameters += '<param name="u" type="real" controlled="false"/>'
    parameters += '<param name="k" type="real" dynamics="const"/>'
    location = f"<invariant>t &lt;= 4 &amp; {invariant}</invariant><flow>t' == 1 &amp; {flow}</flow>"
    location = f'<location id="1" name="a">{location}</location>'
    (directory / "m.xml").write_text(f'<sspaceex><component id="m">{parameters}{location}</component></sspaceex>')
    (directory / "m.cfg").write_text(f'system = m\ninitially = "t == 0 & {initially}"\nforbidden = "{forbidden}"\n')
    return load(directory / "m.xml")


@pytest.mark.parametrize(
    ("invariant", "flow", "initially", "holds", "fails", "is_linear"),
    [
        ("1 &lt;= u &lt;= 2", "x' == u", "k == 0", "x > 8", "x >= 8", True),
        ("true", "x' == k + 0*x", "2 <= k <= 2", "x > 8", "x >= 8", True),
        ("1 &lt;= u &lt;= 2", "x' == u - x", "k == 0", "x > 1.98", "x > 1.95", False),
        ("u == 2*x", "x' == k*cos(t)", "1 <= k <= 2", "u > 4.05", "u > 3.95", False),
        ("true", "x' == 1 + x^2/100", "k == 0", "x > 10*tan(0.41)", "x > 10*tan(0.39)", False),
    ],
)
def test_spaceex_flows(tmp_path, invariant, flow, initially, holds, fails, is_linear):
    for forbidden, verdict in ((holds, Verdict.SAFE), (fails, Verdict.UNSAFE)):
        model = load_spaceex(tmp_path, invariant, flow, f"x == 0 & {initially}", forbidden)
        assert model.build_network().is_linear == is_linear
        assert prove(model).verdict is verdict


def test_convert_keeps_the_verdicts(tmp_path):
    source = tmp_path / "plant.yaml"
    source.write_text(
        """
        horizon: 2
        parameters: {limit: 1}
        automata:
          plant:
            variables: [x, y]
            initially: x == 0 and y == 1
            modes: {run: {flow: "x' == pi * min(y, 0.5) and y' == -y^2 / (1 + abs(0 * x))"}}
        properties: {low: {at_horizon: sqrt(x) <= limit}}
        """
    )
    for limit, verdict in ((1.75, Verdict.SAFE), (1.66, Verdict.UNSAFE)):
        assert invoke("convert", source, tmp_path / "a.xml", "--force", "--set", f"limit={limit}").exit_code == 0
        assert invoke("convert", tmp_path / "a.xml", tmp_path / "b.yaml", "--force").exit_code == 0
        assert prove(tmp_path / "a.xml").verdict is prove(tmp_path / "b.yaml")["forbidden"].verdict is verdict


def test_at_horizon_with_constant_rates_is_exact():
    model = build_model("x", "x == 0", "1 <= x' <= 2", far={"at_horizon": "x >= 3"})
    assert instantiate_template(model, horizon=3).is_linear
    assert [prove(model, horizon=horizon).verdict for horizon in (3, 2.999)] == [Verdict.SAFE, Verdict.UNSAFE]
    with pytest.raises(InputError, match="add `horizon`"):
        prove(model)
    with pytest.raises(InputError, match="not linear"):
        value_range(model, "x^2", horizon=3)


def test_pi_is_a_constant_unless_the_model_defines_it():
    model = build_model("x", "x == pi", "x' == 0", above="x > 3.14159265358979", below="x < 3.1415926535898")
    assert prove(model).verdict is Verdict.SAFE
    assert prove(build_model("pi", "pi == 3", "pi' == 0", three="pi == 3")).verdict is Verdict.SAFE


def test_a_receive_is_enabled_by_its_nonlinear_target_invariant():
    text = """
        horizon: 3
        parameters: {start: 1}
        automata:
          sender:
            start: a
            modes: {a: {invariant: time <= 1}, b: {}}
            jumps: [{from: a, to: b, when: time >= 1, send: go}]
          receiver:
            variables: [x]
            start: a
            initially: x == start
            modes: {a: {flow: x' == -x}, b: {flow: x' == -x, invariant: x^2 <= 1}}
            jumps: [{from: a, to: b, receive: go, set: {x: 2 * x}}]
        properties: {received: {at_horizon: receiver.b}}
    """
    assert prove(parse_model(text)).verdict is Verdict.SAFE
    assert get_verdicts(prove(parse_model(text), {"start": 2})) == {"received": "unsafe", "keeps_running": "safe"}


def test_json_and_plots(tmp_path):
    plot, report = tmp_path / "plot.svg", tmp_path / "report.html"
    assert invoke("prove", BALL, "--horizon", 2, "--plot", plot, "--report", report).exit_code == 0
    assert "below: bad &gt;= 10.21" in plot.read_text("utf-8")
    assert "Reachable set" in report.read_text("utf-8")
    outcome = invoke(
        "prove", ROOT / "benchmarks/ode_models/rendezvous.yaml", "--set", "limit=3", "--json", "--plot", plot
    )
    (unsafe,) = [entry for entry in json.loads(outcome.stdout)["properties"] if entry["verdict"] == "unsafe"]
    assert (unsafe["name"], unsafe["enclosed"], outcome.exit_code) == ("slow", True, 1)
    assert "chaser.vx^2 + chaser.vy^2" in plot.read_text("utf-8")
