"""Encloses all runs of one automaton instance over a time step. A hypothesis is a mode with a box of states.

From each hypothesis, a fixed point gives the modes that a run can visit, the hull of their rates, and for each mode a
box of origins: the hypothesis, or the values that jumps assign. Every state in a mode is then an origin plus a time
within the step multiplied by a rate in the hull. For differential equations the same fixed point is Picard's
a priori enclosure. Other automata are known only by their tubes, without timing, which only adds runs.
"""

from cpsverify.conformance.interpreter import apply_condition, copy_box, fill_box, join_box, run_code
from cpsverify.conformance.intervals import (
    EMPTY,
    UNBOUNDED,
    WHOLE_LINE,
    add_ranges,
    get_magnitude,
    is_subset,
    join_ranges,
    multiply_ranges,
    widen_range,
)
from cpsverify.conformance.tables import Jump, Mode, Program, Request, Workspace
from cpsverify.kernel.enclosure.scalars import Range

# A bound that still moves after this many iterations, plus one for each mode, becomes infinite.
_WIDENING_ITERATION = 8
_INFLATION = 0.2
# A substep is short enough if it widens each rate by at most these shares of its magnitude and of its width.
_MAGNITUDE_TOLERANCE, _WIDTH_TOLERANCE = 0.03, 0.3
_MAX_COARSENESS = 8.0
FLAG_SET = Range(0.0, 1.0)


def _get_mode(program: Program, work: Workspace, mode: int) -> Mode:
    return program.modes[program.automata[work.automaton].modes.start + mode]


def _prepare_mode(program: Program, request: Request, work: Workspace, mode: int) -> None:
    if work.prepared_modes[mode] == 0:
        work.prepared_modes[mode] = 1
        run_code(program, request, work, _get_mode(program, work, mode).setup)


def _compute_rates(program: Program, request: Request, work: Workspace, mode: Mode) -> bool:
    """Bound the rates of `mode` over the variables' registers. Return False if no time can pass."""
    first = program.automata[work.automaton].variables.start
    for index in range(work.variable_count):
        work.registers[program.width + index] = program.variables[first + index].rate
    return not mode.is_urgent and apply_condition(program, request, work, mode.flow, program.width)


def _load_tube(program: Program, work: Workspace, mode: int, rates: list[Range], times: Range) -> None:
    for index in range(work.variable_count):
        value = work.origin_boxes[mode * program.width + index]
        if rates[index].low <= rates[index].high:
            value = add_ranges(value, multiply_ranges(times, rates[index]))
        work.registers[index] = value


def _visit_mode(program: Program, request: Request, work: Workspace, mode: int) -> None:
    """Mark `mode`, and include its rates at the variables' registers."""
    work.visited_modes[mode] = 1
    work.tube[program.width + mode] = FLAG_SET
    if _compute_rates(program, request, work, _get_mode(program, work, mode)):
        join_box(work.initial_rates, 0, work.registers, program.width, work.variable_count)
        join_box(work.assumed_rates, 0, work.registers, program.width, work.variable_count)


def _take_jump(program: Program, request: Request, work: Workspace, source: int, jump: Jump, widens: bool) -> bool:
    """Take `jump` from the registers' box, if it can be enabled. Return True if the origins of its target grow."""
    if not run_code(program, request, work, jump.guard):
        return False
    if jump.flag >= 0:
        work.tube[jump.flag] = FLAG_SET
    if not apply_condition(program, request, work, jump.partners, 0):
        return False
    count = work.variable_count
    copy_box(work.increments, 0, work.origin_boxes, source * program.width, count)
    for index in range(jump.updates.start, jump.updates.end):
        work.increments[program.updates[index].variable] = work.registers[program.updates[index].source]
    for index in range(jump.updates.start, jump.updates.end):
        work.registers[program.updates[index].variable] = work.increments[program.updates[index].variable]
    _prepare_mode(program, request, work, jump.target)
    if not apply_condition(program, request, work, _get_mode(program, work, jump.target).invariant, 0):
        return False
    for index in range(jump.updates.start, jump.updates.end):
        work.is_updated[program.updates[index].variable] = 1
    start = jump.target * program.width
    if work.visited_modes[jump.target] == 0:
        copy_box(work.origin_boxes, start, work.increments, 0, count)
        _visit_mode(program, request, work, jump.target)
        return True
    has_grown = False
    for index in range(count):
        origin = work.origin_boxes[start + index]
        value = work.increments[index]
        if not is_subset(value, origin) and not is_subset(WHOLE_LINE, origin):
            work.origin_boxes[start + index] = WHOLE_LINE if widens else join_ranges(origin, value)
            has_grown = True
    return has_grown


