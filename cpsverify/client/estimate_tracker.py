"""Carries a daemon's estimate of the plant from one go to the next requests, free of I/O."""

from typing import NamedTuple

from cpsverify.protocol.codec import append_history, extract_params
from cpsverify.protocol.history import MAX_UNANSWERED, History

# A reading may precede its stated time by this share of the time between requests, up to the maximum.
_JITTER_SHARE, _MAX_JITTER_SECONDS = 0.25, 0.02
_MAX_UNANSWERED_BYTES = 2**22


class _Window(NamedTuple):
    """The times between which a request's readings were taken."""

    start: float
    end: float


class EstimateTracker:
    """The caller discards the estimate when the plant is in fallback, which the model need not describe."""

    def __init__(self, period: float) -> None:
        self._period = period
        self._estimate: tuple[bytes, _Window] | None = None
        self._latest_window: _Window | None = None
        self._unanswered_payloads: list[bytes] = []
        # The latest request, and that of the last go, if they had no history.
        self._latest_bare_payload = self._start_payload = b""

    def open_request(self, payload: bytes, oldest_time: float, now: float) -> bytes:
        """Return the encoded request `payload` with its history. Its oldest reading is from `oldest_time`."""
        latest, unanswered = self._latest_window, self._unanswered_payloads
        interval = self._period if latest is None else min(self._period, now - latest.end)
        start = oldest_time - min(_JITTER_SHARE * max(interval, 0), _MAX_JITTER_SECONDS)
        self._latest_window = _Window(start, now)
        if len(unanswered) > MAX_UNANSWERED or sum(map(len, unanswered)) > _MAX_UNANSWERED_BYTES:
            self.discard_estimate()
        self._latest_bare_payload = b"" if self._estimate else payload
        if self._estimate is None:
            return payload  # Only an estimate shows that the daemon accepts a history.
        estimate, previous = self._estimate
        start = max(start, previous.start)  # No reading is replaced by an older one.
        self._latest_window = window = _Window(start, max(start, now))
        lengths = window.end - window.start, previous.end - previous.start
        start_params = extract_params(self._start_payload) if self._start_payload else None
        lost_params = tuple(map(extract_params, unanswered))
        history = History(estimate, start - previous.start, *lengths, lost_params, start_params)
        unanswered.append(payload)
        return append_history(payload, history)

    def accept_estimate(self, estimate: bytes | None, now: float) -> None:
        """Store the estimate of the go that has released the plant for the latest request."""
        window = self._latest_window
        if window and not self._estimate:
            # The plant may have been in fallback until now. It counts as having kept its state, if that was brief.
            is_brief = now - window.end <= _JITTER_SHARE * self._period
            window = window._replace(end=max(window.end, now)) if is_brief else None
        self._estimate = (estimate, window) if estimate and window else None
        self._start_payload = self._latest_bare_payload
        self._unanswered_payloads.clear()

    def discard_estimate(self) -> None:
        self._estimate = None
        self._unanswered_payloads.clear()
