"""Safe regions and safe intervals: `python -m benchmarks.bounds [regions|intervals]`."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from random import Random
from statistics import median
from typing import Any, NamedTuple

import click

import cpsverify
from benchmarks.timing import CPSVERIFY, MODELS, ROOT, print_table, run_command
from cpsverify.readers.yaml_model import read_model
from cpsverify.sim import stream

SEED = 90210
LONG_BUDGET_MS = 20_000
REGIONS = {
    "Tank, both marks and the delay": ("tank", "--over", "on_mark=1:12", "off_mark=1:20", "delay"),
    "Fischer, n = 5": ("fischer", "--over", "write", "wait", "--set", "n=5"),
    "Fischer, n = 10": ("fischer", "--over", "write", "wait", "--set", "n=10"),
    "Train and gate": ("crossing", "--over", "delay", "--set", "n=1", "--set", "slow=30", "--set", "fast=50"),
}
INTERVALS = (
    ("tank", ["delay"], None),
    ("infusion", ["bolus"], None),
    ("laser", ["spo2_now"], None),
    ("trains", ["ma[2]", "speed[2]", "wind"], None),
    ("trains", ["ma[500]", "wind"], 1000),
    ("platoon", ["target[2]"], None),
    ("barrier", ["swing"], None),
    ("cascade", ["feed", "valve[2]"], None),
    ("junction", ["pos[2]"], None),
    ("following", ["speed[2]"], None),
    ("trains_ode", ["ma[2]"], None),
    ("geofence", ["px"], None),
    ("boiler", ["power", "setpoint"], None),
    ("laser_ode", ["spo2_now"], None),
)
REQUEST_COUNT = 50
WARMUP_BUDGET_MS = 500
PROVE_TIMEOUT_SECONDS = 15
UNBOUNDED_END = 1e15
OUTSIDE_SHARES = (0.0001, 0.0045, 0.02, 0.1, 0.5, math.inf)
MIN_LENGTH = 1e-6
REFUTED = ("unsafe", "blocked")

type Row = Sequence[object]
type Params = dict[str, Any]


class Sample(NamedTuple):
    params: Params
    is_go: bool
    decision_ms: float
    added_ms: float
    interval: Any


def benchmark_regions() -> None:
    def iter_rows() -> Iterator[Row]:
        for title, (name, *options) in REGIONS.items():
            model = MODELS / f"{name}.yaml"
            settings = options[options.index("--set") :] if "--set" in options else []
            region = run_command([*CPSVERIFY, "synth", model, *options])
            yield (
                title,
                region.output.splitlines()[0],
                region.cpu,
                run_command([*CPSVERIFY, "prove", model, *settings]).cpu,
            )

    print_table(("Problem", "Region", "synth, CPU s", "prove at the defaults, CPU s"), iter_rows())


def get_element(params: Params, name: str) -> float:
    array, _, index = name.removesuffix("]").partition("[")
    return params[array][int(index) - 1] if index else params[name]


def replace_element(params: Params, name: str, value: float) -> Params:
    array, _, index = name.removesuffix("]").partition("[")
    if not index:
        return params | {name: value}
    return params | {array: [*params[array][: int(index) - 1], value, *params[array][int(index) :]]}


class IntervalCase:
    """One parameter of one bundled model, with requests from the model's scenario."""

    def __init__(self, monitor: cpsverify.Monitor, model: Path, name: str) -> None:
        self._monitor, self._name, self._template = monitor, name, read_model(model)
        declaration = self._template.parameters[name.partition("[")[0]]
        self._low = -UNBOUNDED_END if declaration.low is None else float(declaration.low)
        self._high = UNBOUNDED_END if declaration.high is None else float(declaration.high)
        self._random = Random(SEED)

    def measure_request(self, params: Params) -> Sample:
        """The budget is the model's default. The first check lets a miss store its proof."""
        self._monitor.check(params, LONG_BUDGET_MS)
        plain, decision = self._monitor.check(params), self._monitor.check(params, bounds=self._name)
        return Sample(params, decision.go, plain.ms, decision.ms - plain.ms, (decision.bounds or {}).get(self._name))

    def _get_length(self, sample: Sample) -> float:
        """An unbounded interval counts twice the distance from the value sent to its other end."""
        low, high = sample.interval
        sent = get_element(sample.params, self._name)
        is_bounded = max(-low, high) < UNBOUNDED_END
        return (high - low if is_bounded else 2 * min(abs(sent - low), abs(high - sent))) or MIN_LENGTH

    def push_outside(self, sample: Sample) -> Params | None:
        """Return the request with the parameter past an end of its interval, if the range allows."""
        distance = self._random.uniform(0.02, 0.3) * self._get_length(sample)
        ends = [end for end in sample.interval if self._low < end < self._high]
        if not ends:
            return None
        end = self._random.choice(ends)
        value = max(self._low, min(end + (distance if end == sample.interval[1] else -distance), self._high))
        return replace_element(sample.params, self._name, round(value, 6))

    def _prove_value(self, sample: Sample, value: float) -> str:
        params = replace_element(sample.params, self._name, value)
        return str(cpsverify.prove(self._template, params, timeout=PROVE_TIMEOUT_SECONDS).verdict)

    def confirm_interval(self, sample: Sample) -> list[str]:
        """Return the verdicts of `prove` at both ends and at a random value inside."""
        low, high = sample.interval
        sent, length = get_element(sample.params, self._name), self._get_length(sample)
        inside = self._random.uniform(max(low, min(sent, high) - length), min(high, max(sent, low) + length))
        return [self._prove_value(sample, value) for value in (low, high, inside)]

    def measure_share(self, sample: Sample) -> float:
        """Return a lower bound on the share of the true interval: that ends before `prove` refutes a value."""
        length, missing = self._get_length(sample), 0.0
        for end, limit, direction in zip(sample.interval, (self._low, self._high), (-1, 1), strict=True):
            for share in OUTSIDE_SHARES:
                distance = min(share * length, abs(limit - end))
                if distance == abs(limit - end) or self._prove_value(sample, end + direction * distance) in REFUTED:
                    break
            missing += distance
        return length / (length + missing)


