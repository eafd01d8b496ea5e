import io
import json
import math
import random
from codecs import BOM_UTF8
from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cpsverify.daemon.log.jsonl import read_lines
from cpsverify.daemon.request_parser import MAX_REQUEST_BYTES, read_envelope, read_params
from cpsverify.model.errors import InputError


def parse_params(text):
    envelope = read_envelope(f'{{"id": "a", "params": {text}}}'.encode())
    assert (envelope.id, envelope.error) == ("a", "")
    return read_params(envelope.payload)


numerals = st.one_of(
    st.from_regex(r"-?(0|[1-9][0-9]{0,22})(\.[0-9]{1,22})?([eE][-+]?[0-9]{1,3})?", fullmatch=True),
    st.builds(
        str.format,
        st.sampled_from(["{!r}", "{:.17g}", "{:.16g}", "{:.3f}", "{:.20e}"]),
        st.floats(allow_nan=False, allow_infinity=False),
    ),
)


@given(st.lists(numerals, min_size=1, max_size=4), numerals)
def test_numeral_keeps_its_exact_value(array_numerals, scalar_numeral):
    params = parse_params(f'{{"many": [{", ".join(array_numerals)}], "one": {scalar_numeral}}}')
    for value, text in zip([*params["many"], params["one"]], [*array_numerals, scalar_numeral], strict=True):
        assert Fraction(str(value)) == Fraction(text)


@pytest.mark.parametrize("text", ["2.000000000000000001", "0.10000000000000001", "1e-999", "1e999", "4e-324"])
def test_a_numeral_that_no_float_prints_as_stays_a_decimal(text):
    params = parse_params(f'{{"x": 0.5, "y": {text}, "z": [{text}]}}')
    assert params == {"x": 0.5, "y": Decimal(text), "z": [Decimal(text)]} and type(params["x"]) is float


def test_shortest_float_numerals_stay_floats():
    values = [1e-05, 0.1 + 0.2, 1e22, -0.0, 2.50]
    assert list(map(repr, parse_params(json.dumps({"x": values}))["x"])) == list(map(repr, values))


@pytest.mark.parametrize(
    "text",
    [
        '{"x": 1, "x": 1}',
        '{"x": [1, 2], "y": 0.50, "x": [3]}',
        '{"x": 1, "\\u0078": 2}',
        '{"x": 1, "x": "\\u002c"}',
        '{"x": 1}, "params": {"x": 2}',
    ],
)
def test_duplicate_key_is_named(text):
    with pytest.raises(InputError, match=r"'(x|params)' is a duplicate"):
        parse_params(text)


def test_nan_reaches_the_monitor_so_that_it_can_be_named():
    assert math.isnan(parse_params('{"x": NaN}')["x"])


@pytest.mark.parametrize(
    ("payload", "request_id", "expected"),
    [
        (b'{"id": "a", "params": {"x": 1,5}}', None, "not valid JSON"),
        (b"", None, "not valid JSON"),
        (b'{"id": "\xe9", "params": {}}', None, "not UTF-8"),
        (b"[" * 100_000, None, "nested too deeply"),
        (b"[1]", None, "a list"),
        (b'{"params": {}}', None, "id is missing"),
        (b'{"id": 7, "params": {}}', None, "id is 7"),
        (b'{"id": "a"}', "a", "params is missing"),
        (b'{"id": "a", "params": {}, "budget": 5}', "a", "did you mean 'budget_ms'"),
        (b'{"id": "a", "params": {}, "budget_ms": true}', "a", "budget_ms is true"),
        (b'{"id": "a", "params": {}, "budget_ms": NaN}', "a", "budget_ms is nan"),
        (b'{"id": "a", "params": {}, "budget_ms": -1}', "a", "budget_ms is -1"),
        (b'{"id": "a", "params": {}, "model": [1]}', "a", "model is a list"),
        (b'{"id": "a", "params": ' + b" " * MAX_REQUEST_BYTES + b"{}}", "a", "size limit of 16 MB"),
    ],
    ids=range(14),
)
def test_invalid_envelope_names_its_error(payload, request_id, expected):
    envelope = read_envelope(payload)
    assert envelope.id == request_id and expected in envelope.error


@pytest.mark.parametrize(
    "fields",
    ["", '"budget_ms": 0', '"budget_ms": 2.5, "model": "a"', '"budget_ms": 1e99', '"min_horizon": 3, "history": {}'],
)
def test_a_byte_order_mark_changes_no_field_of_the_envelope(fields):
    """A request with the mark takes the general parser, and most others take the typed one."""
    payload = f'{{"id": "é", "params": {{}}{", " * bool(fields)}{fields}}}'.encode()
    assert read_envelope(payload) == read_envelope(BOM_UTF8 + payload) and not read_envelope(payload).error


def test_mutated_requests_parse_as_in_the_standard_parser_or_are_refused():
    sample = b'{"id": "a", "params": {"x": [1.50, 2e-5, -3], "y": "on", "z": true}, "budget_ms": 9}'
    fragments = [bytes([byte]) for byte in b'{}[],:"\\ 0.e-x\xff\0'] + [
        b"9" * 20,
        b"9" * 5000,
        b"NaN",
        b'"x":1,',
    ]
    generator, accepted_count = random.Random(1), 0
    for _ in range(4000):
        payload = sample
        for _ in range(generator.randint(1, 2)):
            offset = generator.randrange(len(payload))
            payload = payload[:offset] + generator.choice(fragments) + payload[offset + generator.randint(0, 2) :]
        if read_envelope(payload).error:
            continue
        try:
            params = read_params(payload)
        except InputError:
            continue
        exact = json.loads(payload, parse_float=Decimal, parse_constant=str)["params"]
        for actual, expected in zip(_flatten_values(params), _flatten_values(exact), strict=True):
            assert expected == "NaN" or (Decimal(repr(actual)) if isinstance(actual, float) else actual) == expected
        accepted_count += 1
    assert accepted_count > 100


def _flatten_values(value):
    if not isinstance(value, dict | list):
        return [value]
    return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in _flatten_values(item)]


def read_all_lines(data, max_length=100):
    return list(read_lines(io.BufferedReader(io.BytesIO(data)), max_length))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_lines_as_editors_save_them(encoding, end):
    data = f'{{"é": 1}}{end} {end}{{}}'.encode(encoding)
    assert read_all_lines(data) == [(1, '{"é": 1}'.encode()), (3, b"{}")]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
def test_wide_encodings_are_refused_by_name(encoding):
    with pytest.raises(ValueError, match="save them as UTF-8"):
        read_all_lines("{}\n".encode(encoding))


@pytest.mark.parametrize("noise", [b"\xff\xfe\xfd", b"\0\1\2", b"x" * 1000], ids=["bom", "nul", "long"])
def test_invalid_line_affects_no_other(noise):
    first, second = read_all_lines(noise + b"\n{}\n")
    assert len(first[1]) <= 101 and second == (2, b"{}")
