"""The safe region of a sweep."""

from collections.abc import Mapping, Sequence
from fractions import Fraction

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch
from numpy.typing import NDArray

from cpsverify.report.plots.figure import clamp_to_float, create_plot_file, get_outcome_colour, truncate_label
from cpsverify.util.outputs import FilePath

_PARTIALLY_SAFE = "safe for some"


def plot_sweep(
    axes: Mapping[str, Sequence[Fraction]], verdicts: Sequence[str], path: FilePath, title: str = ""
) -> None:
    """`verdicts` runs through the grid with the last axis fastest.

    The first two parameters that vary are drawn. Each cell then stands for all values of the others.
    """
    varied = [name for name, values in axes.items() if len(values) > 1] or list(axes)[:1]
    x_name, y_names, projected_names = varied[0], varied[1:2], varied[2:]
    codes = {name: code for code, name in enumerate(dict.fromkeys(verdicts))}
    shape = len(axes[x_name]), len(axes[y_names[0]]) if y_names else 1, -1
    grid = np.array([codes[verdict] for verdict in verdicts]).reshape(shape)
    names, cells = _project_grid(grid, codes) if projected_names else (list(codes), grid[:, :, 0])
    colours = ["#a9dcc8" if name == _PARTIALLY_SAFE else get_outcome_colour(name) for name in names]
    safe_count = np.count_nonzero(grid == codes.get("safe", -1))
    heading = f"{title}: " * bool(title) + f"{safe_count:,} of {grid.size:,} points are safe"
    with create_plot_file(path, heading, 6.5 if y_names else 1.9) as figure:
        plot = figure.subplots()
        columns, column_edges = _compute_cell_edges(axes[x_name])
        rows, row_edges = _compute_cell_edges(axes[y_names[0]] if y_names else [Fraction(0)])
        image = cells[np.ix_(columns, rows)].T
        palette = ListedColormap(colours)
        plot.pcolormesh(column_edges, row_edges, image, cmap=palette, vmin=-0.5, vmax=len(names) - 0.5, rasterized=True)
        plot.set_xlabel(truncate_label(x_name))
        if y_names:
            plot.set_ylabel(truncate_label(y_names[0]))
        else:
            plot.set_yticks([])
        if projected_names:
            plot.set_title(f"Each cell covers all values of {truncate_label(', '.join(projected_names), 80)}")
            names = [{"safe": "safe for all", "unsafe": "safe for none"}.get(name, name) for name in names]
        handles = [Patch(color=colours[code], label=names[code]) for code in np.unique(cells)]
        figure.legend(handles=handles, loc="outside right center")


def _project_grid(grid: NDArray[np.int64], codes: Mapping[str, int]) -> tuple[list[str], NDArray[np.int64]]:
    is_safe = grid == codes.get("safe", -1)
    return ["unsafe", _PARTIALLY_SAFE, "safe"], is_safe.any(axis=2).astype(np.int64) + is_safe.all(axis=2)


def _compute_cell_edges(values: Sequence[Fraction]) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Return the indices that sort `values`, and the edges of the cells around them."""
    centres, order = np.unique([clamp_to_float(value) for value in values], return_index=True)
    half_widths = np.diff(centres) / 2 if len(centres) > 1 else np.array([0.5])
    return order, np.concatenate(
        [centres[:1] - half_widths[0], centres[:-1] + half_widths, centres[-1:] + half_widths[-1]]
    )
