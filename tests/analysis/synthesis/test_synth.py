import json
import re
from fractions import Fraction
from itertools import product
from random import Random

import numpy as np
import pytest

from cpsverify import InputError, prove, synthesize
from cpsverify.analysis.synthesis.axes import RegionAxis, declare_axes
from cpsverify.analysis.synthesis.fitting import fit_cubes
from cpsverify.analysis.synthesis.formula import RegionFormula
from cpsverify.readers.yaml_model import parse_model
from cpsverify.util.budget import Budget
from tests.parametric.random_models import generate_model, generate_request
from tests.paths import MODELS

TANK = MODELS / "tank.yaml"

ONE_MODE = """
name: one_mode
horizon: 2
parameters:
  a: {{default: 1, range: [0, 4]}}
  b: {{default: 1, range: [0, 4]}}
  k: {{default: 1, type: int, range: [0, 9]}}
  w: {{default: [1, 2, 3], size: 3, range: [0, 9]}}
automata:
  p:
    variables: [x]
    start: run
    initially: x == {start}
    modes: {{run: {{flow: "x' == {rate}"}}}}
properties:
  low: {{{safe}}}
"""


def make_model(start="0", rate="0", safe="always: p.x <= 2"):
    return parse_model(ONE_MODE.format(start=start, rate=rate, safe=safe))


def evaluate_formula(text, **values):
    """Evaluate in fractions, independently of the formula's own data."""
    exact = re.sub(r"(?<![\w\[])\d+(\.\d+)?", r"Fraction('\g<0>')", text.replace("^", "**"))
    return eval(exact, {"Fraction": Fraction, "true": True, "false": False}, values)


@pytest.mark.parametrize(
    ("name", "over", "params", "expected"),
    [
        ("tank", "delay", {}, "delay <= 2"),
        ("tank", {"delay": (0, 1.5)}, {}, "true"),
        ("tank", "delay=3:4", {}, "false"),
        ("fischer", ["write", "wait"], {"n": 10}, "write <= wait"),
        ("crossing", "delay", {"n": 1, "slow": 30, "fast": 50}, "delay < 9.8"),
    ],
)
def test_known_regions(name, over, params, expected):
    region = synthesize(MODELS / f"{name}.yaml", over, params=params, timeout=600)
    assert (region.safe, region.exact) == (expected, True)


@pytest.mark.parametrize(
    ("model", "over", "expected"),
    [
        ({"rate": "a / b"}, ["a", "b"], {"a <= b", "b > 0"}),
        ({"start": "min(a, b)"}, ["a", "b"], {"a <= 2", "b <= 2"}),
        ({"start": "a", "safe": "never: p.x == 1"}, ["a"], {"a < 1", "a > 1"}),
        ({"start": "3 * k - 6"}, ["k"], {"k <= 8/3"}),
        ({"start": "w[2] - w[1]"}, ["w[2]"], {"w[2] <= 3"}),
        ({"start": "sqrt(a - 1) + 1"}, ["a"], {"a >= 1", "sqrt(a - 1) <= 1"}),
    ],
    ids=["division", "minimum", "hole", "integer", "element", "root"],
)
def test_regions_of_one_mode(model, over, expected):
    region = synthesize(make_model(**model), over, timeout=600)
    assert region.exact and set(re.split(" and | or ", region.safe)) == expected


def test_random_regions_agree_with_prove():
    verdicts = []
    for seed in range(8):
        random = Random(seed)
        template = parse_model(generate_model(random))
        params = {name: value for name, value in generate_request(random, template).items() if name not in "ad"}
        region = synthesize(template, ["a", "d"], params=params, timeout=20)
        for _ in range(3):
            point = {"a": Fraction(random.randint(0, 8), 2), "d": Fraction(random.randint(0, 12), 2)}
            is_safe = prove(template, params | point, timeout=60).verdict == "safe"
            is_inside = evaluate_formula(region.safe, **point)
            assert is_inside == is_safe if region.exact else is_inside <= is_safe, (seed, region.safe, point)
            verdicts += [is_safe] * region.exact
    assert min(verdicts.count(True), verdicts.count(False)) >= 2


