"""The safe region that `synth` found, drawn by evaluating its formula on a grid."""

import textwrap
from collections.abc import Mapping
from fractions import Fraction

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from numpy.typing import NDArray

from cpsverify.analysis.synthesis.synthesizer import Region
from cpsverify.report.plots.figure import GREEN, GREY, TEXT_COLOUR, clamp_to_float, create_plot_file, truncate_label
from cpsverify.util.outputs import FilePath

_DRAWN_POINTS = (2000, 500, 250)
_SLICE_COLUMNS, _SLICE_COUNT = 3, 6
_LINE_LENGTH, _MAX_LINES = 120, 3


def plot_region(region: Region, path: FilePath) -> None:
    """The first two parameters are drawn, in one panel for each of a few values of the third.

    Any further ones are at their defaults.
    """
    labels, initial = list(region.windows), region.query.encode_initial_values()
    defaults = {label: clamp_to_float(Fraction(initial.get_rational(*_split_label(label)))) for label in labels}
    grids = {label: _space_values(region, label, _DRAWN_POINTS[min(len(labels), 3) - 1]) for label in labels[:2]}
    fixed = {label: defaults[label] for label in labels[3:]}
    slices = [{labels[2]: value} for value in _space_values(region, labels[2], _SLICE_COUNT)] if labels[2:] else [{}]
    lines = textwrap.wrap(region.safe, _LINE_LENGTH, max_lines=_MAX_LINES, placeholder=" …")
    lines += [f"at {truncate_label(_format_values(fixed), _LINE_LENGTH)}"] * bool(fixed)
    height = (6.5 if labels[1:] else 1.9) + 0.2 * len(lines)
    with create_plot_file(path, f"{region.query.template.name}: {region.heading}", height) as figure:
        (body := figure.add_subfigure(figure.add_gridspec()[0])).suptitle(
            "\n".join(lines), x=0.01, ha="left", fontsize=10, color=TEXT_COLOUR
        )
        column_count = min(len(slices), _SLICE_COLUMNS)
        for position, values in enumerate(slices):
            panel = body.add_subplot(-(-len(slices) // column_count), column_count, position + 1)
            _draw_slice(panel, region, grids, fixed | values)
            panel.set_title(_format_values(values))
        handles: list[Patch | Line2D] = [
            Patch(color=GREEN, label="safe"),
            Patch(color=GREY, label="not safe" if region.exact else "not proved safe"),
        ]
        if not labels[2:] and all(_is_default(region, label) for label in labels):
            point = [*defaults.values(), 0.0][:2]
            handles += panel.plot(*point, "o", color="white", mec=TEXT_COLOUR, clip_on=False, label="default")
        figure.legend(handles=handles, loc="outside right center")


def _split_label(label: str) -> tuple[str, int | None]:
    name, _, element = label.removesuffix("]").partition("[")
    return name, int(element) if element else None


def _is_default(region: Region, label: str) -> bool:
    """A default outside the interval has been moved to its end, or is an element that lies off the plot."""
    low, high = region.windows[label]
    return low < region.query.encode_initial_values().get_rational(*_split_label(label)) < high


def _space_values(region: Region, label: str, count: int) -> NDArray[np.float64]:
    low, high = map(clamp_to_float, region.windows[label])
    values = np.linspace(low, high, count)
    is_integer = region.query.template.parameters[_split_label(label)[0]].type == "int"
    return np.unique(values.round() if is_integer else values)


def _format_values(values: Mapping[str, float]) -> str:
    return ", ".join(f"{truncate_label(label)} = {value:g}" for label, value in values.items())


def _draw_slice(
    panel: Axes, region: Region, grids: Mapping[str, NDArray[np.float64]], fixed: Mapping[str, float]
) -> None:
    columns = dict(zip(grids, np.meshgrid(*grids.values()), strict=True))
    is_safe = np.atleast_2d(region.formula.evaluate_floats({**columns, **fixed}))
    edges = [_compute_edges(values) for values in (*grids.values(), np.zeros(1))][:2]
    panel.pcolormesh(*edges, is_safe, cmap=ListedColormap([GREY, GREEN]), vmin=0, vmax=1, rasterized=True)
    for axis, label in zip((panel.xaxis, panel.yaxis), [*grids, ""], strict=False):
        unit = label and region.query.template.parameters[_split_label(label)[0]].unit
        axis.set_label_text(truncate_label(f"{label}, {unit}" if unit else label))
    if len(grids) == 1:
        panel.set_yticks([])


def _compute_edges(centers: NDArray[np.float64]) -> NDArray[np.float64]:
    half_width = (centers[1] - centers[0]) / 2 if len(centers) > 1 else 0.5
    return np.linspace(centers[0] - half_width, centers[-1] + half_width, len(centers) + 1)
