"""The exported C monitor against the Python monitor: `python -m benchmarks.export [speed] [agreement]`."""

import tempfile
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from statistics import median
from time import perf_counter

import click

import cpsverify
from benchmarks.online import BUDGET_MS, SEED, generate_train_requests
from benchmarks.timing import CPSVERIFY, MODELS, ROOT, measure_best_run, print_table
from cpsverify.online.live_query import build_live_query
from cpsverify.online.proof_file import load_proofs
from cpsverify.parametric.coverage.requests import to_request
from cpsverify.parametric.failures import FailureLog
from cpsverify.parametric.runtime.proof_cache import ProofCache
from cpsverify.sim.stream import requests
from tests.writers.c.harness import STRICT_FLAGS, ExportedMonitor, measure_footprint, run_program

MODEL_NAMES = (
    "tank",
    "trains",
    "laser",
    "platoon",
    "barrier",
    "cascade",
    "infusion",
    "junction",
    "following",
    "trains_ode",
)
PASS_COUNT = 5

# Each pass times every request once, in order, so that branch prediction sees the stream and not one request.
TIMER = """
#define _POSIX_C_SOURCE 199309L
#include <stdio.h>
#include <time.h>
#include "trains_monitor.h"

int main(void) {
    static trains_params stream[1000];
    static double nanoseconds[1000];
    const size_t count = fread(stream, sizeof stream[0], 1000, fopen("stream.bin", "rb"));
    for (int pass = 0; pass < PASS_COUNT; ++pass) {
        for (size_t index = 0; index < count; ++index) {
            struct timespec start, end;
            clock_gettime(CLOCK_MONOTONIC, &start);
            trains_check(&stream[index]);
            clock_gettime(CLOCK_MONOTONIC, &end);
            const double elapsed = 1e9 * (end.tv_sec - start.tv_sec) + (end.tv_nsec - start.tv_nsec);
            nanoseconds[index] = pass == 0 || elapsed < nanoseconds[index] ? elapsed : nanoseconds[index];
        }
    }
    for (size_t index = 0; index < count; ++index) printf("%g\\n", nanoseconds[index] / 1000);
    return 0;
}
"""


def export_model(name: str, directory: Path) -> ExportedMonitor:
    """Compile the model, unless `directory` has its proofs already, and export it for sizes up to 10."""
    model, proofs = MODELS / f"{name}.yaml", directory / f"{name}.proofs"
    if not proofs.exists():
        cpsverify.compile_proofs(model, proofs, tables=False)
    query, model_hash = build_live_query(model, None, None, ())
    cache = ProofCache(query, pin_all=True)
    load_proofs(proofs, cache, model_hash, FailureLog())
    return ExportedMonitor(cache, directory / name, {"n": 10} if "n" in query.open else {})


def iter_speed_rows(directory: Path) -> Iterator[Sequence[object]]:
    exported = export_model("trains", directory)
    (exported.directory / "timer.c").write_text(TIMER)
    options = ["-O2", f"-DPASS_COUNT={PASS_COUNT}", "-o", "timer"]
    run_program("gcc", *STRICT_FLAGS, *options, "timer.c", exported.monitor_file, cwd=exported.directory)
    streams = {
        "Simulated": list(requests(ROOT / "scenarios" / "trains.yaml", 300, seed=SEED, upset=0.1)),
        "At random": generate_train_requests(10, 1000),
        "One cycle in ten unsafe": generate_train_requests(10, 1000, unsafe_probability=0.1),
        "Authorities overlap": generate_train_requests(10, 1000, overlap=10),
    }
    center = exported.read_values(streams["At random"][0])
    samples = (values for values in exported.iter_requests(SEED, [center]) if values.floats["n"] == 10)
    streams["Anywhere in the ranges"] = [to_request(exported.cache.query, values) for values in islice(samples, 1000)]
    with cpsverify.Monitor(MODELS / "trains.yaml", proofs=directory / "trains.proofs") as monitor:

        def time_check(params: dict[str, object]) -> float:
            start = perf_counter()
            monitor.check(params, BUDGET_MS)
            return 1e6 * (perf_counter() - start)

        for name, stream in streams.items():
            packed = b"".join(bytes(exported.pack_values(exported.read_values(params))) for params in stream)
            (exported.directory / "stream.bin").write_bytes(packed)
            c_times = list(map(float, run_program("./timer", cwd=exported.directory).split()))
            passes = [list(map(time_check, stream)) for _ in range(PASS_COUNT)]
            c_median, python_median = median(c_times), median(map(min, *passes, strict=True))
            yield name, c_median, max(c_times), max(c_times) / c_median, python_median, python_median / c_median


def iter_agreement_rows(directory: Path, names: Sequence[str], request_count: int) -> Iterator[Sequence[object]]:
    for name in names:
        exported, scenario = export_model(name, directory), ROOT / "scenarios" / f"{name}.yaml"
        stream = requests(scenario, 50, seed=SEED, upset=0.1) if scenario.exists() else ()
        centers = [exported.read_values(params) for params in stream]
        counts = exported.count_results(islice(exported.iter_requests(SEED, centers, 10_000), request_count))
        wrong_count = sum(count for (python, c), count in counts.items() if c == "safe" != python)
        go_count = sum(count for (python, _), count in counts.items() if python == "safe")
        limits = ["--max", "n=10"] * bool(exported.source.limits)
        options = ["--proofs", directory / f"{name}.proofs", "-o", directory / "timed", *limits]
        seconds = measure_best_run([*CPSVERIFY, "export", MODELS / f"{name}.yaml", *options]).cpu
        shares = f"{counts['safe', 'safe'] / go_count:.3%}", f"{counts['unproved', 'unproved'] / request_count:.2%}"
        yield name, exported.source.proof_count, go_count, wrong_count, *shares, *measure_footprint(exported), seconds


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(["speed", "agreement"]))
@click.option("--model", "names", multiple=True, default=MODEL_NAMES)
@click.option("--requests", "request_count", default=1_000_000)
@click.option("--directory", type=click.Path(exists=True, path_type=Path), help="Keep and reuse compiled proofs here.")
def main(parts: tuple[str, ...], names: tuple[str, ...], request_count: int, directory: Path | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        directory = (directory or Path(scratch)).resolve()
        if not parts or "speed" in parts:
            header = "Stream", "Median, µs", "Slowest, µs", "Slowest / median", "Python's median, µs", "Times faster"
            print_table(header, iter_speed_rows(directory))
        if not parts or "agreement" in parts:
            columns = (
                "Model",
                "Proofs",
                "Python's gos",
                "Wrong gos",
                "Gos kept",
                "No proof",
                "Flash",
                "Stack",
                "Export, s",
            )
            print_table(columns, iter_agreement_rows(directory, names, request_count))


if __name__ == "__main__":
    main()
