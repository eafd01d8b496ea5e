"""Kind 2 4.0's operator precedence, generated proof obligations and division by zero."""

import operator
from itertools import product

import pytest
import z3

from cpsverify import load, prove
from cpsverify.model.errors import InputError
from cpsverify.model.terms import TermEvaluator

ARRAY_NODE = "node main(a: int^3; i: int; s: subrange [0, 2] of int; c: bool) returns (y: int); let y = {}; tel"
RECORD_TYPES = """
type Percent = subrange [0, 100] of int;
type Command = struct {duty: Percent};
type Even = struct {pair: [bool, subtype {n: int | n mod 2 = 0}]};
"""


@pytest.mark.parametrize(
    ("expression", "parenthesized", "warning_count"),
    [
        ("0 fby x + 1", "(0 fby x) + 1", 1),
        ("x * 2 fby x", "x * (2 fby x)", 1),
        ("0 fby x -> 5", "(0 fby x) -> 5", 1),
        ("-1 fby x", "-(1 fby x)", 1),
        ("0 fby 1 fby x", "0 fby (1 fby x)", 0),
        ("0 -> 1 fby x", "0 -> (1 fby x)", 0),
        ("-x div 2", "-(x div 2)", 1),
        ("-x / 2 * 3", "-((x / 2) * 3)", 1),
        ("-x mod 3 + 1", "(-(x mod 3)) + 1", 1),
        ("x div -2 * 3", "x div (-(2 * 3))", 1),
        ("-x * 2 - 1", "(-(x * 2)) - 1", 0),
        ("int(-real(x) / 2.0)", "int(-(real(x) / 2.0))", 0),
    ],
)
def test_precedence_and_its_warning(expression, parenthesized, warning_count, read_program, get_verdicts):
    system = read_program(f'node main(x: int) returns (); let check "equal" ({expression}) = ({parenthesized}); tel')
    assert get_verdicts(system) == {"equal": "safe"}
    assert len(system.notes) == warning_count


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("a[i]", {"a[i] in bounds": "unsafe"}),
        ("a[3]", {"a[3] in bounds": "unsafe"}),
        ("a[-1]", {"a[-1] in bounds": "unsafe"}),
        ("a[s + 1 := 0][0]", {"a[s + 1] in bounds": "unsafe"}),
        ("[a, a][0][i]", {"[a, a][0][i] in bounds": "unsafe"}),
        ("if 0 <= i and i < 3 then a[i] else 0", {"a[i] in bounds": "unsafe"}),
        ("when 0 <= i and i < 3 then a[i] else 0", {"a[i] in bounds": "safe"}),
        ("(when i = 0 then a[i] else 0) + (when c then a[i] else 0)", {"a[i] in bounds": "unsafe"}),
        ("0 -> pre a[i]", {"a[i] in bounds": "unsafe"}),
        ("0 -> a[pre s]", {"a[pre s] in bounds": "unsafe"}),
        ("a[0 -> pre s] + a[s] + a[2]", {}),
        ("a[i mod 3]", {"a[i mod 3] in bounds": "safe"}),
    ],
)
def test_array_index_obligation(expression, expected, get_verdicts):
    assert get_verdicts(ARRAY_NODE.format(f'{expression}; check "true" true')) == expected | {"true": "safe"}


def test_array_index_obligation_in_called_function(get_verdicts):
    text = "function get(a: int^3; k: int) returns (y: int); let y = a[k]; tel "
    assert get_verdicts(text + ARRAY_NODE.format("get(a, s) + get(a, 3)")) == {
        "get~0.a[k] in bounds": "safe",
        "get~1.a[k] in bounds": "unsafe",
    }


def test_conditions_guard_an_index_in_an_elementwise_equation(get_verdicts):
    text = """node main(a: bool^3) returns (b, c, d: bool^3);
    let b[i] = if i = 0 then true else a[i - 1]; c[j] = j = 0 or a[j - 1]; d[k] = k > 0 => a[k + 1]; tel"""
    assert get_verdicts(text) == {"a[k + 1] in bounds": "unsafe"}