def test_inner_region_of_a_differential_equation_is_sound_and_tight():
    # x(2) = b * e^(2a), so the boundary is b = 2 * e^(-2a).
    region = synthesize(make_model(start="b", rate="a * x"), {"a": (0, 1), "b": (0, 3)}, timeout=600)
    points = [(Fraction(a, 40), Fraction(b, 15)) for a in range(41) for b in range(46)]
    inside = {point for point in points if evaluate_formula(region.safe, a=point[0], b=point[1])}
    safe = {(a, b) for a, b in points if b * 2.718281828459045 ** (2 * a) <= 2}
    assert not region.exact and inside <= safe and len(inside) > 0.9 * len(safe)


def test_a_disc_of_safe_cells_is_one_inequality_that_meets_no_other_cell():
    axes = [RegionAxis(name, None, Fraction(0), Fraction(40), False) for name in "ab"]
    cells = [((Fraction(a), Fraction(a + 1)), (Fraction(b), Fraction(b + 1))) for a in range(40) for b in range(40)]
    safe = [cell for cell in cells if all((a - 17) ** 2 + (b - 22) ** 2 < 230 for a, b in product(*cell))]
    others = [*(set(cells) - set(safe))]
    (cube,) = fit_cubes(axes, ((Fraction(0), Fraction(40)),) * 2, safe, others, Budget(0))
    formula, random = RegionFormula([cube], declare_axes(axes)), np.random.default_rng(0)

    def compute_share(selected):
        corners = np.repeat(np.array(selected, dtype=float)[:, :, 0], 40, axis=0)
        points = corners + random.integers(0, 5, corners.shape) / 4
        return formula.evaluate_floats({"a": points[:, 0], "b": points[:, 1]}).mean()

    assert (len(cube), compute_share(others)) == (1, 0) and compute_share(safe) > 0.8


def test_region_is_exact_where_two_boundaries_with_an_irrational_constant_coincide():
    model = make_model(start="b * (a - sqrt(2) * sin(0.6))", rate="max(4 - b, 0) * (a - sqrt(2) * sin(0.6)) / 2")
    region = synthesize(model, ["a", "b"], timeout=600)
    points = {"a": np.array([1.298, 1.299] * 2), "b": np.array([0.0, 0.0, 4.0, 4.0])}
    assert region.exact and region.formula.evaluate_floats(points).tolist() == [True, False] * 2


@pytest.mark.parametrize(
    ("over", "pattern"),
    [
        ("dely", "delay"),
        ("delay=0:11", "range"),
        ("delay=2:1", "swap"),
        ("delay=0:4:5", "NAME=LO:HI"),
        ("delay[1]", "not an array"),
        (["delay", "delay"], "twice"),
        ([], "empty"),
    ],
)
def test_bad_axes_are_refused(over, pattern):
    with pytest.raises(InputError, match=pattern):
        synthesize(TANK, over)


def test_command_writes_json_a_plot_and_a_report(cli, tmp_path):
    plot, report = tmp_path / "region.svg", tmp_path / "region.html"
    result = cli("synth", TANK, "--over", "delay", "fill=1:2", "--json", "--plot", plot, "--report", report)
    document = json.loads(result.stdout)
    assert (document["safe"], document["exact"]) == ("delay * fill <= 2", True)
    assert document["over"] == {"delay": [0, 10], "fill": [1, 2]}
    assert "delay * fill &lt;= 2" in plot.read_text() and "delay * fill &lt;= 2" in report.read_text()


def test_plot_has_a_panel_for_each_slice_of_a_third_parameter(cli, tmp_path):
    cli(
        "synth", TANK, "--over", "delay", "fill=1:2", "drain=1:3.5", "level0", "--plot", plot := tmp_path / "region.svg"
    )
    assert re.findall(r">(?:at )?((?:drain|level0) = [^<]*)<", plot.read_text()) == [
        *(f"drain = {value / 2:g}" for value in range(2, 8)),
        "level0 = 1",
    ]
