"""What a request says of the earlier ones, for a model that has `measured` variables."""

from typing import Any

import msgspec

from cpsverify.model.errors import InputError

MAX_UNANSWERED = 16
_MAX_SECONDS = 1e9


class History(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """`estimate` is that of the last go. A request's readings were all taken within its window; times are in seconds.

    `elapsed` runs from the start of that go's window, which lasted `previous_window`, to the start of this request's.
    `unanswered` has the params of the requests between the two. `History()` starts an estimate. If that go's
    request had no history, its estimate is empty, and `start` may give its params to compare with.
    """

    estimate: bytes = b""
    elapsed: float = 0.0
    window: float = 0.0
    previous_window: float = 0.0
    unanswered: tuple[Any, ...] = ()
    start: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.estimate, bytes):
            raise InputError("history.estimate is not bytes; give that of the last go, or History() to start")
        for name in ("elapsed", "window", "previous_window"):
            if not 0 <= (value := getattr(self, name)) <= _MAX_SECONDS:
                raise InputError(f"history.{name} is {value}; give zero or more seconds")
        if len(self.unanswered) > MAX_UNANSWERED:
            raise InputError(f"history.unanswered has {len(self.unanswered)} requests; give at most {MAX_UNANSWERED}")
