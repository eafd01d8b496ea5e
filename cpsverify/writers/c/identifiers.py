"""Turns a model's names and numbers into C identifiers, comments and literals."""

import math
import re

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl complex concept const
    const_cast consteval constexpr constinit continue decltype default delete do double dynamic_cast else enum errno
    explicit export extern false float for friend goto i386 if imaginary inline int linux long mutable namespace new
    noexcept noreturn not not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires
    restrict return short signed sizeof static static_assert static_cast stderr stdin stdout struct switch template
    this thread_local throw true try typedef typeid typename typeof union unix unsigned using virtual void volatile
    while xor xor_eq
"""
_STANDARD_NAMES = r"""
    NULL|NAN|INFINITY|EOF|EDOM|ERANGE|BUFSIZ|CHAR_BIT|DECIMAL_DIG|HUGE_VAL[FL]?|(u?int\w*|size)_t
    |(FLT|DBL|LDBL|FP|EXIT|CPSVERIFY)_\w+
    |(U?INT\w*|SIZE|PTRDIFF|WCHAR|WINT|SIG_ATOMIC|[SU]?CHAR|U?SHRT|U?L?LONG|RAND)_(MIN|MAX|WIDTH)|M_(PI|E|SQRT2)
"""
_RESERVED = re.compile("|".join([*_KEYWORDS.split(), "".join(_STANDARD_NAMES.split())]))


class Namespace:
    """Issues distinct identifiers. A reserved or repeated one gets underscores at its end."""

    def __init__(self) -> None:
        self._issued: set[str] = set()

    def add_name(self, name: str) -> str:
        identifier = re.sub(r"[^A-Za-z0-9_]", "_", name)
        if not re.match(r"[A-Za-z]|_[a-z0-9]", identifier):
            identifier = "x" + identifier
        if _RESERVED.fullmatch(identifier):
            identifier += "_"
        while identifier in self._issued:
            identifier += "_"
        self._issued.add(identifier)
        return identifier


def format_comment(text: object) -> str:
    """Return ASCII text that cannot end a comment, start one, continue a line or form a trigraph."""
    return re.sub(r"[^ -~]|[\\?]|(?<=/)\*|(?<=\*)/", "_", str(text))


def format_double(value: float) -> str:
    """Return a constant expression for exactly `value`."""
    if not math.isfinite(value):
        return f"({0.0 if math.isnan(value) else math.copysign(1, value)} / 0.0)"
    return re.sub(r"\.?0*p", "p", float(value).hex())
