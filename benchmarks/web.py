"""The web interface: the first page, a slider's verdict, a fleet of plants, and a long log.

python -m benchmarks.web [--only page|slider|fleet|store|log] [--seconds 60] [--decisions 1000000]
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
from paho.mqtt.client import CallbackAPIVersion, Client
from playwright.sync_api import Browser

from benchmarks.browser import open_browser
from benchmarks.mosquitto import Mosquitto
from benchmarks.timing import CPSVERIFY, MODELS, compute_percentile, print_table, run_command
from cpsverify.client.endpoint import Endpoint
from cpsverify.daemon.log.records import encode_record
from cpsverify.protocol.decision import Decision, Reason
from cpsverify.web.live.broker_source import BrokerSource
from cpsverify.web.server_process import ServerProcess

PLANT_COUNT = 200
PERIOD_SECONDS = 0.5

# Resolves with the milliseconds from the input event until the page has the verdict.
MOVE_SLIDER = """([label, value]) => new Promise((resolve) => {
  const slider = document.querySelector(`[aria-label="${label} slider"]`);
  const banner = document.getElementById("verdict");
  const start = performance.now();
  slider.value = value;
  slider.dispatchEvent(new Event("input"));
  new MutationObserver(() => banner.querySelector(".badge") && resolve(performance.now() - start))
    .observe(banner, { childList: true });
})"""


def make_messages(index: int) -> tuple[str, bytes, Decision]:
    """Return the plant, request and decision of the fleet's index-th message. One in 97 is a no-go."""
    is_go = index % 97 > 0
    params = {"fill": 1, "drain": 2, "delay": 2 if is_go else 2.5, "level0": 1 + index % 800 / 100}
    request = json.dumps({"id": str(index), "params": params, "budget_ms": 250}).encode()
    decision = Decision(Reason.SAFE if is_go else Reason.UNSAFE, model="0" * 64, ms=0.1 + index % 7, id=str(index))
    return f"tank{index % PLANT_COUNT:03}", request, decision


def measure_first_page(browser: Browser) -> Iterator[list[object]]:
    start = time.perf_counter()
    with browser.new_page() as page, ServerProcess("--listen", 0) as server:
        yield ["From the command to `ready`", time.perf_counter() - start]
        start = time.perf_counter()
        page.goto(server.url)
        for label, selector in [("the model in the editor", ".token-key"), ("the sliders", ".parameter")]:
            page.wait_for_selector(selector)
            yield [f"From `ready` to {label}", time.perf_counter() - start]
        for label, url, selector in [
            ("A new tab, to the sliders", server.url, ".parameter"),
            ("Baseline: a new tab with one static file", server.url.replace("/?", "/static/icon.svg?"), "svg"),
        ]:
            with browser.new_page() as new_page:
                start = time.perf_counter()
                new_page.goto(url)
                new_page.wait_for_selector(selector)
                yield [label, time.perf_counter() - start]


def measure_slider(browser: Browser) -> Iterator[list[object]]:
    for model, name, values in [("tank", "delay", range(10, 30)), ("trains", "speed[2]", range(260, 280))]:
        path = MODELS / f"{model}.yaml"
        with ServerProcess(path, "--listen", 0) as server, browser.new_page() as page:
            page.goto(server.url)
            page.wait_for_selector(".parameter")
            page.wait_for_function("() => !document.querySelector('.track[aria-busy=true]')")
            latencies_ms = []
            for value in values:
                latencies_ms.append(page.evaluate(MOVE_SLIDER, [name, value / 10]))
                time.sleep(0.1)
        command = run_command([*CPSVERIFY, "prove", path, "--set", f"{name}={values[-1] / 10}"])
        yield [model, statistics.median(latencies_ms), compute_percentile(latencies_ms, 90), 1000 * command.wall]


