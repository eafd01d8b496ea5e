"""A parsed scenario: a plant's equations, and its interface to the monitor of its model."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from cpsverify.model.template import Template
from cpsverify.sim.evaluation import CompiledExpression, CompiledRange, Quantity

FORMAT_VERSION = 1


@dataclass(frozen=True, slots=True)
class Assignment:
    """`index_ranges` repeats the assignment over a full array."""

    name: str
    value: CompiledExpression
    index: CompiledExpression | None = None
    index_ranges: tuple[CompiledRange, ...] = ()


@dataclass(frozen=True, slots=True)
class Rule:
    """A rule with `at` fires at most once, and not before that time."""

    assignments: tuple[Assignment, ...]
    index_ranges: tuple[CompiledRange, ...] = ()
    when: CompiledExpression | None = None
    at: Fraction | None = None
    say: str = ""


@dataclass(frozen=True, slots=True)
class Requirement:
    """A property of the plant itself: in every instance, the condition's value is `expected`."""

    name: str
    condition: CompiledExpression
    expected: bool
    index_ranges: tuple[CompiledRange, ...] = ()


@dataclass(frozen=True, slots=True)
class Timing:
    """Times are in simulated seconds; `speed` of them pass per real second. `cycle` is a multiple of `step`."""

    duration: Fraction
    cycle: Fraction
    step: Fraction
    deadline: Fraction
    lease: Fraction
    reaction: Fraction
    recover_after: int | None
    speed: Fraction

    @property
    def cycle_count(self) -> int:
        return -(-self.duration // self.cycle)

    @property
    def steps_per_cycle(self) -> int:
        return self.cycle // self.step


@dataclass(frozen=True)
class Scenario:
    """`variables` give the starting values. `clocks` names those whose rate is 1.

    `params` and `request` give the model's fixed and live parameters, and `overrides` the fixed ones that
    the user has set. `choices` has every name that a variable or parameter can take as its value.
    """

    name: str
    description: str
    model_path: Path
    model: Template
    timing: Timing
    seed: int
    solver: str
    choices: tuple[str, ...]
    constants: tuple[Quantity, ...]
    variables: Mapping[str, Quantity]
    rates: tuple[Quantity, ...]
    clocks: frozenset[str]
    derived: Mapping[str, Quantity]
    rules: tuple[Rule, ...]
    command: Rule
    upset: Rule
    params: tuple[Quantity, ...]
    overrides: Mapping[str, object]
    request: tuple[Quantity, ...]
    requirements: tuple[Requirement, ...]
    show: tuple[Quantity, ...]
