"""Explores all runs of a hybrid system up to the horizon.

There is no test for a fixed point, so an exploration that ends has bounded the number of jumps of every run.
If it meets no stuck state either, every run extends to the horizon.

With a strategy it explores only the runs that have the strategy's inputs, and that jump when they must or when
it says so. Unless it meets a trap, such a run exists. It stops following states that surely violate the
property, so if it meets no escape, that run violates the property.
"""

from dataclasses import dataclass
from math import inf
from time import monotonic

from cpsverify.kernel.enclosure.affine_forms import find_minimum
from cpsverify.kernel.enclosure.conditions import (
    Context,
    Piece,
    StateSet,
    estimate_margin,
    intersect_states,
    is_certain,
    is_excluded,
)
from cpsverify.kernel.enclosure.flowpipes import (
    COARSEST_TOLERANCE,
    Flowpipe,
    Segment,
    compute_step,
    continue_flowpipe,
    create_segment,
    find_pieces,
    limit_symbols,
    start_flowpipe,
)
from cpsverify.kernel.enclosure.hulls import enclose_pieces, to_piece
from cpsverify.kernel.enclosure.scalars import Range
from cpsverify.kernel.enclosure.steps import advance_states
from cpsverify.kernel.enclosure.tables import Conjunction, Exit, Location, System, Target
from cpsverify.native.data_layout import retain

_MAX_INSTANT_JUMPS = 100
_INSTANT = 1e-9
"""Times that differ by less than this share of the horizon are scheduled as one instant."""
_GOAL_SAMPLES = 8


@dataclass
class Node:
    """The states at which runs enter `location`, after `instant_jumps` jumps that took no time.

    Unless `surface` is -1, they lie on it, and come from `origin` by a jump that changed no variable.
    """

    location: int
    states: StateSet
    origin: int
    surface: int
    instant_jumps: int


@dataclass
class Exploration:
    """`is_open` has the targets that no state has met so far, and `met_targets` the others, in order.

    `margin` is how near a strategy came to its goal, and `last_margin` how near it was last.
    """

    system: System
    context: Context
    is_open: list[bool]
    met_targets: list[int]
    queue: list[Node]
    extents: list[Range]
    margin: float
    last_margin: float
    missing_location: int


@dataclass
class _Visit:
    """`windows` has the pieces of each of `exits` that are not yet part of a node.

    While `is_departing`, the runs move away from the node's surface.
    """

    node: Node
    location: Location
    exits: list[Exit]
    windows: list[list[Piece]]
    is_departing: bool


def explore_system(exploration: Exploration) -> None:
    """Empty the queue, unless no target stays open. Raises ArithmeticError if there is no enclosure."""
    while exploration.queue and any(is_open for is_open in exploration.is_open):
        _visit_next_node(exploration)


def close_target(exploration: Exploration, target: int) -> None:
    if exploration.is_open[target]:
        exploration.is_open[target] = False
        exploration.met_targets = retain([*exploration.met_targets, target])


def _get_location(exploration: Exploration, index: int) -> Location:
    if not exploration.system.locations[index]:
        exploration.missing_location = index
        raise ArithmeticError("the location is not tabulated")
    return exploration.system.locations[index][0]


def _visit_next_node(exploration: Exploration) -> None:
    context, node = exploration.context, _pop_node(exploration)
    if node.instant_jumps > _MAX_INSTANT_JUMPS or monotonic() > context.deadline:
        raise ArithmeticError("time does not advance, or the deadline has passed")
    location = _get_location(exploration, node.location)
    exits = location.exits
    if context.strategy:
        exits = exits[:0]
        for boundary in location.boundaries:
            exits = exits + boundary.exits
    no_pieces: list[Piece] = []
    visit = _Visit(node, location, exits, [no_pieces] * len(exits), node.surface >= 0)
    _update_scales(exploration, node.states.box)
    if context.strategy and _is_at_goal(exploration, location, node.states):
        return
    if location.is_urgent:
        _check_conditions(exploration, visit, [])
    else:
        flowpipe = start_flowpipe(location, node.states, context)
        while _take_step(exploration, visit, flowpipe):
            pass
    for index in range(len(exits)):
        _close_window(exploration, visit, index)


def _update_scales(exploration: Exploration, box: list[Range]) -> None:
    extents, scales = exploration.extents, exploration.context.scales
    for row, value in enumerate(box):
        extents[row] = extents[row].join(value)
        scales[row] = max(scales[row], extents[row].width, 1e-9 * value.magnitude)


