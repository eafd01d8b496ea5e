"""Updates an estimate with a request: predicts each instance, compares it with its sample, and intersects the two.

An estimate is a list of numbers: a header, the recent values of the live parameters, and for each instance the number
of its hypotheses, each a mode and the ends of its variables. It describes the plant at the start of the sampling window
of its request. The recent values are in two groups, an older and a newer, each stored as one vector or as its two ends.
"""

from cpsverify.conformance import tables
from cpsverify.conformance.interpreter import (
    apply_condition,
    copy_box,
    count_indices,
    count_instances,
    fill_box,
    join_box,
    run_code,
)
from cpsverify.conformance.intervals import (
    EMPTY,
    WHOLE_LINE,
    add_ranges,
    get_magnitude,
    intersect_ranges,
    is_subset,
    join_ranges,
    subtract_ranges,
    widen_range,
)
from cpsverify.conformance.prediction import advance_hypotheses
from cpsverify.conformance.tables import Program, Request, Workspace
from cpsverify.kernel.enclosure.scalars import Range

HEADER_SIZE = 5
_SHAPE, _IS_FIRST, _NEWER_AGE, _OLDER_VECTORS, _NEWER_VECTORS = range(HEADER_SIZE)

# A mismatch has a report: the automaton, the variable, the predicted and the sampled ends, and then the indices.
MISMATCH = -1
REPORT_SIZE = 6
OUTPUT_TOO_SHORT = -2

_MAX_SUBSTEPS = 64
_COUPLING_ROUNDS = 8
_COUPLING_INFLATION = 0.1
_SAMPLE_TOLERANCE = 1e-9  # Relative. It covers decimals read as doubles, and rounding in the sender's arithmetic.
_SHAPE_MODULUS = 65521


def count_all_instances(program: Program, request: Request, work: Workspace) -> int:
    """Compute the values that no instance affects, from the request alone."""
    for index in range(request.recent_count):
        work.recent[index] = Range(request.inputs[index], request.inputs[index])
    run_code(program, request, work, program.setup)
    count = 0
    for automaton in range(len(program.automata)):
        count += count_instances(program, work, automaton)
    return count


def _compute_shape(program: Program, request: Request, work: Workspace) -> int:
    """Return a checksum of the sizes that determine an estimate's layout."""
    shape = request.recent_count % _SHAPE_MODULUS
    for dimension in range(len(program.dimensions)):
        shape = (shape * 251 + count_indices(program, work, dimension) % _SHAPE_MODULUS) % _SHAPE_MODULUS
    return shape


def _join_vectors(target: list[Range], source: list[float], start: int, vector_count: int, size: int) -> None:
    for vector in range(vector_count):
        for index in range(size):
            value = source[start + vector * size + index]
            target[index] = join_ranges(target[index], Range(value, value))


def _write_group(request: Request, work: Workspace, output: list[float], vector_count: int) -> None:
    size = request.recent_count
    for index in range(size):
        output[work.write_offset + index] = work.recent[index].low
        output[work.write_offset + (vector_count - 1) * size + index] = work.recent[index].high
    work.write_offset += vector_count * size


def _update_recent_values(request: Request, work: Workspace, previous: list[float], output: list[float]) -> None:
    """Write the two groups, and set `recent` to the hull of both previous groups and all requests since.

    The older group is dropped once the newer one was in force before the start of this request's window.
    """
    size = request.recent_count
    older_count = 2 if previous[_OLDER_VECTORS] == 2 else 1
    newer_count = 2 if previous[_NEWER_VECTORS] == 2 else 1
    newer_age = previous[_NEWER_AGE] + request.elapsed
    fill_box(work.recent, 0, EMPTY, size)
    _join_vectors(work.recent, previous, HEADER_SIZE + older_count * size, newer_count, size)
    _join_vectors(work.recent, request.unanswered, 0, request.unanswered_count, size)
    if 2 * max(request.window, request.previous_window) <= newer_age:
        vector_count = 2 if request.unanswered_count > 0 else newer_count
        _write_group(request, work, output, vector_count)
        for index in range(size):
            output[work.write_offset + index] = request.inputs[index]
        work.write_offset += size
        _join_vectors(work.recent, request.inputs, 0, 1, size)
        output[_OLDER_VECTORS] = vector_count
    else:
        for index in range(older_count * size):
            output[HEADER_SIZE + index] = previous[HEADER_SIZE + index]
        work.write_offset += older_count * size
        _join_vectors(work.recent, request.inputs, 0, 1, size)
        _write_group(request, work, output, 2)
        output[_OLDER_VECTORS] = older_count
        output[_NEWER_VECTORS] = 2
        output[_NEWER_AGE] = newer_age
    _join_vectors(work.recent, previous, HEADER_SIZE, older_count, size)
    work.read_offset = HEADER_SIZE + (older_count + newer_count) * size


