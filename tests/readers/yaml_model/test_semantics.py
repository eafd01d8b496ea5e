"""Every rule of the YAML format has the same semantics in `bmc`, `prove` and the monitor."""

from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import pytest

import cpsverify
from cpsverify.analysis.sweep.batch import Batch
from cpsverify.model.template import ParameterDeclaration
from cpsverify.readers.yaml_model import parse_model

MODEL_TEXTS = Path(__file__).with_name("meanings.yaml").read_text().split("---\n")
MODELS = {model.name: model for model in map(parse_model, MODEL_TEXTS)}


def get_expected_verdict(model, name):
    if name == "keeps_running":
        return "blocked" if model.name.startswith("blocked") else "safe"
    return name.partition("_")[0]


@pytest.mark.parametrize("check", ["bmc", "prove"])
@pytest.mark.parametrize("name", MODELS)
def test_offline_verdicts(name, check):
    model = MODELS[name]
    result = getattr(cpsverify, check)(model, properties=() if model.properties else "keeps_running")
    verdicts = {declared_property.name: declared_property.verdict for declared_property in result.properties}
    assert {property_name.partition("[")[0] for property_name in verdicts} == {*model.properties, "keeps_running"}
    assert verdicts == {property_name: get_expected_verdict(model, property_name) for property_name in verdicts}


@pytest.mark.parametrize("name", MODELS)
def test_online_verdicts(name):
    """Batch makes the monitor's decisions in this process. It requires a parameter to vary."""
    model = MODELS[name]
    model = replace(
        model, parameters={**model.parameters, "spare": ParameterDeclaration("spare", model.location, default=0)}
    )
    safe_properties = [property_name for property_name in model.properties if property_name.startswith("safe")]
    cases = {("keeps_running", *safe_properties): get_expected_verdict(model, "keeps_running")}
    cases |= {(property_name,): "unsafe" for property_name in model.properties if property_name not in safe_properties}
    for selected, reason in cases.items():
        (outcome,) = Batch(model, ["spare"], properties=selected).decide_points({"spare": [Fraction(0)]})
        assert outcome.reason == reason, selected


def test_keeps_running_is_checked_regardless_of_property_selection():
    result = cpsverify.bmc(MODELS["blocked_by_a_refused_event"], properties=["safe_elsewhere"])
    assert result.verdict == "blocked"


def test_counterexample_reports_its_approximation_of_an_irrational():
    (point,) = cpsverify.bmc(MODELS["an_irrational_is_one_unknown"])["unsafe_tight"].approximated.values()
    assert abs(point**2 - 2) < 1e-30


def test_zeno_model_is_not_reported_safe():
    model = parse_model("""
    automata:
      p:
        variables: [gap]
        clocks: [t]
        initially: gap == 1
        modes: {m: {invariant: t <= gap}}
        jumps: [{from: m, to: m, when: t >= gap, set: {t: 0, gap: gap / 2}}]
    """)
    assert cpsverify.bmc(model, properties="keeps_running").verdict in ("blocked", "bounded", "unknown")
