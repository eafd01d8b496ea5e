"""A request scheduler on a simulated clock, with threads and a solver that a test steps explicitly."""

import json
from concurrent.futures import Future
from dataclasses import dataclass
from fractions import Fraction

from cpsverify.daemon.scheduler import RequestScheduler
from cpsverify.protocol.decision import Decision, Reason


@dataclass(eq=False)
class FakeTimer:
    when: float
    callback: object
    cancelled: bool = False

    def cancel(self):
        self.cancelled = True


class FakeLoop:
    def __init__(self, now=0.0):
        self.now, self.timers = now, []

    def time(self):
        return self.now

    def call_at(self, when, callback, *args):
        self.timers.append(timer := FakeTimer(when, lambda: callback(*args)))
        return timer

    def call_soon(self, callback, *args):
        return self.call_at(self.now, callback, *args)

    call_soon_threadsafe = call_soon

    def run_until(self, end_time):
        while due_timers := [timer for timer in self.timers if timer.when <= end_time]:
            timer = min(due_timers, key=lambda timer: timer.when)
            self.timers.remove(timer)
            if not timer.cancelled:
                self.now = max(self.now, timer.when)
                timer.callback()
        self.now = end_time


class FakeMonitor:
    """The parameter `safe` sets the verdict, and `hard` makes the request wait for `solve_request`."""

    hash, fallback, horizon, default_budget_ms = "hash", "brake", Fraction(60), 250

    def __init__(self):
        self.pending = []

    def decide_or_submit(self, params, _deadline, _bounds, _history):
        decision = Decision(Reason.SAFE if params["safe"] else Reason.UNSAFE, (), "brake", self.horizon, self.hash)
        if not params.get("hard"):
            return decision
        self.pending.append((future := Future(), decision))
        return future

    def solve_request(self, index=0):
        future, decision = self.pending.pop(index)
        if not future.cancelled():
            future.set_result(decision)


class FakeDaemon:
    def __init__(self, now=0.0):
        self.loop, self.monitor, self.small_tasks, self.large_tasks, self.sent = (
            FakeLoop(now),
            FakeMonitor(),
            [],
            [],
            [],
        )
        self.scheduler = RequestScheduler(
            self.monitor, self.loop, self.small_tasks.append, self.large_tasks.append, self._record_decision
        )

    def _record_decision(self, request, decision):
        self.sent.append((request, decision))

    def send_request(self, plant, request_id, budget_ms=250, **params):
        request = {"id": request_id, "params": {"safe": True, **params}, "budget_ms": budget_ms}
        self.scheduler.receive_request(plant, json.dumps(request).encode())

    def run_tasks(self, tasks):
        """Run the queued `tasks` of one thread to completion."""
        self.loop.run_until(self.loop.now)
        while tasks:
            tasks.pop()()
            self.loop.run_until(self.loop.now)

    @property
    def answers(self):
        return [(decision.id, decision.reason) for _, decision in self.sent]