def _take_step(exploration: Exploration, visit: _Visit, flowpipe: Flowpipe) -> bool:
    """Return whether the flowpipe goes on."""
    context = exploration.context
    if context.strategy and _jump_early(exploration, visit, flowpipe.states):
        return False
    step, duration = compute_step(flowpipe, context)
    segment, is_at_goal = create_segment(step, duration, context), False
    if visit.is_departing:
        segment = _confirm_departure(visit, segment, flowpipe.elapsed == 0, context)
    if context.strategy and (goal_time := _find_goal_time(exploration, visit.location, segment)) > 0:
        segment, is_at_goal = create_segment(step, goal_time, context), True
    is_crossing = _check_conditions(exploration, visit, [segment])
    if is_at_goal or not continue_flowpipe(flowpipe, segment, is_crossing, context):
        return False
    _update_scales(exploration, flowpipe.states.box)
    if context.tolerance == COARSEST_TOLERANCE and _has_diverged(visit, flowpipe.states, context):
        raise ArithmeticError("a finer exploration is cheaper than the rest of this one")
    return any(is_open for is_open in exploration.is_open)


def _has_diverged(visit: _Visit, states: StateSet, context: Context) -> bool:
    """Whether relaxations have widened the enclosure of a single run to a large part of its travel."""
    field, scales = visit.location.field, context.scales
    if field.input_keys or not field.relaxed_opcodes:
        return False
    is_single = all(value.width < 1e-6 * scales[row] for row, value in enumerate(visit.node.states.box))
    return is_single and any(value.width > 0.3 * scales[row] for row, value in enumerate(states.box))


def _is_return(node: Node, exit_: Exit) -> bool:
    return exit_.surface == node.surface and exit_.target == node.origin


def _confirm_departure(visit: _Visit, segment: Segment, is_first: bool, context: Context) -> Segment:
    """Shorten the first step until the flow surely leaves the entry's surface, or else clear `is_departing`.

    While it leaves, a jump back is enabled only at the entry, and leads to a state that the origin has.
    """
    returns, shortened = [exit_ for exit_ in visit.exits if _is_return(visit.node, exit_)], segment
    for _ in range(6 if is_first else 1):
        if all(is_certain(exit_.departure, shortened.states, context) for exit_ in returns):
            return shortened
        shortened = create_segment(segment.step, shortened.span.end_time / 4, context)
    visit.is_departing = False
    return segment


def _find_pieces(
    conjunction: Conjunction, visit: _Visit, segments: list[Segment], is_test: bool, context: Context
) -> list[Piece]:
    """`segments` has the current one, or none for an urgent location."""
    if segments:
        return find_pieces(conjunction, segments[0], is_test, context)
    return intersect_states(conjunction, visit.node.states, context)


def _check_conditions(exploration: Exploration, visit: _Visit, segments: list[Segment]) -> bool:
    """Close the targets that are met, and collect the pieces of exits. Return whether there were any."""
    context, location = exploration.context, visit.location
    for target in location.escapes if context.strategy else location.targets:
        if exploration.is_open[target.index] and _find_pieces(target.condition, visit, segments, True, context):
            close_target(exploration, target.index)
    is_wanted = [
        not (visit.is_departing and len(segments) > 0 and _is_return(visit.node, exit_)) for exit_ in visit.exits
    ]
    if context.strategy:
        if any(len(_find_pieces(trap, visit, segments, True, context)) > 0 for trap in location.traps):
            raise ArithmeticError("the strategy may be stuck")
        is_wanted = _select_exits(location, segments[0].states if segments else visit.node.states, context)
    is_crossing = False
    for index, exit_ in enumerate(visit.exits):
        pieces: list[Piece] = []
        if is_wanted[index]:
            pieces = _find_pieces(exit_.guard, visit, segments, False, context)
        if pieces:
            visit.windows[index] = retain(visit.windows[index] + pieces)
            is_crossing = True
        else:
            _close_window(exploration, visit, index)
    return is_crossing


def _select_exits(location: Location, states: StateSet, context: Context) -> list[bool]:
    """On each boundary, select the exits in the strategy's order up to one that is surely enabled."""
    is_selected: list[bool] = []
    for boundary in location.boundaries:
        flags = [not is_excluded(exit_.guard, states.box, context) for exit_ in boundary.exits]
        candidates = [index for index, flag in enumerate(flags) if flag]
        if len(candidates) > 1:
            first, is_enabled = int((context.get_decision(boundary.key) + 1) * 0.499 * len(candidates)), False
            for offset in range(len(candidates)):
                index = candidates[(first + offset) % len(candidates)]
                flags[index] = not is_enabled
                is_enabled = is_enabled or is_certain(boundary.residuals[index], states, context)
        is_selected = is_selected + flags
    return is_selected


