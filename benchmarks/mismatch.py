"""The cost, false alarms and delay of the `mismatch` check: `python -m benchmarks.mismatch [PART ...]`."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random
from statistics import median
from time import perf_counter, sleep

import click

from benchmarks.mosquitto import Mosquitto
from benchmarks.timing import ROOT, print_table
from cpsverify import History, Monitor
from cpsverify.client import Endpoint, Guard
from cpsverify.daemon.process import DaemonProcess
from cpsverify.sim.loop import ClosedLoop, create_daemon
from cpsverify.sim.plant import Plant
from cpsverify.sim.reader import read_scenario
from cpsverify.sim.stream import generate_requests
from tests.conformance.plants import BELT

STREAMS = [("trains", 10), ("trains", 1000), ("following", 8), ("boiler", 0), ("laser", 0), ("infusion", 0)]
WARMUP_TIMEOUT_SECONDS = 10
PERIOD, SENSOR_ERROR, PARCEL_COUNT = 0.1, 0.1, 10


def measure_cost(name: str, size: int) -> tuple[object, ...]:
    """One monitor decides each request with a history and, in turn, without one."""
    plant = Plant(read_scenario(ROOT / "scenarios" / f"{name}.yaml", {"n": size} if size else {}))
    stream, cycle = list(generate_requests(plant, 40, arrays=size > 100)), float(plant.scenario.timing.cycle)
    seconds: tuple[list[float], list[float]] = [], []
    with Monitor(plant.scenario.model, params=plant.fixed_params) as monitor:
        for _ in range(WARMUP_TIMEOUT_SECONDS):  # A path table is slower than a proof, and would lower the ratio.
            if all(monitor.check(params, 20_000).decided_by != "table" for params in stream):
                break
            sleep(1)
        for _ in range(25):
            monitor.pause_idle_search()
            for is_checked in (False, True):
                history = History() if is_checked else None
                for params in stream:
                    start = perf_counter()
                    decision = monitor.check(params, 20_000, history=history)
                    seconds[is_checked].append(perf_counter() - start)
                    assert decision.go, decision
                    history = History(decision.estimate or b"", cycle, 0.02, 0.02) if is_checked else None
    without, with_check = (1000 * median(times) for times in seconds)
    size_text = f"{len(history.estimate):,}" if history else ""
    return f"{name}, n = {size:,}" if size else name, without, with_check, with_check / without, size_text


def benchmark_cost(_cycle_count: int) -> None:
    header = "Stream", "Median without, ms", "Median with, ms", "Ratio", "Estimate, bytes"
    print_table(header, (measure_cost(*stream) for stream in STREAMS))


class Belt:
    """A guard on a simulated clock. It fails to publish the share `loss` of its requests."""

    def __init__(self, url: str, loss: float) -> None:
        self.now, self.random = 0.0, Random(1)
        self.guard = Guard(url, "belt", period=2, lease=4, reaction=0, fallback=lambda _: None, clock=lambda: self.now)
        self._loss = loss

    def check_positions(self, positions: list[float], speed: float) -> str:
        noise = self.random.choices([-SENSOR_ERROR, 0, SENSOR_ERROR], k=len(positions))
        params = {"n": len(positions), "pos": [x + e for x, e in zip(positions, noise, strict=True)], "speed": speed}
        if self.random.random() >= self._loss:
            return self.guard.check(params).reason
        connection, publish = self.guard._connection, self.guard._connection.publish
        connection.publish = lambda *_: None
        self.guard.submit(params)
        connection.publish = publish
        return "lost"


@contextmanager
def open_belt(loss: float) -> Iterator[Belt]:
    with tempfile.TemporaryDirectory() as directory, Mosquitto() as broker:
        (path := Path(directory, "belt.yaml")).write_text(BELT)
        with DaemonProcess(path, broker.url), (belt := Belt(broker.url, loss)).guard:
            yield belt


def benchmark_soak(cycle_count: int) -> None:
    """Each parcel stays at an end of its band, and the speed and the number of parcels change now and then."""
    reasons, positions, speed = Counter[str](), [0.0] * PARCEL_COUNT, 2.0
    with open_belt(0.05) as belt:
        random = belt.random
        for _ in range(cycle_count):
            speed = round(random.uniform(0, 10), 2) if random.random() < 0.02 else speed
            positions = [0.0] * (len(positions) % PARCEL_COUNT + 1) if random.random() < 1e-3 else positions
            reasons[belt.check_positions(positions, speed)] += 1
            belt.now += (elapsed := PERIOD * random.uniform(0.5, 1.5))
            positions = [x + elapsed * speed * (0.9, 1.1)[index % 2] for index, x in enumerate(positions)]
    row = f"{cycle_count:,}", *[f"{reasons[reason]:,}" for reason in ("safe", "lost", "mismatch")]
    print_table(("Cycles", "Gos", "Lost", "Mismatches"), [row])


def benchmark_delay(_cycle_count: int) -> None:
    """With the worst noise, no observer can be sure before the excess has covered twice the sensor error."""
    rows = []
    with open_belt(0) as belt:
        for speed, band_end, factor in [(0.5, 1.1, 1.15), (2, 1.1, 1.15), (0.5, 0.9, 0.85), (2, 0.9, 0.85)]:
            delays = []
            for _ in range(20):
                belt.guard.reset()
                start = belt.now
                while belt.check_positions([(belt.now - start) * speed * band_end * factor], speed) == "safe":
                    belt.now += PERIOD
                delays.append(belt.now - start)
            earliest = 2 * SENSOR_ERROR / (0.15 * speed * band_end)
            rows.append((speed * band_end * factor, speed * band_end, earliest, median(delays), max(delays)))
    print_table(("Rate", "End of the band", "Twice the error / excess, s", "Median delay, s", "Longest, s"), rows)


def run_degraded_scenario(path: Path, url: str) -> tuple[object, ...]:
    loop = ClosedLoop(Plant(read_scenario(path)))
    with create_daemon(loop.plant, Endpoint.from_url(url)) as daemon:
        list(loop.run_guarded(url, daemon.hash))
    list((unguarded := ClosedLoop(Plant(read_scenario(path)))).run_unguarded())
    record, first_violation = loop.record, min(unguarded.record.violations.values(), default="")
    reason, fallback_time = (record.fallbacks[0].reason, record.fallbacks[0].at) if record.fallbacks else ("none", "")
    departure_time = record.departure.time if record.departure else ""
    name, violations = path.stem.removesuffix("_degraded"), ", ".join(record.violations) or "none"
    return name, departure_time, fallback_time, reason, violations, first_violation


def benchmark_degraded(_cycle_count: int) -> None:
    header = (
        "Scenario",
        "Departure, s",
        "First fallback, s",
        "Reason",
        "Violations",
        "Without a verifier, violation at s",
    )
    with Mosquitto() as broker:
        paths = sorted((ROOT / "scenarios").glob("*_degraded.yaml"))
        print_table(header, (run_degraded_scenario(path, broker.url) for path in paths))


PARTS = {
    part.__name__.removeprefix("benchmark_"): part
    for part in (benchmark_cost, benchmark_soak, benchmark_delay, benchmark_degraded)
}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--cycles", default=1_000_000, help="The length of the soak test.")
def main(parts: tuple[str, ...], cycles: int) -> None:
    for name in parts or PARTS:
        PARTS[name](cycles)


if __name__ == "__main__":
    main()