def _read_sample(program: Program, request: Request, work: Workspace, number: int) -> None:
    """Select instance `number` of the current automaton, and set `sample` to the box of its initial states."""
    automaton = program.automata[work.automaton]
    remainder = number
    for dimension in range(automaton.dimensions.start, automaton.dimensions.end):
        offset = remainder
        if dimension + 1 < automaton.dimensions.end:
            offset = remainder % count_indices(program, work, dimension)
            remainder = remainder // count_indices(program, work, dimension)
        low = work.registers[program.dimensions[dimension].low]
        work.registers[program.dimensions[dimension].index] = Range(low.low + offset, low.high + offset)
    run_code(program, request, work, automaton.setup)
    fill_box(work.registers, 0, WHOLE_LINE, work.variable_count)
    if not apply_condition(program, request, work, automaton.sample, 0):
        fill_box(work.registers, 0, WHOLE_LINE, work.variable_count)  # The request is `blocked`.
    copy_box(work.sample, 0, work.registers, 0, work.variable_count)


def _read_hypotheses(program: Program, work: Workspace, previous: list[float], start: int) -> None:
    for mode in range(work.mode_count):
        work.current_modes[mode] = 0
    work.read_offset = start + 1
    for _ in range(min(int(previous[start]), work.mode_count)):
        mode = min(max(int(previous[work.read_offset]), 0), work.mode_count - 1)
        work.current_modes[mode] = 1
        for index in range(work.variable_count):
            offset = work.read_offset + 1 + 2 * index
            box = Range(previous[offset], previous[offset + 1])
            is_valid = box.low <= box.high and is_subset(box, WHOLE_LINE)
            work.current_boxes[mode * program.width + index] = box if is_valid else WHOLE_LINE
        work.read_offset += 1 + 2 * work.variable_count


def _predict_instance(program: Program, request: Request, work: Workspace, previous: list[float]) -> None:
    """Advance the instance's hypotheses to the start of the window, in as many substeps as its equations need."""
    start = work.read_offset
    step_count = 1
    step = 0
    for mode in range(work.mode_count):
        work.prepared_modes[mode] = 0
    while step < step_count:
        if step == 0:
            _read_hypotheses(program, work, previous, start)
            if program.is_coupled:
                fill_box(work.tube, 0, EMPTY, program.tube_width)
            if previous[_IS_FIRST] != 0 and request.previous_window > 0:
                backward = Range(-request.previous_window, 0.0)
                advance_hypotheses(program, request, work, backward, request.previous_window)
            fill_box(work.drift, 0, Range(0.0, 0.0), work.variable_count)
        step += 1
        duration = request.elapsed / step_count
        window = request.window if step == step_count else 0.0
        coarseness = advance_hypotheses(program, request, work, Range(duration, duration), window)
        if coarseness > 1 and step_count < _MAX_SUBSTEPS and duration > window / 2:
            step_count = min(step_count * (int(coarseness) + 1), _MAX_SUBSTEPS)
            step = 0


def _write_hypothesis(work: Workspace, output: list[float], mode: int, boxes: list[Range], start: int) -> None:
    output[work.write_offset] = mode
    for index in range(work.variable_count):
        output[work.write_offset + 1 + 2 * index] = max(boxes[start + index].low, WHOLE_LINE.low)
        output[work.write_offset + 2 + 2 * index] = min(boxes[start + index].high, WHOLE_LINE.high)
    work.write_offset += 1 + 2 * work.variable_count