@pytest.mark.parametrize(
    ("constant", "expression", "expected"),
    [
        ("0", "Command {duty = x}.duty", {"Command.duty in range": "unsafe"}),
        ("0", "Command {duty = x mod 101}.duty", {"Command.duty in range": "safe"}),
        ("0", "when x = 7 then Command {duty = x}.duty else 0", {"Command.duty in range": "safe"}),
        ("0", "1 -> Command {duty = pre y}.duty", {"Command.duty in range": "safe"}),
        ("0", "1 -> pre Command {duty = 101 -> 0}.duty", {"Command.duty in range": "unsafe"}),
        ("0", "Even {pair = '(true, x)}.pair[1]", {"Even.pair in range": "unsafe"}),
        ("if true then 0 else Command {duty = 101}.duty", "0", {"Command.duty in range": "unsafe"}),
    ],
)
def test_record_literal_obligation(constant, expression, expected, get_verdicts):
    text = f"{RECORD_TYPES} const K = {constant}; node main(x: int) returns (y: int); let y = {expression}; tel"
    assert get_verdicts(text) == expected


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("average(x, n) = average(x, n)", "safe"),
        ("x = y => x mod n = y mod n", "safe"),
        ("x = y => real(x) / 0.0 = real(y) / 0.0", "safe"),
        ("x = 1 => average(average(x, 0), 0) = (1 div 0) div 0", "safe"),
        ("true -> x = pre x => x div 0 = pre (x div 0)", "safe"),
        ("true -> (pre x) div 0 = pre (x div 0)", "safe"),
        ("average(x, 2) = x div 2", "safe"),
        ("x div 0 = y div 0", "unsafe"),
        ("x div 0 = x mod 0", "unsafe"),
        ("true -> x div 0 = pre (x div 0)", "unsafe"),
        ("1 div (5 div 0) <> 7", "unsafe"),
    ],
)
def test_division_by_zero_is_a_function_of_the_dividend(condition, expected, get_verdicts):
    text = f"""function average(sum, n: int) returns (m: int); let m = sum div n; tel
    node main(x, y: int; n: subrange [0, 4] of int) returns (); let check "p" {condition}; tel"""
    assert get_verdicts(text) == {"p": expected}


def test_division_by_zero_does_not_hide_a_cycle(read_program):
    with pytest.raises(InputError, match="instantaneous cycle: y needs y;"):
        read_program("node main() returns (y: int); let y = y div 0; tel")


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("watch(x);", {"watch~0.v > 0": "unsafe"}),
        ("when x > 0 then watch(x); end", {"watch~0.v > 0": "safe"}),
        ("check (x: natural) = x;", {"(_: natural) in range": "unsafe", "(x: natural) = x": "safe"}),
        ("check k = 5 ==> (true -> pre a[k] = 0) or true;", {"a[k] in bounds": "unsafe"}),
        ("check (true -> false) ==> (true -> pre a[k] = 0);", {"a[k] in bounds": "safe"}),
    ],
)
def test_generated_obligations(statement, expected, get_verdicts):
    text = f"""type natural = subrange [0, *] of int; const free: int; const element: int = [1, 2][free];
    node watch(v: int) returns (); let check v > 0; tel
    node main(x: int; const k: int; a: int^2) returns (); let --%MAIN; {statement} tel"""
    verdicts = get_verdicts(text)
    assert {name: verdicts[name] for name in expected} == expected
    assert not any("free" in name for name in verdicts)


@pytest.mark.parametrize(
    ("name", "statement", "expected"),
    [("a.lus", "--%PROPERTY ok;", "safe"), ("a.luce", "--%PROPERTY ok;", "unsafe"), ("a.lus", "check ok;", "unsafe")],
)
def test_unguarded_pre_keeps_its_subrange_only_in_jkind_files(name, statement, expected, tmp_path):
    text = f"node main(s: subrange [0, 1] of int) returns (ok: bool); let ok = pre s <= 1; {statement} tel"
    (path := tmp_path / name).write_text(text)
    system = load(path)
    assert (prove(system).verdict, len(system.notes)) == (expected, expected == "safe")