def benchmark_intervals(names: Sequence[str], confirmed_count: int) -> None:
    def iter_rows(name: str, parameters: Sequence[str], size: int | None) -> Iterator[Row]:
        model, constants = MODELS / f"{name}.yaml", {"n": size} if size else None
        scenario = ROOT / "scenarios" / f"{name}.yaml"
        requests = list(stream.requests(scenario, 2 * REQUEST_COUNT, seed=SEED, constants=constants, upset=0.2))
        with cpsverify.Monitor(model) as monitor:
            for parameter in parameters:
                case, title = IntervalCase(monitor, model, parameter), f"{name}, n = {size:,}" if size else name
                for params in requests[:REQUEST_COUNT]:
                    decision = monitor.check(params, WARMUP_BUDGET_MS, parameter)
                    sample = Sample(params, decision.go, 0.0, 0.0, (decision.bounds or {}).get(parameter))
                    if decision.go and (outside := case.push_outside(sample)):
                        monitor.check(outside, WARMUP_BUDGET_MS, parameter)
                samples = list(map(case.measure_request, requests[REQUEST_COUNT:]))
                gos = [sample for sample in samples if sample.is_go]
                pushed = map(case.measure_request, filter(None, map(case.push_outside, gos)))
                no_gos = [sample for sample in pushed if not sample.is_go] or [s for s in samples if not s.is_go]
                chosen = [
                    sample
                    for group in (gos, no_gos)
                    for sample in islice((sample for sample in group[::-7] if sample.interval), confirmed_count)
                    if not size
                ]
                verdicts = Counter(verdict for sample in chosen for verdict in case.confirm_interval(sample))
                share = min(map(case.measure_share, chosen), default=None)
                yield (
                    title,
                    f"`{parameter}`",
                    median(sample.decision_ms for sample in gos),
                    *(median(sample.added_ms for sample in group) for group in (gos, no_gos)),
                    ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()),
                    "" if share is None else f"{math.floor(1000 * share) / 10:g}%",
                )

    header = "Model", "Parameter", "Decision, ms", "Added after a go", "After a no-go", "`prove`", "Least share"
    print_table(header, (row for entry in INTERVALS if entry[0] in names for row in iter_rows(*entry)))


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(["regions", "intervals"]))
@click.option("--model", "names", multiple=True, default=[entry[0] for entry in INTERVALS], help="A bundled model.")
@click.option("--confirm", "confirmed_count", default=2, help="Intervals to confirm after gos, and after no-gos.")
def main(parts: tuple[str, ...], names: tuple[str, ...], confirmed_count: int) -> None:
    benchmarks = {"regions": benchmark_regions, "intervals": lambda: benchmark_intervals(names, confirmed_count)}
    for name in parts or benchmarks:
        benchmarks[name]()


if __name__ == "__main__":
    main()