def _compare_sample(program: Program, work: Workspace) -> int:
    """Move `sample` to the start of the window, and set `predicted` to the box from which the start modes continue.

    Return a measured variable whose sample no hypothesis explains, or -1. The hull of the hypotheses is compared,
    because a command may return the plant to a start mode at any time within the step.
    """
    count = work.variable_count
    first = program.automata[work.automaton].variables.start
    fill_box(work.predicted, 0, EMPTY, count)
    for mode in range(work.mode_count):
        if work.current_modes[mode] != 0:
            join_box(work.predicted, 0, work.current_boxes, mode * program.width, count)
    for index in range(count):
        predicted = work.predicted[index]
        sample = subtract_ranges(work.sample[index], work.drift[index])
        role = program.variables[first + index].role
        if role == tables.MEASURED:
            sample = widen_range(sample, _SAMPLE_TOLERANCE * min(abs(sample.low), abs(sample.high)) + 1e-12)
        if predicted.low > predicted.high or role == tables.REPORTED:
            work.predicted[index] = sample
        elif role == tables.UNREPORTED:
            work.predicted[index] = join_ranges(predicted, sample)
        elif predicted.low > sample.high or sample.low > predicted.high:
            return index
        else:
            work.predicted[index] = intersect_ranges(predicted, sample)
    return -1


def _write_instance(program: Program, request: Request, work: Workspace, output: list[float]) -> None:
    """Write the start modes and, unless requests report the mode, the other hypotheses that fit the sample."""
    automaton = program.automata[work.automaton]
    count_offset = work.write_offset
    work.write_offset += 1
    hypothesis_count = 0
    for index in range(automaton.starts.start, automaton.starts.end):
        start = program.jumps[index]
        if run_code(program, request, work, start.guard):
            work.current_modes[start.target] = 0
            _write_hypothesis(work, output, start.target, work.predicted, 0)
            hypothesis_count += 1
    for mode in range(work.mode_count):
        if work.current_modes[mode] == 0 or automaton.switches.end > automaton.switches.start:
            continue
        is_consistent = True
        for index in range(work.variable_count):
            if program.variables[automaton.variables.start + index].role == tables.MEASURED:
                value = intersect_ranges(work.current_boxes[mode * program.width + index], work.predicted[index])
                work.current_boxes[mode * program.width + index] = value
                is_consistent = is_consistent and value.low <= value.high
        if is_consistent:
            _write_hypothesis(work, output, mode, work.current_boxes, mode * program.width)
            hypothesis_count += 1
    output[count_offset] = hypothesis_count


def _write_report(program: Program, work: Workspace, report: list[float], variable: int) -> None:
    predicted = add_ranges(work.predicted[variable], work.drift[variable])
    report[0] = work.automaton
    report[1] = variable
    report[2] = predicted.low
    report[3] = predicted.high
    report[4] = work.sample[variable].low
    report[5] = work.sample[variable].high
    dimensions = program.automata[work.automaton].dimensions
    for dimension in range(dimensions.start, dimensions.end):
        index = work.registers[program.dimensions[dimension].index]
        report[REPORT_SIZE + dimension - dimensions.start] = (index.low + index.high) / 2


def _select_automaton(program: Program, work: Workspace, automaton: int) -> None:
    entry = program.automata[automaton]
    work.automaton = automaton
    work.variable_count = entry.variables.end - entry.variables.start
    work.mode_count = entry.modes.end - entry.modes.start


def _update_instances(
    program: Program, request: Request, work: Workspace, previous: list[float], output: list[float], report: list[float]
) -> int:
    """Return the size of the output, MISMATCH or OUTPUT_TOO_SHORT. A `read_offset` of 0 means no estimate."""
    has_mismatch = False
    work.instance = 0
    for automaton in range(len(program.automata)):
        _select_automaton(program, work, automaton)
        count = work.variable_count
        for number in range(count_instances(program, work, automaton)):
            if work.write_offset + 1 + work.mode_count * (1 + 2 * count) > len(output):
                return OUTPUT_TOO_SHORT
            _read_sample(program, request, work, number)
            if work.read_offset > 0:
                _predict_instance(program, request, work, previous)
            else:
                fill_box(work.drift, 0, Range(0.0, 0.0), count)
                fill_box(work.tube, 0, EMPTY, program.tube_width)
                for mode in range(work.mode_count):
                    work.current_modes[mode] = 0
            if program.is_coupled:
                _extend_assumed_tube(program, work)
            variable = _compare_sample(program, work)
            if variable >= 0 and not has_mismatch:
                has_mismatch = True
                _write_report(program, work, report, variable)
            _write_instance(program, request, work, output)
            work.instance += 1
    return MISMATCH if has_mismatch else work.write_offset


