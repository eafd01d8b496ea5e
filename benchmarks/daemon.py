"""The daemon through a real Mosquitto on loopback, and the `monitor` and `sweep` commands."""

import asyncio
import itertools
import json
import os
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import click
import psutil

from benchmarks.mosquitto import Mosquitto
from benchmarks.timing import CPSVERIFY, MODELS, ROOT, compute_percentile, print_table, run_command
from cpsverify.client.endpoint import Endpoint
from cpsverify.client.mqtt_client import MqttClient, Subscription
from cpsverify.daemon.process import DaemonProcess
from cpsverify.daemon.request_parser import MAX_REQUEST_BYTES
from cpsverify.protocol.codec import get_decision_topic, get_request_topic
from cpsverify.sim.stream import requests

SEED = 20270105
PLANT_COUNT = 200
RESPONSE_TIMEOUT_SECONDS = 3
CONCURRENT_REQUESTS = 64
THROUGHPUT_ROUNDS, ROUND_REQUESTS = 3, 20_000
TableRow = tuple[object, ...]


class PlantClient:
    """Simulates any number of plants on one connection. Latency runs from publishing to the response."""

    def __init__(self, url: str, pattern: str) -> None:
        self._pending: dict[bytes, asyncio.Future[bytes]] = {}
        self._ids = itertools.count()
        self.connected = asyncio.Event()
        self.connection = MqttClient(
            Endpoint.from_url(url), Subscription(pattern), self._handle_message, lambda _: self.connected.set()
        )

    def _handle_message(self, _topic: str, payload: bytes, _properties: bytes) -> None:
        if future := self._pending.pop(payload[:40].split(b'"')[3], None):
            future.set_result(payload)

    async def send_request(self, topic: str, params: bytes) -> tuple[float, str]:
        """Return (latency in milliseconds, the decision's reason)."""
        request_id = b"%d" % next(self._ids)
        self._pending[request_id] = future = asyncio.get_running_loop().create_future()
        start = time.perf_counter()
        self.connection.publish(topic, b'{"id": "%b", "params": %b}' % (request_id, params))
        try:
            async with asyncio.timeout(RESPONSE_TIMEOUT_SECONDS):
                response = await future
        except TimeoutError:
            del self._pending[request_id]
            return 1000.0 * RESPONSE_TIMEOUT_SECONDS, "lost"
        elapsed = 1000 * (time.perf_counter() - start)
        return elapsed, json.loads(response)["reason"] if topic.endswith("request") else "echo"


@asynccontextmanager
async def connect_plants(url: str, plant: str = "+") -> AsyncIterator[PlantClient]:
    plants = PlantClient(url, get_decision_topic(plant))
    task = asyncio.create_task(plants.connection.run())
    await plants.connected.wait()
    yield plants
    task.cancel()
    await asyncio.wait([task])


@contextmanager
def start_daemon(model: str, url: str, checkout: Path = ROOT) -> Iterator[DaemonProcess]:
    """Run the daemon and the model of `checkout` as deployed, with a decision log and metrics."""
    with tempfile.TemporaryDirectory() as directory, mock.patch.dict(os.environ, PYTHONPATH=str(checkout)):
        options = ["--log", Path(directory, "log.jsonl"), "--log-keep", 1, "--metrics", 0]
        with DaemonProcess(checkout / "models" / f"{model}.yaml", url, options=options) as daemon:
            yield daemon


def generate_payloads(
    model: str, count: int, size: int = 0, serialize: Callable[[Any], str] = json.dumps
) -> list[bytes]:
    constants = {"n": size} if size else None
    cycles = requests(ROOT / "scenarios" / f"{model}.yaml", count, seed=SEED, constants=constants)
    return [serialize(params).encode() for params in cycles]


def format_with_17_digits(params: dict[str, Any]) -> str:
    def format_value(value: Any) -> str:
        return f"[{','.join(map(format_value, value))}]" if isinstance(value, list) else f"{value:.17g}"

    return "{" + ",".join(f'"{name}":{format_value(value)}' for name, value in params.items()) + "}"


def summarize_latencies(responses: list[tuple[float, str]], deadline_ms: float) -> TableRow:
    latencies = [ms for ms, _ in responses]
    miss_count = sum(ms > deadline_ms or reason not in ("safe", "unsafe") for ms, reason in responses)
    return (
        len(latencies),
        compute_percentile(latencies, 50),
        compute_percentile(latencies, 99),
        max(latencies),
        miss_count,
    )


async def send_sequentially(
    url: str, topic: str, payloads: Iterable[bytes], interval_seconds: float
) -> list[tuple[float, str]]:
    responses = []
    async with connect_plants(url, "one") as plants:
        for params in payloads:
            responses.append(await plants.send_request(topic, params))
            await asyncio.sleep(interval_seconds)
    return responses


