"""Verdicts and their evidence."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from fractions import Fraction

lazy from cpsverify.report.html.notebook import format_result_html

KEEPS_RUNNING = "keeps_running"
URGENT_START_HINT = "if a reading may lie past it, start in an `urgent: true` mode that jumps to each mode that fits"
"""The remedy that ends each message about an initial state outside an invariant."""


class Verdict(StrEnum):
    """In order of precedence: a model's verdict is the first that any property has."""

    UNSAFE = "unsafe"
    BLOCKED = "blocked"
    UNKNOWN = "unknown"
    BOUNDED = "bounded"
    SAFE = "safe"

    @property
    def exit_status(self) -> int:
        return {Verdict.SAFE: 0, Verdict.UNSAFE: 1}.get(self, 3)


def combine_verdicts(verdicts: Iterable[Verdict]) -> Verdict:
    distinct = set(verdicts)
    return next((verdict for verdict in Verdict if verdict in distinct), Verdict.SAFE)


@dataclass(frozen=True, slots=True)
class State:
    """A state of a network of automata: each automaton's mode and each variable's value."""

    time: Fraction
    modes: Mapping[str, str]
    values: Mapping[str, Fraction]


@dataclass(frozen=True, slots=True)
class Instant:
    """One step of a discrete controller. A string is the name of an enumeration's value."""

    values: Mapping[str, bool | int | Fraction | str]


Trace = tuple[State, ...] | tuple[Instant, ...]


@dataclass(frozen=True, slots=True)
class PropertyResult:
    """One property's verdict.

    `note` says why it is `blocked` or `unknown`, or what qualifies a `safe`. A lasso returns to the
    instant `loop`. `witness` is a run that shows an existential formula to hold. `approximated` has
    the rational points that the trace uses for irrational values. `certificate` is the SMT-LIB text
    of a proof's obligations, when it was asked for. If `enclosed`, the trace approximates a run that a
    validated enclosure has confirmed, and `samples` has each variable at equally spaced times of that run.
    """

    name: str
    verdict: Verdict
    trace: Trace | None = None
    note: str = ""
    engine: str = ""
    logic: str = ""
    loop: int | None = None
    witness: Trace | None = None
    approximated: Mapping[str, Fraction] = field(default_factory=dict)
    certificate: str = field(default="", repr=False)
    enclosed: bool = False
    samples: Mapping[str, Sequence[float]] = field(default_factory=dict, repr=False, compare=False)


@dataclass(frozen=True, slots=True)
class Result:
    """The result of a verification command. `result["name"]` is one property's result."""

    model: str
    properties: tuple[PropertyResult, ...]
    seconds: float = 0.0
    notes: tuple[str, ...] = ()
    hash: str = ""

    @property
    def verdict(self) -> Verdict:
        return combine_verdicts(result.verdict for result in self.properties)

    def __getitem__(self, name: str) -> PropertyResult:
        return {result.name: result for result in self.properties}[name]

    def _repr_html_(self) -> str:
        return format_result_html(self)


@dataclass(frozen=True, slots=True)
class Range:
    """The reachable values of an expression; None is unbounded. Unless `exact`, it only encloses them.

    If `approximate`, an irrational rate or factor was rounded, and the true bounds may lie just outside.
    """

    min: Fraction | None
    max: Fraction | None
    min_attained: bool
    max_attained: bool
    exact: bool = True
    note: str = ""
    approximate: bool = False
