from dataclasses import replace

import pytest

from cpsverify.engines.finite import model_checker
from cpsverify.engines.finite.bdd import bdd_engine
from cpsverify.engines.finite.explicit import explicit_engine
from cpsverify.kernel.errors import CertificateError
from cpsverify.kernel.offline.lasso import certify_lasso
from cpsverify.model.errors import InputError
from cpsverify.readers.esterel import read_esterel
from cpsverify.readers.lustre import read_lustre
from cpsverify.readers.temporal_formulas import read_specification
from tests.paths import MODELS

parametrize_engines = pytest.mark.parametrize("engine", [bdd_engine, explicit_engine])
COUNTER = "VAR x : 0..3; ASSIGN init(x) := 0; next(x) := (x + 1) mod 4;\n"


def get_signal_values(trace, name):
    return [instant.values[name] for instant in trace]


@parametrize_engines
def test_mutual_exclusion_is_live_only_under_fairness(engine, get_verdicts):
    text = (MODELS / "mutex.smv").read_text()
    assert get_verdicts(text, engine) == ["safe"] * 4
    assert get_verdicts(text.replace("FAIRNESS running", ""), engine) == ["unsafe", "unsafe", "unsafe", "safe"]


@parametrize_engines
def test_counterexamples_and_witnesses(engine, parse_smv, check_model):
    specs = "SPEC EF x = 2 SPEC EG x < 4 SPEC AG (x = 1 -> AX x = 3) SPEC AF FALSE LTLSPEC G (x = 3 -> X X x = 0)"
    ef_result, eg_result, ax_result, af_result, ltl_result = check_model(parse_smv(COUNTER + specs), engine)
    assert (get_signal_values(ef_result.witness, "x"), ef_result.trace, ef_result.loop) == ([0, 1, 2], None, None)
    assert (get_signal_values(eg_result.witness, "x"), eg_result.loop) == ([0, 1, 2, 3], 0)
    assert (get_signal_values(ax_result.trace, "x"), ax_result.loop) == ([0, 1, 2], None)
    assert (get_signal_values(af_result.trace, "x"), af_result.loop) == ([0, 1, 2, 3], 0)
    assert (get_signal_values(ltl_result.trace, "x"), ltl_result.loop) == ([0, 1, 2, 3], 0)


@parametrize_engines
@pytest.mark.parametrize(
    ("restriction", "expected_note"),
    [
        ("INIT x = 1", "no initial state"),
        ("FAIRNESS FALSE", "no run is fair"),
        ("INVAR x < 2", "no run is infinite"),
    ],
)
def test_vacuous_specifications_are_blocked(engine, restriction, expected_note, parse_smv, check_model):
    actual = check_model(parse_smv(f"{COUNTER}{restriction} SPEC EX FALSE LTLSPEC G x < 2 INVARSPEC x < 4"), engine)
    assert [(result.verdict, expected_note in result.note) for result in actual[:2]] == [("blocked", True)] * 2
    assert actual[2].verdict == ("blocked" if expected_note == "no initial state" else "safe")


def test_unsatisfiable_compassion_blocks_ltl(get_verdicts):
    assert get_verdicts(f"{COUNTER}COMPASSION (x = 0, FALSE) SPEC AG x < 4 LTLSPEC FALSE") == ["safe", "blocked"]


@parametrize_engines
def test_deadlock_state_violates_invariant_but_not_ctl(engine, parse_smv, check_model):
    text = "VAR x : 0..2; INIT x = 0 TRANS x < 2 & next(x) in {0, x + 1} SPEC AG x < 2 INVARSPEC x < 2"
    temporal, invariant = check_model(parse_smv(text), engine)
    assert (temporal.verdict, invariant.verdict) == ("safe", "unsafe")
    assert "1 reachable state is a dead end (deadlock), first in instant 2, with x = 2" in temporal.note


@parametrize_engines
@pytest.mark.parametrize(("bound", "expected"), [(2, ["bounded", "bounded"]), (3, ["unsafe", "safe"])])
def test_bound_counts_steps(engine, bound, expected, get_verdicts):
    assert get_verdicts(f"{COUNTER}INVARSPEC x != 3 INVARSPEC x < 4", engine, bound) == expected