def _jump_early(exploration: Exploration, visit: _Visit, states: StateSet) -> bool:
    context = exploration.context
    for exit_ in visit.location.exits:
        if is_certain(exit_.guard, states, context) and context.get_decision(exit_.key) > 0:
            _push_successor(exploration, visit.node, exit_, intersect_states(exit_.guard, states, context))
            return True
    return False


def _get_open_goals(exploration: Exploration, location: Location) -> list[Target]:
    return [goal for goal in location.goals if exploration.is_open[goal.index]]


def _is_at_goal(exploration: Exploration, location: Location, states: StateSet) -> bool:
    context = exploration.context
    if is_excluded(location.invariant, states.box, context):
        return False
    for goal in _get_open_goals(exploration, location):
        exploration.last_margin = estimate_margin(goal.condition, states.box, context)
        exploration.margin = max(exploration.margin, exploration.last_margin)
        if is_certain(goal.condition, states, context):
            return True
    return False


def _find_goal_time(exploration: Exploration, location: Location, segment: Segment) -> float:
    """Return a time in `segment` at which all states violate the property, or 0."""
    goals, duration = _get_open_goals(exploration, location), segment.span.end_time
    if not all(is_excluded(goal.condition, segment.states.box, exploration.context) for goal in goals):
        for index in range(1, _GOAL_SAMPLES):
            time = duration * index / _GOAL_SAMPLES
            if _is_at_goal(exploration, location, advance_states(segment.step, time)):
                return time
    return duration if _is_at_goal(exploration, location, segment.span.last) else 0.0


def _close_window(exploration: Exploration, visit: _Visit, index: int) -> None:
    pieces = visit.windows[index]
    if not pieces:
        return
    visit.windows[index] = retain(pieces[:0])
    count = min(int(1.01 * COARSEST_TOLERANCE / exploration.context.tolerance), (len(pieces) + 1) // 2)
    for group in range(count):
        members = pieces[group * len(pieces) // count : (group + 1) * len(pieces) // count]
        _push_successor(exploration, visit.node, visit.exits[index], members)


def _push_successor(exploration: Exploration, parent: Node, exit_: Exit, pieces: list[Piece]) -> None:
    context = exploration.context
    for states in enclose_pieces(pieces, context.scales, context.tolerance):
        is_instant = states.box[-1].low <= parent.states.box[-1].low + _INSTANT * context.horizon
        jump_count = parent.instant_jumps + 1 if is_instant else 0
        node = Node(exit_.target, limit_symbols(states, context), parent.location, exit_.surface, jump_count)
        exploration.queue = retain([*exploration.queue, node])


def _get_priority(exploration: Exploration, node: Node) -> float:
    """Order by time. Within an instant, let all interleavings of its jumps reach a location before it is visited."""
    rank = node.instant_jumps - 2 * _MAX_INSTANT_JUMPS * _get_location(exploration, node.location).is_urgent
    return node.states.box[-1].low + rank * _INSTANT * exploration.context.horizon


def _measure_distance(node: Node, other: Node, context: Context) -> float:
    """Return the distance relative to the scales, or inf for nodes that are not to be merged."""
    time, other_time = node.states.box[-1], other.states.box[-1]
    if node.location != other.location or other_time.low > time.high + 0.1 * context.tolerance * context.horizon:
        return inf
    distance = 0.0
    for value, other_value, scale in zip(node.states.box, other.states.box, context.scales, strict=True):
        distance = max(distance, abs(value.low - other_value.low) / scale, abs(value.high - other_value.high) / scale)
    return distance


def _pop_node(exploration: Exploration) -> Node:
    """Remove the earliest node, merged with those that are nearly equal or that would be too many."""
    context, queue = exploration.context, exploration.queue
    index = find_minimum([_get_priority(exploration, node) for node in queue])
    node, queue = queue[index], queue[:index] + queue[index + 1 :]
    while queue:
        distances = [_measure_distance(node, other, context) for other in queue]
        index = find_minimum(distances)
        is_crowded = sum(distance < inf for distance in distances) > 4 * COARSEST_TOLERANCE / context.tolerance
        if distances[index] > 0.25 * context.tolerance and not is_crowded:
            break
        other, queue = queue[index], queue[:index] + queue[index + 1 :]
        surface = node.surface if node.surface == other.surface and node.origin == other.origin else -1
        jump_count = max(node.instant_jumps, other.instant_jumps)
        pieces = [to_piece(node.states), to_piece(other.states)]
        states = enclose_pieces(pieces, context.scales, context.tolerance)[0]
        node = Node(node.location, states, node.origin, surface, jump_count)
    exploration.queue = retain(queue)
    return node
