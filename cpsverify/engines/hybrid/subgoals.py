"""Splits properties into subgoals by components, and assembles the subgoals' outcomes into results."""

import mmap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from cpsverify.engines.hybrid.decomposition import Decomposition
from cpsverify.engines.interface import Messages
from cpsverify.engines.scheduler import Failure
from cpsverify.kernel.errors import CertificateError
from cpsverify.kernel.offline.hybrid_trace import Run
from cpsverify.kernel.offline.proof import Proof
from cpsverify.model.linear import Formula
from cpsverify.model.results import PropertyResult, Verdict

UNDECIDED_NOTE = "inconclusive: no engine decided the property"

OPEN, _CLOSED, OBSOLETE = range(3)


def format_bounded_note(jumps: int | None) -> str:
    return f"no violation within {jumps} jump{'s' * (jumps != 1)}; longer runs are not ruled out"


class Outcome(NamedTuple):
    """What `engine` found for the `subgoals`, by index. With no `evidence`, they hold within the jump bound."""

    subgoals: Sequence[int]
    engine: str
    evidence: Proof | Run | Failure | None


class Subgoals:
    """The bad states of each property, by subgoal index. Forked copies share the `states`.

    A subgoal is OBSOLETE once its property is violated.
    """

    def __init__(self, decomposition: Decomposition, properties: Mapping[str, Formula]) -> None:
        self.decomposition = decomposition
        self.bad: list[Formula] = []
        self.names: list[str] = []
        self._indices: dict[str, range] = {}
        for name, bad in properties.items():
            self.bad += decomposition.split_by_components(bad)
            self._indices[name] = range(len(self.names), len(self.bad))
            self.names += [name] * len(self._indices[name])
        self.states = mmap.mmap(-1, len(self.bad) + 1)

    def filter_open(self, indices: Iterable[int]) -> Iterator[int]:
        return (index for index in indices if self.states[index] == OPEN)

    def close_subgoals(self, outcome: Outcome) -> Outcome:
        """Record `outcome` for all workers, and return it."""
        for index in outcome.subgoals:
            if not isinstance(outcome.evidence, Run):
                self.states[index] = _CLOSED
            elif self.states[index] != OBSOLETE:
                for sibling in self._indices[self.names[index]]:
                    self.states[sibling] = OBSOLETE
        return outcome

    def assemble_results(self, messages: Iterator[Outcome | Failure | str]) -> Messages:
        """Yield a property's result once a subgoal is violated or all hold, and `unknown` for those left over."""
        holding: dict[str, dict[int, Proof | None]] = {name: {} for name in self._indices}
        notes, reason = dict[str, str](), UNDECIDED_NOTE
        while holding and (message := next(messages, None)) is not None:
            if isinstance(message, str):
                yield message
            elif isinstance(message, Failure):
                reason = message.reason
            else:
                evidence = message.evidence
                for index in message.subgoals:
                    if (name := self.names[index]) not in holding:
                        continue
                    if isinstance(evidence, Failure):
                        notes[name] = evidence.reason
                    elif isinstance(evidence, Run):
                        del holding[name]
                        yield PropertyResult(name, Verdict.UNSAFE, evidence.states, engine=message.engine)
                    else:
                        holding[name][index] = evidence or holding[name].get(index)
                        if len(holding[name]) == len(self._indices[name]):
                            yield self._conclude_property(name, list(holding.pop(name).values()), message.engine)
        yield from (PropertyResult(name, Verdict.UNKNOWN, note=notes.get(name, reason)) for name in holding)

    def _conclude_property(self, name: str, proofs: Sequence[Proof | None], engine: str) -> PropertyResult:
        if None in proofs:
            return PropertyResult(
                name, Verdict.BOUNDED, note=format_bounded_note(self.decomposition.jumps), engine=engine
            )
        try:
            return self.decomposition.checker.conclude_safe(name, list(filter(None, proofs)), engine)
        except CertificateError as error:
            return PropertyResult(name, Verdict.UNKNOWN, note=f"the evidence of {engine} did not check: {error}")
