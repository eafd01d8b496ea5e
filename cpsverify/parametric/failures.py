"""Counts and logs internal failures of the provers, which would otherwise look like a slow solver."""

import logging
import threading
from typing import NamedTuple, Self
lazy from traceback import format_exception

from cpsverify.kernel.errors import CertificateError

log = logging.getLogger(__name__)

_MAX_LOGGED_SUMMARIES = 1000


class ProverFailure(NamedTuple):
    """An exception in a prover or, if `is_rejection`, evidence that the checker rejected."""

    is_rejection: bool
    summary: str
    traceback: str = ""

    @classmethod
    def from_exception(cls, error: Exception, activity: str) -> Self:
        if isinstance(error, CertificateError):
            return cls(True, f"the checker rejected a proof while {activity}: {error}")
        return cls(False, f"{error!r:.200} was raised while {activity}", "".join(format_exception(error)))


class FailureLog:
    """Counts every failure, and logs each distinct summary once, since it may recur in every cycle."""

    def __init__(self) -> None:
        self.error_count = self.rejection_count = 0
        self._logged_summaries: set[str] = set()
        self._lock = threading.Lock()

    def record_failure(self, failure: ProverFailure) -> None:
        with self._lock:
            self.rejection_count += failure.is_rejection
            self.error_count += not failure.is_rejection
            if failure.summary in self._logged_summaries:
                return
            if len(self._logged_summaries) >= _MAX_LOGGED_SUMMARIES:
                self._logged_summaries.clear()
            self._logged_summaries.add(failure.summary)
        level = logging.WARNING if failure.is_rejection else logging.ERROR
        log.log(level, "%s", f"{failure.summary}\n{failure.traceback}".rstrip())
