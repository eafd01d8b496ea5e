"""A subnetwork and its bad states as a graph. A bad state is reachable if and only if a path to a bad edge is feasible.

A step reads slots: the first `Graph.state_count` hold the state before it, and the others its own variables.
Coefficients are indices into a table whose values depend on the request.
"""

from dataclasses import dataclass
from enum import IntEnum

MAX_DEPTH = 40
MAX_ROWS = 256
"""Row `k` of the step at `depth` in a path has the identifier `depth * MAX_ROWS + k`."""
MAX_SLOTS = 128


class EdgeKind(IntEnum):
    RUN = 0
    BAD = 1
    HORIZON = 2


@dataclass(frozen=True)
class Term:
    slot: int
    coefficient: int


@dataclass(eq=False)
class Row:
    """The sum of `terms` is at most the coefficient `bound`, or less if `is_strict`."""

    terms: list[Term]
    bound: int
    is_strict: bool


@dataclass(eq=False)
class Update:
    """After the step, `slot` has the sum of `terms` and `constant`. The terms' coefficients are integers."""

    slot: int
    terms: list[Term]
    constant: int


@dataclass(eq=False)
class Step:
    """`duration_slot` is that of a variable which `rows` keep nonnegative, or -1."""

    variable_count: int
    duration_slot: int
    rows: list[Row]
    updates: list[Update]


@dataclass(frozen=True)
class Edge:
    """A BAD edge's step requires a bad state. Paths from its target continue that run toward a HORIZON edge."""

    step: Step
    target: int
    kind: int


@dataclass(eq=False)
class Graph:
    """`edges` are by source node. Paths start at node 0, with 0 in each state slot."""

    edges: list[list[Edge]]
    state_count: int
    slot_count: int
