"""A plant, its guard and a daemon in closed loop.

To run faster than real time, the plant's clock skips ahead while no request is open, and advances in real time while
one is. Latencies and deadlines are therefore real at any speed. A decision takes effect at the first step that is not
before its arrival.
"""

import math
import os
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from cpsverify.client import Endpoint, Guard
from cpsverify.client.lease import Fallback, Outcome
from cpsverify.daemon.process import DaemonProcess
from cpsverify.model.errors import InputError
from cpsverify.protocol.decision import Reason
from cpsverify.sim.plant import Plant
from cpsverify.sim.scenario import Scenario, Timing
lazy from cpsverify.sim.departure import Departure, DepartureDetector

MAX_RECORDED_ELEMENTS = 12
_PLANT_NAME = f"sim-{os.urandom(4).hex()}"  # No other process on the same broker has it.
_MAX_SAMPLES = 20_000


@dataclass(frozen=True, slots=True)
class Cycle:
    """`outcome` is None when the plant runs with no verifier."""

    number: int
    time: float
    outcome: Outcome | None


@dataclass(frozen=True, slots=True)
class SimulationEvent:
    """A timestamped event. `kind` is `event`, `departure`, `fallback` or `violation`."""

    time: float
    kind: str
    text: str


@dataclass
class RunRecord:
    """The history of a run. `samples` has the scenario's displayed values at each of the `times`."""

    scenario: Scenario
    cycles: list[Cycle] = field(default_factory=list)
    events: list[SimulationEvent] = field(default_factory=list)
    fallbacks: list[Fallback] = field(default_factory=list)
    violations: dict[str, float] = field(default_factory=dict)
    departure: Departure | None = None
    times: list[float] = field(default_factory=list)
    samples: list[dict[str, Any]] = field(default_factory=list)

    @property
    def outcomes(self) -> list[Outcome]:
        return [cycle.outcome for cycle in self.cycles if cycle.outcome is not None]

    @property
    def detection_time(self) -> float | None:
        """The time of the first `mismatch` fallback since the departure."""
        start = self.departure.time if self.departure else math.inf
        return next(
            (event.at for event in self.fallbacks if event.reason == Reason.MISMATCH and event.at >= start), None
        )


class PlantClock:
    """A monotonic clock that advances only inside `run_in_real_time` or by `skip_to`."""

    def __init__(self) -> None:
        self._reading: tuple[float, float | None] = (0.0, None)

    def __call__(self) -> float:
        base, started_at = self._reading
        return base if started_at is None else base + (time.monotonic() - started_at)

    def skip_to(self, target_time: float) -> None:
        self._reading = max(target_time, self()), None

    @contextmanager
    def run_in_real_time(self) -> Iterator[None]:
        self._reading = self(), time.monotonic()
        try:
            yield
        finally:
            self.skip_to(0)


def create_daemon(plant: Plant, broker: Endpoint | None) -> DaemonProcess:
    """Return a daemon for the plant's model and fixed parameters. Without `broker` it uses an embedded one."""
    options = [*build_model_options(plant, broker), "--plant", _PLANT_NAME]
    return DaemonProcess(plant.scenario.model_path.absolute(), str(broker) if broker else None, options=options)


def build_model_options(plant: Plant, broker: Endpoint | None) -> list[str]:
    """Return the command-line options for the plant's fixed parameters and the broker's login."""
    options = [
        argument
        for name, value in plant.fixed_params.items()
        for argument in ("--set", f"{name}={_format_setting(value)}")
    ]
    if broker and broker.username:
        options += ["--username", broker.username]
    if broker and broker.allow_cleartext:
        options.append("--allow-cleartext")
    return options


def _format_setting(value: object) -> str:
    return f"[{','.join(map(str, value))}]" if isinstance(value, list) else str(value)


@contextmanager
def open_guard(
    timing: Timing, url: str | Endpoint, fallback: Callable[[Fallback], object], **guard_options: Any
) -> Iterator[Guard]:
    """Enter a guard whose plant name is unique to this process."""
    guard = Guard(
        url,
        _PLANT_NAME,
        period=float(timing.cycle),
        deadline=float(timing.deadline),
        lease=float(timing.lease),
        reaction=float(timing.reaction),
        recover_after=timing.recover_after,
        fallback=fallback,
        **guard_options,
    )
    with guard:
        if not guard.connected:
            raise InputError("the broker does not answer; start it, or leave out --broker")
        yield guard


