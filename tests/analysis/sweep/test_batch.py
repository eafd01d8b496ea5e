from fractions import Fraction

import numpy as np

from cpsverify.analysis.sweep.batch import Batch
from cpsverify.readers.yaml_model import read_model
from tests.paths import MODELS


def decide_reasons(name, columns, **options):
    batch = Batch(read_model(MODELS / f"{name}.yaml"), list(columns), **options)
    return [outcome.reason for outcome in batch.decide_points(columns)]


def test_grid_matches_closed_form_including_boundary():
    grid = [(Fraction(d, 10), Fraction(f, 10)) for d in range(41) for f in range(1, 51)]
    expected = ["safe" if delay * fill <= 2 and delay <= 2 else "unsafe" for delay, fill in grid]
    delays, fills = zip(*grid, strict=True)
    assert decide_reasons("tank", {"delay": np.array(delays, float), "fill": np.array(fills, float)}) == expected
    assert decide_reasons("tank", {"delay": delays, "fill": fills}) == expected


def test_parameters_that_are_not_live_and_points_out_of_range():
    columns = {"on_mark": np.array([5, 10, 5.0]), "delay": np.array([0, 0, -1.0])}
    assert decide_reasons("tank", columns) == ["safe", "blocked", "invalid"]


def test_axis_over_array_element():
    assert decide_reasons("trains", {"ma[2]": np.array([1850, 1400.0] * 10)}) == ["safe", "unsafe"] * 10


def test_axis_over_instance_count():
    columns = {"n": [Fraction(n) for n in (1, 2, 2, 0)], "write": [Fraction(w) for w in (4, 3, 4, 1)]}
    assert decide_reasons("fischer", columns) == ["safe", "safe", "unsafe", "invalid"]
