"""The plot of a hybrid trace: the quantities that violate the property, other variables, and the modes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cpsverify.model.linear import And, Formula, InMode, LinearConstraint, Or, is_satisfied, make_and
from cpsverify.model.network import TIME, Network
from cpsverify.model.real_terms import RealTerm, find_variables, to_term
from cpsverify.model.results import PropertyResult, State
from cpsverify.report.notation import format_formula, format_linear_sum, format_value, normalize_constraint
from cpsverify.report.plots.figure import BLUE, GREY, RED, clamp_to_float, truncate_label
from cpsverify.report.plots.mode_timeline import TIMELINE_HEIGHT, assign_band_colours, compute_bands, draw_timelines
lazy from cpsverify.report.plots import reach_plot

MAX_PANELS = 5
MAX_TIMELINES = 12
_PANEL_HEIGHT = 1.45


@dataclass
class Panel:
    """A quantity's value in each state, and the bad-state bounds that its last value satisfies."""

    term: RealTerm
    values: list[Fraction]
    bounds: list[tuple[str, Fraction]] = field(default_factory=list)


class _Valuation(dict[str, Fraction]):
    """Also gives a rounded value for each nonlinear term."""

    def __missing__(self, name: str) -> Fraction:
        value = to_term(name).approximate(self)
        return Fraction(f"{value:.10g}") if math.isfinite(value) else Fraction(0)


