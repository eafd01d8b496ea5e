"""Decides the targets of one request, by branch and bound over the initial states.

Invariant: the cells on the stack, with those already explored without meeting a target, cover the initial states.
Where an exploration meets a property, a hill climb over strategies looks for a run that violates it.
"""

import math
from dataclasses import dataclass
from enum import IntEnum
from math import inf
from time import monotonic

from cpsverify.kernel.enclosure.affine_forms import create_constant, create_symbol, find_minimum
from cpsverify.kernel.enclosure.conditions import Context, StateSet, clip_box, intersect_states, is_certain, is_excluded
from cpsverify.kernel.enclosure.flowpipes import COARSEST_TOLERANCE
from cpsverify.kernel.enclosure.reachability import Exploration, Node, close_target, explore_system
from cpsverify.kernel.enclosure.scalars import UNIT_RANGE, Range, create_range, to_range
from cpsverify.kernel.enclosure.tables import (
    DECISION_COUNT,
    FIRST_PROPERTY_TARGET,
    STARTS_TARGET,
    Start,
    System,
)
from cpsverify.kernel.enclosure.tapes import evaluate_forms, evaluate_ranges

_FINEST_TOLERANCE = 1e-4
_STRATEGY_TOLERANCE = 0.01
_CORNER = 0.9999
"""A strategy starts just inside the initial set, so that rounding cannot take it outside."""
_MAX_SWEEPS = 3
_FAILURE_PENALTY = 1e6
_SECONDS_AFTER_VIOLATION = 0.01


class TargetStatus(IntEnum):
    """A SUSPECTED target is requested, and likely violated. VIOLATED presumes that the start meets its invariants."""

    UNDECIDED = 0
    REQUESTED = 1
    SUSPECTED = 2
    HOLDS = 3
    VIOLATED = 4


@dataclass
class _Request:
    """`hints` has the last successful strategy of each target. `influences` estimates each input's effect.

    `met_targets` is from the last exploration of all runs.
    """

    system: System
    constants: list[Range]
    deadline: float
    statuses: list[int]
    hints: list[float]
    influences: list[float]
    met_targets: list[int]
    missing_location: int


@dataclass(frozen=True)
class _Cell:
    """Ranges for the inputs that parametrize the initial states."""

    domain: list[Range]
    tolerance: float
    is_open: list[bool]


