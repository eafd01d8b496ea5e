"""The real lease and request scheduler under random fault schedules, checked against an independent oracle."""

import itertools
import random
from collections import Counter

from cpsverify.client.lease import Fallback, Lease, LeaseConfig
from cpsverify.protocol.codec import decode_decision, encode_request
from tests.daemon.fakes import FakeDaemon

PLANTS = ("a", "b")
LEASE_CONFIG = LeaseConfig(period=0.5, lease=0.8, deadline=0.25, reaction=0, recover_after=2, daemons=2)


class Simulation:
    def __init__(self, seed, event_counts):
        self.random, self.event_counts, self.now = random.Random(seed), event_counts, 0.0
        self.ids = map(str, itertools.count())
        self.leases = {plant: Lease(LEASE_CONFIG) for plant in PLANTS}
        self.daemons = [FakeDaemon(), FakeDaemon()]
        self.suspended = set()
        self.unanswered = {daemon: Counter() for daemon in self.daemons}
        self.to_daemons, self.to_plants = [], []
        # The oracle's state.
        self.samples, self.latest, self.timely_gos, self.released = {}, {}, set(), set()

    def take_message(self, messages):
        """Return a message, mostly in order. It may be reordered, or left in `messages` as a duplicate."""
        index = self.random.randrange(len(messages)) if self.random.random() < 0.2 else -1
        return messages[index] if self.random.random() < 0.2 else messages.pop(index)

    def sample_plant(self):
        plant, request_id = self.random.choice(PLANTS), next(self.ids)
        params = {"safe": self.random.random() < 0.9, "hard": self.random.random() < 0.2}
        sampled_at = self.now - self.random.choice([0, 0, 0.1, 0.3])
        self.samples[request_id], self.latest[plant] = (plant, sampled_at, params["safe"]), request_id
        self.record_events(
            plant, self.leases[plant].open_request(request_id, f"command {request_id}", sampled_at, self.now)
        )
        self.to_daemons += [
            (daemon_index, plant, request_id, encode_request(request_id, params, 250)) for daemon_index in (0, 1)
        ]

    def deliver_request(self):
        if self.to_daemons:
            daemon_index, plant, request_id, payload = self.take_message(self.to_daemons)
            if (daemon := self.daemons[daemon_index]) not in self.suspended:
                self.unanswered[daemon][request_id] += 1
                daemon.scheduler.receive_request(plant, payload)

    def deliver_decision(self):
        if not self.to_plants:
            return
        plant, payload = self.take_message(self.to_plants)
        if self.random.random() < 0.1:
            plant = self.random.choice(PLANTS)
        decision = decode_decision(payload)
        if decision.go:
            is_timely = self.now < self.samples[decision.id][1] + LEASE_CONFIG.deadline
            if is_timely and decision.id == self.latest.get(plant):
                self.timely_gos.add(decision.id)
            else:
                self.event_counts["stale or foreign go"] += 1
        self.record_events(plant, self.leases[plant].handle_decision(decision, self.now))

    def run_daemon_tasks(self):
        for daemon in self.get_running_daemons():
            daemon.run_tasks(daemon.small_tasks)

    def solve_requests(self):
        for daemon in self.get_running_daemons():
            if daemon.monitor.pending:
                daemon.monitor.solve_request(self.random.randrange(len(daemon.monitor.pending)))

    def advance_clock(self):
        self.now += self.random.choice([0.001, 0.01, 0.02, 0.05, 0.05, 0.3])

    def toggle_suspension(self):
        self.suspended ^= {self.random.choice(self.daemons)}

    def kill_daemon(self):
        self.daemons[daemon_index := self.random.randrange(2)] = FakeDaemon(self.now)
        self.unanswered[self.daemons[daemon_index]] = Counter()

    def restart_broker(self):
        for daemon in self.get_running_daemons():
            daemon.scheduler.abort_requests("no connection")
        self.collect_decisions()
        self.to_daemons.clear()
        del self.to_plants[self.random.randint(0, 3) :]  # Retained ones survive.

    def restart_plant(self):
        plant = self.random.choice(PLANTS)
        self.leases[plant] = Lease(LEASE_CONFIG)
        self.latest.pop(plant, None)
        self.released.discard(plant)

    def reset_latch(self):
        self.leases[self.random.choice(PLANTS)].reset()

    def get_running_daemons(self):
        return [daemon for daemon in self.daemons if daemon not in self.suspended]

    def collect_decisions(self):
        for daemon in self.get_running_daemons():
            daemon.loop.run_until(self.now)
            for request, decision in daemon.sent:
                self.unanswered[daemon][decision.id] -= 1
                assert self.unanswered[daemon][decision.id] >= 0, "a second decision"
                assert decision.ms <= 250 or not decision.go
                self.event_counts[decision.reason] += 1
                self.to_plants.append((request.plant, decision.to_json().encode()))
            daemon.sent.clear()
        for daemon in self.suspended:
            daemon.loop.now = self.now

    def record_events(self, plant, events):
        for event in events:
            if isinstance(event, Fallback):
                self.released.discard(plant)
                self.event_counts[f"fallback {event.reason}"] += 1
            elif event.go:
                self.released.add(plant)
                self.event_counts["release"] += 1

    def check_invariants(self):
        self.collect_decisions()
        for plant, lease in self.leases.items():
            self.record_events(plant, lease.advance_time(self.now))
            assert (plant in self.released) == bool(lease.grant), "a release ended without its fallback"
            if grant := lease.grant:
                owner, sampled_at, is_safe = self.samples[grant.id]
                assert owner == plant and is_safe and grant.id in self.timely_gos
                assert self.now < sampled_at + LEASE_CONFIG.lease and grant.command == f"command {grant.id}"


WEIGHTS = {
    Simulation.sample_plant: 8,
    Simulation.deliver_request: 25,
    Simulation.run_daemon_tasks: 20,
    Simulation.deliver_decision: 30,
    Simulation.solve_requests: 4,
    Simulation.advance_clock: 8,
    Simulation.toggle_suspension: 0.5,
    Simulation.kill_daemon: 0.5,
    Simulation.restart_broker: 0.5,
    Simulation.restart_plant: 0.5,
    Simulation.reset_latch: 1,
}


def test_no_schedule_releases_a_plant_without_a_timely_go_for_its_own_request():
    event_counts = Counter()
    for seed in range(150):
        simulation = Simulation(seed, event_counts)
        for step in simulation.random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=500):
            step(simulation)
            simulation.check_invariants()
        simulation.suspended.clear()
        simulation.now += 1
        simulation.check_invariants()
        assert not simulation.released
        assert not any(+simulation.unanswered[daemon] for daemon in simulation.daemons), "a request without a decision"
    expected_events = ["release", "stale or foreign go", "fallback lease_expired", "fallback unsafe"]
    assert all(event_counts[name] >= 20 for name in [*expected_events, "timeout", "overload", "error"]), event_counts
