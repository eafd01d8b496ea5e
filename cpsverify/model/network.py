"""A network of linear hybrid automata with every parameter given: what the hybrid engines work on.

A state is a location (one mode an automaton) with a value for each variable, and every active
invariant holds in it. From a state the network may

* delay for d > 0, unless an active mode is urgent: all variables move at constant rates that satisfy
  every active flow. A `discrete` variable has rate 0, TIME has rate 1, and any other rate that no
  active flow mentions is free. A zero delay is always allowed and changes nothing;
* jump, in no time: either one jump with no label, or one jump with the same label from each automaton
  that has it among its `labels`. Their guards and updates all hold, and a variable that none of them
  `writes` keeps its value.

Runs count up to `horizon`, inclusive. Readers lower everything else (broadcasts, SpaceEx's controlled
variables, sampled controllers) to this.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from cpsverify.model.linear import TRUE, Formula, LinearConstraint, get_variables, is_primed
from cpsverify.model.real_terms import Application

TIME = "@time"
"""The time since the start. Any constraint may read it; it is not in `Network.variables`."""

Location = tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Mode:
    """`flow` is over primed names, which stand for rates."""

    name: str
    flow: tuple[LinearConstraint, ...] = ()
    invariant: tuple[LinearConstraint, ...] = ()
    urgent: bool = False


@dataclass(frozen=True, slots=True)
class Jump:
    """`guard` and `update` read the state before the jump and, by primed names, the values after it.

    `empty_if` holds where a `set` has LO > HI. An `idle` jump stands for an automaton that ignores a
    broadcast: it is a self-loop that writes nothing, and it does not count as a jump.
    """

    source: int
    target: int
    label: str | None = None
    guard: Formula = TRUE
    update: tuple[LinearConstraint, ...] = ()
    writes: frozenset[str] = frozenset()
    empty_if: tuple[LinearConstraint, ...] = ()
    idle: bool = False


Step = tuple[tuple[int, Jump], ...]
"""The jumps of one joint transition, each with its automaton's index."""


class Path(NamedTuple):
    """A run without its times and values."""

    start: Location
    steps: tuple[Step, ...]


@dataclass(frozen=True)
class Automaton:
    name: str
    modes: tuple[Mode, ...]
    jumps: tuple[Jump, ...]
    start: tuple[int, ...]
    labels: frozenset[str] = frozenset()

    @cached_property
    def outgoing_jumps(self) -> tuple[tuple[Jump, ...], ...]:
        """The outgoing jumps, indexed by source mode."""
        by_source: list[list[Jump]] = [[] for _ in self.modes]
        for jump in self.jumps:
            by_source[jump.source].append(jump)
        return tuple(map(tuple, by_source))


@dataclass(frozen=True, slots=True)
class Property:
    """No reachable state may satisfy `bad`."""

    name: str
    bad: Formula


@dataclass(frozen=True, slots=True)
class Enclosure:
    """An irrational value lies in [low, high]."""

    low: Fraction
    high: Fraction

    @property
    def midpoint(self) -> Fraction:
        return (self.low + self.high) / 2


@dataclass(frozen=True)
class Network:
    """Runs start in `start` modes, where `initially` and the invariants hold.

    `requires_time_progress` enables the property `keeps_running`. An irrational additive constant is one of
    the `unknowns`: a read-only discrete variable that `initially` constrains to its enclosure. An irrational
    coefficient or rate is `rounded` to its enclosure's midpoint, so `safe` for this network does not imply
    `safe` for the model. `notes` are the reader's warnings.

    Unless `is_linear`, flows may read variables, and a name in any constraint may be a nonlinear `Application`.
    Rates then vary within a delay, nothing is `rounded`, and only `engines.ode` can check the network.
    """

    name: str
    automata: tuple[Automaton, ...]
    variables: tuple[str, ...]
    discrete: frozenset[str] = frozenset()
    initially: Formula = TRUE
    properties: tuple[Property, ...] = ()
    horizon: Fraction | None = None
    requires_time_progress: bool = False
    unknowns: Mapping[str, Enclosure] = field(default_factory=dict)
    rounded: Mapping[str, Enclosure] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    is_linear: bool = True

    @property
    def kind(self) -> str:
        return "automata" if self.is_linear else "ode"

    @cached_property
    def automata_by_label(self) -> dict[str, tuple[int, ...]]:
        """The indices of the automata that synchronize on each label."""
        by_label: dict[str, list[int]] = {}
        for index, automaton in enumerate(self.automata):
            for label in sorted(automaton.labels):
                by_label.setdefault(label, []).append(index)
        return {label: tuple(indices) for label, indices in by_label.items()}


def classify_network(network: Network) -> Network:
    """Return `network` with `is_linear` set from its constraints."""
    flows = [constraint for automaton in network.automata for mode in automaton.modes for constraint in mode.flow]
    formulas = [network.initially, *[checked.bad for checked in network.properties]]
    for automaton in network.automata:
        formulas += [constraint for mode in automaton.modes for constraint in mode.invariant]
        formulas += [part for jump in automaton.jumps for part in (jump.guard, *jump.update, *jump.empty_if)]
    is_linear = all(is_primed(name) for constraint in flows for name, _ in constraint.terms) and not any(
        isinstance(name, Application) for formula in formulas for name in get_variables(formula)
    )
    return replace(network, is_linear=is_linear)
