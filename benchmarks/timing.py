"""Times commands and calls, and prints Markdown tables."""

import contextlib
import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).parent.parent
MODELS = ROOT / "models"
CORPUS = ROOT.parent / "shared" / "corpus"
CPSVERIFY = (sys.executable, "-m", "cpsverify")


class Measurement(NamedTuple):
    """`status` is None if the command ran out of time. `cpu` includes the processes that it waited for."""

    status: int | None
    output: str
    cpu: float
    wall: float


def _get_children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run_command(
    command: Sequence[object], timeout: float = 60, cwd: Path | None = None, stdin: str = ""
) -> Measurement:
    """One whole process, with Python's bytecode cache on, as users have it."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    start_cpu, start = _get_children_cpu_seconds(), time.perf_counter()
    with subprocess.Popen(
        [str(argument) for argument in command],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        errors="replace",
        cwd=cwd,
        env=environment,
    ) as process:
        try:
            output, status = process.communicate(stdin, timeout)[0], process.returncode
        except subprocess.TimeoutExpired:
            output, status = "", None
            for member in [*psutil.Process(process.pid).children(recursive=True), process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.send_signal(signal.SIGKILL)
    return Measurement(status, output, _get_children_cpu_seconds() - start_cpu, time.perf_counter() - start)


def measure_best_run(command: Sequence[object], timeout: float = 60, cwd: Path | None = None) -> Measurement:
    """The quickest of three runs, or a single run if it takes more than a second."""
    runs = [run_command(command, timeout, cwd)]
    while len(runs) < 3 and runs[0].wall < 1:
        runs.append(run_command(command, timeout, cwd))
    return min(runs, key=lambda measurement: measurement.cpu)


def measure_call(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def compute_percentile(values: Iterable[float], percent: float) -> float:
    ordered = sorted(values)
    return ordered[min(len(ordered) - 1, int(len(ordered) * percent / 100))]


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints each row as soon as it is measured. A float keeps three significant digits."""
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(map(_format_cell, row))} |", flush=True)


def _format_cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
