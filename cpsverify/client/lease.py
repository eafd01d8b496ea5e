"""The guard's state machine, free of I/O: each method takes the current time and returns the resulting events.

Invariant: the plant is released only while a `Grant` is valid. A grant comes only from a go that names the open request
and arrives before its deadline. It carries that request's command, and expires one lease after the request's sample
time (Gray and Cheriton, "Leases", SOSP 1989).
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from cpsverify.client.model_filter import ModelFilter
from cpsverify.model.errors import InputError
from cpsverify.protocol.decision import Bounds, Decision, Reason


@dataclass(frozen=True, slots=True)
class LeaseConfig:
    """Times are in seconds. `Guard` documents each field."""

    period: float
    lease: float
    deadline: float
    reaction: float | None = None
    recover_after: int | None = None
    daemons: int = 1
    model_hashes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in ("period", "lease", "deadline"):
            if not 0 < getattr(self, name) < math.inf:
                raise InputError(f"{name} is {getattr(self, name)}; give a positive number of seconds")
        if self.reaction is not None and not 0 <= self.reaction < math.inf:
            raise InputError(f"reaction is {self.reaction}; give zero or more seconds")
        if self.daemons < 1 or (self.recover_after is not None and self.recover_after < 1):
            raise InputError("daemons and recover_after are counts; give 1 or more")
        if self.deadline > self.period:
            raise InputError("the deadline is past the period, but one request is open at a time; shorten it")
        if _to_fraction(self.lease) < (min_lease := _to_fraction(self.period) + _to_fraction(self.deadline)):
            raise InputError(
                f"a lease of {self.lease} s can end before the next go is due; "
                f"give at least period + deadline = {float(min_lease)} s"
            )

    def describe_short_horizon(self, horizon: Fraction | None) -> str:
        """Return why a go with this `horizon` cannot release the plant, or "" if it can."""
        if horizon is None:
            return ""
        if self.reaction is None:
            return (
                f"the go covers only {float(horizon):g} s, and the guard has no reaction; "
                "set reaction=SECONDS, the time that the fallback takes to make the plant safe"
            )
        if horizon >= (required := _to_fraction(self.lease) + _to_fraction(self.reaction)):
            return ""
        return (
            f"the go covers only {float(horizon):g} s; "
            f"give the model a horizon of at least lease + reaction = {float(required):g} s"
        )


def _to_fraction(seconds: float) -> Fraction:
    return Fraction(str(seconds))


@dataclass(frozen=True, slots=True)
class Outcome:
    """The result of a request. `go` means that it released the plant; only then is `command` set.

    `reason` is the decision's, or `silence`, `superseded`, `short_horizon`, `latched` or `closed`. `seconds` is the
    time since the sample. `detail` is a human-readable cause.
    """

    id: str
    go: bool
    reason: str
    seconds: float
    decision: Decision | None = None
    command: Any = None
    detail: str = ""

    @property
    def bounds(self) -> Bounds | None:
        """The decision's safe intervals, if there is a decision and the request asked for them."""
        return None if self.decision is None else self.decision.bounds

    def __bool__(self) -> bool:
        return self.go


@dataclass(frozen=True, slots=True)
class Fallback:
    """A fallback event. `reason` is a no-go's, or `lease_expired`, `short_horizon` or `closed`.

    `action` is the model's `fallback`, once a decision has named it. `at` is a time on the guard's clock.
    """

    reason: str
    at: float
    action: str | None = None
    decision: Decision | None = None
    detail: str = ""


Event = Outcome | Fallback


@dataclass(frozen=True, slots=True)
class Grant:
    id: str
    command: Any
    expires_at: float


@dataclass(slots=True)
class _Request:
    id: str
    command: Any
    sampled_at: float
    deadline: float
    lease_start: float
    is_open: bool = True
    transient_decisions: tuple[Decision, ...] = ()
    """Transient no-gos, deferred while another daemon may still answer."""
    ignored_hash: str | None = None


