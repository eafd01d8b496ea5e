"""A parsed YAML model: names are resolved, parameters are unbound, and `each` is not yet expanded."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import ClassVar, Literal

from cpsverify.model.errors import InputError, SourceLocation
from cpsverify.model.expressions import TRUE, Constant, Expression, Indexed, IndexRange, Operation, Variable
from cpsverify.model.network import TIME

FORMAT_VERSION = 1
INSTANT_CLOCK = "since_instant"
"""The clock of a controller, which each of its instants resets."""

Scalar = Fraction | bool | str
Value = Scalar | tuple[Scalar, ...]
"""A parameter's value. An `int` parameter is an integral Fraction; array element 1 is at index 0."""

IndexRanges = tuple[IndexRange, ...]


@dataclass(frozen=True, slots=True)
class ParameterDeclaration:
    """`size` reads scalar parameters only. A scalar `default` fills an array; None means there is none."""

    name: str
    location: SourceLocation
    type: Literal["real", "int", "bool", "choice"] = "real"
    default: Value | None = None
    low: Fraction | None = None
    high: Fraction | None = None
    choices: tuple[str, ...] = ()
    size: Expression | None = None
    live: bool = False
    unit: str = ""


@dataclass(frozen=True, slots=True)
class DerivedValue:
    """An array has an `index`, which runs over the arrays named in `over`; those must be equally long."""

    name: str
    location: SourceLocation
    value: Expression
    type: Literal["real", "bool", "choice"] = "real"
    index: str | None = None
    over: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class ModeTemplate:
    """`flow` leaves out the clocks' rates."""

    name: str
    location: SourceLocation
    flow: Expression = TRUE
    invariant: Expression = TRUE
    urgent: bool = False


@dataclass(frozen=True, slots=True)
class Assignment:
    """The target becomes `low`, or if there is a `high`, any value from `low` to `high`."""

    target: Variable
    location: SourceLocation
    low: Expression
    high: Expression | None = None


@dataclass(frozen=True, slots=True)
class JumpTemplate:
    """Modes are given by index. `role` is the key under which `event` was named."""

    location: SourceLocation
    sources: tuple[int, ...]
    target: int
    index_ranges: IndexRanges = ()
    guard: Expression = TRUE
    event: Indexed | None = None
    role: Literal["event", "send", "receive"] = "event"
    assignments: tuple[Assignment, ...] = ()


@dataclass(frozen=True, slots=True)
class AutomatonTemplate:
    """`start` has the modes' indices, or is an expression whose value is a mode's name.

    `discrete` names the `variables` that have a rate in no mode. Each of the `clocks` starts at 0 unless some
    `initially` mentions that very instance of it. `is_controller` marks one made from a program.
    `measured` names the variables that carry over from one online request to the next.
    """

    name: str
    location: SourceLocation
    modes: tuple[ModeTemplate, ...]
    start: tuple[int, ...] | Expression
    jumps: tuple[JumpTemplate, ...] = ()
    index_ranges: IndexRanges = ()
    variables: tuple[str, ...] = ()
    clocks: tuple[str, ...] = ()
    discrete: frozenset[str] = frozenset()
    initially: Expression = TRUE
    is_controller: bool = False
    measured: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class PropertyTemplate:
    """`bad` is the formula under `never`, or the negation of the one under `always` or `at_horizon`.

    While `is_at_horizon`, `bad` still lacks the condition on time, which `Template.bind_horizon` adds.
    """

    name: str
    location: SourceLocation
    bad: Expression
    index_ranges: IndexRanges = ()
    is_at_horizon: bool = False


@dataclass(frozen=True)
class Template:
    """`variables` are the shared ones. `digest` covers every file read; `notes` are the reader's warnings.

    `horizon` reads parameters and derived values only. `is_linear` if every expression is one that a linear
    hybrid automaton can have, whatever the parameters.
    """

    language: ClassVar[str] = "yaml"

    name: str
    location: SourceLocation
    parameters: Mapping[str, ParameterDeclaration] = field(default_factory=dict)
    derived: Mapping[str, DerivedValue] = field(default_factory=dict)
    horizon: Expression | None = None
    cycle: Fraction | None = None
    fallback: str | None = None
    variables: tuple[str, ...] = ()
    initially: Expression = TRUE
    automata: Mapping[str, AutomatonTemplate] = field(default_factory=dict)
    properties: Mapping[str, PropertyTemplate] = field(default_factory=dict)
    digest: str = ""
    notes: tuple[str, ...] = ()
    is_linear: bool = True

    @property
    def has_measured_variables(self) -> bool:
        return any(automaton.measured for automaton in self.automata.values())

    def bind_horizon(self, override: Fraction | None) -> Template:
        """Restrict each `at_horizon` property to the states at the horizon, which `override` may replace."""
        horizon = self.horizon if override is None else Constant(Fraction(override))
        bound = {}
        for name, declared in self.properties.items():
            if declared.is_at_horizon:
                if horizon is None:
                    message = f"{name} is judged at the horizon, and there is none; add `horizon`, or use --horizon"
                    raise InputError(message, declared.location)
                is_last = Operation("<=", (horizon, Variable(None, TIME)), declared.location)
                bad = Operation("and", (is_last, declared.bad), declared.location)
                bound[name] = replace(declared, bad=bad, is_at_horizon=False)
        return replace(self, properties={**self.properties, **bound}) if bound else self
