"""The plot of a reachable set: each quantity that a property bounds, over time, with those bounds."""

from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cpsverify.arithmetic.validated.intervals import EnclosureError
from cpsverify.engines.ode.value_ranges import TimeSlice, enclose_over_time
from cpsverify.model.linear import LinearConstraint, iter_atoms
from cpsverify.model.network import TIME, Network
from cpsverify.model.real_terms import RealTerm, to_term
from cpsverify.model.results import PropertyResult
from cpsverify.report.notation import format_linear_sum, format_value, normalize_constraint, sort_by_severity
from cpsverify.report.plots.figure import BLUE, GREY, RED, clamp_to_float, truncate_label
from cpsverify.util.budget import Budget, BudgetExceededError

MAX_PANELS = 5
_PANEL_HEIGHT = 1.7
_MAX_SECONDS = 20


def compute_bands(network: Network, terms: Sequence[RealTerm]) -> list[list[TimeSlice]]:
    """Return the enclosure of each term over time. One that is not found in time is empty."""
    with suppress(BudgetExceededError, EnclosureError):
        return enclose_over_time(network, terms, Budget(_MAX_SECONDS))
    return [[] for _ in terms]


def draw_band(axes: Axes, slices: Sequence[TimeSlice]) -> None:
    times = [time for part in slices for time in (part.start, part.end)]
    lows, highs = ([part[index] for part in slices for _ in range(2)] for index in (2, 3))
    axes.fill_between(times, lows, highs, facecolor=(BLUE, 0.25), edgecolor=(BLUE, 0.6), linewidth=0.6)


class ReachPlot:
    """Draws the quantities of the most severe verdicts first, and then the variables. It may have no `panels`."""

    def __init__(self, results: Sequence[PropertyResult], network: Network) -> None:
        bad_states = {checked.name: checked.bad for checked in network.properties}
        self._bounds: dict[RealTerm, dict[tuple[str, Fraction], str]] = {}
        for result in sort_by_severity(results):
            for atom in iter_atoms(bad_states[result.name]) if result.name in bad_states else ():
                if isinstance(atom, LinearConstraint) and atom.terms:
                    terms, symbol, bound = normalize_constraint(atom)
                    term = RealTerm(dict(terms))
                    if term.variables - {TIME} and (term in self._bounds or len(self._bounds) < MAX_PANELS):
                        self._bounds.setdefault(term, {}).setdefault((symbol, bound), result.name)
        read = sorted(frozenset().union(*[term.variables for term in self._bounds]) - {TIME})
        for name in (*read, *network.variables):
            if name not in network.discrete and len(self._bounds) < MAX_PANELS:
                self._bounds.setdefault(to_term(name), {})
        bands = zip(self._bounds, compute_bands(network, list(self._bounds)), strict=True)
        self.panels = {term: slices for term, slices in bands if slices}

    @property
    def height(self) -> float:
        return 1.1 + _PANEL_HEIGHT * len(self.panels)

    def draw_figure(self, figure: Figure) -> None:
        rows = figure.subplots(len(self.panels), sharex=True, squeeze=False)[:, 0]
        for axes, (term, slices) in zip(rows, self.panels.items(), strict=True):
            draw_band(axes, slices)
            weights = [(name, Fraction(weight)) for name, weight in term.weights.items()]
            axes.set_title(truncate_label(format_linear_sum(weights), 60))
            axes.grid(axis="y")
            axes.margins(x=0.01, y=0.12)
            for _, bound in self._bounds[term]:
                axes.axhline(clamp_to_float(bound), color=RED, linestyle="--", linewidth=1.2)
            labels = [
                f"{name}: bad {symbol} {format_value(bound)}" for (symbol, bound), name in self._bounds[term].items()
            ]
            axes.set_title(truncate_label("; ".join(labels), 70), loc="right", color=RED)
        rows[-1].set_xlabel("time")
        figure.supxlabel("Every run stays in the shaded set.", x=0.01, ha="left", color=GREY, fontsize=10)