def _get_reached_entry(program: Program, work: Workspace, entry: int) -> Range:
    """The tube covers the sample too where that is not compared with it: a request may replace such a variable."""
    is_known = work.read_offset == 0
    for mode in range(work.mode_count):
        is_known = is_known or work.current_modes[mode] != 0
    if not is_known:
        return WHOLE_LINE
    reached = work.tube[entry]
    if entry < work.variable_count:
        role = program.variables[program.automata[work.automaton].variables.start + entry].role
        if reached.low > reached.high or role != tables.MEASURED:
            reached = join_ranges(reached, work.sample[entry])
    return intersect_ranges(reached, WHOLE_LINE)


def _extend_assumed_tube(program: Program, work: Workspace) -> None:
    """Include what the current instance has reached. Later automata read the result within the same round."""
    for index in range(len(program.references)):
        reference = program.references[index]
        if reference.automaton != work.automaton:
            continue
        offset = work.instance * program.tube_width + reference.variable
        reached = _get_reached_entry(program, work, reference.variable)
        if not is_subset(reached, work.assumed_tubes[offset]):
            hull = join_ranges(work.assumed_tubes[offset], reached)
            margin = _COUPLING_INFLATION * (hull.high - hull.low) + _SAMPLE_TOLERANCE * get_magnitude(hull)
            work.assumed_tubes[offset] = (
                WHOLE_LINE if work.round_number > _COUPLING_ROUNDS else widen_range(hull, margin)
            )
            if reference.is_read_early:
                work.needs_round = 1


def _guess_tubes(program: Program, request: Request, work: Workspace) -> None:
    """Set `assumed_tubes` to the samples, with no flag set. It takes two passes, as `initially` may read tubes."""
    for _ in range(2):
        work.instance = 0
        for automaton in range(len(program.automata)):
            _select_automaton(program, work, automaton)
            for number in range(count_instances(program, work, automaton)):
                _read_sample(program, request, work, number)
                start = work.instance * program.tube_width
                fill_box(work.assumed_tubes, start, Range(0.0, 0.0), program.tube_width)
                copy_box(work.assumed_tubes, start, work.sample, 0, work.variable_count)
                work.instance += 1


def update_estimate(
    program: Program, request: Request, work: Workspace, previous: list[float], output: list[float], report: list[float]
) -> int:
    """Return the size of the new estimate in `output`, MISMATCH or OUTPUT_TOO_SHORT.

    Precondition: `count_all_instances` has run. A `previous` that is empty or has other sizes starts a new estimate.
    """
    if len(output) < HEADER_SIZE + 4 * request.recent_count:
        return OUTPUT_TOO_SHORT
    shape = _compute_shape(program, request, work)
    is_first = len(previous) < HEADER_SIZE or previous[_SHAPE] != shape
    output[_SHAPE] = shape
    output[_IS_FIRST] = 1 if is_first else 0
    output[_NEWER_AGE] = 0
    output[_OLDER_VECTORS] = 1
    output[_NEWER_VECTORS] = 1
    work.read_offset = 0
    work.write_offset = HEADER_SIZE
    if is_first:
        _write_group(request, work, output, 1)
        _write_group(request, work, output, 1)
    else:
        _update_recent_values(request, work, previous, output)
        run_code(program, request, work, program.setup)
    if not program.is_coupled:
        return _update_instances(program, request, work, previous, output, report)
    # If each instance stays in its tube provided that the others stay in theirs, all do.
    read_offset = work.read_offset
    write_offset = work.write_offset
    fill_box(work.assumed_tubes, 0, WHOLE_LINE, len(work.assumed_tubes))
    _guess_tubes(program, request, work)
    result = 0
    work.round_number = 0
    work.needs_round = 1
    while work.needs_round != 0 and result != OUTPUT_TOO_SHORT:
        work.round_number += 1
        work.needs_round = 0
        work.read_offset = read_offset
        work.write_offset = write_offset
        result = _update_instances(program, request, work, previous, output, report)
    return result