class Lease:
    """Starts in fallback, unlatched. A `Fallback` event always precedes the `Outcome` of the same cause."""

    def __init__(self, terms: LeaseConfig) -> None:
        self.terms = terms
        self.grant: Grant | None = None
        self.latched = False
        self._latest_request: _Request | None = None
        self._consecutive_go_count = 0
        self._fallback_action: str | None = None
        self.is_closed = False
        self._model_filter = ModelFilter(terms.model_hashes)

    def get_next_deadline(self) -> float:
        """Return the earliest time at which `advance_time` will emit an event."""
        request_deadline = (
            self._latest_request.deadline if self._latest_request and self._latest_request.is_open else math.inf
        )
        return min(request_deadline, self.grant.expires_at if self.grant else math.inf)

    def advance_time(self, now: float) -> list[Event]:
        events: list[Event] = []
        if self.grant and now >= self.grant.expires_at:
            events += self._trigger_fallback("lease_expired", now)
        if self._latest_request and now >= self._latest_request.deadline:
            events += self._abandon_request("silence", now)
        return events

    def open_request(
        self, request_id: str, command: Any, sampled_at: float, now: float, sample_age: float = 0
    ) -> list[Event]:
        """`sample_age` is how much older than `sampled_at` the oldest reading is. It shortens the lease."""
        if not 0 <= sample_age < math.inf:
            raise InputError(f"sample_age is {sample_age}; give zero or more seconds")
        if not -math.inf < sampled_at <= now:
            raise InputError("sampled_at is not in the past; read it from the guard's clock, time.monotonic")
        events = self.advance_time(now) + self._abandon_request("superseded", now)
        self._latest_request = _Request(
            request_id, command, sampled_at, sampled_at + self.terms.deadline, sampled_at - sample_age
        )
        self._model_filter.track_request(request_id)
        return events + self._abandon_request("closed", now) if self.is_closed else events

    def handle_decision(self, decision: Decision, now: float, is_fallback_pending: bool = False) -> list[Event]:
        """With `is_fallback_pending` a go releases nothing, so a fallback cannot follow a later release."""
        events = self.advance_time(now)
        request = self._latest_request
        if request is None or self.is_closed:
            return events
        is_latest = decision.id == request.id
        if self._model_filter.is_ignored(decision):
            if is_latest:
                request.ignored_hash = decision.model
        elif conflict := self._model_filter.find_conflict(decision, is_latest):
            events += self._reject_request(request, Reason.WRONG_MODEL.value, now, decision, conflict)
        elif is_latest:
            self._fallback_action = decision.fallback or self._fallback_action
            if request.is_open:
                events += self._decide_request(request, decision, now, is_fallback_pending)
            elif decision.reason in (Reason.UNSAFE, Reason.BLOCKED, Reason.MISMATCH):
                # A late go is ignored, but a violation counts even if it is late or contradicts a go.
                events += self._trigger_fallback(decision.reason.value, now, decision)
        return events

    def reset(self) -> None:
        """Clear the latch. The plant stays in fallback until the next go."""
        self.latched = False

    def revoke_grant(self, reason: str, detail: str, now: float) -> list[Event]:
        """Fall back if released, and end the open request, so that its go releases nothing."""
        events = self.advance_time(now)
        self._consecutive_go_count = 0
        if self.grant:
            events += self._trigger_fallback(reason, now, detail=detail)
        return events + self._abandon_request(reason, now)

    def close(self, now: float) -> list[Event]:
        self.is_closed = True
        return self.revoke_grant("closed", "", now)

    def _decide_request(
        self, request: _Request, decision: Decision, now: float, is_fallback_pending: bool
    ) -> list[Event]:
        if decision.reason.is_transient:
            request.transient_decisions += (decision,)
            return (
                self._abandon_request(decision.reason, now)
                if len(request.transient_decisions) >= self.terms.daemons
                else []
            )
        if not decision.go:
            return self._reject_request(request, decision.reason.value, now, decision)
        if detail := self.terms.describe_short_horizon(decision.horizon):
            return self._reject_request(request, Reason.SHORT_HORIZON.value, now, decision, detail)
        if now >= request.lease_start + self.terms.lease:
            return [
                self._end_request(request, "lease_expired", now, decision, "the oldest reading is older than the lease")
            ]
        if is_fallback_pending:
            return [self._end_request(request, "latched", now, decision, "the fallback has not returned yet")]
        return [self._accept_go(request, decision, now)]

    def _reject_request(
        self, request: _Request, reason: str, now: float, decision: Decision, detail: str = ""
    ) -> list[Event]:
        events = self._trigger_fallback(reason, now, decision, detail)
        return [*events, self._end_request(request, reason, now, decision, detail)] if request.is_open else events

    def _accept_go(self, request: _Request, decision: Decision, now: float) -> Outcome:
        request.is_open = False
        self._consecutive_go_count += 1
        seconds = now - request.sampled_at
        if self.latched and self._consecutive_go_count < (self.terms.recover_after or math.inf):
            return Outcome(request.id, False, "latched", seconds, decision)
        self.latched = False
        self.grant = Grant(request.id, request.command, request.lease_start + self.terms.lease)
        return Outcome(request.id, True, decision.reason.value, seconds, decision, request.command)

    def _abandon_request(self, reason: str, now: float) -> list[Event]:
        """End the open request. With no decision the grant stays valid; after a transient no-go it is revoked."""
        request = self._latest_request
        if not (request and request.is_open):
            return []
        if not request.transient_decisions:
            detail = f"ignored an answer from the model {request.ignored_hash}, which is not in model="
            return [self._end_request(request, reason, now, detail="" if request.ignored_hash is None else detail)]
        last_decision = request.transient_decisions[-1]
        events = self._trigger_fallback(last_decision.reason.value, now, last_decision) if self.grant else []
        return [*events, self._end_request(request, last_decision.reason.value, now, last_decision)]

    def _end_request(
        self, request: _Request, reason: str, now: float, decision: Decision | None = None, detail: str = ""
    ) -> Outcome:
        request.is_open = False
        self._consecutive_go_count = 0
        detail = detail or ("" if decision is None else decision.detail)
        return Outcome(request.id, False, reason, now - request.sampled_at, decision, detail=detail)

    def _trigger_fallback(
        self, reason: str, now: float, decision: Decision | None = None, detail: str = ""
    ) -> list[Event]:
        was_latched = self.latched
        self.grant, self.latched, self._consecutive_go_count = None, True, 0
        detail = detail or ("" if decision is None else decision.detail)
        return [] if was_latched else [Fallback(reason, now, self._fallback_action, decision, detail)]
