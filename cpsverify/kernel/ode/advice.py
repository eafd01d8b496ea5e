"""What the kernel asks of the untrusted search. No answer can make an enclosure invalid."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from cpsverify.arithmetic.validated.intervals import EnclosureError, FloatInterval
from cpsverify.arithmetic.validated.matrices import Array, Indices

if TYPE_CHECKING:
    from cpsverify.kernel.ode.conditions import Case
    from cpsverify.kernel.ode.flows.segments import Segment
    from cpsverify.kernel.ode.flows.vector_fields import VectorField
    from cpsverify.kernel.ode.reachability import Node, Reachability
    from cpsverify.kernel.ode.regions import Region
    from cpsverify.kernel.ode.state_sets import StateSet


class Frame(NamedTuple):
    """A shape for a hull: `polynomial` in the shared symbols, plus a parallelotope with these face normals."""

    polynomial: Array
    normals: Array


class StepController(Protocol):
    """Chooses the steps of one flowpipe. It gives up by raising EnclosureError."""

    is_linearizing: bool
    """Whether to linearize a nonlinear flow in each step, instead of proposing a polynomial solution."""

    def propose_duration(self) -> float: ...

    def propose_solution(self, states: StateSet, duration: float) -> Array:
        """Approximate a nonlinear flow: coefficients by power of the time in [-1, 1], variable and monomial."""

    def accept_segment(self, segment: Segment, is_near_event: bool) -> bool: ...

    def report_failure(self, error: EnclosureError) -> None: ...

    def should_restart(self) -> bool:
        """Whether to continue from a new node, which can be tested for a fixed point."""


class Advisor(Protocol):
    bisection_depth: int

    def create_controller(self, field: VectorField, states: StateSet, limits: Case) -> StepController:
        """The flowpipe will end where `limits` is violated."""

    def choose_symbols(self, states: StateSet, field: VectorField) -> tuple[Indices, int]:
        """Return the linear columns of `states` that become symbols, and the degree of the new basis."""

    def choose_reduction(self, generators: Array, is_nonlinear: bool) -> tuple[Indices, Indices, Array] | None:
        """Return the generators to keep; and for each generator, a kept one and a factor that approximate it."""

    def find_multipliers(self, objectives: Array, constraints: Array, is_allowed: Array | None) -> Array:
        """Return multipliers that make each row of objectives - multipliers @ constraints small."""

    def choose_projection(self, matrix: Array, constraints: Array) -> Array:
        """Return multipliers that make the zonotope matrix - multipliers @ constraints small."""

    def propose_frames(self, regions: Sequence[Region]) -> list[Frame]: ...

    def choose_hull(self, hulls: Sequence[StateSet]) -> int: ...

    def partition_window(self, regions: Sequence[Region]) -> tuple[int, int]:
        """Return into how many parts to cut each of consecutive `regions`, and how many successors to form."""

    def choose_merge(self, node: Node, pending: Sequence[Node]) -> list[int]:
        """Return the indices of the `pending` nodes to merge with `node`."""

    def choose_widening(self, node: Node, box: Sequence[FloatInterval]) -> Sequence[FloatInterval] | None:
        """Return a box that replaces the states of `node`, whose own box is `box`."""

    def should_stop(self, reachability: Reachability) -> bool: ...
