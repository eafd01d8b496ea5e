import pytest

import cpsverify
from cpsverify.analysis.lint.units import lint_units
from tests.paths import MODELS

CAR = """
cycle: 0.1
horizon: 5
parameters:
  speed:    {default: 20, unit: m/s}
  gap:      {default: 60, unit: m}
  reaction: {default: 1, unit: s}
  brake:    {default: 6, unit: m/s^2}
  slope:    {default: 0, unit: rad}
  margin:   0.1
derived:
  stopping: speed^2 / brake
automata:
  car:
    variables: [x, v]
    clocks: [t]
    initially: -margin <= x <= 0 and speed <= v <= speed + margin
    start: reacting
    modes:
      reacting: {flow: x' == v and v' == 9.81 * sin(slope), invariant: t <= reaction}
      braking: {flow: x' == v and v' == -brake, invariant: v >= 0}
    jumps:
      - {from: reacting, to: braking, when: x + stopping >= gap}
properties:
  clear: {always: car.x <= gap}
"""


def get_findings(*replacements):
    text = CAR
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    return list(lint_units(cpsverify.load_text(text, "car.yaml")))


@pytest.mark.parametrize(
    "replacements",
    [
        [],
        [("m/s^2", "N/kg"), ("unit: m/s}", "unit: m s^-1}")],
        [("m/s^2", "m/s²")],
        [("cycle: 0.1", ""), ("unit: s}", "unit: min}"), ("m/s", "m/min")],
        [("unit: m}", "unit: K}"), ("m/s", "C/s")],
        [("unit: m}", "unit: C}"), ("m/s^2", "A/s"), ("m/s", "A")],
        [("unit: rad", "unit: deg"), ("sin(slope)", "sin(slope * pi / 180)")],
    ],
)
def test_consistent_units_have_no_finding(replacements):
    assert get_findings(*replacements) == []


@pytest.mark.parametrize(
    ("old", "new", "name", "line"),
    [
        ("unit: s}", "unit: kg}", "reaction", 20),
        ("unit: s}", "unit: ms}", "reaction", 20),
        ("unit: m/s}", "unit: km/h}", "speed", 21),
        ("m/s^2", "m/s", "brake", 21),
        ("unit: m}", "unit: ft}", "gap", 23),
        ("speed^2 / brake", "speed / brake", "brake", 23),
        ("unit: rad", "unit: deg", "slope", 20),
    ],
)
def test_a_conflict_names_its_parameter_and_line(old, new, name, line):
    finding = get_findings((old, new))[0]
    assert (finding.level, finding.location.line) == ("warning", line) and name in finding.message


@pytest.mark.parametrize("unit", ["car lengths", "m**9**9**9", "10", "(m", "__import__('os')"])
def test_an_unknown_unit_is_a_note(unit):
    findings = get_findings(("unit: m}", f'unit: "{unit}"}}'))
    assert [(finding.code, finding.level) for finding in findings] == [("unknown_unit", "note")]


@pytest.mark.parametrize("path", sorted(MODELS.glob("*.yaml")), ids=lambda path: path.stem)
def test_bundled_models_have_consistent_units(path):
    assert list(lint_units(cpsverify.load(path))) == []
