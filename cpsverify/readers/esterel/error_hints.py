"""Refines syntax errors that are caused by Esterel's tasks or by another language's syntax."""

import re

from cpsverify.model.errors import InputError

_TASK_KEYWORDS = {"task": "a `task`", "return": "a `return` signal", "exec": "a task's execution (`exec`)"}

_ERROR_HINTS = {
    r"%\{": "this comment is never closed; end it with }%",
    r"#(include|define|ifn?def)\b": "a C preprocessor directive is not supported; run `cpp -P` on the file first",
    r"//|/\*|--|# ": "a comment starts with %, or is enclosed between %{ and }%",
    r"&": "write `and` between signals, as in [A and B]",
    r"\|(?!\|)": "write `||` between parallel statements, and `or` between signals",
    r"!=": "write `<>` to test values for inequality",
    r"[!~]": "write `not` before a signal, as in [not A]",
    r"\{": "group statements with [ and ]",
    r"module\b": "a statement before this is still open; close it with `end`, or its bracket",
}


def refine_syntax_error(error: InputError) -> InputError:
    """Return an error with a more specific message if one applies, else `error`."""
    location = error.place
    assert location is not None
    text_before, text_after = location.text[: location.column - 1][-200:], location.text[location.column - 1 :]
    if keyword := re.search(rf"\b({'|'.join(_TASK_KEYWORDS)})\s*$", text_before):
        message = f"{_TASK_KEYWORDS[keyword[1]]} is not supported; start the task by an output, and await an input"
        return InputError(message, location)
    return next(
        (InputError(hint, location) for pattern, hint in _ERROR_HINTS.items() if re.match(pattern, text_after)), error
    )
