"""Merges the clusters' local-time traces into one run of the full network."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from cpsverify.kernel.offline.hybrid_trace import Run
from cpsverify.model.network import TIME, Location, Network, Step
from cpsverify.model.results import State


class LinearSegment(NamedTuple):
    """A cluster's linear trajectory from `start` to `end`. Both include TIME."""

    start: Mapping[str, Fraction]
    end: Mapping[str, Fraction]

    def interpolate_values(self, time: Fraction) -> Mapping[str, Fraction]:
        start, end = self
        if time == end[TIME]:
            return end
        fraction = (time - start[TIME]) / (end[TIME] - start[TIME])
        return {name: value + fraction * (end[name] - value) for name, value in start.items() if value != end[name]}


def interleave_segments(
    network: Network,
    start: Location,
    initial_segments: Mapping[int, LinearSegment],
    events: Sequence[tuple[Step, Mapping[int, LinearSegment]]],
) -> Run:
    """Each of `events` has the segments that begin with it, by cluster. All clusters end at the same time."""
    current = dict(initial_segments)
    modes = {
        automaton.name: automaton.modes[mode].name for automaton, mode in zip(network.automata, start, strict=True)
    }
    values = {name: value for segment in initial_segments.values() for name, value in segment.start.items()}
    states: list[State] = []
    steps: list[Step] = []

    def append_state(time: Fraction) -> None:
        states.append(State(time, dict(modes), {name: values[name] for name in network.variables}))

    def delay_until(time: Fraction) -> None:
        if time > states[-1].time:
            for segment in current.values():
                values.update(segment.interpolate_values(time))
            steps.append(())
            append_state(time)

    def get_event_time(event: tuple[Step, Mapping[int, LinearSegment]]) -> Fraction:
        return next(iter(event[1].values())).start[TIME]

    append_state(Fraction(0))
    # The sort is stable, so each cluster keeps the order of its own jumps within an instant.
    for step, segments in sorted(events, key=get_event_time):
        delay_until(get_event_time((step, segments)))
        current.update(segments)
        for segment in segments.values():
            values.update(segment.start)
        for index, jump in step:
            modes[network.automata[index].name] = network.automata[index].modes[jump.target].name
        steps.append(step)
        append_state(states[-1].time)
    delay_until(max((segment.end[TIME] for segment in current.values()), default=Fraction(0)))
    return Run(tuple(states), tuple(steps))
