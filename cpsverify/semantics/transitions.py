"""Joint transitions: which jumps happen together, and what they write.

An action is a label, on which every automaton that has it takes one jump, or one automaton's unlabelled jump.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import product

from cpsverify.model.network import Automaton, Jump, Location, Step

type Action = str | int
"""A label, or the index of an automaton that takes an unlabelled jump."""
type Participants = dict[int, list[Jump]]
"""The jumps among which each automaton of an action chooses, by automaton index."""


class ActionTable:
    """The actions of the given `automata`. A participant that is not among them is assumed to be enabled."""

    def __init__(self, automata: Iterable[tuple[int, Automaton]]) -> None:
        self._automata = dict(automata)
        self._automata_by_label: dict[str, list[int]] = {}
        for index, automaton in self._automata.items():
            for label in sorted(automaton.labels):
                self._automata_by_label.setdefault(label, []).append(index)
        self._jumps_by_label: dict[tuple[int, int | None], dict[str | None, list[Jump]]] = {}

    def _get_jumps_by_label(self, index: int, mode: int | None) -> dict[str | None, list[Jump]]:
        if (by_label := self._jumps_by_label.get((index, mode))) is None:
            by_label = self._jumps_by_label[index, mode] = {}
            automaton = self._automata[index]
            for jump in automaton.jumps if mode is None else automaton.outgoing_jumps[mode]:
                by_label.setdefault(jump.label, []).append(jump)
        return by_label

    def iter_actions(self, modes: Location | Mapping[int, int] | None = None) -> Iterator[tuple[Action, Participants]]:
        """Yield each action for which every participant has a jump out of `modes` (default: any mode)."""
        outgoing = {index: self._get_jumps_by_label(index, modes[index] if modes else None) for index in self._automata}
        for index, by_label in outgoing.items():
            for label, jumps in by_label.items():
                if label is None:
                    yield index, {index: jumps}
                elif (members := self._automata_by_label[label])[0] == index and all(
                    label in outgoing[member] for member in members
                ):
                    yield label, {member: outgoing[member][label] for member in members}

    def iter_steps(self, modes: Location | Mapping[int, int]) -> Iterator[Step]:
        """Yield the joint transitions out of `modes`, whatever their guards."""
        for _, participants in self.iter_actions(modes):
            yield from product(*([(index, jump) for jump in jumps] for index, jumps in participants.items()))


def get_target_location(location: Location, step: Step) -> Location:
    modes = list(location)
    for index, jump in step:
        modes[index] = jump.target
    return tuple(modes)


def increment_jump_counts(counts: tuple[int, ...], step: Step) -> tuple[int, ...]:
    """Return each automaton's jump count after `step`."""
    totals = list(counts)
    for index, jump in step:
        totals[index] += not jump.idle
    return tuple(totals)


def get_written_variables(step: Step) -> frozenset[str]:
    return frozenset().union(*[jump.writes for _, jump in step])
