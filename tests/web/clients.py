"""A server with an HTTP client, and the inputs that the web tests share."""

import json
import time
from http.client import HTTPConnection
from urllib.parse import parse_qs, urlsplit

import psutil

import cpsverify
from cpsverify.daemon.log.records import StoredMonitorConfig, encode_record
from cpsverify.daemon.monitor_config import MonitorConfig
from cpsverify.protocol.decision import Decision, Reason
from cpsverify.readers.parameters import compute_model_hash
from cpsverify.web.server_process import ServerProcess
from tests.paths import MODELS

TANK = (MODELS / "tank.yaml").read_text("utf-8")
TANK_HASH = compute_model_hash(cpsverify.load(MODELS / "tank.yaml").digest)
MARKUP = "<img src=x onerror=alert(1)>"
LOG_START = 1_700_000_000
# The shortest counterexample is so long that verification ends only at its timeout.
SLOW_MODEL = """node main(x: bool) returns (ok: bool);
var n: int;
let
  n = 0 -> pre n + 1;
  ok = n <> 99999999;
  --%PROPERTY ok;
tel"""
SLOW_REQUEST = {"filename": "slow.lus", "text": SLOW_MODEL, "jumps": 10**8}


class Server(ServerProcess):
    def __init__(self, *arguments, port=0):
        super().__init__("--listen", port, *arguments)

    @property
    def port(self):
        return urlsplit(self.url).port

    @property
    def token(self):
        return parse_qs(urlsplit(self.url).query)["token"][0]

    def start_request(self, path, body=None, headers=(), method=None):
        """Return the open connection. A body that is not a dict is sent as it is."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request(
            method or ("GET" if body is None else "POST"),
            path if path.startswith("/") else f"/api/v1/{path}",
            json.dumps(body) if isinstance(body, dict) else body,
            {"Authorization": f"Bearer {self.token}", **dict(headers)},
        )
        return connection

    def send_request(self, *arguments, **options):
        return read_response(self.start_request(*arguments, **options))

    def list_jobs(self):
        """Return the live descendants of the fork server."""
        processes = [job for child in psutil.Process(self.pid).children() for job in child.children(recursive=True)]
        return [process for process in processes if _is_alive(process)]


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def read_response(connection):
    """Return the status, and the body as JSON if it is JSON."""
    with connection.getresponse() as response:
        body = response.read()
    connection.close()
    return response.status, json.loads(body) if response.getheader("Content-Type") == "application/json" else body


def wait_until(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.02)
    return value


def run_task(task, request):
    """Run a task in this process, and return the data of its events, listed by event name."""
    events = {}
    task(request, lambda event, data: events.setdefault(event, []).append(json.loads(json.dumps(data))))
    return events


def make_messages(request_id, delay):
    """Return a tank's request and its decision."""
    params = {"fill": 1, "drain": 2, "delay": delay, "level0": 1}
    reason, failed = (Reason.SAFE, ()) if delay <= 2 else (Reason.UNSAFE, ("in_range",))
    request = json.dumps({"id": request_id, "params": params, "budget_ms": 250}).encode()
    return request, Decision(reason, failed, model=TANK_HASH, ms=1.5, id=request_id)


def make_record(second, plant, delay=2, has_model=False):
    request, decision = make_messages(f"r{second}", delay)
    config = MonitorConfig(str(MODELS / "tank.yaml"))
    if has_model:
        config.load_template()
    stored_config = StoredMonitorConfig.from_config(config) if has_model else None
    return encode_record(LOG_START + second, plant, (request, True), decision, stored_config, None)


def write_log(path):
    """`tank1` has no-gos at seconds 5 and 15 of 20. The plant named MARKUP stops at 5. Line 2 is damaged."""
    records = [make_record(second, "tank1", 2.5 if second in (5, 15) else 2, second == 0) for second in range(21)]
    records += [make_record(second, MARKUP) for second in range(6)]
    records.insert(1, b'{"format": 1, "time": "20\n')
    path.write_bytes(b"".join(records))
