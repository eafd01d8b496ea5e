"""Measures a scenario's decision latency, first cycle included, in process and through a broker."""

import math
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from cpsverify.client.endpoint import Endpoint
from cpsverify.client.lease import Outcome
from cpsverify.protocol.decision import Reason
from cpsverify.protocol.history import History
from cpsverify.sim.loop import PlantClock, create_daemon, open_guard
from cpsverify.sim.plant import Plant
lazy from cpsverify.online.monitor import Monitor

Requests = Iterable[Mapping[str, object]]

_NO_VERDICT_REASONS = (Reason.TIMEOUT, Reason.OVERLOAD, Reason.ERROR, "silence")


@dataclass(frozen=True)
class Latencies:
    """Each cycle's latency in milliseconds, and its decision's reason. There is at least one cycle."""

    ms: Sequence[float]
    reasons: Sequence[str]
    budget_ms: float

    @classmethod
    def from_outcomes(cls, outcomes: Sequence[Outcome], budget_ms: float) -> Latencies:
        reasons = [
            outcome.reason if outcome.decision is None else outcome.decision.reason.value for outcome in outcomes
        ]
        return cls([1000 * outcome.seconds for outcome in outcomes], reasons, budget_ms)

    @property
    def missed_cycles(self) -> list[int]:
        """The indices of the cycles that had no verdict within `budget_ms`."""
        cycles = enumerate(zip(self.ms, self.reasons, strict=True))
        return [index for index, (ms, reason) in cycles if ms > self.budget_ms or reason in _NO_VERDICT_REASONS]

    def get_percentile(self, percent: int) -> float:
        """Return the nearest-rank percentile, which is always a measured latency."""
        return sorted(self.ms)[math.ceil(len(self.ms) * percent / 100) - 1]

    def to_dict(self) -> dict[str, object]:
        statistics = {
            "first": self.ms[0],
            "p50": self.get_percentile(50),
            "p99": self.get_percentile(99),
            "max": max(self.ms),
        }
        return {
            **{f"{name}_ms": round(value, 3) for name, value in statistics.items()},
            "missed": len(self.missed_cycles),
            "reasons": dict(Counter(self.reasons)),
        }


def measure_in_process(plant: Plant, requests: Requests, budget_ms: float) -> Latencies:
    ms, reasons, history = [], [], History()
    with Monitor(plant.scenario.model, params=plant.fixed_params) as monitor:
        for params in requests:
            start = time.perf_counter()
            decision = monitor.check(params, budget_ms, history=history)
            ms.append(1000 * (time.perf_counter() - start))
            reasons.append(decision.reason.value)
            history = History(decision.estimate or b"", float(plant.scenario.timing.cycle))
    return Latencies(ms, reasons, budget_ms)


def measure_through_broker(
    plant: Plant, requests: Requests, budget_ms: float, broker: Endpoint | None = None
) -> Latencies:
    """Measure at the plant: from before a request is encoded until the guard has the decision.

    The guard's clock skips to the plant's time of each request. If it is already past that, the sample counts as older.
    """
    budget, cycle = Fraction(str(budget_ms)) / 1000, plant.scenario.timing.cycle
    period, clock, outcomes = max(budget, cycle), PlantClock(), []
    timing = replace(plant.scenario.timing, cycle=period, deadline=budget, lease=period + budget, recover_after=1)
    with (
        create_daemon(plant, broker) as daemon,
        open_guard(timing, broker or daemon.url, lambda _: None, model=daemon.hash, clock=clock) as guard,
    ):
        for index, params in enumerate(requests):
            clock.skip_to(plant_time := float(index * cycle))
            with clock.run_in_real_time():
                outcomes.append(guard.check(params, sample_age=clock() - plant_time))
    return Latencies.from_outcomes(outcomes, budget_ms)
