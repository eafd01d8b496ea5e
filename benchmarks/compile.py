"""Compiled proofs: `python -m benchmarks.compile [PART ...]`."""

import subprocess
import tempfile
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from random import Random
from time import perf_counter, sleep, thread_time
from typing import Any

import click
import numpy as np
import psutil

import cpsverify
from benchmarks.timing import CPSVERIFY, MODELS, ROOT, compute_percentile, print_table
from cpsverify.model.template import ParameterDeclaration
from cpsverify.online.live_query import build_live_query
from cpsverify.readers.yaml_model import parse_model
from cpsverify.sim import stream
from tests.parametric.random_models import generate_model, generate_request

SEED = 90210
LINEAR_MODELS = ("tank", "infusion", "laser", "trains", "platoon", "barrier", "cascade", "junction")
COMPILED = (*LINEAR_MODELS, "boiler", "following", "geofence", "laser_ode", "trains_ode")
BUDGET_MS, MAX_MISSES = 200, 100
BATCH_SIZE, SCENARIO_CYCLES = 1000, 300
WORKER_START_SECONDS = 3

type Row = Sequence[object]
type Request = dict[str, Any]


def sample_column(declaration: ParameterDeclaration, default: Any, random: np.random.Generator) -> list[Any]:
    """Return BATCH_SIZE values: alternately uniform, and near `default` or at an end of the range."""
    shape = (BATCH_SIZE, *np.shape(default))
    is_uniform = (np.arange(BATCH_SIZE) % 2 == 0).reshape(-1, *[1] * np.ndim(default))
    if declaration.type in ("bool", "choice"):
        uniform = random.choice(declaration.choices or (False, True), shape)
        return np.where(is_uniform | (random.random(shape) < 0.3), uniform, default).tolist()  # type: ignore[no-any-return]
    center = np.array(default, dtype=float)
    reach = max(np.abs(center).max(), 1.0)
    low = center.min() - reach if declaration.low is None else float(declaration.low)
    high = center.max() + reach if declaration.high is None else float(declaration.high)
    near = center + (high - low) * 10 ** random.uniform(-3, 0, shape) * random.uniform(-1, 1, shape)
    return np.where(is_uniform, random.uniform(low, high, shape), near.clip(low, high)).tolist()  # type: ignore[no-any-return]


def iter_random_requests(model: Path, seed: int) -> Iterator[Request]:
    """Integers keep their defaults, so sizes do. This shares no code with the sampler of `compile`."""
    query, random = build_live_query(model, None, None, ())[0], np.random.default_rng(seed)
    declarations = [query.template.parameters[name] for name in query.open]
    while True:
        columns = [
            [int(query.initial_values[item.name])] * BATCH_SIZE  # type: ignore[arg-type]
            if item.type == "int"
            else sample_column(item, query.initial_values[item.name], random)
            for item in declarations
        ]
        yield from (dict(zip(query.open, row, strict=True)) for row in zip(*columns, strict=True))


def measure_requests(monitor: cpsverify.Monitor, requests: Iterable[Request]) -> tuple[Counter[str], Sequence[float]]:
    """Return the number of misses and of each reason, and each request's CPU milliseconds. It stops at MAX_MISSES."""
    counts, durations = Counter[str](), array("d")
    for params in requests:
        start_time = thread_time()
        decision = monitor.check(params, BUDGET_MS)
        durations.append(1000 * (thread_time() - start_time))
        counts["miss" if decision.is_miss else decision.reason] += 1
        if counts["miss"] == MAX_MISSES:
            break
    return counts, durations


def measure_start(model: Path, proofs: Path) -> tuple[float, float]:
    """Return the seconds until `monitor` prints `ready`, and the megabytes resident once its workers have started."""
    start_time = perf_counter()
    command = [*CPSVERIFY, "monitor", str(model), "--proofs", str(proofs)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr or () if line.startswith("ready"))
        seconds, parent = perf_counter() - start_time, psutil.Process(process.pid)
        sleep(WORKER_START_SECONDS)
        megabytes = sum(member.memory_info().rss for member in (parent, *parent.children(recursive=True))) / 2**20
        process.communicate()
    return seconds, megabytes