def test_depth_limit_gives_bounded_or_unknown(get_verdicts, monkeypatch):
    monkeypatch.setattr(model_checker, "MAX_TEMPORAL_DEPTH", 50)
    text = "VAR x : 0..999; ASSIGN init(x) := 0; next(x) := (x + 1) mod 1000; SPEC AG x < 900 SPEC AG x < 30"
    expected = ["bounded", "unsafe", "unknown", "unknown"]
    assert get_verdicts(f"{text} SPEC AF x = 900 LTLSPEC G x < 900", bdd_engine, 5) == expected


def test_explicit_engine_stops_at_first_violation(get_verdicts):
    text = "VAR x : word[60]; ASSIGN init(x) := 0ud60_0; next(x) := {0ud60_0, x + 0ud60_1};"
    specs = "SPEC AG x < 0ud60_9 LTLSPEC G F x = 0ud60_2 LTLSPEC G x < 0ud60_9 INVARSPEC x != 0ud60_5"
    assert get_verdicts(text + specs, explicit_engine) == ["unsafe"] * 4


def test_explicit_engine_finds_long_cycle(get_verdicts):
    text = "VAR x : 0..999; ASSIGN init(x) := 0; next(x) := (x + 1) mod 1000;"
    assert get_verdicts(f"{text} LTLSPEC F G x < 999 LTLSPEC G F x = 999", explicit_engine) == ["unsafe", "safe"]


def test_corrupted_lassos_are_rejected(parse_smv):
    model = parse_smv(
        "VAR x : boolean; y : boolean; INIT !x TRANS x -> next(x) FAIRNESS y COMPASSION (x, !y) LTLSPEC G !x"
    )
    x, y = model.state

    def check_lasso(values, loop):
        return certify_lasso(model, model.specifications[0], [{x: a, y: b} for a, b in values], loop, "test")

    start, on, off = (False, True), (True, True), (True, False)
    assert check_lasso([start, on, off], 1).verdict == "unsafe"
    for values, loop in [
        ([start], 0),
        ([start, on, off], 0),
        ([start, off], 1),
        ([start, on], 1),
        ([on, off], 0),
    ]:
        with pytest.raises(CertificateError):
            check_lasso(values, loop)


def replace_specifications(system, *formulas):
    return replace(system, specifications=tuple(read_specification(system, *formula) for formula in formulas))


@parametrize_engines
def test_signal_names_may_equal_temporal_operators(engine, check_model):
    formulas = [
        ("LTL", "G (O -> X !O)"),
        ("LTL", "G (O -> O A & O B)"),
        ("LTL", "G (R -> !O)"),
        ("CTL", "AG EF O"),
        ("CTL", "A[A R !O] | A"),
        ("LTL", "R R !O"),
        ("CTL", "AG (R -> AX !O)"),
    ]
    actual = check_model(replace_specifications(read_esterel(MODELS / "abro.strl"), *formulas), engine)
    assert [result.verdict for result in actual] == ["safe"] * 4 + ["unsafe"] * 3


@parametrize_engines
def test_lustre_inputs_are_part_of_the_ctl_state(engine, tmp_path, check_model):
    (tmp_path / "a.lus").write_text(
        "type light = enum {Red, Green};\nnode n(i: bool) returns (o: light);\n"
        "let o = if false -> pre i then Green else Red; tel"
    )
    formulas = [
        ("CTL", "AG (i <-> AX o = Green)"),
        ("CTL", "AG EX o = Green"),
        ("LTL", "G F i -> G F o != Red"),
    ]
    actual = check_model(replace_specifications(read_lustre(tmp_path / "a.lus", None), *formulas), engine)
    assert [result.verdict for result in actual] == ["safe", "unsafe", "safe"]


def test_unbounded_model_is_unknown(check_model):
    [result] = check_model(replace_specifications(read_lustre(MODELS / "counter.lus", None), ("LTL", "G count >= 0")))
    assert (result.verdict, "is unbounded" in result.note) == ("unknown", True)


@pytest.mark.parametrize(
    ("logic", "text", "message"),
    [
        ("CTL", "G x = 1", "G is an operator of LTL"),
        ("LTL", "AG x = 1", "AG is an operator of CTL"),
        ("LTL", "GF x = 1", "put spaces between operators"),
        ("LTL", "G next(x) = 1", "use X"),
        ("CTL", "AG xx = 1", "did you mean 'x'"),
        ("CTL", "AG (x == 1)", "write '='"),
        ("CTL", "AG 4 / x = 1", "divide by zero"),
        ("CTL", "", "ends too early"),
    ],
)
def test_invalid_formulas_raise_input_errors(logic, text, message, parse_smv):
    with pytest.raises(InputError, match=message):
        read_specification(parse_smv(COUNTER), logic, text)
