"""A hybrid system as the compiled code reads it. `time` is the last state variable."""

from dataclasses import dataclass
from enum import IntEnum

from cpsverify.kernel.enclosure.scalars import Range

DECISION_COUNT = 64
"""The length of a strategy. Keys are indices into it; two choices that share one are made alike."""

STARTS_TARGET, RUNS_TARGET, FIRST_PROPERTY_TARGET = 0, 1, 2


class Opcode(IntEnum):
    VARIABLE = 0
    CONSTANT = 1
    ADD = 2
    MULTIPLY = 3
    SQUARE = 4
    RECIPROCAL = 5
    SQRT = 6
    EXP = 7
    LOG = 8
    SIN = 9
    COS = 10
    ABS = 11
    RAMP = 12
    STEP = 13


@dataclass(frozen=True)
class Instruction:
    """`left` and `right` are earlier slots, or `left` is the index of a variable or constant.

    SIN and COS have each other's slot as `right`. A MULTIPLY has its operand that is constant in time on the left.
    """

    opcode: int
    left: int
    right: int
    is_varying: bool


@dataclass
class Tape:
    """Straight-line code. Each instruction writes the slot with its own index."""

    instructions: list[Instruction]
    outputs: list[int]


@dataclass(frozen=True)
class Constraint:
    """Bounds the value in `slot` by two constants. It is the state variable `variable`, unless that is -1."""

    slot: int
    variable: int
    lower: int
    upper: int
    is_lower_strict: bool
    is_upper_strict: bool


@dataclass
class Conjunction:
    """`tape` reads the state, then an input in [-1, 1] for each of `input_keys`. Its outputs are the next state."""

    constraints: list[Constraint]
    tape: Tape
    input_keys: list[int]


@dataclass(frozen=True)
class JacobianEntry:
    row: int
    column: int
    slot: int


@dataclass
class Field:
    """A smooth vector field that includes a flow.

    Each abs, ramp or sqrt of the flow is a relaxation: a line plus a bounded input, fitted for each step. The
    tapes read the state, the flow's inputs, the relaxations' inputs, and four coefficients for each relaxation.
    `jacobian` has the rates as outputs too. `operands` gives the relaxed functions' arguments from the state
    and the flow's inputs, and `operand_rates` their rates, if it has outputs.
    """

    rates: Tape
    jacobian: Tape
    entries: list[JacobianEntry]
    input_keys: list[int]
    relaxed_opcodes: list[int]
    operands: Tape
    operand_rates: Tape


@dataclass
class Exit:
    """One case of a jump's guard.

    A jump that sets nothing and lies on a level set has that `surface`, and otherwise -1. Where `departure`
    holds, the flow moves from the surface into the source's invariant.
    """

    guard: Conjunction
    target: int
    surface: int
    departure: Conjunction
    key: int


@dataclass
class Boundary:
    """A part of an invariant at which time cannot pass. On it, `exits[k]` is enabled where `residuals[k]` holds."""

    exits: list[Exit]
    residuals: list[Conjunction]
    key: int


@dataclass(frozen=True)
class Target:
    index: int
    condition: Conjunction


@dataclass
class Location:
    """`invariant` includes the horizon. A run violates an obligation only in its `targets`.

    The other fields serve a run that follows a strategy, and jumps when it must. It may be stuck in `traps`.
    It violates a property in its `goals`; in `escapes` it is at the horizon and does not.
    """

    is_urgent: bool
    invariant: Conjunction
    field: Field
    exits: list[Exit]
    targets: list[Target]
    boundaries: list[Boundary]
    traps: list[Conjunction]
    goals: list[Target]
    escapes: list[Target]


@dataclass
class Start:
    """The outputs of `parametrization` are the initial states. In place of a state, it reads inputs in [-1, 1].

    Those states satisfy `condition`, and violate the location's invariant only in `breaches`.
    """

    location: int
    parametrization: Conjunction
    input_keys: list[int]
    condition: Conjunction
    breaches: list[Conjunction]


@dataclass
class System:
    """`prelude` computes the constants of all other tapes, from a request's values and from `literals`.

    `locations` has an empty list for each location that is not tabulated yet. Targets with equal
    `property_ids` are parts of one property.
    """

    literals: list[Range]
    prelude: Tape
    horizon: int
    property_ids: list[int]
    dimension: int
    starts: list[Start]
    start_key: int
    locations: list[list[Location]]
