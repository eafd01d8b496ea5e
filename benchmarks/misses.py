"""The share of requests that need a solver, for a `Monitor` that has just become ready and had no `compile` step."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import click

import cpsverify
from benchmarks.online import MODELS, generate_laser_requests, measure_decisions
from benchmarks.timing import compute_percentile, print_table
from cpsverify.model.template import Template
from cpsverify.readers.yaml_model import parse_model, read_model
from tests.parametric.helpers import InProcessMonitor
from tests.parametric.random_hubs import generate_hub_model, generate_hub_request, generate_junction_request
from tests.parametric.random_models import generate_model, generate_request

BUDGET_MS = 100
MAX_STREAM_SECONDS = 10
COMPARED_COUNT = 4
HEADER = ("Model", "Requests", "Ready, s", "Count", "Misses", "Timeouts", "Median, ms", "p99, ms")
FAMILY_HEADER = ("Models", "Mean misses, %", "Median, %", "Under 0.5%", "Needless no-gos, %", "Disagreements")

Params = dict[str, Any]


class Measurement(NamedTuple):
    ready_seconds: float
    latencies: list[float]
    decisions: list[cpsverify.Decision]

    @property
    def miss_count(self) -> int:
        return sum(decision.is_miss for decision in self.decisions)


def measure_stream(text: str, requests: Sequence[Params], **options: Any) -> Measurement:
    """Send `requests` back to back to a new monitor of the model `text`, for MAX_STREAM_SECONDS at most."""
    with TemporaryDirectory() as directory:
        (path := Path(directory, "model.yaml")).write_text(text)
        start_time = time.monotonic()
        with cpsverify.Monitor(path, **options) as monitor:
            ready_time = time.monotonic()
            stream: Any = (params for params in requests if time.monotonic() < ready_time + MAX_STREAM_SECONDS)
            return Measurement(
                ready_time - start_time, *measure_decisions(lambda params: monitor.check(params, BUDGET_MS), stream)
            )


def measure_row(name: str, label: str, text: str, requests: Sequence[Params], **options: Any) -> Sequence[object]:
    ready_seconds, latencies, decisions = measurement = measure_stream(text, requests, **options)
    timeout_count = sum(decision.reason == "timeout" for decision in decisions)
    percentiles = (compute_percentile(latencies, percentile) for percentile in (50, 99))
    return name, label, ready_seconds, len(decisions), measurement.miss_count, timeout_count, *percentiles


def sample_uniformly(template: Template, random: Random) -> Params:
    declarations = (parameter for parameter in template.parameters.values() if parameter.live)
    return {
        declaration.name: round(random.uniform(float(declaration.low), float(declaration.high)), 2)
        for declaration in declarations
    }


def iter_named_rows(paths: Sequence[Path], seed: int) -> Iterator[Sequence[object]]:
    random, junction = Random(seed), (MODELS / "junction.yaml").read_text()
    for size, fault in ((12, None), (100, None), (12, "past the line"), (12, "stopped inside"), (12, "two crossing")):
        requests = [generate_junction_request(random, size, fault) for _ in range(300)]
        yield measure_row(f"Junction, {size} vehicles", fault or "consistent", junction, requests, params={"n": size})
    fischer = (MODELS / "fischer.yaml").read_text().replace("{default:", "{live: true, default:")
    requests = [sample_uniformly(parse_model(fischer), random) | {"n": 10} for _ in range(300)]
    yield measure_row("Fischer, 10 processes", "uniform", fischer, requests)
    yield measure_row("Laser", "modes at random", (MODELS / "laser.yaml").read_text(), generate_laser_requests(2000))
    for path in paths:
        template = read_model(path)
        requests = [sample_uniformly(template, random) for _ in range(1000)]
        yield measure_row(template.name, "uniform", path.read_text(), requests)


def measure_family(
    name: str, generate: Callable[[Random], str], sample: Callable[[Random, Template], Params], seeds: range
) -> Sequence[object]:
    """A few hits, and a few undecided requests, of each model go to the engines of `prove`."""
    miss_rates, needless_rates, agreements = [], [], Counter[bool]()
    for seed in seeds:
        random = Random(seed)
        reference = InProcessMonitor(template := parse_model(text := generate(random)))
        requests = [sample(random, template) for _ in range(1000)]
        measurement = measure_stream(text, requests)
        pairs = list(zip(requests, measurement.decisions, strict=False))
        miss_rates.append(100 * measurement.miss_count / len(pairs))
        small = [(params, decision) for params, decision in pairs if params.get("n", 1) <= 3]
        for params, decision in [pair for pair in small if not pair[1].is_miss][:COMPARED_COUNT]:
            if not (offline := reference.decide_offline(params, timeout=1)).reason.is_undecided:
                agreements[decision.reason == offline.reason] += 1
        undecided = [params for params, decision in pairs if decision.reason.is_undecided]
        reasons = [reference.decide_offline(params, timeout=1).reason for params in undecided[:COMPARED_COUNT]]
        needless_rates.append(100 * len(undecided) / len(pairs) * reasons.count("safe") / max(len(reasons), 1))
    return (
        name,
        sum(miss_rates) / len(seeds),
        compute_percentile(miss_rates, 50),
        f"{sum(rate < 0.5 for rate in miss_rates)} of {len(seeds)}",
        sum(needless_rates) / len(seeds),
        f"{agreements[False]} of {agreements.total()}",
    )


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(["named", "random", "hubs"]))
@click.option("--model", "paths", multiple=True, type=Path, help="A further model, with bounded real live parameters.")
@click.option("--count", default=20, help="The number of random models of each kind.")
@click.option("--seed", default=5000, help="The seed of the first random model, and of the requests.")
def main(parts: tuple[str, ...], paths: tuple[Path, ...], count: int, seed: int) -> None:
    parts = parts or ("named", "random", "hubs")
    if "named" in parts:
        print_table(HEADER, iter_named_rows(paths, seed))
    families = {
        "random": ("Events, broadcasts, shared variables, live modes", generate_model, generate_request),
        "hubs": ("Hubs, 2 to 12 instances", generate_hub_model, partial(generate_hub_request, sizes=range(2, 13))),
    }
    seeds = range(seed, seed + count)
    print_table(FAMILY_HEADER, (measure_family(*families[part], seeds) for part in parts if part in families))


if __name__ == "__main__":
    main()