def benchmark_latency(url: str) -> None:
    def generate_rows() -> Iterator[TableRow]:
        cases = [
            ("10 trains", "trains", 250, (500, 10), 0.002),
            ("laser", "laser", 2000, (500,), 0.002),
            ("10,000 trains", "trains", 250, (20, 10_000), 0.1),
            ("10,000 trains, as `%.17g`", "trains", 250, (20, 10_000, format_with_17_digits), 0.1),
        ]
        for title, model, deadline_ms, payload_arguments, interval_seconds in cases:
            payloads = generate_payloads(model, *payload_arguments)
            with start_daemon(model, url):
                responses = asyncio.run(send_sequentially(url, get_request_topic("one"), payloads, interval_seconds))
            echoes = asyncio.run(send_sequentially(url, get_decision_topic("one"), payloads, 0.002))
            echo_median = compute_percentile([ms for ms, _ in echoes], 50)
            yield title, deadline_ms, responses[0][0], *summarize_latencies(responses, deadline_ms), echo_median

    header = ["Deadline", "First", "Cycles", "p50", "p99", "Max", "Missed", "Broker alone, p50"]
    print_table(["One plant (ms)", *header], generate_rows())


async def run_fleet(url: str, payloads: list[bytes], cycle_count: int, phase_spread: float) -> list[tuple[float, str]]:
    """Each plant sends a request every half second, with phases spread over `phase_spread` seconds."""
    async with connect_plants(url) as plants:
        start = time.monotonic()

        async def run_plant(plant_index: int) -> list[tuple[float, str]]:
            responses = []
            for cycle_index in range(cycle_count):
                await asyncio.sleep(
                    start + cycle_index / 2 + phase_spread * plant_index / PLANT_COUNT - time.monotonic()
                )
                params = payloads[(plant_index * cycle_count + cycle_index) % len(payloads)]
                responses.append(await plants.send_request(get_request_topic(f"plant{plant_index}"), params))
            return responses

        return [
            response
            for plant_responses in await asyncio.gather(*map(run_plant, range(PLANT_COUNT)))
            for response in plant_responses
        ]


async def send_under_load(
    url: str, payloads: list[bytes], request_rate: int, request_count: int
) -> list[tuple[float, str]]:
    async with connect_plants(url, "unheard") as load_client:

        async def generate_load() -> None:
            start, sent_count = time.monotonic(), 0
            while True:
                for _ in range(min(100, int(request_rate * (time.monotonic() - start)) - sent_count)):
                    sent_count += 1
                    payload = b'{"id": "%d", "params": %b}' % (sent_count, payloads[sent_count % len(payloads)])
                    load_client.connection.publish(get_request_topic("noisy"), payload)
                await asyncio.sleep(0.002)

        load_task = asyncio.create_task(generate_load())
        responses = await send_sequentially(url, get_request_topic("one"), payloads[:request_count], 0.03)
        load_task.cancel()
    return responses


def benchmark_load(url: str) -> None:
    def generate_rows() -> Iterator[TableRow]:
        payloads = generate_payloads("trains", 2000, 10)
        for title, job in [
            (f"{PLANT_COUNT} plants at 2 Hz, phases spread", lambda: run_fleet(url, payloads, 20, 0.5)),
            (f"{PLANT_COUNT} plants at 2 Hz, all at the same instant", lambda: run_fleet(url, payloads, 20, 0)),
            (
                "One plant, beside another that sends 2,000 a second",
                lambda: send_under_load(url, payloads, 2000, 200),
            ),
            (
                "One plant, beside another that sends 8,000 a second",
                lambda: send_under_load(url, payloads, 8000, 200),
            ),
        ]:
            with start_daemon("trains", url) as daemon:
                process = psutil.Process(daemon.pid)
                process.cpu_percent()
                yield title, *summarize_latencies(asyncio.run(job()), 250), process.cpu_percent()

    print_table(["Ten trains a plant (ms)", "Cycles", "p50", "p99", "Max", "Missed", "Daemon's CPU %"], generate_rows())


async def send_concurrently(url: str, payloads: list[bytes], first_index: int, count: int) -> tuple[float, int]:
    """Return (decisions a second, requests that got no verdict). Each request uses a new plant name.

    Each decision triggers the next request, which is encoded beforehand so that the sender is not the bottleneck.
    """
    messages = [
        (get_request_topic(f"plant{index}"), b'{"id": "%d", "params": %b}' % (index, payloads[index % len(payloads)]))
        for index in range(first_index, first_index + count)
    ]
    finished, decision_count, verdict_count = asyncio.Event(), 0, 0

    def send_requests(request_count: int) -> None:
        for _ in range(min(request_count, len(messages))):
            client.publish(*messages.pop())

    def handle_decision(_topic: str, payload: bytes, _properties: bytes) -> None:
        nonlocal decision_count, verdict_count
        decision_count += 1
        verdict_count += b'safe", "failed"' in payload[:100]
        send_requests(1)
        if decision_count == count:
            finished.set()

    subscription = Subscription(get_decision_topic("+"))
    client = MqttClient(
        Endpoint.from_url(url), subscription, handle_decision, lambda _: send_requests(CONCURRENT_REQUESTS)
    )
    start, task = time.perf_counter(), asyncio.create_task(client.run())
    await asyncio.wait_for(finished.wait(), RESPONSE_TIMEOUT_SECONDS + count / 100)
    rate = count / (time.perf_counter() - start)
    task.cancel()
    await asyncio.wait([task])
    return rate, count - verdict_count


