"""The time base of a lease: the caller's clock plus the time that the system has been suspended.

`time.monotonic` stops during a suspend while the plant keeps moving. Callers still read `sampled_at` from it.
"""

import time
from collections.abc import Callable

# On macOS, which has no CLOCK_BOOTTIME, CLOCK_MONOTONIC includes suspends and time.monotonic does not.
_SUSPEND_AWARE_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_MIN_SUSPEND_SECONDS = 0.01


class LeaseClock:
    """Adds suspends to `time.monotonic`; any other `clock` is used unchanged. Not thread-safe."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._suspends: list[tuple[float, float]] = []  # (time of detection on `clock`, duration)
        self.suspended_seconds = 0.0
        # Preemption between two reads overestimates the offset here and underestimates it in get_time,
        # so it is never taken for a suspend.
        self._initial_offset = -time.monotonic() + time.clock_gettime(_SUSPEND_AWARE_CLOCK)

    def get_time(self) -> float:
        if self._clock is not time.monotonic:
            return self._clock()
        boot_time, now = time.clock_gettime(_SUSPEND_AWARE_CLOCK), self._clock()
        duration = boot_time - now - self._initial_offset - self.suspended_seconds
        if duration >= _MIN_SUSPEND_SECONDS:
            self._suspends.append((now, duration))
            self.suspended_seconds += duration
        return now + self.suspended_seconds

    def to_lease_time(self, timestamp: float) -> float:
        """Convert a reading of `clock`. One taken before a suspend was detected counts as before it."""
        later_seconds = sum(duration for detected_at, duration in self._suspends if timestamp < detected_at)
        return timestamp + (self.suspended_seconds - later_seconds)