def _update_assumed_rates(work: Workspace, widens: bool) -> bool:
    """Return True if `rates`, which were computed from `assumed_rates`, exceed them."""
    has_grown = False
    for index in range(work.variable_count):
        assumed = work.assumed_rates[index]
        if not is_subset(work.rates[index], assumed) and not is_subset(WHOLE_LINE, assumed):
            hull = join_ranges(assumed, work.rates[index])
            margin = _INFLATION * (hull.high - hull.low)
            work.assumed_rates[index] = WHOLE_LINE if widens else widen_range(hull, margin)
            has_grown = True
    return has_grown


def _explore_modes(program: Program, request: Request, work: Workspace, first_mode: int, times: Range) -> None:
    """Compute `visited_modes`, `origin_boxes`, `rates` and `is_updated` for the hypothesis in `first_mode`."""
    count = work.variable_count
    switches = program.automata[work.automaton].switches
    for mode in range(work.mode_count):
        work.visited_modes[mode] = 0
    for index in range(count):
        work.is_updated[index] = 0
        work.initial_rates[index] = EMPTY
        work.assumed_rates[index] = EMPTY
        work.registers[index] = work.current_boxes[first_mode * program.width + index]
        work.origin_boxes[first_mode * program.width + index] = work.registers[index]
    _prepare_mode(program, request, work, first_mode)
    _visit_mode(program, request, work, first_mode)
    iteration = 0
    has_grown = True
    while has_grown:
        iteration += 1
        widens = iteration > _WIDENING_ITERATION + work.mode_count
        has_grown = False
        copy_box(work.rates, 0, work.initial_rates, 0, count)
        for mode in range(work.mode_count):
            if work.visited_modes[mode] == 0:
                continue
            entry = _get_mode(program, work, mode)
            _load_tube(program, work, mode, work.assumed_rates, times)
            copy_box(work.mode_tube, 0, work.registers, 0, count)
            for index in range(switches.start, switches.end):
                if program.jumps[index].target != mode:
                    has_grown = _take_jump(program, request, work, mode, program.jumps[index], widens) or has_grown
                    copy_box(work.registers, 0, work.mode_tube, 0, count)
            if not apply_condition(program, request, work, entry.invariant, 0):
                continue
            copy_box(work.mode_tube, 0, work.registers, 0, count)
            if program.is_coupled:
                join_box(work.tube, 0, work.registers, 0, count)
            if entry.is_differential and _compute_rates(program, request, work, entry):
                join_box(work.rates, 0, work.registers, program.width, count)
            for index in range(entry.jumps.start, entry.jumps.end):
                has_grown = _take_jump(program, request, work, mode, program.jumps[index], widens) or has_grown
                copy_box(work.registers, 0, work.mode_tube, 0, count)
        has_grown = _update_assumed_rates(work, widens) or has_grown


def _bound_rate_near(
    program: Program, request: Request, work: Workspace, variable: int, start: float, times: Range
) -> Range:
    """Return the rate of `variable` in the strip that a run from the value `start` can reach."""
    strip = add_ranges(Range(start, start), multiply_ranges(times, work.rates[variable]))
    rate = EMPTY
    for mode in range(work.mode_count):
        if work.visited_modes[mode] != 0:
            entry = _get_mode(program, work, mode)
            _load_tube(program, work, mode, work.rates, times)
            work.registers[variable] = strip
            if apply_condition(program, request, work, entry.invariant, 0) and _compute_rates(
                program, request, work, entry
            ):
                rate = join_ranges(rate, work.registers[program.width + variable])
    return rate if rate.low <= rate.high and is_subset(rate, work.rates[variable]) else work.rates[variable]