class TracePlot:
    """For a large network, draws what the property reads first, and then what changes."""

    def __init__(self, result: PropertyResult, states: Sequence[State], network: Network) -> None:
        self.states = states
        self.network = network
        self._samples = result.samples
        self.has_time_axis = states[-1].time > 0
        self.positions = [
            clamp_to_float(state.time if self.has_time_axis else index) for index, state in enumerate(states)
        ]
        self._constants = {name: enclosure.midpoint for name, enclosure in network.unknowns.items()}
        violating_atoms = list(self._find_violating_atoms(result.name))
        self.caption = result.note or (
            f"bad: {format_formula(make_and(violating_atoms), network)}" if violating_atoms else ""
        )
        self.automata = self._select_automata(violating_atoms)
        self.panels = self._build_panels([atom for atom in violating_atoms if isinstance(atom, LinearConstraint)])

    @property
    def height(self) -> float:
        return 1.5 + _PANEL_HEIGHT * len(self.panels) + TIMELINE_HEIGHT * len(self.automata)

    def _find_violating_atoms(self, property_name: str) -> Iterator[LinearConstraint | InMode]:
        """The atoms that make the last state bad."""
        last_state = self.states[-1]
        values = self._get_valuation(last_state)
        location = tuple(
            [mode.name for mode in automaton.modes].index(last_state.modes[automaton.name])
            if automaton.name in last_state.modes
            else 0
            for automaton in self.network.automata
        )
        pending: list[Formula] = [
            safety_property.bad for safety_property in self.network.properties if safety_property.name == property_name
        ]
        while pending:
            formula = pending.pop()
            if isinstance(formula, And):
                pending.extend(reversed(formula.operands))
            elif isinstance(formula, Or):
                pending.extend(
                    [disjunct for disjunct in formula.operands if is_satisfied(disjunct, location, values)][:1]
                )
            else:
                yield formula

    def _get_valuation(self, state: State) -> Mapping[str, Fraction]:
        return _Valuation({**self._constants, **state.values, TIME: state.time})

    def _select_automata(self, violating_atoms: Sequence[LinearConstraint | InMode]) -> list[str]:
        relevant_names = {
            self.network.automata[atom.automaton].name for atom in violating_atoms if isinstance(atom, InMode)
        }
        for atom in violating_atoms:
            if isinstance(atom, LinearConstraint):
                relevant_names.update(map(_get_automaton_name, find_variables(atom)))

        def rank_automaton(name: str) -> tuple[bool, int]:
            return name in relevant_names, len({state.modes[name] for state in self.states})

        return sorted(self.states[0].modes, key=rank_automaton, reverse=True)[:MAX_TIMELINES]

    def _build_panels(self, constraints: Sequence[LinearConstraint]) -> dict[str, Panel]:
        panels: dict[str, Panel] = {}
        for constraint in constraints[:MAX_PANELS]:
            if varying := tuple(term for term in constraint.terms if term[0] not in self._constants):
                constant_offset = sum(
                    self._constants.get(name, 0) * coefficient for name, coefficient in constraint.terms
                )
                terms, symbol, bound = normalize_constraint(constraint._replace(terms=varying))
                panel = panels.setdefault(format_linear_sum(terms), self._build_panel(terms))
                panel.bounds.append((symbol, bound - Fraction(constant_offset, varying[0][1])))
        support = find_variables(And(tuple(constraints)))
        automaton_ranks = {name: index for index, name in enumerate(self.automata)}

        def rank_variable(name: str) -> tuple[bool, int, str]:
            return (
                name not in support,
                automaton_ranks.get(_get_automaton_name(name), MAX_TIMELINES) if _get_automaton_name(name) else -1,
                name,
            )

        for name in sorted(self.states[0].values.keys() - self._constants.keys(), key=rank_variable):
            is_varying = len({state.values[name] for state in self.states}) > 1
            if len(panels) < MAX_PANELS and (is_varying or name in support or len(self.states) == 1):
                panels.setdefault(name, self._build_panel([(name, Fraction(1))]))
        return panels

    def _build_panel(self, terms: Sequence[tuple[str, Fraction]]) -> Panel:
        valuations = map(self._get_valuation, self.states)
        return Panel(
            RealTerm(dict(terms)),
            [Fraction(sum(coefficient * values[name] for name, coefficient in terms)) for values in valuations],
        )

    def draw_figure(self, figure: Figure) -> None:
        heights = [_PANEL_HEIGHT] * len(self.panels) + [TIMELINE_HEIGHT * max(len(self.automata), 1)]
        *panels, timeline_axes = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
        end = self.positions[-1] or 1
        # The timelines extend past the end, to show the modes that the last jump enters.
        timeline_axes.set_xlim(-0.01 * end, 1.12 * end)
        modes = {
            name: [state.modes[name] for state in self.states] for name in self.states[0].modes if name in self.automata
        }
        timelines = {name: compute_bands(self.positions, names, 1.12 * end) for name, names in modes.items()}
        colours = assign_band_colours(timelines)
        if self._samples and self.has_time_axis:
            # The reachable set matters up to the violation, and may have no enclosure for much longer.
            until_end = replace(self.network, horizon=self.states[-1].time)
            bands = reach_plot.compute_bands(until_end, [panel.term for panel in self.panels.values()])
            for axes, slices in zip(panels, bands, strict=True):
                reach_plot.draw_band(axes, slices)
        for axes, (name, panel) in zip(panels, self.panels.items(), strict=True):
            for start, stop, mode in (
                () if panel.bounds or self._samples else timelines.get(_get_automaton_name(name), ())
            ):
                axes.axvspan(start, min(stop, self.positions[-1]), color=colours[mode], alpha=0.4, linewidth=0)
            self._draw_panel(axes, name, panel)
        if timelines:
            draw_timelines(timeline_axes, timelines, colours)
        timeline_axes.axvline(self.positions[-1], color=RED, linewidth=1)
        omitted_count = len(self.states[0].modes) - len(timelines)
        timeline_axes.set_xlabel(
            ("time" if self.has_time_axis else "step (no time passes)")
            + f"  ({omitted_count} more automata not shown)" * bool(omitted_count)
        )
        figure.supxlabel(truncate_label(self.caption, 130), x=0.01, ha="left", color=RED, fontsize=10)
        if not self.has_time_axis:
            timeline_axes.locator_params(axis="x", integer=True)

    def _draw_panel(self, axes: Axes, name: str, panel: Panel) -> None:
        values = [clamp_to_float(value) for value in panel.values]
        is_curved = (
            self.has_time_axis and TIME in self._samples and panel.term.variables <= {*self._samples, *self._constants}
        )
        if is_curved:
            points = [dict(zip(self._samples, row, strict=True)) for row in zip(*self._samples.values(), strict=True)]
            axes.plot(
                self._samples[TIME],
                [panel.term.approximate({**self._constants, **point}) for point in points],
                color=BLUE,
            )
        marker = "o" if len(values) < 80 else ""
        axes.plot(self.positions, values, color=BLUE, marker=marker, markersize=3, linestyle="" if is_curved else "-")
        axes.set_title(truncate_label(name, 60))
        axes.grid(axis="y")
        axes.axvline(self.positions[-1], color=GREY, linewidth=0.6, linestyle=":")
        for _, bound in panel.bounds:
            axes.plot(self.positions[-1], clamp_to_float(bound), alpha=0)
        axes.margins(y=0.18)
        bottom, top = axes.set_ylim(axes.get_ylim())
        for symbol, bound in panel.bounds:
            axes.axhline(clamp_to_float(bound), color=RED, linestyle="--", linewidth=1.2)
            if symbol != "==":
                axes.axhspan(clamp_to_float(bound), top if ">" in symbol else bottom, color=RED, alpha=0.1, linewidth=0)
        if panel.bounds:
            axes.plot(self.positions[-1], values[-1], "X", color=RED, markersize=9)
            bounds_text = " and ".join(truncate_label(format_value(bound), 24) for _, bound in panel.bounds)
            axes.set_title(
                f"bound {bounds_text}; reaches {truncate_label(format_value(panel.values[-1]), 24)}",
                loc="right",
                color=RED,
            )


def _get_automaton_name(variable: str) -> str:
    return variable.rpartition(".")[0]