def benchmark_throughput(url: str, baseline: Path | None) -> None:
    """The versions take turns, each time with a new daemon, so that a change of the machine's load affects both."""
    payloads = generate_payloads("trains", 2000, 10)
    checkouts = {"Baseline": baseline, "This version": ROOT} if baseline else {"This version": ROOT}
    rounds: dict[str, list[tuple[float, int, float]]] = {title: [] for title in checkouts}
    for _, (title, checkout) in itertools.product(range(THROUGHPUT_ROUNDS), checkouts.items()):
        with start_daemon("trains", url, checkout) as daemon:
            process = psutil.Process(daemon.pid)
            cpu_start = sum(process.cpu_times()[:2])
            rate, miss_count = asyncio.run(send_concurrently(url, payloads, 0, ROUND_REQUESTS))
            rounds[title].append((rate, miss_count, 1e6 * (sum(process.cpu_times()[:2]) - cpu_start) / ROUND_REQUESTS))
    rows: list[tuple[str, float, float, int, float]] = []
    for title, results in rounds.items():
        rates, miss_counts, cpu_microseconds = zip(*results, strict=True)
        ratio = median(rates) / rows[0][1] if rows else 1.0
        rows.append((title, median(rates), ratio, sum(miss_counts), median(cpu_microseconds)))
    print_table(["Daemon", "Decisions a second", "Ratio", "Missed", "Daemon's CPU a decision (µs)"], rows)


def benchmark_memory(url: str, decision_count: int) -> None:
    def generate_rows() -> Iterator[TableRow]:
        payloads, batch_size = generate_payloads("trains", 5000, 10), decision_count // 5
        with start_daemon("trains", url) as daemon:
            process = psutil.Process(daemon.pid)
            for sent_count in range(0, 5 * batch_size, batch_size):
                rate, miss_count = asyncio.run(send_concurrently(url, payloads, sent_count, batch_size))
                daemon_mb, *workers_mb = (
                    member.memory_info().rss / 2**20 for member in [process, *process.children(True)]
                )
                yield f"{sent_count + batch_size:,}", rate, miss_count, daemon_mb, daemon_mb + sum(workers_mb)

    print_table(["Decisions", "A second", "Missed", "Daemon (MB)", "With its workers (MB)"], generate_rows())


def benchmark_size_limit(url: str) -> None:
    payloads = [b"[" + b"0," * (MAX_REQUEST_BYTES // 2) + b"0]"] * 5
    with start_daemon("trains", url):
        responses = asyncio.run(send_sequentially(url, get_request_topic("one"), payloads, 0.05))
    echoes = asyncio.run(send_sequentially(url, get_decision_topic("one"), payloads, 0.05))
    rejection, echo = (sorted(samples)[len(samples) // 2] for samples in (responses, echoes))
    print_table(
        ["Past the size limit", "Reason", "p50 (ms)", "Broker alone, p50"],
        [("16 MB", *rejection[::-1], echo[0])],
    )


def benchmark_commands() -> None:
    def generate_rows() -> Iterator[TableRow]:
        payloads = generate_payloads("trains", 5000, 10)
        lines = "".join(f'{{"id": "{index}", "params": {params.decode()}}}\n' for index, params in enumerate(payloads))
        measurement = run_command([*CPSVERIFY, "monitor", MODELS / "trains.yaml"], stdin=lines)
        yield (
            "`monitor`, 10 trains",
            f"{len(measurement.output.splitlines()):,} requests",
            measurement.wall,
            measurement.cpu,
        )
        for axis_size in (100, 1000):
            axes = ["--over", f"delay=0:10:{axis_size}", "--over", f"fill=0.1:5:{axis_size}"]
            measurement = run_command([*CPSVERIFY, "sweep", MODELS / "tank.yaml", *axes], timeout=120)
            yield (
                "`sweep`, tank",
                f"{len(measurement.output.splitlines()) - 1:,} points",
                measurement.wall,
                measurement.cpu,
            )

    print_table(["Command, start-up included", "Decided", "Wall (s)", "CPU (s)"], generate_rows())


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(["latency", "throughput", "load", "memory", "size", "commands"]))
@click.option("--decisions", default=50_000, show_default=True, help="How many the memory part makes.")
@click.option(
    "--baseline",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="A checkout of another version, to compare the throughput with.",
)
def main(parts: tuple[str, ...], decisions: int, baseline: Path | None) -> None:
    with Mosquitto() as broker:
        benchmarks = {
            "latency": lambda: benchmark_latency(broker.url),
            "throughput": lambda: benchmark_throughput(broker.url, baseline),
            "load": lambda: benchmark_load(broker.url),
            "memory": lambda: benchmark_memory(broker.url, decisions),
            "size": lambda: benchmark_size_limit(broker.url),
            "commands": benchmark_commands,
        }
        for part in parts or benchmarks:
            benchmarks[part]()


if __name__ == "__main__":
    main()