def benchmark_files(names: Sequence[str], directory: Path, timeout: float) -> None:
    def iter_rows() -> Iterator[Row]:
        for name in names:
            model, path, start_time = MODELS / f"{name}.yaml", directory / f"{name}.proofs", perf_counter()
            path.unlink(missing_ok=True)
            result = cpsverify.compile_proofs(model, path, timeout=timeout)
            yield name, perf_counter() - start_time, result.proofs, result.tables, "yes" if result.complete else "no"

    print_table(("Model", "Compile, s", "Proofs", "Tables", "Complete"), iter_rows())


def benchmark_starts(names: Sequence[str], directory: Path) -> None:
    def iter_rows() -> Iterator[Row]:
        for name in names:
            yield name, *min(measure_start(MODELS / f"{name}.yaml", directory / f"{name}.proofs") for _ in range(3))

    print_table(("Model", "Start, s", "Memory, MB"), iter_rows())


def benchmark_requests(names: Sequence[str], directory: Path, request_count: int, seed: int) -> None:
    def iter_rows() -> Iterator[Row]:
        for name in names:
            model, scenario = MODELS / f"{name}.yaml", ROOT / "scenarios" / f"{name}.yaml"
            cycles = list(stream.requests(scenario, SCENARIO_CYCLES, seed=seed, upset=0.1)) if scenario.exists() else []
            with cpsverify.Monitor(model, proofs=directory / f"{name}.proofs") as monitor:
                counts, durations = measure_requests(monitor, islice(iter_random_requests(model, seed), request_count))
                scenario_misses = measure_requests(monitor, cycles)[0]["miss"] if cycles else ""
            percentiles = (compute_percentile(durations, percent) for percent in (50, 99, 99.99, 100))
            go_share = f"{counts['safe'] / len(durations):.0%}"
            yield name, f"{len(durations):,}", go_share, counts["miss"], *percentiles, scenario_misses

    header = "Model", "Requests", "Go", "Misses", "Median, ms", "p99", "p99.99", "Slowest", "Misses in the scenario"
    print_table(header, iter_rows())


def benchmark_random_models() -> None:
    request_count = miss_count = 0
    for seed in range(SEED, SEED + 20):
        template = parse_model(generate_model(random := Random(seed)))
        with cpsverify.Monitor(template) as monitor:
            for _ in range(200):
                monitor.check(generate_request(random, template), 250)
            request_count, miss_count = request_count + 200, miss_count + monitor.stats.misses
    print_table(("Requests to 20 random models, after warm-up", "Misses"), [(request_count, miss_count)])


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(["files", "starts", "requests", "random"]))
@click.option("--timeout", default=60.0, help="The timeout of each compilation, in seconds.")
@click.option("--requests", "request_count", default=1_000_000, help="Random requests to each compiled model.")
@click.option("--seed", default=SEED, help="The seed of those requests.")
@click.option("--model", "names", multiple=True, default=COMPILED, help="A bundled model to compile.")
@click.option("--directory", type=Path, help="Where `files` keeps the files that `starts` and `requests` read.")
def main(
    parts: tuple[str, ...],
    names: tuple[str, ...],
    timeout: float,
    request_count: int,
    seed: int,
    directory: Path | None,
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        output_directory = directory or Path(scratch)
        benchmarks = {
            "files": lambda: benchmark_files(names, output_directory, timeout),
            "starts": lambda: benchmark_starts(names, output_directory),
            "requests": lambda: benchmark_requests(names, output_directory, request_count, seed),
            "random": benchmark_random_models,
        }
        for name in parts or benchmarks:
            benchmarks[name]()


if __name__ == "__main__":
    main()