@pytest.mark.parametrize(
    ("modifier", "guarantee", "expected"),
    [
        ("", "y > x", {"inc~0.g": "safe", "p": "unsafe"}),
        ("", "y = x + 1", {"inc~0.g": "safe", "p": "safe"}),
        ("transparent", "y > x", {"inc~0.g": "safe", "p": "safe"}),
        ("", "y = x + 1 and x <> 7", {"inc~0.g": "unsafe", "p": "unsafe"}),
    ],
)
def test_compositional_caller_sees_only_the_contract(modifier, guarantee, expected, tmp_path, get_verdicts):
    (path := tmp_path / "a.lus").write_text(f"""
    {modifier} node inc(x: int) returns (y: int); con guarantee "g" {guarantee}; noc let y = x + 1; tel
    node main(x: int) returns (); let check "p" inc(x) = x + 1; tel""")
    assert get_verdicts(load(path, compositional=True)) == expected


def test_counterexample_that_needs_no_function_is_unknown(get_verdicts):
    text = """function imported f(x: int) returns (y: int);
    node main() returns (n, y: int);
    let n = 0 -> 1 - pre n; y = f(n); check "p" true -> (n = 0 => y = pre (y -> pre y)); tel"""
    assert get_verdicts(text) == {"p": "unknown"}


@pytest.mark.parametrize("prefix", ["uint", "sint"])
def test_machine_arithmetic_agrees_with_z3(prefix, read_program):
    is_signed = prefix == "sint"
    operators = {
        "+": operator.add,
        "-": operator.sub,
        "*": operator.mul,
        "div": operator.truediv if is_signed else z3.UDiv,
        "mod": z3.SRem if is_signed else z3.URem,
        "&&": operator.and_,
        "||": operator.or_,
        "lsh": operator.lshift,
        "rsh": operator.rshift if is_signed else z3.LShR,
        "- b + !": lambda a, b: a - b + ~b,
        "+ -": lambda a, b: a + -b,
    }
    results = ", ".join(f"a {op} {'uint@<3> b' if 'sh' in op else 'b'}" for op in operators)
    system = read_program(
        f"node main(a, b: {prefix}<3>) returns (r: {prefix}<3>^{len(operators)}); let r = [{results}]; tel"
    )
    outputs = [system.signals[f"r[{index}]"].term for index in range(len(operators))]
    evaluate = TermEvaluator(outputs)
    for operands in product(system.domains[system.inputs[0]], repeat=2):
        values = evaluate(dict(zip(system.inputs, operands, strict=True)))
        vectors = [z3.simplify(apply(*(z3.BitVecVal(x, 3) for x in operands))) for apply in operators.values()]
        assert [values[output] for output in outputs] == [
            vector.as_signed_long() if is_signed else vector.as_long() for vector in vectors
        ]


@pytest.mark.parametrize(
    ("text", "construct"),
    [
        ("datatype t = A | B;", "datatypes"),
        ("#open <math>", "'#open'"),
        ("lemma l(x: int);", "lemmas"),
        ("node n(s: set<int>) returns (); let tel", "sets"),
        ("node n() returns (); let automaton a initial state s: let tel tel", "automata"),
        ("node n(a: int^3) returns (b: int^2); let b = a[0..1]; tel", "array slices"),
        ("node n(a: int^1) returns (b: int^2); let b = a | a; tel", "array concatenations"),
        ("node n(x: int) returns (y: int); let y = current x; tel", "'current'"),
    ],
)
def test_unsupported_construct_is_named(text, construct, read_program):
    with pytest.raises(InputError, match=f"{construct}.* are not supported"):
        read_program(text)
