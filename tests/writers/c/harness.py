"""Builds an exported monitor, calls it through ctypes, and generates requests that lie on boundaries."""

import ctypes
import math
import re
import subprocess
from collections import Counter
from itertools import islice
from pathlib import Path
from time import monotonic

import numpy as np

from cpsverify.lowering.symbolic.query import ParameterValues
from cpsverify.parametric.coverage.requests import replace_value
from cpsverify.parametric.coverage.sampling import RequestSampler
from cpsverify.parametric.runtime.request_validation import RequestReader
from cpsverify.writers.c.monitor import Coverage, check_exportable, write_monitor

RESULTS = ("unproved", "safe", "unsafe", "blocked", "invalid")
STRICT_FLAGS = ("-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror")
CORTEX_M_FLAGS = ("-mcpu=cortex-m3", "-mthumb", "-Os", "-ffunction-sections", "-fdata-sections")
_C_TYPES = {"real": ctypes.c_double, "int": ctypes.c_int32, "bool": ctypes.c_uint8, "choice": ctypes.c_uint}


def run_program(*command, cwd=None):
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, timeout=100, check=False)
    assert result.returncode == 0, f"{command} exited with {result.returncode}: {result.stdout}{result.stderr}"
    return result.stdout


class ExportedMonitor:
    """The C monitor of the proofs in `cache`, written to `directory`."""

    def __init__(self, cache, directory, limits=None):
        self.cache, self.directory = cache, Path(directory)
        self.layout = check_exportable(cache, limits or {})
        self.source = write_monitor(cache, self.layout, "0", Coverage())
        self.directory.mkdir(exist_ok=True)
        for name, text in self.source.files.items():
            (self.directory / name).write_text(text)
        self.header, self.monitor_file, self.selftest_file = (self.directory / name for name in self.source.files)
        self.prefix = self.header.name.removesuffix("_monitor.h")
        members = [
            (field.identifier, _C_TYPES[field.declaration.type] * field.capacity)
            for field in self.layout.fields.values()
        ]
        self._structure = type("Params", (ctypes.Structure,), {"_fields_": members or [("unused", ctypes.c_char)]})
        self._reader = RequestReader(cache.query)
        self._libraries = {}

    def load_library(self, compiler="gcc", level="-O2"):
        if (compiler, level) not in self._libraries:
            path = self.directory / f"{compiler}{level}.so"
            run_program(
                compiler, *STRICT_FLAGS, level, "-shared", "-fPIC", self.monitor_file, self.selftest_file, "-o", path
            )
            self._libraries[compiler, level] = ctypes.CDLL(str(path))
        return self._libraries[compiler, level]

    def read_values(self, params):
        return self._reader.read_values(params)

    def pack_values(self, values):
        packed = self._structure()
        for name, field in self.layout.fields.items():
            items = values.floats[name] if field.size else [values.floats[name]]
            getattr(packed, field.identifier)[: len(items)] = (
                items if field.declaration.type == "real" else [*map(int, items)]
            )
        return packed

    def check_values(self, values, *build):
        return RESULTS[
            getattr(self.load_library(*build), f"{self.prefix}_check")(ctypes.byref(self.pack_values(values)))
        ]

    def check_params(self, params):
        return self.check_values(self.read_values(params))

    def run_self_test(self, *build):
        return getattr(self.load_library(*build), f"{self.prefix}_selftest")(ctypes.byref(self._structure()))

    def decide_in_python(self, values):
        """By stored proofs, and by enclosures for differential equations."""
        outcome, is_final = self.cache.decide_obligations(values, monotonic() + 60).compute_outcome()
        return outcome.reason.value if outcome and (is_final or outcome.reason == "unsafe") else "unproved"

    def count_results(self, samples):
        """Count the pairs of Python's result and C's."""
        return Counter((self.decide_in_python(values), self.check_values(values)) for values in samples)

    def iter_requests(self, seed, centers=(), bisection_period=1000):
        """Yield random requests, of which many have range ends, a third have round values, and some equal values.

        In each `bisection_period`, two are adjacent doubles on either side of Python's boundary of go.
        """
        sampler = RequestSampler(self.cache.query, seed, centers)
        reals = [field for field in self.layout.fields.values() if field.declaration.type == "real"]
        sizes = [self.layout.fields[name] for name in self.layout.size_names]
        samples = (
            values
            for values in sampler.iter_requests()
            if all(field.low <= values.floats[field.declaration.name] <= field.high for field in sizes)
        )
        while True:
            for values in islice(samples, bisection_period - 2):
                yield _round_values(values, reals, sampler) if reals and sampler.random.random() < 1 / 3 else values
            for values in islice(samples, 50):
                if reals and (pair := self._bisect_boundary(values, sampler.choose_item(reals), sampler)):
                    yield from pair
                    break

    def _bisect_boundary(self, values, field, sampler):
        name = field.declaration.name
        if not np.size(values.floats[name]) or self.decide_in_python(values) != "safe":
            return None
        index = int(sampler.random.integers(np.size(values.floats[name]))) + 1 if field.size else None
        inside = float(np.ravel(values.floats[name])[(index or 1) - 1])
        outside = sampler.choose_item([max(field.low, -1e6), min(field.high, 1e6)])
        if self.decide_in_python(replace_value(values, name, index, outside)) == "safe":
            return None
        while inside != (middle := (inside + outside) / 2) != outside:
            is_go = self.decide_in_python(replace_value(values, name, index, middle)) == "safe"
            inside, outside = (middle, outside) if is_go else (inside, middle)
        return [replace_value(values, name, index, side) for side in (inside, outside)]


