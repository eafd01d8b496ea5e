"""Runs a flow with the step sizes that the untrusted controller proposes."""

import math
from collections.abc import Callable, Iterator

from cpsverify.arithmetic.validated.intervals import EnclosureError
from cpsverify.kernel.ode.advice import StepController
from cpsverify.kernel.ode.conditions import Case
from cpsverify.kernel.ode.flows.affine import AffineFlow
from cpsverify.kernel.ode.flows.linearized import LinearizedFlow
from cpsverify.kernel.ode.flows.segments import Segment
from cpsverify.kernel.ode.flows.taylor import TaylorFlow
from cpsverify.kernel.ode.flows.vector_fields import VectorField
from cpsverify.kernel.ode.regions import Space
from cpsverify.kernel.ode.state_sets import StateSet


def generate_segments(
    field: VectorField,
    states: StateSet,
    space: Space,
    invariant: Case,
    controller: StepController,
    is_near_event: Callable[[Segment], bool],
) -> Iterator[Segment]:
    """Yield consecutive segments without end. They enclose each run from `states` while it stays in `invariant`."""
    flow: AffineFlow | LinearizedFlow | TaylorFlow
    if field.affine_form:
        flow = AffineFlow(field.affine_form, states, space.advisor)
    elif controller.is_linearizing:
        flow = LinearizedFlow(field, states, space, invariant)
    else:
        flow = TaylorFlow(field, states, space.advisor, controller)
    while True:
        duration = float(controller.propose_duration())
        if not 0 < duration < math.inf:
            raise ValueError(f"the step size {duration} is not positive and finite")
        try:
            segment, advance = flow.enclose_step(duration)
            is_near = is_near_event(segment)
        except EnclosureError as error:
            controller.report_failure(error)
            continue
        if controller.accept_segment(segment, is_near):
            yield segment
            advance()
