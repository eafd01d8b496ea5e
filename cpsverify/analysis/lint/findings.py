"""The findings that the `check` command reports."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from cpsverify.model.errors import SourceLocation

_MAX_LISTED_NAMES = 8


class LintFinding(NamedTuple):
    """`code` is a stable identifier for scripts. The level "note" marks behavior that is often intended."""

    code: str
    message: str
    location: SourceLocation | None = None
    level: Literal["warning", "note"] = "warning"


NO_PROPERTY = LintFinding("no_property", "the model has no property of its own, so nothing can be `unsafe`")


def format_names(names: Iterable[str]) -> str:
    unique_names = list(dict.fromkeys(names))
    omitted_count = len(unique_names) - _MAX_LISTED_NAMES
    return ", ".join(unique_names[:_MAX_LISTED_NAMES]) + (f" and {omitted_count} more" if omitted_count > 0 else "")
