"""The monitor against solving from scratch in each cycle: `python -m benchmarks.online [PART ...]`."""

import resource
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from random import Random
from statistics import median
from time import perf_counter
from typing import Any

import click
import numpy as np
import psutil

import cpsverify
from benchmarks.timing import CPSVERIFY, MODELS, ROOT, compute_percentile, measure_call, print_table, run_command
from benchmarks.trains_z3 import TunedZ3
from cpsverify.analysis.sweep.batch import Batch
from cpsverify.lowering.network import instantiate_template
from cpsverify.model.linear import make_or
from cpsverify.sim.stream import requests
from tests.engines.hybrid.interleaving import InterleavingOracle

SEED = 2027
BUDGET_MS = 20_000
INTERLEAVED_STEPS = 8
BREADTH_MODELS = ("tank", "platoon", "barrier", "cascade", "infusion", "laser")

Params = dict[str, Any]
TableRow = Sequence[object]


def generate_train_requests(
    train_count: int, cycle_count: int, unsafe_probability: float = 0.0, overlap: float = 0.0
) -> list[Params]:
    """Independent cycles, with speeds from 0 to 28 m/s. One train in five is already braking.

    With an `overlap`, authorities reach up to so many metres past where the train ahead is now.
    """
    rng, stream = np.random.default_rng(SEED), []
    for _ in range(cycle_count):
        pos = (1300.0 * np.arange(train_count, 0, -1) + rng.uniform(-50, 50, train_count)).round(2)
        speed, slope = (
            rng.uniform(15 if overlap else 0, 28, train_count).round(2),
            rng.uniform(-0.03, 0.03, train_count).round(4),
        )
        stopping_distance = 2 * (speed + 0.5) ** 2 / (3 * (0.85 + 9.81 * slope)) + 3
        ma = pos + stopping_distance + np.where(rng.random(train_count) < 0.2, 0, rng.uniform(0, 100, train_count))
        if overlap:
            ma[1:] = pos[:-1] - 112 + rng.uniform(-3 * overlap, overlap, train_count - 1)
        if rng.random() < unsafe_probability:
            unsafe_index = rng.integers(train_count)
            ma[unsafe_index] = pos[unsafe_index] + stopping_distance[unsafe_index] * rng.uniform(0.1, 0.8)
        arrays = {"pos": pos, "speed": speed, "ma": ma.round(1), "slope": slope}
        arrays["silence"] = rng.uniform(0, 5, train_count).round(1)
        stream.append(
            {"n": train_count, "wind": rng.uniform(-30, 30)}
            | {name: values if train_count > 10 else values.tolist() for name, values in arrays.items()}
        )
    return stream


def generate_laser_requests(cycle_count: int) -> list[Params]:
    rng, parameters = Random(SEED), cpsverify.load(MODELS / "laser.yaml").parameters
    ranges = {"o2_now": (16, 65), "spo2_now": (90, 100), "spo2_trend": (-0.5, 0.3)}
    ranges |= {"breath_age": (0, 3), "approval_age": (0, 4.5)}
    return [
        {name: round(rng.uniform(*bounds), 2) for name, bounds in ranges.items()}
        | {name: rng.choice(parameters[name].choices) for name in ("breath", "approval", "beam")}
        for _ in range(cycle_count)
    ]


def measure_decisions(decide: Callable[[Params], Any], stream: Sequence[Params]) -> tuple[list[float], list[Any]]:
    """Return the latency in milliseconds and the result of `decide` for each request."""
    latencies, results = [], []
    for params in stream:
        start = perf_counter()
        results.append(decide(params))
        latencies.append(1000 * (perf_counter() - start))
    return latencies, results


def compare_with_baseline(
    name: str, model: str, stream: Sequence[Params], is_safe: Callable[[Params], bool], sample_size: int
) -> TableRow:
    """Run a new monitor on all of `stream`, and the baseline `is_safe` on its first `sample_size` requests."""
    with cpsverify.Monitor(MODELS / f"{model}.yaml") as monitor:
        latencies, decisions = measure_decisions(lambda params: monitor.check(params, BUDGET_MS), stream)
        misses = monitor.stats.misses
    baseline_latencies, verdicts = measure_decisions(is_safe, stream[:sample_size])
    for decision, verdict in zip(decisions, verdicts, strict=False):
        assert decision.go == verdict or (decision.reason == "blocked" and verdict), (name, decision)
    monitor_median, baseline_median = median(latencies), median(baseline_latencies)
    go_count_text = f"{sum(map(bool, decisions))} of {len(stream)}"
    return (
        name,
        go_count_text,
        misses,
        monitor_median,
        compute_percentile(latencies, 99),
        max(latencies),
        baseline_median,
        baseline_median / monitor_median,
    )