class ClosedLoop:
    """`speed` is simulated seconds per real second; None means no pacing."""

    def __init__(self, plant: Plant, speed: float | None = None) -> None:
        self.plant = plant
        self.record = RunRecord(plant.scenario)
        self._speed = speed
        self._timing = plant.scenario.timing
        self._clock = PlantClock()
        self._pending_fallbacks: list[Fallback] = []
        self._detector = DepartureDetector(plant) if plant.scenario.model.has_measured_variables else None
        self._sample_stride = -(-self._timing.cycle_count * self._timing.steps_per_cycle // _MAX_SAMPLES)

    def run_guarded(self, url: str | Endpoint, model_hash: str | None = None) -> Generator[Cycle | SimulationEvent]:
        """Send a request each cycle, and apply only the commands that the guard releases."""
        with open_guard(
            self._timing, url, self._pending_fallbacks.append, clock=self._clock, model=model_hash
        ) as guard:
            yield from self._run_cycles(guard)

    def run_unguarded(self) -> Generator[Cycle | SimulationEvent]:
        """Apply every command without verification."""
        return self._run_cycles(None)

    def _run_cycles(self, guard: Guard | None) -> Generator[Cycle | SimulationEvent]:
        self._started_at = time.monotonic()
        yield from self._record_step()
        for cycle_number in range(1, self._timing.cycle_count + 1):
            sampled_at = float(self.plant.time)
            params, command = self.plant.propose_command(arrays=True)
            if self._detector and (departure := self._detector.check_request(params)):
                self.record.departure, self._detector = departure, None
                yield self._record_event(departure.time, "departure", departure.detail)
            outcome = None
            if guard:
                with self._clock.run_in_real_time():
                    outcome = guard.check(params, command, sampled_at)
                command = outcome.command
                if self.plant.fallback:  # It stays so until the step ends, which the guard cannot know.
                    guard.discard_estimate()
            self.record.cycles.append(Cycle(cycle_number, sampled_at, outcome))
            yield self.record.cycles[-1]
            yield from self._run_steps(guard, command, outcome.seconds if outcome is not None else 0)

    def _run_steps(self, guard: Guard | None, command: Any, latency: float) -> Iterator[SimulationEvent]:
        plant, timing = self.plant, self._timing
        decision_step = min(max(1, -(-Fraction(latency) // timing.step)), timing.steps_per_cycle)
        for step in range(1, timing.steps_per_cycle + 1):
            plant.advance_step()
            self._sleep_until_step()
            if step == decision_step and command:
                plant.apply_command(command)
            if guard:
                yield from self._apply_guard_state(guard, step >= decision_step)
            plant.run_rules()
            yield from self._record_step()

    def _apply_guard_state(self, guard: Guard, is_decision_due: bool) -> Iterator[SimulationEvent]:
        """Apply the guard's fallbacks. Until `is_decision_due` the guard is ahead of the plant, so later ones wait."""
        now = float(self.plant.time)
        self._clock.skip_to(now)
        guard.poll()
        while self._pending_fallbacks and (is_decision_due or self._pending_fallbacks[0].at <= now):
            self.record.fallbacks.append(fallback := self._pending_fallbacks.pop(0))
            self.plant.fallback = True
            # The detail of a verdict is too long for a plot's legend; --json has it.
            has_detail = fallback.detail and fallback.reason not in (Reason.UNSAFE, Reason.BLOCKED)
            cause = f"{fallback.reason}: {fallback.detail}" if has_detail else fallback.reason
            action = fallback.action or self.plant.scenario.model.fallback or "ordered"
            yield self._record_event(fallback.at, "fallback", f"{action} ({cause})")
        if is_decision_due:
            self.plant.fallback = not guard.released

    def _sleep_until_step(self) -> None:
        if self._speed:
            time.sleep(max(0, self._started_at + float(self.plant.time) / self._speed - time.monotonic()))

    def _record_step(self) -> Iterator[SimulationEvent]:
        plant, record, now = self.plant, self.record, float(self.plant.time)
        if self._detector:
            self._detector.record_step()
        while plant.messages:
            yield self._record_event(now, "event", plant.messages.pop(0))
        if new_violations := [name for name in plant.find_violations() if name not in record.violations]:
            record.violations.update(dict.fromkeys(new_violations, now))
            yield self._record_event(now, "violation", format_names(new_violations))
        if new_violations or plant.time // self._timing.step % self._sample_stride == 0:
            record.times.append(now)
            displayed_values = {quantity.name: plant.get_values(quantity.name) for quantity in plant.scenario.show}
            record.samples.append(
                {name: values[:MAX_RECORDED_ELEMENTS].copy() for name, values in displayed_values.items()}
            )

    def _record_event(self, event_time: float, kind: str, text: str) -> SimulationEvent:
        self.record.events.append(SimulationEvent(event_time, kind, text))
        return self.record.events[-1]


def format_names(names: list[str] | tuple[str, ...], max_count: int = 3) -> str:
    return ", ".join(names[:max_count]) + f" and {len(names) - max_count} more" * (len(names) > max_count)
