"""Checks a request against the estimate that came with it, in compiled code."""

import math
import zlib
from array import array
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from cpsverify.conformance.compiler import CompiledModel, compile_model
from cpsverify.conformance.estimation import (
    MISMATCH,
    OUTPUT_TOO_SHORT,
    REPORT_SIZE,
    count_all_instances,
    update_estimate,
)
from cpsverify.conformance.intervals import EMPTY, UNBOUNDED
from cpsverify.conformance.tables import Program, Request, Workspace
from cpsverify.kernel.enclosure import scalars
from cpsverify.lowering.symbolic.query import ParameterValues, ParametricQuery
from cpsverify.model.errors import InputError
from cpsverify.model.expressions import format_instance_name
from cpsverify.native.data_layout import Heap
from cpsverify.native.library import NativeFunction, Pinned, load_functions
from cpsverify.parametric.runtime.request_validation import RequestReader
from cpsverify.protocol.history import History

_FORMAT_VERSION = 2
# An estimate is its numbers, the model's checksum, and a CRC of its length and its last bytes. The check is safe for
# any numbers, and a CRC of all would slow it.
_CHECKED_BYTES = 1024
_CRC_RESIDUE = 0x2144DF1C  # The CRC-32 of any bytes that end in their own CRC-32.
# With outputs up to this size and no differential equation, a check takes less time than a thread switch.
_SMALL_CAPACITY = 512
_NO_VALUES = array("d")
_CORRUPT_MESSAGE = "the estimate in history is corrupt; send the estimate of the last go unchanged, or no history"


class Mismatch(NamedTuple):
    """The variable `name` was `predicted` in one interval, `elapsed` after the estimate, and `sampled` in another."""

    name: str
    predicted: tuple[float, float]
    sampled: tuple[float, float]
    elapsed: float

    def format_number(self, value: float) -> str:
        """Use enough digits to show that the intervals are disjoint."""
        gap = min(self.predicted[1], self.sampled[1]), max(self.predicted[0], self.sampled[0])
        digits = next((count for count in range(6, 17) if len({f"{end:.{count}g}" for end in gap}) == 2), 17)
        return f"{math.copysign(math.inf, value) if abs(value) > UNBOUNDED**0.5 else value:.{digits}g}"

    def format_range(self, ends: tuple[float, float]) -> str:
        return f"[{', '.join(map(self.format_number, ends))}]"

    def __str__(self) -> str:
        predicted, sampled = self.format_range(self.predicted), self.format_range(self.sampled)
        return f"{self.name} is predicted in {predicted} after {self.elapsed:.3g} s, but sampled in {sampled}"


def check_request(
    program: Program,
    inputs: list[float],
    offsets: list[int],
    recent_count: int,
    unanswered: list[float],
    elapsed: float,
    window: float,
    previous_window: float,
    previous: list[float],
    output: list[float],
    report: list[float],
) -> int:
    """Allocate a workspace and call `update_estimate`. This is the entry point of the compiled code."""
    unanswered_count = len(unanswered) // max(recent_count, 1)
    request = Request(inputs, offsets, recent_count, unanswered, unanswered_count, elapsed, window, previous_window)
    box, boxes, modes = (
        [EMPTY] * program.width,
        [EMPTY] * (program.width * program.mode_count),
        [0] * program.mode_count,
    )
    # fmt: off
    work = Workspace(
        program.registers[:], [EMPTY] * recent_count, box,
        boxes[:], boxes[:], boxes[:], modes[:], modes[:], modes[:], modes[:], [EMPTY] * program.tube_width,
        [0] * program.width, box[:], box[:], box[:], box[:], box[:], box[:], box[:], box[:], box[:], box[:],
        0, 0, 0, 0, 0, 0, 0, 0,
    )
    # fmt: on
    instance_count = count_all_instances(program, request, work)
    if program.is_coupled:
        work.assumed_tubes = [EMPTY] * (instance_count * program.tube_width)
    return update_estimate(program, request, work, previous, output, report)


@cache
def load_engine() -> NativeFunction:
    names = "intervals", "tables", "interpreter", "prediction", "estimation"
    sources = [Path(scalars.__file__), *map(Path(__file__).with_stem, names)]
    return load_functions([check_request], sources, has_short_loops=True)[0]


class _OutputBuffers:
    """What the compiled code writes to. `words` has the arguments `output` and `report` of `check_request`."""

    def __init__(self, capacity: int, report_size: int) -> None:
        self.capacity = capacity
        output, self.report = array("d", [0]) * capacity, array("d", [0]) * report_size
        self.output = memoryview(output)
        self.words = *output.buffer_info(), *self.report.buffer_info()


