import random
import re

import pytest

from cpsverify.model.errors import InputError
from cpsverify.readers.lustre import read_lustre
from tests.paths import MODELS
from tests.readers.lustre.test_language import PROGRAMS

TOKEN_PATTERN = r'"[^"]*"|--%\w+|\(\*@contract|\*\)|0x\S+p-1|[\w.%]+|[-<>=:&+]+|\S|\n'
PROGRAM_PREFIX = "node f(a: int) returns (b: int); let b = a; tel\nnode main(x: int) returns (y: int);\nlet\n"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = x + 1.0;", r"'\+' needs int but gets real; write reals"),
        ("y = x > 0;", "'y' needs int but gets bool"),
        ("y = if x then 1 else 2;", "needs bool but gets int"),
        ("y = 0 -> true;", "'->' needs int but gets bool"),
        ("y = (1, 2);", r"needs 1 value\(s\) but gets 2"),
        ("y = f(x, x);", "'f' takes 1"),
        ("y = xx;", "did you mean 'x'"),
        ("y = g(x);", "unknown node 'g'"),
        ("y = 0 -> y + 1;", "instantaneous cycle: y needs y"),
        ("y = f(y);", "instantaneous cycle: .*f~0.b"),
        ("y = 1; y = 2;", "two equations"),
        ("y = 1; x = 2;", "is an input"),
        ("y = x.size;", "has no field 'size'"),
        ("y = x; check x == y;", "write '=' to compare"),
        ("y = x; check x > 0 && y > 0;", "write 'and'"),
        ("y = x; check x != y;", "write '<>'"),
        ("y := x;", "write '=' in an equation"),
        ("y = x; --%property y > 0;", "write --%PROPERTY"),
        ("y = x; --%PROPERTY y;", "needs bool"),
        ("y = x; (* open", "never closed"),
        ("y = \u2212x;", "unexpected character"),
        ("if x > 0 then y = 1; fi", "every branch"),
        ("y = int8(x);", "needs int but gets int8"),
        ("y = x; check exists (i: int) i > x;", "infinite types are not supported"),
        ("y = x when x > 0;", "outside a 'merge'"),
        ("y = int(1e999999999);", "limit"),
        ("y = (0^1000000000)[0];", "limit"),
    ],
)
def test_error_reports_line_and_cause(read_program, body, message):
    with pytest.raises(InputError, match=message) as exception_info:
        read_program(f"{PROGRAM_PREFIX}{body}\ntel")
    assert exception_info.value.place.line == 4
    assert "^" in exception_info.value.format_excerpt()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no node"),
        (PROGRAM_PREFIX + "y = main(x); tel", "main calls main"),
        (PROGRAM_PREFIX + "tel", "'y' has no equation"),
        (PROGRAM_PREFIX + "y = x;", "ends too early"),
        ("const a = b; b = a;" + PROGRAM_PREFIX + "y = x; tel", "in terms of itself"),
        ("function f(x: int) returns (y: int); let y = pre x; tel", "needs memory"),
        ("node bad() returns (y: int); let y = true; tel " + PROGRAM_PREFIX + "y = x; --%MAIN\ntel", "needs int"),
        ("function rec f(x: int) returns (y: int);", "recursive functions"),
        ("type t<T> = t<T>; node f(x: t<int>) returns (); let tel", "in terms of itself"),
        ('include "missing.lus"', "there is no file"),
        (PROGRAM_PREFIX + "y = " + "(" * 50_000, "nested"),
        (
            "".join(f"const c{i + 1} = c{i} * c{i};" for i in range(60)) + "const c0 = 3;" + PROGRAM_PREFIX + "tel",
            "limit",
        ),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_program_is_rejected(read_program, text, message):
    with pytest.raises(InputError, match=message):
        read_program(text)


def test_long_equation_and_branch_chains_are_accepted(read_program):
    equations = "".join(f"v{i + 1} = v{i} + 1;" for i in range(5000))
    names = ", ".join(f"v{i + 1}" for i in range(5000))
    branches = "".join(f"if v0 = {i} then {i} else " for i in range(2000))
    system = read_program(f"node main(v0: int) returns ({names}, y: int); let {equations} y = {branches} 0; tel")
    assert len(system.signals) == 5002


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_windows_encodings_and_line_endings(tmp_path, encoding):
    text = "-- d\xe9j\xe0 vu\n" + (MODELS / "counters.lus").read_text()
    (path := tmp_path / "saved.lus").write_bytes(text.replace("\n", "\r\n").replace("  ", "\t").encode(encoding))
    assert read_lustre(path).specifications == read_lustre(MODELS / "counters.lus").specifications


@pytest.mark.parametrize("name", PROGRAMS)
def test_mutated_programs_raise_only_input_errors(read_program, name):
    rng = random.Random(name)
    token_pool = re.findall(TOKEN_PATTERN, " ".join(PROGRAMS.values()))
    rejected_count = 0
    for _ in range(100):
        tokens = re.findall(TOKEN_PATTERN, PROGRAMS[name])
        index = rng.randrange(len(tokens))
        tokens[index : index + rng.randint(0, 2)] = rng.choices(token_pool, k=rng.randint(0, 2))
        try:
            read_program(" ".join(tokens))
        except InputError as error:
            rejected_count += 1
            assert error.place.line > 0
    assert 0 < rejected_count < 100
