"""A run of a discrete controller as a timing diagram: Booleans as waves, other values as buses."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cpsverify.model.results import Instant, PropertyResult, Verdict
from cpsverify.model.system import TransitionSystem
from cpsverify.report.notation import format_value
from cpsverify.report.plots.figure import (
    AMBER,
    BLUE,
    GREEN,
    GREY,
    RED,
    TEXT_COLOUR,
    estimate_character_capacity,
    truncate_label,
)
from cpsverify.report.plots.mode_timeline import compute_bands

MAX_SIGNALS = 30
MAX_INSTANTS = 100
_ROLE_COLOURS = {"input": BLUE, "output": GREEN, "local": GREY}


class TimingPlot:
    """Draws the last `MAX_INSTANTS` of up to `MAX_SIGNALS` signals: inputs and outputs, then changing ones."""

    def __init__(self, result: PropertyResult, instants: Sequence[Instant], system: TransitionSystem) -> None:
        self.result = result
        self.positions = [float(index) for index in range(len(instants))]
        self.first_index = max(0, len(instants) - MAX_INSTANTS)
        self.instants = instants[self.first_index :]
        names = dict.fromkeys(name for instant in self.instants for name in instant.values)
        self.roles = {name: system.signals[name].role if name in system.signals else "local" for name in names}
        selected = set(sorted(names, key=self._rank_signal)[:MAX_SIGNALS])
        role_order = list(_ROLE_COLOURS)
        self.signals = sorted(
            [name for name in names if name in selected], key=lambda name: role_order.index(self.roles[name])
        )

    @property
    def height(self) -> float:
        return 1.5 + 0.34 * len(self.signals)

    def _rank_signal(self, name: str) -> tuple[bool, bool, bool]:
        is_constant = len({instant.values.get(name) for instant in self.instants}) == 1
        return name != self.result.name, self.roles[name] == "local", is_constant

    def draw_figure(self, figure: Figure) -> None:
        axes = figure.subplots()
        edges = [position - 0.5 for position in self.positions[self.first_index :]] + [self.positions[-1] + 0.5]
        axes.set_xlim(edges[0], edges[-1])
        axes.set_ylim(max(len(self.signals), 1) - 0.4, -0.6)
        axes.vlines(edges, -1, len(self.signals), color="#e4e7eb", linewidth=0.6, zorder=0)
        for row, name in enumerate(self.signals):
            self._draw_signal(axes, row, name, edges)
        axes.set_yticks(range(len(self.signals)), [truncate_label(name) for name in self.signals])
        axes.tick_params(axis="y", length=0)
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        omitted_count = len(self.roles) - len(self.signals)
        axes.set_xlabel("instant" + f"  ({omitted_count} more signals not shown)" * bool(omitted_count))
        self._mark_loop_or_violation(axes, edges)
        if len(roles := dict.fromkeys(self.roles[name] for name in self.signals)) > 1:
            handles = [axes.plot([], [], color=_ROLE_COLOURS[role], label=role)[0] for role in roles]
            axes.legend(handles=handles, loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0)

    def _draw_signal(self, axes: Axes, row: int, name: str, edges: list[float]) -> None:
        values = [instant.values.get(name, "") for instant in self.instants]
        colour = _ROLE_COLOURS[self.roles[name]]
        if all(isinstance(value, bool) for value in values):
            levels = [row - 0.3 if value else row + 0.3 for value in values]
            axes.stairs(levels, edges, baseline=row + 0.3, fill=True, color=colour, alpha=0.18)
            axes.stairs(levels, edges, baseline=None, color=colour, linewidth=1.5)
            return
        span = edges[-1] - edges[0]
        slant = min(0.008 * span, 0.2)
        for start, stop, text in compute_bands(edges[:-1], [format_value(value) for value in values], edges[-1]):
            x_values = [start, start + slant, stop - slant, stop, stop - slant, start + slant]
            y_values = [row + 0.3 * side for side in (0, 1, 1, 0, -1, -1)]
            axes.fill(x_values, y_values, facecolor="none", edgecolor=colour, linewidth=1.1)
            max_length = int((stop - start) / span * estimate_character_capacity(axes))
            if len(text) <= max_length or max_length > 5:
                axes.text(
                    (start + stop) / 2,
                    row,
                    truncate_label(text, max_length),
                    ha="center",
                    va="center",
                    color=TEXT_COLOUR,
                    size=8.5,
                )

    def _mark_loop_or_violation(self, axes: Axes, edges: list[float]) -> None:
        if self.result.loop is not None:
            axes.axvspan(self.result.loop - 0.5, edges[-1], color=AMBER, alpha=0.15, linewidth=0, zorder=0)
            axes.set_title(f"repeats for ever from instant {self.result.loop}", loc="right", color="#8a5a00")
        elif self.result.verdict is Verdict.UNSAFE:
            axes.axvspan(edges[-2], edges[-1], color=RED, alpha=0.12, linewidth=0, zorder=0)
            axes.set_title(f"violated at instant {len(self.positions) - 1}", loc="right", color=RED)