def measure_fleet(browser: Browser, seconds: float) -> Iterator[list[object]]:
    with (
        Mosquitto() as broker,
        ServerProcess("--listen", 0, "--broker", broker.url) as server,
        browser.new_page() as page,
    ):
        client, process = Client(CallbackAPIVersion.VERSION2), psutil.Process(server.pid)
        client.connect("127.0.0.1", broker.port)
        page.goto(server.url)
        devtools = page.context.new_cdp_session(page)
        cycle_count, start = int(seconds / PERIOD_SECONDS), time.monotonic()
        for cycle in range(1, cycle_count + 1):
            for index in range(cycle * PLANT_COUNT, (cycle + 1) * PLANT_COUNT):
                plant, request, decision = make_messages(index)
                client.publish(f"cpsverify/v1/{plant}/request", request)
                client.publish(f"cpsverify/v1/{plant}/decision", decision.to_json())
            time.sleep(max(0, start + cycle * PERIOD_SECONDS - time.monotonic()))
            if cycle % (cycle_count // 4) == 0:
                devtools.send("HeapProfiler.collectGarbage")
                yield [
                    round(time.monotonic() - start),
                    page.locator("#plants .plant-row").count(),
                    process.memory_info().rss / 2**20,
                    sum(process.cpu_times()[:2]),
                    devtools.send("Runtime.getHeapUsage")["usedSize"] / 2**20,
                    devtools.send("Memory.getDOMCounters")["nodes"],
                ]


def measure_store() -> Iterator[list[object]]:
    """Feed the server's store as fast as it goes, past the point where it drops its oldest decisions."""
    source, process = BrokerSource(Endpoint.from_url("mqtt://127.0.0.1")), psutil.Process()
    initial_rss = process.memory_info().rss
    decisions_per_minute = int(60 * PLANT_COUNT / PERIOD_SECONDS)
    for index in range(1, 40 * decisions_per_minute + 1):
        plant, request, decision = make_messages(index)
        source.handle_message(f"cpsverify/v1/{plant}/request", request)
        source.handle_message(f"cpsverify/v1/{plant}/decision", decision.to_json().encode())
        if index % (10 * decisions_per_minute) == 0:
            yield [index // decisions_per_minute, (process.memory_info().rss - initial_rss) / 2**20]


def measure_log(browser: Browser, decision_count: int) -> Iterator[list[object]]:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "decisions.jsonl")
        with path.open("wb") as file:
            for index in range(decision_count):
                plant, request, decision = make_messages(index)
                timestamp = 1.7e9 + index * PERIOD_SECONDS / PLANT_COUNT
                file.write(encode_record(timestamp, plant, (request, True), decision, None, None))
        with browser.new_page() as page:
            start = time.perf_counter()
            with ServerProcess("--listen", 0, "--log", path) as server:
                page.goto(server.url)
                page.get_by_text(f"{decision_count:,} decisions", exact=True).wait_for(timeout=120_000)
                process = psutil.Process(server.pid)
                cpu_seconds, rss_mb = sum(process.cpu_times()[:2]), process.memory_info().rss / 2**20
                yield ["From the command to the whole log drawn", time.perf_counter() - start, cpu_seconds, rss_mb]
        start, start_cpu = time.perf_counter(), time.process_time()
        with path.open("rb") as file:
            for line in file:
                json.loads(line)
        yield ["Baseline: `json.loads` of each line", time.perf_counter() - start, time.process_time() - start_cpu, ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["page", "slider", "fleet", "store", "log"], action="append")
    parser.add_argument("--seconds", type=float, default=60, help="The fleet's duration.")
    parser.add_argument("--decisions", type=int, default=1_000_000, help="The log's length.")
    arguments = parser.parse_args()
    with open_browser() as browser:
        tables = {
            "page": (["First page", "Seconds"], measure_first_page(browser)),
            "slider": (["Model", "Slider p50 ms", "p90 ms", "`cpsverify prove` ms"], measure_slider(browser)),
            "fleet": (
                ["Second", "Plants", "Server MB", "Server CPU s", "Page heap MB", "DOM nodes"],
                measure_fleet(browser, arguments.seconds),
            ),
            "store": (["Minutes of the fleet", "Store MB"], measure_store()),
            "log": (["Log", "Seconds", "CPU s", "MB"], measure_log(browser, arguments.decisions)),
        }
        for name in arguments.only or tables:
            print_table(*tables[name])


if __name__ == "__main__":
    main()
