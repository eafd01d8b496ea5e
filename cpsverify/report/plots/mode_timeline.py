"""Modes as coloured bands along a time axis, with one row per timeline."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby

from matplotlib.axes import Axes
from matplotlib.patches import Patch

from cpsverify.report.plots.figure import TEXT_COLOUR, estimate_character_capacity, truncate_label

TIMELINE_HEIGHT = 0.3
"""In inches."""

Band = tuple[float, float, str]

_BAND_COLOURS = (
    "#cfe5f5",
    "#fbe3b5",
    "#c6ebd9",
    "#efd2e4",
    "#dcd6f3",
    "#f1eeb0",
    "#d9e2ec",
    "#f8d0c0",
    "#c4ecee",
    "#e3d5c3",
    "#b3c7f0",
    "#d4e8a8",
    "#e9b9c0",
    "#a9d8d0",
)


def compute_bands(times: Sequence[float], names: Sequence[str], end: float) -> list[Band]:
    """Each name lasts from its time until the next name's, and the last until `end`."""
    starts = [next(group) for _, group in groupby(zip(times, names, strict=True), key=lambda pair: pair[1])]
    ends = [time for time, _ in starts[1:]] + [end]
    return [(start, stop, name) for (start, name), stop in zip(starts, ends, strict=True)]


def assign_band_colours(timelines: Mapping[str, Sequence[Band]]) -> dict[str, str]:
    names = dict.fromkeys(name for timeline in timelines.values() for _, _, name in timeline)
    return {name: _BAND_COLOURS[index % len(_BAND_COLOURS)] for index, name in enumerate(names)}


def draw_timelines(axes: Axes, timelines: Mapping[str, Sequence[Band]], colours: Mapping[str, str]) -> None:
    """Set the x limits first. A name that fits in no band goes into the legend if its colour is unique."""
    left, right = axes.get_xlim()
    labelled_names = set()
    for row, timeline in enumerate(timelines.values()):
        spans = [(start, stop - start) for start, stop, _ in timeline]
        axes.broken_barh(spans, (row - 0.42, 0.84), facecolors=[colours[name] for _, _, name in timeline])
        for start, stop, name in timeline:
            if stop == start:
                axes.plot(start, row, "D", color=colours[name], markeredgecolor=TEXT_COLOUR, markersize=5)
            elif (stop - start) / (right - left) * estimate_character_capacity(axes) > len(truncate_label(name)) + 0.5:
                axes.text((start + stop) / 2, row, truncate_label(name), ha="center", va="center", fontsize=8.5)
                labelled_names.add(name)
    names = dict.fromkeys(name for timeline in timelines.values() for _, _, name in timeline)
    colour_counts = Counter(colours[name] for name in names)
    if legend_names := [name for name in names if name not in labelled_names and colour_counts[colours[name]] == 1]:
        handles = [Patch(color=colours[name], label=truncate_label(name, 18)) for name in legend_names]
        axes.legend(handles=handles, loc="lower right", bbox_to_anchor=(1, 1), ncols=6, borderaxespad=0)
    axes.set_yticks(range(len(timelines)), [truncate_label(name) for name in timelines])
    axes.set_ylim(len(timelines) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
