"""The compiled form of the automata that the estimator tracks, and the memory that it works in.

Code reads and writes registers that hold intervals. With W the program's `width`, registers 0 to W-1 are the variables
of the current automaton instance, and the next W are their rates. A box is W consecutive intervals.
A condition is a span of `cases`: it holds where one of them does, and a case is code that narrows registers or fails.
A tube is what other automata can read of an instance's step: a box, a flag for each mode, and one for each event.
A flag includes 1 if the instance may visit that mode, or may be ready for that event.
"""

from dataclasses import dataclass

from cpsverify.kernel.enclosure.scalars import Range

# target = left OPERATOR right
ADD, SUBTRACT, MULTIPLY, MINIMUM, MAXIMUM, POWER = range(6)
RECIPROCAL, ABSOLUTE, ROOT, EXPONENTIAL, LOGARITHM, SINE, COSINE = range(6, 13)
# target = element `left` of the input `right`: in this request, or over the recent requests.
LOAD_SAMPLE, LOAD_RECENT = 13, 14
# target = every value that the tube entry `references[right]` of the instance `left` takes in this step.
LOAD_FOREIGN = 15
# Narrow the target: target <= left, target >= left, target == left, right * target <= left.
AT_MOST, AT_LEAST, EQUAL_TO, SCALED_AT_MOST = range(16, 20)
# Fail unless possibly left <= right, left < right, left == right.
TEST_AT_MOST, TEST_LESS, TEST_EQUAL = range(20, 23)

# At each request a variable is intersected with its sample, replaced by it, or joined with its fixed initial value.
MEASURED, REPORTED, UNREPORTED = range(3)


@dataclass(frozen=True)
class Span:
    start: int
    end: int


@dataclass(frozen=True)
class Instruction:
    opcode: int
    target: int
    left: int
    right: int


@dataclass(frozen=True)
class Update:
    variable: int
    source: int


@dataclass(frozen=True)
class Jump:
    """`guard` is code, which also computes the sources of the `updates`.

    If other automata wait for its event, `flag` is the event's index in the tube, and otherwise -1. `partners` is the
    condition that the automata that it waits for have their flags set.
    """

    target: int
    guard: Span
    updates: Span
    flag: int
    partners: Span


@dataclass(frozen=True)
class Mode:
    """`setup` computes the state-free values that the other fields read. `is_differential` if the flow reads state."""

    setup: Span
    invariant: Span
    flow: Span
    jumps: Span
    is_urgent: bool
    is_differential: bool


@dataclass(frozen=True)
class Variable:
    """`rate` is what the flows narrow. `is_self_dependent` if a constraint on its rate reads the variable itself."""

    role: int
    rate: Range
    is_self_dependent: bool


@dataclass(frozen=True)
class Dimension:
    """The registers of an index of `each`, and of its bounds."""

    index: int
    low: int
    high: int


@dataclass(frozen=True)
class Reference:
    """A tube entry. `is_read_early` if its own automaton or an earlier one reads it."""

    automaton: int
    variable: int
    is_read_early: bool = False


@dataclass(frozen=True)
class Automaton:
    """`sample` is the condition `initially`. `starts` are jumps to the start modes of this request.

    If requests report the mode, `switches` are jumps to the start modes of the recent requests; otherwise it is empty.
    """

    dimensions: Span
    variables: Span
    modes: Span
    setup: Span
    sample: Span
    starts: Span
    switches: Span


@dataclass
class Program:
    """`registers` has the constants. `setup` computes the values that no instance affects.

    `mode_count` is the most of any automaton. `is_coupled` if the code has LOAD_FOREIGN.
    """

    code: list[Instruction]
    cases: list[Span]
    updates: list[Update]
    jumps: list[Jump]
    modes: list[Mode]
    variables: list[Variable]
    dimensions: list[Dimension]
    references: list[Reference]
    automata: list[Automaton]
    registers: list[Range]
    setup: Span
    width: int
    tube_width: int
    mode_count: int
    is_coupled: bool


@dataclass
class Request:
    """Input `i` is `inputs[offsets[i]:offsets[i + 1]]`. The first `recent_count` values are those of LOAD_RECENT.

    `unanswered` has those values for each of `unanswered_count` lost requests. The times are those of a `History`.
    """

    inputs: list[float]
    offsets: list[int]
    recent_count: int
    unanswered: list[float]
    unanswered_count: int
    elapsed: float
    window: float
    previous_window: float


@dataclass
class Workspace:
    """Scratch memory. A list named in the plural after modes has an entry or a box for each mode."""

    registers: list[Range]
    recent: list[Range]
    # For a coupled program, a tube for each instance: what LOAD_FOREIGN reads.
    assumed_tubes: list[Range]
    # The hypotheses before and after a substep, and the boxes from which the modes are entered during it.
    current_boxes: list[Range]
    next_boxes: list[Range]
    origin_boxes: list[Range]
    current_modes: list[int]
    next_modes: list[int]
    visited_modes: list[int]
    prepared_modes: list[int]
    tube: list[Range]
    # One entry for each variable.
    is_updated: list[int]
    assumed_rates: list[Range]
    initial_rates: list[Range]
    rates: list[Range]
    increments: list[Range]
    mode_tube: list[Range]
    drift: list[Range]
    sample: list[Range]
    predicted: list[Range]
    case_input: list[Range]
    case_hull: list[Range]
    # The current instance: its automaton, its position among all instances, and the sizes of its automaton.
    automaton: int
    instance: int
    variable_count: int
    mode_count: int
    read_offset: int
    write_offset: int
    # For a coupled program: the number of this pass over all instances, and 1 if another must follow.
    round_number: int
    needs_round: int