def _round_values(values, fields, sampler):
    """Round each real to two significant digits of its range, or to a half. Copy one value to another parameter."""
    floats, draw = dict(values.floats), sampler.random.random()
    for field in fields:
        name, width = field.declaration.name, min(field.high - field.low, 100)
        items = np.asarray(floats[name], dtype=float)
        if draw < 0.4 and width >= 4:
            items = np.round(2 * items) / 2
        elif draw < 0.8 and width > 0:
            items = np.round(items, 1 - math.floor(math.log10(width)))
        elif (
            other := np.ravel(floats[sampler.choose_item(fields).declaration.name])
        ).size and sampler.random.random() < 0.4:
            items = np.resize(np.roll(other, sampler.random.integers(2)), items.shape)
        floats[name] = np.clip(items, field.low, field.high).tolist()
    names = {field.declaration.name for field in fields}
    return ParameterValues(floats, {name: value for name, value in values.exact.items() if name not in names})


def measure_footprint(monitor, function="check"):
    """Return the bytes of flash, with the floating-point library, and a bound on the stack, on a Cortex-M3."""
    directory, entry = monitor.directory, f"{monitor.prefix}_{function}"
    run_program(
        "arm-none-eabi-gcc",
        *STRICT_FLAGS,
        *CORTEX_M_FLAGS,
        "-fstack-usage",
        "-c",
        monitor.monitor_file,
        "-o",
        directory / "arm.o",
    )
    run_program(
        "arm-none-eabi-gcc",
        *CORTEX_M_FLAGS,
        "-nostartfiles",
        "--specs=nano.specs",
        f"-Wl,--gc-sections,-e,{entry}",
        "arm.o",
        "-o",
        "arm.elf",
        cwd=directory,
    )
    text, data, bss = map(int, run_program("arm-none-eabi-size", directory / "arm.elf").splitlines()[1].split()[:3])
    assert data == bss == 0
    # Nothing is recursive, so the linked frames together bound the stack. 64 bytes are for the floating-point library.
    linked = set(re.findall(r" (\w+)", run_program("arm-none-eabi-nm", directory / "arm.elf")))
    usage = re.findall(r":(\w+)[\w.]*\t(\d+)\t(\w+)", (directory / "arm.su").read_text())
    frames = [(size, kind) for name, size, kind in usage if name in linked]
    assert {kind for _, kind in frames} == {"static"}
    return text, 64 + sum(int(size) for size, _ in frames)
