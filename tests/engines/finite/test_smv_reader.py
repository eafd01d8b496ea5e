import random
import re
from contextlib import suppress

import pytest

import cpsverify
from cpsverify.engines.finite.bdd import bdd_engine
from cpsverify.engines.finite.state_count import count_states
from cpsverify.model.errors import InputError
from cpsverify.readers.smv import read_smv
from cpsverify.util.budget import Budget
from tests.paths import MODELS

MUTEX = (MODELS / "mutex.smv").read_text()
VARIABLES = "VAR x:-7..7; b:boolean; m:{on, off, 1, 2}; u:word[4]; s:signed word[4]; a:array 1..3 of 0..1;"


@pytest.mark.parametrize(
    "tautology",
    [
        "-7 / 2 = -3 & -7 mod 2 = -1 & 7 / -2 = -3 & 7 mod -2 = 1",
        "(x / 3) * 3 + x mod 3 = x & (x < 0 -> x mod 3 <= 0)",
        "1 + 2 * 3 = 7 & 7 - 2 - 1 = 4 & (FALSE -> FALSE -> FALSE) & (TRUE | TRUE & FALSE)",
        "(b ? 1 : 2) = 2 - toint(b) & count(b, !b, TRUE) = 2 & bool(x) = (x != 0)",
        "(b xor !b) & (b xnor b) & (b->b)",
        "x in -7..7 & (x in {1, 2} union 3..4 <-> x > 0 & x < 5) & {1, 2} in 0..2",
        "m in {on, off} | m = 1 | m = 2",
        "abs(x) >= 0 & min(x, 0) <= max(x, 0)",
        "x >= 1 & x <= 3 -> a[x] = case x = 1 : a[1]; x = 2 : a[2]; TRUE : a[3]; esac",
        "x != 0 -> 7 / x != 0",
        "0ud4_15 + 0ub4_0001 = 0h_0 & -0sd4_8 = 0sb4_1000 & 0sd4_7 + 0sd4_1 < 0sd4_0",
        "u + !u = 0ud4_15 & (u xor u) = 0ud4_0 & (u & 0ud4_3) = u mod 0ud4_4 & (u | u) = u",
        "u[3:2] :: u[1:0] = u & u << 1 = u * 0ud4_2 & u >> 2 = u / 0ud4_4",
        "signed(unsigned(s)) = s & (s < 0sd4_0 <-> bool(s[3:3])) & (s >> 3 = -0sd4_1 <-> s < 0sd4_0)",
        "toint(extend(s, 3)) = toint(s) & resize(-0sd4_3, 3) = -0sd3_3 & resize(0ud4_9, 2) = 0ud2_1",
        "word1(b) :: 0ub1_0 = (b ? uwconst(2, 2) : 0ud2_0) & sizeof(u) = 4 & swconst(-1, 4) = 0sh_f",
    ],
)
def test_operator_semantics(tautology, get_verdicts):
    assert get_verdicts(f"{VARIABLES} INVARSPEC {tautology} INVARSPEC !({tautology})") == ["safe", "unsafe"]


@pytest.mark.parametrize(
    ("text", "expected_count"),
    [
        ("FROZENVAR k : 0..2; VAR x : 0..2; ASSIGN init(x) := 0; next(x) := k;", 5),
        ("VAR x : 0..3; y : 0..9; ASSIGN y := x + 1;", 4),
        ("VAR x : 0..3; y : 0..9; ASSIGN y := {x, x + 1};", 8),
        ("VAR x : 0..3; y : 0..3; INIT x = y ASSIGN next(y) := next(x);", 4),
        ("IVAR i : 0..5; VAR x : 0..9; ASSIGN init(x) := 0; next(x) := i;", 6),
        ("VAR g : array 0..1 of array 1..2 of boolean; i : 0..1; INVAR g[i][1]", 16),
        ("DEFINE n := 2; t := [1, 2, 0]; VAR x : 0..n; ASSIGN init(x) := 0; next(x) := t[x];", 3),
        ("VAR a.b : boolean; c[0] : boolean; INVAR a.b | c[0]", 3),
        ("VAR x : 0..3; ASSIGN init(x) := 0; next(x) := x; INVARSPEC next(x) = x", 1),
        ("MODULE bit VAR v : boolean; MODULE main ISA bit VAR w : array 1..2 of bit; INVAR v = w[2].v", 4),
        ("MODULE m(o) DEFINE o.given := FALSE; MODULE main VAR x : boolean; i : m(self); INVAR x = given", 1),
        ("/-- a\ncomment --/ VAR w : unsigned word[64];", 2**64),
    ],
)
def test_declarations_give_expected_state_count(text, expected_count, parse_smv):
    assert count_states(parse_smv(text), Budget()).states == expected_count


