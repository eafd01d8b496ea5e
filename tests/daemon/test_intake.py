import pytest

from cpsverify.daemon import intake
from cpsverify.daemon.intake import MAX_DIRECT_REQUESTS, RequestIntake
from tests.daemon.fakes import FakeDaemon, FakeLoop


class RecordingIntake(RequestIntake):
    """Each request that is passed on takes 0.1 ms."""

    def __init__(self):
        self.loop, self.received = FakeLoop(), []
        super().__init__(self.loop, self.record_request)

    def record_request(self, plant, payload, _properties, _arrival_time):
        self.received.append((plant, int(payload)))
        self.loop.now += 1e-4

    def send_requests(self, plant, numbers):
        for number in numbers:
            self.receive_request(plant, b"%d" % number, b"")


@pytest.fixture
def requests():
    return RecordingIntake()


def test_a_quiet_plant_overtakes_a_flood_which_keeps_its_order(requests):
    requests.send_requests("flood", range(1000))
    requests.loop.run_until(0.01)
    requests.send_requests("flood", range(1000, 2000))
    requests.send_requests("quiet", [0])
    assert requests.received[-1] == ("quiet", 0) and MAX_DIRECT_REQUESTS < len(requests.received) < 150
    requests.loop.run_until(1)
    assert [number for plant, number in requests.received if plant == "flood"] == list(range(2000))
    assert requests.backlog_count == requests.dropped_count == 0


def test_a_short_burst_does_not_wait_for_a_long_one(requests):
    requests.send_requests("long", range(1000))
    requests.send_requests("short", range(30))
    requests.loop.run_until(1)
    assert requests.received.index(("short", 29)) < 70


def test_a_full_backlog_drops_only_the_flood(requests, monkeypatch):
    monkeypatch.setattr(intake, "MAX_BACKLOG_BYTES", 2000)
    requests.send_requests("flood", range(100))
    requests.send_requests("quiet", [0])
    assert (requests.backlog_count, requests.dropped_count) == (10, 100 - 10 - MAX_DIRECT_REQUESTS)
    requests.drop_backlogs()
    requests.loop.run_until(1)
    assert requests.received[-1] == ("quiet", 0) and requests.dropped_count + len(requests.received) == 101


def test_the_deadline_counts_from_the_arrival_and_not_from_the_end_of_the_backlog():
    daemon = FakeDaemon()
    requests = RequestIntake(daemon.loop, daemon.scheduler.receive_request)
    for index in range(MAX_DIRECT_REQUESTS + 1):
        requests.receive_request("a", b'{"id": "%d", "params": {"safe": true}}' % index, b"")
    daemon.loop.now = 1
    daemon.run_tasks(daemon.small_tasks)
    assert dict(daemon.answers)[str(MAX_DIRECT_REQUESTS)] == "timeout"