HEADER = (
    "Stream",
    "Gos",
    "Misses",
    "Median, ms",
    "p99, ms",
    "Slowest, ms",
    "Baseline's median, ms",
    "Times faster",
)


def benchmark_trains() -> None:
    def generate_rows() -> Iterator[TableRow]:
        is_safe = TunedZ3().is_safe
        scenario = list(requests(ROOT / "scenarios" / "trains.yaml", 300, seed=SEED))
        yield compare_with_baseline("10 trains, simulated", "trains", scenario, is_safe, 50)
        yield compare_with_baseline("10 trains, at random", "trains", generate_train_requests(10, 1000), is_safe, 50)
        yield compare_with_baseline(
            "10 trains, one cycle in ten unsafe",
            "trains",
            generate_train_requests(10, 1000, unsafe_probability=0.1),
            is_safe,
            50,
        )
        yield compare_with_baseline(
            "10 trains, authorities overlap", "trains", generate_train_requests(10, 1000, overlap=15), is_safe, 50
        )
        yield compare_with_baseline("1,000 trains", "trains", generate_train_requests(1000, 100), is_safe, 1)

    print_table(HEADER, generate_rows())


def benchmark_railway() -> None:
    def generate_rows() -> Iterator[TableRow]:
        for train_count in (10_000, 100_000):
            with cpsverify.Monitor(MODELS / "trains.yaml") as monitor:
                latencies, decisions = measure_decisions(
                    lambda params: monitor.check(params, 500), generate_train_requests(train_count, 10)
                )
                worker_bytes = sum(psutil.Process(pid).memory_info().rss for pid in monitor.worker_pids)
            megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10 + worker_bytes / 2**20
            yield (
                f"{train_count:,}",
                f"{sum(map(bool, decisions))} of 10",
                latencies[0],
                median(latencies),
                max(latencies),
                megabytes,
            )

    print_table(("Trains", "Gos", "First, ms", "Median, ms", "Slowest, ms", "Memory with workers, MB"), generate_rows())


def benchmark_laser() -> None:
    model = cpsverify.load(MODELS / "laser.yaml")

    def is_safe(params: Params) -> bool:
        network = instantiate_template(model, params)
        return not InterleavingOracle(network, INTERLEAVED_STEPS).is_reachable(
            make_or(safety_property.bad for safety_property in network.properties)
        )

    print_table(
        HEADER, [compare_with_baseline("Laser, modes at random", "laser", generate_laser_requests(2000), is_safe, 12)]
    )


def benchmark_breadth() -> None:
    def measure_model(name: str) -> TableRow:
        model = cpsverify.load(MODELS / f"{name}.yaml")
        stream = list(requests(ROOT / "scenarios" / f"{name}.yaml", 100, seed=SEED, upset=0.1))
        return compare_with_baseline(
            name, name, stream, lambda params: cpsverify.bmc(model, params=params).verdict == "safe", 5
        )

    print_table(HEADER, map(measure_model, BREADTH_MODELS))


def benchmark_start() -> None:
    def measure_model(name: str, directory: str) -> TableRow:
        command = [*CPSVERIFY, "monitor", MODELS / f"{name}.yaml", "--proofs", Path(directory) / name]
        return name, run_command(command).wall, run_command(command).wall

    with tempfile.TemporaryDirectory() as directory:
        print_table(
            ("Model", "Cold, s", "With saved proofs, s"),
            (measure_model(name, directory) for name in ("tank", "trains", "laser")),
        )


def benchmark_batch() -> None:
    delay, fill = (
        axis.ravel().round(4) for axis in np.meshgrid(np.linspace(0, 9.99, 1000), np.linspace(0.1, 4.096, 1000))
    )
    tank = cpsverify.load(MODELS / "tank.yaml")
    elapsed_seconds = measure_call(lambda: Batch(tank, ["delay", "fill"]).decide_points({"delay": delay, "fill": fill}))
    print_table(("Points of the tank's delay and fill", "Seconds on one core"), [(f"{len(delay):,}", elapsed_seconds)])


PARTS = {
    part.__name__.removeprefix("benchmark_"): part
    for part in (
        benchmark_trains,
        benchmark_railway,
        benchmark_laser,
        benchmark_breadth,
        benchmark_start,
        benchmark_batch,
    )
}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
def main(parts: tuple[str, ...]) -> None:
    for name in parts or PARTS:
        PARTS[name]()


if __name__ == "__main__":
    main()
