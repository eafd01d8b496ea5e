"""Evaluates a program's code and conditions over intervals."""

from cpsverify.conformance import tables
from cpsverify.conformance.intervals import (
    EMPTY,
    WHOLE_LINE,
    add_ranges,
    enclose_absolute,
    enclose_exponential,
    enclose_logarithm,
    enclose_power,
    enclose_reciprocal,
    enclose_root,
    enclose_sinusoid,
    intersect_ranges,
    join_ranges,
    multiply_ranges,
    saturate_range,
    subtract_ranges,
)
from cpsverify.conformance.tables import Instruction, Program, Request, Span, Workspace
from cpsverify.kernel.enclosure.scalars import Range

_MAX_INDEX = 2e9


def copy_box(target: list[Range], target_start: int, source: list[Range], source_start: int, count: int) -> None:
    for offset in range(count):
        target[target_start + offset] = source[source_start + offset]


def fill_box(target: list[Range], start: int, value: Range, count: int) -> None:
    for offset in range(count):
        target[start + offset] = value


def join_box(target: list[Range], target_start: int, source: list[Range], source_start: int, count: int) -> None:
    for offset in range(count):
        target[target_start + offset] = join_ranges(target[target_start + offset], source[source_start + offset])


def _to_offset(index: Range, first: float) -> int:
    """Return the integer `index - first`, or -1 if that is negative or `index` has more than one integer."""
    offset = index.low - first + 0.5
    return int(offset) if index.high - index.low < 0.5 and offset >= 0 and offset < _MAX_INDEX else -1


def count_indices(program: Program, work: Workspace, dimension: int) -> int:
    bounds = program.dimensions[dimension]
    return _to_offset(work.registers[bounds.high], work.registers[bounds.low].low) + 1


def count_instances(program: Program, work: Workspace, automaton: int) -> int:
    count = 1
    for dimension in range(program.automata[automaton].dimensions.start, program.automata[automaton].dimensions.end):
        count *= count_indices(program, work, dimension)
    return count


def _load_foreign(program: Program, work: Workspace, instruction: Instruction) -> Range:
    reference = program.references[instruction.right]
    dimensions = program.automata[reference.automaton].dimensions
    instance = 0
    if dimensions.end > dimensions.start:
        first = work.registers[program.dimensions[dimensions.start].low].low
        instance = _to_offset(work.registers[instruction.left], first)
        if instance < 0 or instance >= count_indices(program, work, dimensions.start):
            return WHOLE_LINE
    for automaton in range(reference.automaton):
        instance += count_instances(program, work, automaton)
    return work.assumed_tubes[instance * program.tube_width + reference.variable]


def _apply_function(opcode: int, left: Range, right: Range) -> Range:
    if opcode == tables.POWER:
        return enclose_power(left, right)
    if opcode == tables.ABSOLUTE:
        return enclose_absolute(left)
    if opcode == tables.ROOT:
        return enclose_root(left)
    if opcode == tables.EXPONENTIAL:
        return enclose_exponential(left)
    if opcode == tables.LOGARITHM:
        return enclose_logarithm(left)
    return enclose_sinusoid(left, opcode == tables.COSINE)


def _narrow_scaled(value: Range, bound: Range, factor: Range) -> Range:
    quotient = multiply_ranges(bound, enclose_reciprocal(factor))
    if factor.low > 0:
        return Range(value.low, min(value.high, quotient.high))
    return Range(max(value.low, quotient.low), value.high) if factor.high < 0 else value


def run_code(program: Program, request: Request, work: Workspace, code: Span) -> bool:
    """Return False if a test fails or a register becomes empty. This part is inlined, so empty code costs no call."""
    return code.start == code.end or _execute_instructions(program, request, work, code)


def _execute_instructions(program: Program, request: Request, work: Workspace, code: Span) -> bool:
    registers = work.registers
    instructions = program.code
    for address in range(code.start, code.end):
        instruction = instructions[address]
        opcode = instruction.opcode
        left = registers[instruction.left]
        result = WHOLE_LINE
        if opcode == tables.ADD:
            result = add_ranges(left, registers[instruction.right])
        elif opcode == tables.SUBTRACT:
            result = subtract_ranges(left, registers[instruction.right])
        elif opcode == tables.MULTIPLY:
            result = multiply_ranges(left, registers[instruction.right])
        elif opcode == tables.MINIMUM:
            right = registers[instruction.right]
            result = Range(min(left.low, right.low), min(left.high, right.high))
        elif opcode == tables.MAXIMUM:
            right = registers[instruction.right]
            result = Range(max(left.low, right.low), max(left.high, right.high))
        elif opcode == tables.RECIPROCAL:
            result = enclose_reciprocal(left)
        elif opcode == tables.LOAD_SAMPLE or opcode == tables.LOAD_RECENT:
            start = request.offsets[instruction.right]
            offset = _to_offset(left, 1.0)
            if offset >= 0 and offset < request.offsets[instruction.right + 1] - start:
                value = request.inputs[start + offset]
                result = Range(value, value) if opcode == tables.LOAD_SAMPLE else work.recent[start + offset]
                if not (result.low > WHOLE_LINE.low and result.high < WHOLE_LINE.high):
                    result = saturate_range(result.low, result.high)
        elif opcode == tables.AT_MOST:
            result = Range(registers[instruction.target].low, min(registers[instruction.target].high, left.high))
        elif opcode == tables.AT_LEAST:
            result = Range(max(registers[instruction.target].low, left.low), registers[instruction.target].high)
        elif opcode == tables.EQUAL_TO:
            result = intersect_ranges(registers[instruction.target], left)
        elif opcode == tables.SCALED_AT_MOST:
            result = _narrow_scaled(registers[instruction.target], left, registers[instruction.right])
        elif opcode == tables.LOAD_FOREIGN:
            result = _load_foreign(program, work, instruction)
        elif opcode >= tables.TEST_AT_MOST:
            right = registers[instruction.right]
            if left.low > right.high or (opcode == tables.TEST_LESS and left.low == right.high):
                return False
            if opcode == tables.TEST_EQUAL and right.low > left.high:
                return False
            continue
        else:
            result = _apply_function(opcode, left, registers[instruction.right])
        if result.low > result.high:
            return False
        registers[instruction.target] = result
    return True


def apply_condition(program: Program, request: Request, work: Workspace, cases: Span, start: int) -> bool:
    """Narrow the box of registers at `start` to the hull of the `cases`. Return False if none can hold."""
    if cases.end - cases.start == 1:
        return run_code(program, request, work, program.cases[cases.start])
    return _apply_cases(program, request, work, cases, start)


def _apply_cases(program: Program, request: Request, work: Workspace, cases: Span, start: int) -> bool:
    count = work.variable_count
    is_possible = False
    copy_box(work.case_input, 0, work.registers, start, count)
    fill_box(work.case_hull, 0, EMPTY, count)
    for index in range(cases.start, cases.end):
        if run_code(program, request, work, program.cases[index]):
            is_possible = True
            join_box(work.case_hull, 0, work.registers, start, count)
        copy_box(work.registers, start, work.case_input, 0, count)
    if is_possible:
        copy_box(work.registers, start, work.case_hull, 0, count)
    return is_possible
