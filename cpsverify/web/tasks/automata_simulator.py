"""Simulates linear hybrid automata exactly, one chosen delay or jump at a time.

The successors of a state are polyhedra from the engines' own semantics, so every simulated run is a run of
the model. Where a polyhedron has several points, the user's preference selects one.
"""

from collections.abc import Iterator
from fractions import Fraction
from itertools import islice
from typing import NamedTuple

from cpsverify.arithmetic.polyhedra import Polyhedron, intersect_formula, make_polyhedron
from cpsverify.model.errors import InputError
from cpsverify.model.linear import EQ, LE, LinearConstraint, make_constraint, substitute_location
from cpsverify.model.network import TIME, Location, Network, Step
from cpsverify.model.results import State
from cpsverify.readers.parameters import parse_number
from cpsverify.report.notation import format_value
from cpsverify.semantics.polyhedral import PolyhedralSemantics
from cpsverify.semantics.transitions import get_target_location
from cpsverify.web.schemas import SimulationAction, SimulationStep
from cpsverify.web.tasks.parameters import format_setting

_MAX_CHOICES = 60
_SEGMENT_PARAMETER = "@fraction"


class _Point(NamedTuple):
    """A state. values includes TIME."""

    location: Location
    values: dict[str, Fraction]


class _JumpChoice(NamedTuple):
    """region has the states, reachable by one delay, in which step is enabled."""

    step: Step
    region: Polyhedron