def decide_request(
    system: System, values: list[float], statuses: list[int], hints: list[float], deadline: float
) -> int:
    """Update each REQUESTED or SUSPECTED item of `statuses`. Return the index of a location to tabulate first, or -1.

    `values` has pairs: the bounds of an interval that contains a parameter. Raises ArithmeticError if a
    constant has no enclosure.
    """
    inputs = [create_range(values[2 * index], values[2 * index + 1]) for index in range(len(values) // 2)]
    input_count = 1  # An empty list would stand for an empty box.
    for start in system.starts:
        input_count = max(input_count, len(start.input_keys))
    constants = evaluate_ranges(system.prelude, inputs, system.literals)
    request = _Request(system, constants, deadline, statuses[:], hints, [0.0] * input_count, [], -1)
    if statuses[STARTS_TARGET] == TargetStatus.REQUESTED:
        request.statuses[STARTS_TARGET] = TargetStatus.HOLDS if _starts_well(request) else TargetStatus.UNDECIDED
    _refine_cells(request)
    if request.missing_location < 0:
        for target, status in enumerate(request.statuses):
            statuses[target] = TargetStatus.HOLDS if status == TargetStatus.REQUESTED else status
    return request.missing_location


def _create_context(request: _Request, tolerance: float, strategy: list[float], used_keys: list[bool]) -> Context:
    horizon = max(request.constants[request.system.horizon].high, 1e-6)
    scales = [1e-20] * (request.system.dimension - 1) + [horizon]
    return Context(request.constants, horizon, request.deadline, tolerance, scales, strategy, used_keys)


def _enclose_inputs(domain: list[Range]) -> StateSet:
    forms = [
        create_symbol(value, index + 1) if value.width > 0 else create_constant(value)
        for index, value in enumerate(domain)
    ]
    return StateSet(forms, domain)


def _enclose_start(start: Start, domain: list[Range], context: Context) -> list[StateSet]:
    """Return the initial states for the inputs in `domain`, or nothing if there are none."""
    tape, constants = start.parametrization.tape, context.constants
    ranges = evaluate_ranges(tape, domain, constants)
    forms = evaluate_forms(tape, _enclose_inputs(domain).forms, ranges)
    box = clip_box(start.condition, [ranges[slot] for slot in tape.outputs], constants)
    if not box or is_excluded(start.parametrization, domain, context):
        return []
    return [StateSet([forms[slot] for slot in tape.outputs], box)]


def _has_initial_state(start: Start, point: list[Range], context: Context) -> bool:
    return is_certain(start.parametrization, _enclose_inputs(point), context)


def _starts_well(request: _Request) -> bool:
    """Whether there surely is an initial state, and each satisfies its invariant."""
    context, count = _create_context(request, COARSEST_TOLERANCE, [], []), len(request.influences)
    try:
        for start in request.system.starts:
            for states in _enclose_start(start, [UNIT_RANGE] * count, context):
                if any(len(intersect_states(breach, states, context)) > 0 for breach in start.breaches):
                    return False
    except ArithmeticError:
        return False
    return any(_has_initial_state(start, [to_range(0.0)] * count, context) for start in request.system.starts)


def _explore_from(
    request: _Request, starts: list[Start], domain: list[Range], is_open: list[bool], context: Context
) -> float:
    """Clear the items of `is_open` for the targets that may be met. Return a score that grows with the margin."""
    extents = [Range(inf, -inf)] * request.system.dimension
    exploration = Exploration(request.system, context, is_open, [], [], extents, -inf, 0.0, -1)
    try:
        for start in starts:
            for states in _enclose_start(start, domain, context):
                exploration.queue = [*exploration.queue, Node(start.location, states, -1, -1, 0)]
        initial_nodes = exploration.queue
        explore_system(exploration)
        for index in range(0 if context.strategy else len(domain)):
            request.influences[index] = sum(
                _measure_influence(node.states, index + 1, context) for node in initial_nodes
            )
    except ArithmeticError:
        exploration.margin -= _FAILURE_PENALTY
        for target in range(len(is_open)):
            if context.tolerance < COARSEST_TOLERANCE:  # A single run may have an enclosure where all have none.
                close_target(exploration, target)
            is_open[target] = False
        for index in range(0 if context.strategy else len(domain)):
            request.influences[index] = domain[index].width
    if not context.strategy:
        request.met_targets = exploration.met_targets
    request.missing_location = max(request.missing_location, exploration.missing_location)
    return exploration.margin + 0.01 * exploration.last_margin


def _measure_influence(states: StateSet, symbol: int, context: Context) -> float:
    return sum(abs(form.get_coefficient(symbol)) / context.scales[row] for row, form in enumerate(states.forms))


def _refine_cells(request: _Request) -> None:
    """Change the status of each REQUESTED target that is not proved."""
    statuses, count = request.statuses, len(request.influences)
    stack = [_Cell([UNIT_RANGE] * count, COARSEST_TOLERANCE, [True] * len(statuses))]
    search_tolerance = COARSEST_TOLERANCE
    for target in range(len(statuses)):
        if statuses[target] == TargetStatus.SUSPECTED:
            statuses[target] = TargetStatus.REQUESTED
            _refute_target(request, target, stack[0])
    while stack and request.missing_location < 0:
        cell, stack = stack[-1], stack[: len(stack) - 1]
        was_open = [flag and statuses[target] == TargetStatus.REQUESTED for target, flag in enumerate(cell.is_open)]
        if not any(flag for flag in was_open):
            continue
        is_open = was_open[:]
        _explore_from(
            request, request.system.starts, cell.domain, is_open, _create_context(request, cell.tolerance, [], [])
        )
        is_met = [flag and not is_open[target] for target, flag in enumerate(was_open)]
        if not any(flag for flag in is_met):
            continue
        if cell.tolerance <= search_tolerance:
            search_tolerance = cell.tolerance / 3
            for target in request.met_targets:
                if target >= FIRST_PROPERTY_TARGET and statuses[target] == TargetStatus.REQUESTED:
                    _refute_target(request, target, cell)
                    if statuses[target] == TargetStatus.REQUESTED and cell.tolerance == COARSEST_TOLERANCE:
                        break  # The enclosure was too wide already where it met this first target.
        if cell.tolerance > _FINEST_TOLERANCE and monotonic() < request.deadline:
            stack = stack + _split_cell(request, cell, is_met)
        else:
            for target, flag in enumerate(is_met):
                if flag and statuses[target] == TargetStatus.REQUESTED:
                    statuses[target] = TargetStatus.UNDECIDED


def _refute_target(request: _Request, target: int, cell: _Cell) -> None:
    if _search_violation(request, target, cell):
        request.deadline = min(request.deadline, monotonic() + _SECONDS_AFTER_VIOLATION)
        property_ids = request.system.property_ids
        for other, property_id in enumerate(property_ids):
            if property_id == property_ids[target]:
                request.statuses[other] = TargetStatus.VIOLATED


def _split_cell(request: _Request, cell: _Cell, is_open: list[bool]) -> list[_Cell]:
    """Bisect the input with most influence, unless each is small against the tolerance."""
    count = sum(influence > 0.25 * cell.tolerance for influence in request.influences)
    if count == 0:
        return [_Cell(cell.domain, cell.tolerance / 3, is_open)]
    index = find_minimum([-influence for influence in request.influences])
    lower, upper, value = cell.domain[:], cell.domain[:], cell.domain[index]
    middle = (value.low + value.high) / 2
    lower[index], upper[index] = Range(value.low, middle), Range(middle, value.high)
    tolerance = cell.tolerance * math.exp(-0.8 / count)
    return [_Cell(lower, tolerance, is_open), _Cell(upper, tolerance, is_open)]


def _follow_strategy(
    request: _Request, target: int, cell: _Cell, strategy: list[float], used_keys: list[bool]
) -> float:
    """Return inf if the strategy's run surely violates `target`, and otherwise a finite margin."""
    context = _create_context(request, min(cell.tolerance, _STRATEGY_TOLERANCE), strategy, used_keys)
    starts = request.system.starts
    start = starts[int((context.get_decision(request.system.start_key) + 1) * 0.499 * len(starts)) if starts[1:] else 0]
    point = [to_range(0.0)] * len(cell.domain)
    for index, key in enumerate(start.input_keys):
        value = cell.domain[index]
        point[index] = to_range(value.low + (_CORNER * context.get_decision(key) + 1) / 2 * value.width)
    is_open = [index == target for index in range(len(request.statuses))]
    if not _has_initial_state(start, point, context):
        return -1e100
    margin = _explore_from(request, [start], point, is_open, context)
    return inf if is_open[target] else max(-1e100, min(margin, 1e100))


def _search_violation(request: _Request, target: int, cell: _Cell) -> bool:
    """Negate one decision at a time, and keep the change if it brings the run nearer to a violation."""
    strategy = request.hints[target * DECISION_COUNT : (target + 1) * DECISION_COUNT]
    used_keys = [False] * DECISION_COUNT
    best = _follow_strategy(request, target, cell, strategy, used_keys)
    unimproved_count = 0
    for trial in range(_MAX_SWEEPS * DECISION_COUNT):
        key = trial % DECISION_COUNT
        if best == inf or unimproved_count == DECISION_COUNT or request.missing_location >= 0:
            break
        unimproved_count += 1
        if used_keys[key] and monotonic() < request.deadline:
            strategy[key] = -strategy[key]
            margin = _follow_strategy(request, target, cell, strategy, used_keys)
            if margin > best + 1e-9 * abs(best):
                best, unimproved_count = margin, 1
            else:
                strategy[key] = -strategy[key]
    if best == inf:
        for key, decision in enumerate(strategy):
            request.hints[target * DECISION_COUNT + key] = decision
    return best == inf
