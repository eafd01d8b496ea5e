import socket
import threading
from time import monotonic

import pytest

from cpsverify.online.workers import connection as connection_module
from cpsverify.online.workers.messages import Job, Signal


@pytest.fixture
def connection():
    ours, theirs = socket.socketpair()
    with ours, (opened := connection_module.WorkerConnection(theirs.detach()))._socket:
        yield opened


def test_a_pause_delays_idle_work_and_interrupts_nothing(connection, monkeypatch):
    monkeypatch.setattr(connection_module, "PAUSE_SECONDS", 0.05)
    budget, start_time = connection.start_budget(60), monotonic()
    deadline = budget.deadline
    connection._handle_message(Signal.PAUSE)

    def run_idle_step():
        assert monotonic() - start_time >= 0.05 and budget.deadline == deadline
        yield connection._handle_message(Signal.BUILD_TABLES)

    assert connection.wait_for_job(run_idle_step()) is Signal.BUILD_TABLES and budget.deadline == deadline


def test_a_job_ends_the_wait_of_a_pause(connection, monkeypatch):
    monkeypatch.setattr(connection_module, "PAUSE_SECONDS", 1000)
    connection._handle_message(Signal.PAUSE)
    threading.Timer(0.01, connection._handle_message, [job := Job(None, 1)]).start()
    assert connection.wait_for_job(()) is job
