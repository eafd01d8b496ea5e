"""The steps from a request to its decision that `monitor`, `daemon` and `replay` share."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from time import monotonic

from cpsverify.daemon.request_parser import Envelope, read_envelope, read_history, read_params
from cpsverify.model.errors import InputError
from cpsverify.online.monitor import Monitor
from cpsverify.protocol.decision import Decision, Reason
from cpsverify.readers.parameters import format_value

LARGE_REQUEST_BYTES = 32 * 2**10

# Whatever a request holds, its decision must stay far below a broker's packet limit.
MAX_FAILED_NAMES, MAX_DETAIL_LENGTH = 100, 2000

# A decision is finalized this long before its deadline, which leaves time to send it.
_MARGIN_FRACTION, _MAX_MARGIN_SECONDS = 0.1, 0.015

_large_request_executor = ThreadPoolExecutor(1, "cpsverify-large")


@dataclass(eq=False, slots=True)
class PendingRequest:
    """A received request. Its `monitor` decides it, even if the model is reloaded meanwhile."""

    envelope: Envelope
    monitor: Monitor
    arrival_time: float
    deadline: float
    plant: str = ""
    mqtt_properties: bytes = b""

    @classmethod
    def from_payload(cls, payload: bytes, monitor: Monitor, now: float, plant: str = "") -> PendingRequest:
        envelope = read_envelope(payload)
        budget_seconds = (monitor.default_budget_ms if envelope.budget_ms is None else envelope.budget_ms) / 1000
        deadline = now + budget_seconds - min(_MARGIN_FRACTION * budget_seconds, _MAX_MARGIN_SECONDS)
        return cls(envelope, monitor, now, deadline, plant)

    @property
    def is_large(self) -> bool:
        return len(self.envelope.payload) > LARGE_REQUEST_BYTES

    def make_timeout_decision(self) -> Decision:
        return self.make_no_go(Reason.TIMEOUT, "there was no proof by the deadline")

    def make_no_go(self, reason: Reason, detail: str = "") -> Decision:
        monitor = self.monitor
        return Decision(reason, (), monitor.fallback, monitor.horizon, monitor.hash, detail=detail)

    def validate_envelope(self) -> Decision | None:
        """Return the no-go for an invalid envelope or a wrong model hash, or None."""
        if self.envelope.error:
            return self.make_no_go(Reason.INVALID, self.envelope.error)
        if self.envelope.model not in (None, self.monitor.hash):
            return self.make_no_go(Reason.WRONG_MODEL, "model is not the hash of the model that is running")
        return None

    def decide_or_submit(self) -> Decision | Future[Decision]:
        """Parse the parameters and pass them to the monitor. Never raises."""
        try:
            params, history = read_params(self.envelope.payload), read_history(self.envelope)
            return self.monitor.decide_or_submit(params, self.deadline, self.envelope.bounds, history)
        except InputError as error:
            return self.make_no_go(Reason.INVALID, error.message)
        except Exception as error:
            return self.make_no_go(Reason.ERROR, f"the monitor failed with {error!r}"[:300])

    def wait_for_decision(self) -> Decision:
        result = self.decide_or_submit()
        return result if isinstance(result, Decision) else result.result()

    def finalize_decision(self, decision: Decision, now: float) -> Decision:
        """Return `decision` as sent at `now`, with the id and the latency. A go past the deadline becomes a timeout."""
        envelope, reason, horizon = self.envelope, decision.reason, decision.horizon
        if reason is Reason.SAFE and now >= self.deadline:
            decision = self.make_timeout_decision()
        elif reason is Reason.SAFE and envelope.min_horizon and horizon is not None and horizon < envelope.min_horizon:
            detail = f"the horizon is {format_value(horizon)}, less than min_horizon; lengthen the model's horizon"
            fallback = self.monitor.fallback
            decision = replace(
                decision, reason=Reason.SHORT_HORIZON, fallback=fallback, detail=detail, bounds=None, estimate=None
            )
        bounds = decision.bounds or None
        if envelope.bounds and not bounds and reason is not Reason.INVALID:
            bounds = dict.fromkeys(envelope.bounds)
        return Decision(
            decision.reason,
            decision.failed[:MAX_FAILED_NAMES],
            decision.fallback,
            decision.horizon,
            decision.model,
            1000 * (now - self.arrival_time),
            decision.detail[:MAX_DETAIL_LENGTH],
            envelope.id,
            (),
            decision.decided_by,
            bounds,
            decision.is_miss,
            decision.estimate,
        )


def decide_request(request: PendingRequest) -> Decision:
    """Decide `request` synchronously. A large one is parsed in a thread, as parsing may exceed its deadline."""
    decision = request.validate_envelope()
    if decision is None and not request.is_large:
        decision = request.wait_for_decision()
    elif decision is None:
        future = _large_request_executor.submit(request.wait_for_decision)
        try:
            decision = future.result(request.deadline - monotonic())
        except TimeoutError:
            future.cancel()
            decision = request.make_timeout_decision()
    return request.finalize_decision(decision, monotonic())