def test_specifications_are_named_and_ordered_as_in_nusmv(parse_smv):
    model = parse_smv(
        "MODULE m VAR v : boolean; SPEC AG  (v|!v) LTLSPEC NAME own := F v\n"
        "MODULE main INVARSPEC i.v VAR i : m; SPEC EF i.v; SPEC EF i.v SPEC v IN i COMPUTE MIN[i.v, !i.v]"
    )
    names = ["AG (v | !v) IN i", "EF i.v", "EF i.v #2", "v IN i", "i.own", "i.v"]
    assert [specification.name for specification in model.specifications] == names
    assert "COMPUTE" in model.notes[0]


def test_next_in_specification(get_verdicts):
    text = "VAR x : boolean; TRANS next(x) != x LTLSPEC G next(x) != x INVARSPEC next(x) != x INVARSPEC next(x)"
    assert get_verdicts(text) == ["safe", "safe", "unsafe"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ASSIGN next(x) := x + 1;", r"'x' can get a value outside its type \(as when x = 7\)"),
        ("ASSIGN init(m) := {on, 3};", "outside its type"),
        ("ASSIGN next(b) := case x > 0 : TRUE; x < 0 : FALSE; esac;", r"not exhaustive \(as when x = 0\)"),
        ("INVAR a[x] = 0", "index can be outside 1..3"),
        ("INVAR 1 / x = 0", "divide by zero"),
        ("INVAR u << x = u", "shift"),
        ("ASSIGN init(b) := 0;", "write TRUE or FALSE"),
        ("INVAR x", "expected a boolean"),
        ("INVAR u = s", "does not go with"),
        ("INVAR x + {1, 2} = 3", "a set is used where one value is needed"),
        ("INVAR x-1 = 0", "spaces around a minus sign"),
        ("INVAR b && b", "write '&'"),
        ("INVAR m = of", "did you mean 'off'"),
        ("INVAR next(b)", "INVAR cannot read next"),
        ("TRANS next(next(b))", "cannot be nested in next"),
        ("INVAR AG b", "temporal operator"),
        ("IVAR i : boolean; SPEC AG i", "cannot read the input 'i'"),
        ("IVAR i : boolean; ASSIGN next(i) := b;", "cannot be assigned"),
        ("ASSIGN next(b) := b; next(b) := !b;", "assigned twice"),
        ("ASSIGN init(b) := TRUE; b := TRUE;", "assigned twice"),
        ("ASSIGN next(b) := next(x) = 0; next(x) := toint(next(b));", "circular"),
        ("ASSIGN init(b) := !b;", "circular"),
        ("DEFINE p := q; q := !p;", "in terms of itself"),
        ("VAR x : boolean;", "declared twice"),
        ("VAR on : boolean;", "value of an enumeration"),
        ("VAR y : bolean;", "did you mean 'boolean'"),
        ("VAR y : main;", "contains itself"),
        ("VAR y : integer;", "use a range"),
        ("VAR y : 3..1;", "is empty"),
        ("ASIGN init(b) := TRUE;", "did you mean 'ASSIGN'"),
        ('#include "other.smv"', "cpp"),
        ("/-- open", "close this comment"),
        ("VAR y : array 0..999999999 of boolean;", "limit"),
        ("VAR y : word[100000];", "cannot have 100000 bits"),
        ("SPEC ABF 0..99999999 b", "at most 10,000"),
        pytest.param(f"INVAR {'(' * 200_000}b", "nested past the limit", id="nesting"),
    ],
)
def test_errors_report_line_and_cause(text, message, parse_smv):
    with pytest.raises(InputError, match=message) as raised:
        parse_smv(f"{VARIABLES}\n{text}\n")
    assert raised.value.place.line == 3


def test_long_define_chains_and_deep_nesting_are_read(get_verdicts):
    defines = "".join(f"d{n} := !d{n + 1};\n" for n in range(5000))
    assert get_verdicts(f"VAR d5000 : boolean; DEFINE {defines} INVARSPEC {'(' * 5000} d0 = d5000 {')' * 5000}") == [
        "safe"
    ]