class AutomataSimulator:
    def __init__(self, network: Network, preference: str) -> None:
        self._network, self._preference = network, preference
        self._semantics = PolyhedralSemantics(network)

    def extend_run(
        self, history: list[SimulationStep], action: SimulationAction | None
    ) -> tuple[list[SimulationStep], tuple[State, ...], dict[str, object], str]:
        """Return the extended history, its states, the next choices, and a note."""
        history, points = list(history), [self._parse_point(step) for step in history]
        starts = [] if points else list(islice(self._semantics.iter_initial_regions(), _MAX_CHOICES))
        if points:
            new_points = self._apply_action(points[-1], action) if action else []
        elif action or len(starts) == 1:
            new_points = [self._select_point(*_get_choice(starts, action.index if action else 0))]
        else:
            labels = [", ".join(self._get_modes(location).values()) for location, _ in starts]
            start_choices = [{"index": index, "label": f"Start in {label}"} for index, label in enumerate(labels)]
            return [], (), {"starts": start_choices, "jumps": []}, "" if starts else "There is no initial state."
        for point in new_points:
            is_delay = bool(points) and points[-1].values[TIME] < point.values[TIME]
            violations = self._find_violations(points[-1] if is_delay else point, point)
            values = {name: str(value) for name, value in point.values.items()}
            history.append(SimulationStep(values=values, modes=list(point.location), violations=violations))
            points.append(point)
        return history, tuple(map(self._to_state, points)), *self._describe_choices(points[-1])

    def _parse_point(self, step: SimulationStep) -> _Point:
        automata = self._network.automata
        is_location = len(step.modes) == len(automata) and all(
            0 <= mode < len(automaton.modes) for mode, automaton in zip(step.modes, automata, strict=True)
        )
        if not is_location or step.values.keys() != {TIME, *self._network.variables}:
            raise InputError("the history belongs to another model; restart the simulation")
        return _Point(tuple(step.modes), {name: parse_number(text) for name, text in step.values.items()})

    def _get_modes(self, location: Location) -> dict[str, str]:
        automata = self._network.automata
        return {automaton.name: automaton.modes[mode].name for automaton, mode in zip(automata, location, strict=True)}

    def _to_state(self, point: _Point) -> State:
        values = {name: point.values[name] for name in self._network.variables}
        return State(point.values[TIME], self._get_modes(point.location), values)

    def _apply_action(self, point: _Point, action: SimulationAction) -> list[_Point]:
        """Return the states that follow point. A jump that is not enabled yet waits for the least delay."""
        if action.kind == "delay":
            end_time = _fix_variable(TIME, point.values[TIME] + parse_number(action.delay))
            for region in self._compute_delay_regions(point):
                if end_region := region.intersect_with([end_time]):
                    return [self._select_point(point.location, end_region)]
            raise InputError(f"the invariants and the horizon allow no delay of {action.delay} here")
        step, region = _get_choice(self._list_jumps(point), action.index)
        source = self._select_point(point.location, region)
        image = self._semantics.compute_step_image(source.location, _to_polyhedron(source), step)[0]
        target = self._select_point(get_target_location(source.location, step), image)
        return [target] if source == point else [source, target]

    def _compute_delay_regions(self, point: _Point) -> list[Polyhedron]:
        return self._semantics.compute_delay_image(point.location, _to_polyhedron(point))

    def _list_jumps(self, point: _Point) -> list[_JumpChoice]:
        """Return the jumps that some delay enables, earliest first."""
        delay_regions, choices = self._compute_delay_regions(point), []
        for step in islice(self._semantics.iter_steps(point.location), 10 * _MAX_CHOICES):
            if regions := list(self._iter_enabling_regions(point.location, delay_regions, step)):
                choices.append(_JumpChoice(step, min(regions, key=_get_earliest_time)))
        return sorted(choices, key=lambda choice: _get_earliest_time(choice.region))[:_MAX_CHOICES]

    def _iter_enabling_regions(self, location: Location, regions: list[Polyhedron], step: Step) -> Iterator[Polyhedron]:
        target = make_polyhedron(self._semantics.get_invariant(get_target_location(location, step)))
        for preimage in self._semantics.compute_step_preimage(location, target, step) if target else ():
            yield from filter(None, (region.intersect_with(preimage.constraints) for region in regions))

    def _describe_choices(self, point: _Point) -> tuple[dict[str, object], str]:
        now = point.values[TIME]
        jumps = [
            {"index": index, "label": self._describe_step(step), "timing": _describe_timing(region, now)}
            for index, (step, region) in enumerate(self._list_jumps(point))
        ]
        suprema = [region.get_supremum([(TIME, 1)]) for region in self._compute_delay_regions(point)]
        delay = None
        if None in suprema:
            delay = {"suggested": "1", "limit": "no limit"}
        elif (limit := max(filter(None, suprema))).value > now:
            max_delay = limit.value - now
            delay = {
                "suggested": format_setting(max_delay if limit.attained else max_delay / 2),
                "limit": f"{'at most' if limit.attained else 'less than'} {format_value(max_delay)}",
            }
        note = ""
        if not delay and now == self._network.horizon:
            note = "The run has reached the horizon."
        elif not delay and not jumps:
            note = "No jump is enabled and no time can pass: the model is blocked here."
        return {"starts": [], "jumps": jumps, "delay": delay}, note

    def _describe_step(self, step: Step) -> str:
        jumps = [(self._network.automata[index], jump) for index, jump in step if not jump.idle]
        text = ", ".join(
            f"{automaton.name}: {automaton.modes[jump.source].name} → {automaton.modes[jump.target].name}"
            for automaton, jump in jumps
        )
        label = step[0][1].label
        return f"{text} ({label})" if label else text

    def _select_point(self, location: Location, region: Polyhedron) -> _Point:
        """Fix TIME at its earliest, and then each variable by the preference."""
        values = {}
        for name in (TIME, *self._network.variables):
            values[name] = _select_value(region, name, "lowest" if name == TIME else self._preference)
            narrowed_region = region.intersect_with([_fix_variable(name, values[name])])
            assert narrowed_region
            region = narrowed_region
        return _Point(location, values)

    def _find_violations(self, start: _Point, end: _Point) -> list[str]:
        """Return the properties that fail anywhere on the straight segment from start to end."""
        segment = make_polyhedron(
            [
                make_constraint({_SEGMENT_PARAMETER: -1}, LE, 0),
                make_constraint({_SEGMENT_PARAMETER: 1}, LE, 1),
                *(
                    make_constraint({name: 1, _SEGMENT_PARAMETER: value - end.values[name]}, EQ, value)
                    for name, value in start.values.items()
                ),
            ]
        )
        assert segment
        return [
            safety_property.name
            for safety_property in self._network.properties
            if any(intersect_formula(segment, substitute_location(safety_property.bad, end.location)))
        ]


def _get_choice[T](choices: list[T], index: int) -> T:
    if index >= len(choices):
        raise InputError(f"there is no choice {index} in this state; restart the simulation")
    return choices[index]


def _fix_variable(name: str, value: Fraction) -> LinearConstraint:
    return make_constraint({name: 1}, EQ, value)


def _to_polyhedron(point: _Point) -> Polyhedron:
    region = make_polyhedron(_fix_variable(name, value) for name, value in point.values.items())
    assert region
    return region


def _select_value(region: Polyhedron, name: str, preference: str) -> Fraction:
    """Return a value of the variable within region. An unbounded side counts as 1 from the other, or from 0."""
    negated_low, high = region.get_supremum([(name, -1)]), region.get_supremum([(name, 1)])
    if negated_low and negated_low.attained and (preference == "lowest" or not high):
        return -negated_low.value
    if high and high.attained and (preference == "highest" or not negated_low):
        return high.value
    if negated_low and high:
        return (high.value - negated_low.value) / 2
    return 1 - negated_low.value if negated_low else high.value - 1 if high else Fraction(0)


def _get_earliest_time(region: Polyhedron) -> Fraction:
    return _select_value(region, TIME, "lowest")


def _describe_timing(region: Polyhedron, now: Fraction) -> str:
    delay = _get_earliest_time(region) - now
    return f"after waiting {format_value(delay)}" if delay else "now"
