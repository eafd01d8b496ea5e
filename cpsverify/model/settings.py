"""The options of a verification command."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction

DEFAULT_JUMPS = 20


@dataclass(frozen=True, slots=True)
class Settings:
    """`properties` selects by name; empty means all. `never`, `ctl` and `ltl` add to a controller's own."""

    params: Mapping[str, object] = field(default_factory=dict)
    horizon: Fraction | None = None
    properties: tuple[str, ...] = ()
    jumps: int = DEFAULT_JUMPS
    timeout: float | None = None
    memory_mb: int | None = None
    engine: str | None = None
    never: tuple[str, ...] = ()
    ctl: tuple[str, ...] = ()
    ltl: tuple[str, ...] = ()
    certificate: bool = False