@pytest.mark.parametrize(
    "data",
    [
        MUTEX.replace("\n", "\r\n").encode("utf-8-sig"),
        MUTEX.encode("utf-16"),
        f"-- caf\xe9\n{MUTEX.rstrip()}".encode("cp1252"),
        MUTEX.replace("  ", "\t").replace(" : ", "\xa0: ").encode(),
    ],
    ids=["bom-crlf", "utf-16", "latin-comment", "odd-spaces"],
)
def test_encodings_and_whitespace_give_same_model(data, tmp_path):
    (tmp_path / "a.smv").write_bytes(data)
    saved, clean = read_smv(tmp_path / "a.smv"), read_smv(MODELS / "mutex.smv")
    assert (saved.updates, saved.transitions, saved.init) == (clean.updates, clean.transitions, clean.init)


def test_fuzzed_files_raise_only_input_errors(parse_smv):
    rng = random.Random(0)
    other = f"MODULE main {VARIABLES} DEFINE t := [1, 2]; ASSIGN next(u) := u[1:0] :: 0ub2_1;"
    other += " SPEC EBF 0..2 x in 1..2"
    samples = [re.findall(r"\w+|:=|\.\.|::|->|\S", re.sub("--.*", "", text)) for text in (MUTEX, other)]
    accepted_count = 0
    for _ in range(800):
        tokens = list(rng.choice(samples))
        for _ in range(rng.randint(1, 2)):
            index = rng.randrange(len(tokens))
            tokens[index : index + rng.randint(0, 2)] = rng.choices(samples[0] + samples[1], k=rng.randint(0, 2))
        with suppress(InputError):
            accepted_count += bool(parse_smv(" ".join(tokens)))
    assert accepted_count


CYCLE = """MODULE main VAR n : 0..4; DEFINE a := n in {1, 3}; b := n in {0, 3};
ASSIGN init(n) := 0; next(n) := n = 4 ? 2 : n + 1;
"""


def prove_text(tmp_path, text, **options):
    (path := tmp_path / "model.smv").write_text(text)
    return {result.name: result for result in cpsverify.prove(cpsverify.load(path), **options).properties}


def test_psl_verdicts(tmp_path):
    expected = {
        "always (a -> next !a)": "safe",
        "G a -> n > 0": "safe",
        "never a & b": "unsafe",
        "next a -> b": "safe",
        "a -> b -> a": "unsafe",
        "!a until! n = 1": "safe",
        "!a until_ n = 1": "unsafe",
        "TRUE until n = 7": "safe",
        "TRUE until! n = 7": "unsafe",
        "b before! a": "safe",
        "n = 1 before a": "unsafe",
        "n = 1 before!_ a": "safe",
        "always eventually! n == 4": "safe",
        "next_a[2:4](n > 1) && next[3](a & b)": "safe",
        "next_e![1:2](b)": "unsafe",
        "next_event!(a)[2](b)": "safe",
        "next_event_a(a)[1:2](b)": "unsafe",
        "next_event_e(a)[1:2](b)": "safe",
        "forall i in {2:4}: always eventually! n = i": "safe",
        "forall i in {1, 2}: always eventually! n = i": "unsafe",
        "AG EF a & A[TRUE U b]": "safe",
        "always {a; b} |=> {a}": "unknown",
        "(always a) abort b": "unknown",
        "AG F a": "unknown",
    }
    results = prove_text(tmp_path, CYCLE + "".join(f"PSLSPEC {text};\n" for text in expected))
    assert {name: result.verdict for name, result in results.items()} == expected
    assert "sequence (SERE) is not supported" in results["always {a; b} |=> {a}"].note


def make_ring_buffer(size, head_section):
    return (
        f"MODULE main VAR slot : array 0..{size - 1} of 0..{size - 1}; {head_section} head : 0..{size - 1};"
        + "".join(
            f" INIT slot[{i}] = {i} TRANS next(slot[(head + {i}) mod {size}]) = slot[(head + {i + 1}) mod {size}]"
            for i in range(size)
        )
        + " LTLSPEC G F slot[0] = 0"
    )


def test_arbitrary_rotation_is_decided(tmp_path):
    (result,) = prove_text(tmp_path, make_ring_buffer(8, "VAR"), timeout=15).values()
    assert result.verdict == "unsafe"


def test_computed_index_precedes_its_array_in_the_bdd_order(tmp_path):
    (path := tmp_path / "ring.smv").write_text(make_ring_buffer(8, "FROZENVAR"))
    (result,) = bdd_engine.check_specifications(cpsverify.load(path), Budget(work=500_000))
    assert result.verdict == "safe"
