"""What all plots share: file formats, colours, and a figure that renders names as literal text."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

lazy from matplotlib import style
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from cpsverify.util.outputs import FilePath, OutputKind, check_output

FIGURE_WIDTH = 10.0
TEXT_COLOUR, GREY, BLUE, GREEN, RED, AMBER = "#1f2933", "#7b8794", "#0072b2", "#009e73", "#c8341f", "#e69f00"
_OUTCOME_COLOURS = {"safe": GREEN, "unsafe": RED, "blocked": AMBER, "bounded": BLUE, "invalid": "#cc79a7"}
_CHARACTERS_PER_INCH, _MARGIN_INCHES = 14, 1
_MAX_MAGNITUDE = Fraction(10) ** 150

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "figure.constrained_layout.h_pad": 0.07,
    "figure.constrained_layout.w_pad": 0.12,
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.formatter.useoffset": False,
    "grid.color": "#e4e7eb",
    "legend.frameon": False,
    "savefig.dpi": 130,
    "svg.fonttype": "none",
    "svg.hashsalt": "cpsverify",
}


@contextmanager
def create_figure(title: str, height: float, width: float = FIGURE_WIDTH) -> Iterator[Figure]:
    """A figure that needs no display and ignores the user's matplotlibrc. Save it inside the block."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure(figsize=(width, height), layout="constrained")
        if title:
            figure.suptitle(
                truncate_label(title, 110), x=0.01, ha="left", fontsize=12, fontweight="bold", color=TEXT_COLOUR
            )
        yield figure


@contextmanager
def create_plot_file(path: FilePath, title: str, height: float) -> Iterator[Figure]:
    """Yield a figure that is saved to `path` when the block ends."""
    check_output(path, OutputKind.PICTURE)
    with create_figure(title, height) as figure:
        yield figure
        figure.savefig(path, metadata={"Date": None})


def estimate_character_capacity(axes: Axes) -> float:
    """Return about how many characters of a band's label fit across `axes`."""
    figure_width = axes.figure.bbox.width / axes.figure.dpi
    return _CHARACTERS_PER_INCH * (figure_width - _MARGIN_INCHES)


def truncate_label(text: str, max_length: int = 32) -> str:
    """Return `text` cut to `max_length`, without the control characters that SVG forbids."""
    truncated = text if len(text) <= max_length else f"{text[: max_length // 2]}…{text[1 - max_length // 2 :]}"
    return "".join(character if character.isprintable() else " " for character in truncated)


def get_outcome_colour(outcome: str) -> str:
    """Return the colour of a verdict or of a decision's reason."""
    return _OUTCOME_COLOURS.get(outcome, GREY)


def clamp_to_float(value: Fraction | int) -> float:
    """Convert `value` to a float, clamping it so that it cannot overflow."""
    return float(max(-_MAX_MAGNITUDE, min(value, _MAX_MAGNITUDE)))