class ConformanceChecker:
    """Stateless, and safe to share between threads. Estimates made under another `model_hash` are discarded."""

    def __init__(self, query: ParametricQuery, model_hash: str) -> None:
        self.model = model = compile_model(query)
        self._reader = RequestReader(query)
        self._program = Pinned(model.program, Heap())
        self._engine = load_engine()
        self._model_tag = zlib.crc32(f"{_FORMAT_VERSION} {model_hash} {model.program}".encode()).to_bytes(4)
        self._empty_estimate = self._encode_estimate(b"")
        is_scalar = all(query.template.parameters[name].size is None for name in model.inputs)
        self._scalar_offsets = array("q", range(len(model.inputs) + 1)) if is_scalar else None
        self._is_differential = any(mode.is_differential for mode in model.program.modes)
        self._idle_buffers: list[_OutputBuffers] = []

    def _flatten_values(self, values: ParameterValues) -> tuple[array[float], array[int]]:
        floats = values.floats
        if self._scalar_offsets:
            return array("d", [floats[name] for name in self.model.inputs]), self._scalar_offsets
        inputs, offsets = array("d"), array("q", (0,))
        for name in self.model.inputs:
            value: Any = floats[name]
            if isinstance(value, float):
                inputs.append(value)
            elif type(value) is list:
                inputs.fromlist(value)
            else:
                inputs.frombytes(value.tobytes())
            offsets.append(len(inputs))
        return inputs, offsets

    def _encode_estimate(self, numbers: bytes) -> bytes:
        tail = numbers[8 - _CHECKED_BYTES :] + self._model_tag
        return b"".join((numbers, self._model_tag, zlib.crc32(tail, len(numbers) + 8).to_bytes(4, "little")))

    def _decode_estimate(self, estimate: bytes) -> array[float]:
        if (size := len(estimate)) % 8 or zlib.crc32(estimate[-_CHECKED_BYTES:], size) != _CRC_RESIDUE:
            raise InputError(_CORRUPT_MESSAGE)
        if estimate[-8:-4] != self._model_tag:
            return _NO_VALUES
        numbers = array("d", estimate)
        del numbers[-1]
        return numbers

    def _allocate_buffers(self, capacity: int) -> _OutputBuffers:
        return _OutputBuffers(capacity, REPORT_SIZE + len(self.model.program.dimensions))

    def _start_estimate(self, params: object) -> bytes:
        """Return the estimate of a request that follows no other. Raises InputError if `params` is invalid."""
        try:
            values = self._reader.read_values(params)
        except InputError as error:
            raise InputError(f"history.start is invalid: {error.message}") from None
        estimate = self.check_values(values, History())
        assert isinstance(estimate, bytes)
        return estimate

    def _flatten_unanswered(self, history: History, offsets: array[int]) -> array[float] | None:
        """Return None if a request had other sizes. An invalid request is skipped: no plant has acted on it."""
        vectors = array("d")
        for params in history.unanswered:
            try:
                inputs, other_offsets = self._flatten_values(self._reader.read_values(params))
            except InputError:
                continue
            if other_offsets != offsets:
                return None
            vectors += inputs[: offsets[self.model.recent_input_count]]
        return vectors

    def check_values(self, values: ParameterValues, history: History | None) -> bytes | Mismatch:
        """Return the estimate for the next request, or the mismatch. Raises InputError for a corrupt estimate.

        Without `history` the estimate is empty, so a caller that carries none pays nothing.
        """
        if history is None:
            return self._empty_estimate
        estimate = history.estimate
        if history.start is not None and estimate == self._empty_estimate:
            estimate = self._start_estimate(history.start)
        inputs, offsets = self._flatten_values(values)
        previous, unanswered = self._decode_estimate(estimate) if estimate else _NO_VALUES, _NO_VALUES
        if history.unanswered:
            vectors = self._flatten_unanswered(history, offsets)
            previous, unanswered = (_NO_VALUES, _NO_VALUES) if vectors is None else (previous, vectors)
        try:
            buffers = self._idle_buffers.pop()
        except IndexError:
            buffers = self._allocate_buffers(_SMALL_CAPACITY)
        while True:
            try:
                # fmt: off
                size = self._engine.call_with_words(
                    (
                        self._program.address, *inputs.buffer_info(), *offsets.buffer_info(),
                        offsets[self.model.recent_input_count], *unanswered.buffer_info(),
                        history.elapsed, history.window, history.previous_window,
                        *previous.buffer_info(), *buffers.words,
                    ),
                    buffers.capacity == _SMALL_CAPACITY and not self._is_differential,
                )
                # fmt: on
            except IndexError:
                if not previous:
                    raise
                raise InputError(_CORRUPT_MESSAGE) from None
            if size != OUTPUT_TOO_SHORT:
                break
            buffers = self._allocate_buffers(max(2 * buffers.capacity, 2 * len(previous), 6 * len(inputs)))
        result: bytes | Mismatch
        if size == MISMATCH:
            result = _decode_report(self.model, buffers.report, history.elapsed)
        else:
            result = self._encode_estimate(buffers.output[:size].tobytes())
        self._idle_buffers.append(buffers)
        return result


def _decode_report(model: CompiledModel, report: array[float], elapsed: float) -> Mismatch:
    automaton, name = model.automata[int(report[0])], model.variable_names[int(report[0])][int(report[1])]
    indices = tuple(map(round, report[REPORT_SIZE : REPORT_SIZE + len(automaton.index_ranges)]))
    instance = format_instance_name(automaton.name, indices)
    return Mismatch(f"{instance}.{name}", (report[2], report[3]), (report[4], report[5]), elapsed)
