from dataclasses import replace
from fractions import Fraction
from xml.etree import ElementTree

import pytest
from matplotlib.colors import to_hex
from matplotlib.image import imread

from cpsverify.model.errors import InputError
from cpsverify.report.notation import format_value
from cpsverify.report.plots.closed_loop_plot import plot_bench
from cpsverify.report.plots.figure import GREEN, RED
from cpsverify.report.plots.result_plot import build_trace_plot, plot_result
from cpsverify.report.plots.sweep_plot import plot_sweep
from cpsverify.sim.latency import Latencies
from cpsverify.util.outputs import OutputKind, check_output
from tests.report.sample_results import MARKUP, check_bundled_model, check_counter, make_result_with_markup_names


@pytest.fixture
def svg_path(tmp_path):
    return tmp_path / "picture.svg"


def read_svg_texts(svg_path):
    return [element.text for element in ElementTree.parse(svg_path).iter("{http://www.w3.org/2000/svg}text")]


def test_counterexample_plot_shows_bound_and_modes(svg_path):
    plot_result(*check_bundled_model("tank", delay=2.5), svg_path)
    expected = {
        "tank: in_range is unsafe",
        "bad: tank.level > 12",
        "bound 12; reaches 12.5",
        "on",
        "going_off",
    }
    assert expected <= set(read_svg_texts(svg_path))


def test_two_variable_bound_plots_their_difference():
    result, network = check_bundled_model("platoon", n=2, pos=[100, 50], speed=8, target=8, grip=0.2)
    name, panel = next(iter(build_trace_plot(result["no_collision[2]"], network).panels.items()))
    assert (name, panel.bounds) == ("car[1].x - car[2].x", [("<=", 12)])
    assert panel.values[0] > 49 and panel.values[-1] <= 12


def test_blocked_initial_state_shows_its_note(svg_path):
    plot_result(*check_bundled_model("tank", level0=10.01), svg_path)
    assert any("breaks the invariant" in text for text in read_svg_texts(svg_path))


def test_verdicts_are_plotted_without_counterexample(svg_path):
    plot_result(*check_bundled_model("tank"), svg_path)
    assert {"safe", "in_range", "keeps_running"} <= set(read_svg_texts(svg_path))


def test_timing_diagram_marks_violation_or_loop(tmp_path, svg_path):
    result, system = check_counter(tmp_path)
    plot_result(result, system, svg_path)
    assert {"up", "n", "ok", "10", "violated at instant 2"} <= set(read_svg_texts(svg_path))
    plot_result(replace(result, properties=(replace(result["ok"], loop=1),)), system, svg_path)
    assert "repeats for ever from instant 1" in read_svg_texts(svg_path)


def test_markup_in_names_is_escaped(svg_path):
    plot_result(*make_result_with_markup_names(), svg_path)
    assert f"{MARKUP}: {MARKUP} is unsafe" in read_svg_texts(svg_path)


def test_value_beyond_float_range_is_plotted(svg_path):
    plot_result(*check_bundled_model("tank", level0=-(Fraction(10) ** 390)), svg_path)
    assert "bad: tank.level < 1" in read_svg_texts(svg_path)


def test_sweep_cell_colours_match_verdicts(tmp_path):
    axes = {"delay": [Fraction(2), Fraction(1)], "fixed": [Fraction(7)], "fill": [Fraction(1), Fraction(2)]}
    plot_sweep(axes, ["unsafe", "unsafe", "safe", "unsafe"], path := tmp_path / "sweep.png")
    pixels = imread(path)
    quadrant_colours = [to_hex(pixels[y, x]) for y in (250, 600) for x in (350, 850)]
    assert quadrant_colours == [RED, RED, GREEN, RED]


def test_sweep_projects_out_third_parameter(svg_path):
    values = [Fraction(1), Fraction(2)]
    plot_sweep({"a": values, "b": values, "c": values}, ["safe"] * 3 + ["unsafe"] * 5, svg_path)
    assert {"3 of 8 points are safe", "safe for all", "safe for some", "safe for none"} <= set(read_svg_texts(svg_path))


def test_bench_plot_shows_budget_and_misses(svg_path):
    plot_bench("line", {"broker": Latencies([1, 2, 300], ["safe", "safe", "timeout"], 250)}, svg_path)
    assert {"line: 1 missed deadline", "budget: 250 ms", "100"} <= set(read_svg_texts(svg_path))


@pytest.mark.parametrize(("name", "message"), [("a.jpg", ".png or .svg"), ("no/a.png", "does not exist")])
def test_invalid_plot_path_is_rejected(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        check_output(tmp_path / name, OutputKind.PICTURE)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("25/2", "12.5"),
        ("1/3", "≈0.333333"),
        ("2600", "2600"),
        ("12345678901/3", "≈4115226300.3"),
        ("2597.123456789012", "≈2597.12"),
        ("12.000000000333333333", "≈12.0000000003"),
        ("11.9999999999", "11.9999999999"),
        ("-1e-9", "-1e-9"),
        ("1e400", "1e+400"),
        ("1/301", "≈0.00332226"),
        ("2.000000000000000001", "2.000000000000000001"),
    ],
)
def test_formatted_number_is_exact_or_marked_approximate(value, text):
    assert format_value(Fraction(value)) == text