def _compute_increment(
    program: Program, request: Request, work: Workspace, mode: int, variable: int, duration: Range
) -> Range:
    """Return what to add to each end of the variable's origins. The low end of the result may exceed the high end.

    A run that passed an end would first enter the strip around it, so only the rates there matter (Müller's theorem).
    This lets a stable equation contract the box.
    """
    times = join_ranges(duration, Range(0.0, 0.0))
    entry = program.variables[program.automata[work.automaton].variables.start + variable]
    if not entry.is_self_dependent or duration.low <= 0:
        return multiply_ranges(duration, work.rates[variable])
    origin = work.origin_boxes[mode * program.width + variable]
    low = multiply_ranges(duration, _bound_rate_near(program, request, work, variable, origin.low, times)).low
    high = multiply_ranges(duration, _bound_rate_near(program, request, work, variable, origin.high, times)).high
    return Range(low, high)


def _measure_coarseness(work: Workspace) -> float:
    """Return the factor by which the substep should shrink."""
    coarseness = 0.0
    for index in range(work.variable_count):
        initial = work.initial_rates[index]
        width = initial.high - initial.low
        excess = work.rates[index].high - work.rates[index].low - width
        if excess <= 0:
            continue
        tolerance = _MAGNITUDE_TOLERANCE * get_magnitude(initial) + _WIDTH_TOLERANCE * width + 1 / UNBOUNDED
        coarseness = max(coarseness, min(excess / tolerance, _MAX_COARSENESS))
    return coarseness


def _add_next_hypothesis(program: Program, request: Request, work: Workspace, mode: int) -> None:
    """A reading after a jump within the window counts as a state before it, which may violate the invariant."""
    start = mode * program.width
    count = work.variable_count
    for index in range(count):
        work.mode_tube[index] = add_ranges(work.origin_boxes[start + index], work.increments[index])
    copy_box(work.registers, 0, work.mode_tube, 0, count)
    if not apply_condition(program, request, work, _get_mode(program, work, mode).invariant, 0):
        return
    for index in range(count):
        if work.is_updated[index] != 0 or request.previous_window > request.elapsed:
            work.registers[index] = work.mode_tube[index]
    if work.next_modes[mode] == 0:
        work.next_modes[mode] = 1
        fill_box(work.next_boxes, start, EMPTY, count)
    join_box(work.next_boxes, start, work.registers, 0, count)


def advance_hypotheses(program: Program, request: Request, work: Workspace, duration: Range, window: float) -> float:
    """Replace the current hypotheses by those `duration` later, and return the coarseness of that step.

    `tube` is joined with the states on the way, and `drift` with the change that the next `window` seconds can add.
    """
    count = work.variable_count
    times = Range(min(duration.low, 0.0), duration.high + window)
    coarseness = 0.0
    for mode in range(work.mode_count):
        work.next_modes[mode] = 0
    for first_mode in range(work.mode_count):
        if work.current_modes[first_mode] == 0:
            continue
        _explore_modes(program, request, work, first_mode, times)
        if work.rates[0].low > work.rates[0].high:
            continue
        coarseness = max(coarseness, _measure_coarseness(work))
        for index in range(count):
            work.drift[index] = join_ranges(work.drift[index], multiply_ranges(Range(0.0, window), work.rates[index]))
            if work.is_updated[index] != 0:
                since_update = Range(min(duration.low, -window), duration.high)
                work.increments[index] = multiply_ranges(since_update, work.rates[index])
            else:
                work.increments[index] = _compute_increment(program, request, work, first_mode, index, duration)
        for mode in range(work.mode_count):
            if work.visited_modes[mode] != 0 and not _get_mode(program, work, mode).is_urgent:
                _add_next_hypothesis(program, request, work, mode)
    for mode in range(work.mode_count):
        work.current_modes[mode] = work.next_modes[mode]
        if work.next_modes[mode] != 0:
            copy_box(work.current_boxes, mode * program.width, work.next_boxes, mode * program.width, count)
    return coarseness
