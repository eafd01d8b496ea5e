import random

import pytest

from cpsverify.engines.discrete.domain_inference import infer_domains
from cpsverify.model.errors import InputError
from cpsverify.readers.lustre import read_lustre
from cpsverify.util.budget import Budget
from tests.paths import MODELS
from tests.readers.lustre.random_programs import RandomProgram

MODULO_COUNTER = """
node main(up: bool) returns (n: int);
let
  n = 0 -> if not up then pre n else if pre n = 5 then 0 else pre n + 1;
  check "small" n <= 5;
tel
"""


def summarize_results(results):
    return {
        name: (str(result.verdict), len(result.trace) if result.verdict == "unsafe" else None)
        for name, result in results.items()
    }


@pytest.mark.parametrize("seed", range(40))
def test_engines_agree_with_an_interpreter(seed, read_program, check_program):
    program = RandomProgram(random.Random(seed))
    expected, system = program.compute_outcomes(), read_program(program.format_source())
    for engine in ("auto", ["pdr", "enumerative", "bdd", "explicit"][seed % 4]):
        assert summarize_results(check_program(system, engine=engine)) == expected, engine
    for name, (verdict, length) in summarize_results(check_program(system, "bmc", jumps=2, engine="bmc")).items():
        is_within_bound = expected[name][0] == "unsafe" and expected[name][1] <= 3
        assert (verdict, length) == expected[name] or (verdict == "bounded" and not is_within_bound)


def test_bundled_example_verdicts(get_verdicts):
    expected = {
        "counter": {"non_negative": "safe"},
        "counter_from": {"non_negative": "unsafe"},
        "counters": {"non_negative": "safe", "equivalent": "safe"},
        "two_bits": {"not_full": "unsafe"},
    }
    assert {name: get_verdicts(read_lustre(MODELS / f"{name}.lus")) for name in expected} == expected


@pytest.mark.parametrize("engine", ["auto", "bmc", "k-induction", "pdr", "bdd", "explicit", "enumerative"])
def test_bound_counts_steps(engine, check_program):
    system = read_lustre(MODELS / "two_bits.lus")
    assert summarize_results(check_program(system, "bmc", jumps=2, engine=engine)) == {"not_full": ("bounded", None)}
    assert summarize_results(check_program(system, "bmc", jumps=3, engine=engine)) == {"not_full": ("unsafe", 4)}


def test_bmc_is_safe_only_when_all_states_are_covered(get_verdicts):
    assert get_verdicts(MODULO_COUNTER, "bmc", jumps=4) == {"small": "bounded"}
    assert get_verdicts(MODULO_COUNTER, "bmc", jumps=8) == {"small": "safe"}
    assert get_verdicts(read_lustre(MODELS / "counter.lus"), "bmc") == {"non_negative": "bounded"}


def test_k_induction_generates_auxiliary_equality(get_verdicts):
    text = """
    node main(up: bool) returns (a, b: int);
    let
      a, b = (0, 1) -> if up then (pre a + 2, pre b + 3) else pre (a, b);
      check "apart" a = 200 => b = 301;
    tel"""
    assert get_verdicts(text, engine="k-induction") == {"apart": "safe"}


def test_parallel_engines_find_deep_counterexample(check_program):
    text = MODULO_COUNTER.replace("pre n = 5", "pre n = 500").replace("n <= 5", "n < 150").replace("not up", "false")
    assert summarize_results(check_program(text)) == {"small": ("unsafe", 151)}


def test_irrational_counterexample_is_unknown(check_program):
    result = check_program('node main(x: real) returns (); let check "p" x * x <> 2.0; tel', engine="bmc")["p"]
    assert result.verdict == "unknown"
    assert "not rational" in result.note


@pytest.mark.parametrize(
    ("assumption", "verdict", "instants"),
    [
        ("false", "blocked", 0),
        ("x > 0 and x < 1", "blocked", 0),
        ("true -> false", "blocked", 1),
        ("n < 30", "blocked", 30),
        ("x >= 0 and (x < 3 -> x < pre x)", "blocked", 3),
        ("true -> x > pre x", "safe", 0),
        ("n >= 0", "safe", 0),
        ("x = 0 or (true -> pre x > 1000)", "safe", 0),
    ],
)
@pytest.mark.parametrize("command", ["prove", "bmc"])
def test_unsatisfiable_assumptions_are_blocked(check_program, command, assumption, verdict, instants):
    text = f"""node main(x: int) returns (n: int);
    let n = 0 -> pre n + 1; assert {assumption}; check "p" n >= 0; tel"""
    result = check_program(text, command)["p"]
    assert (result.verdict.replace("bounded", "safe"), len(result.trace or ())) == (verdict, instants)


def test_temporal_properties_of_a_program_with_integers(read_program, get_verdicts):
    assert infer_domains(read_program(MODULO_COUNTER), Budget()).is_finite
    actual = get_verdicts(MODULO_COUNTER, ctl=("AG EF n = 0", "AF n = 5"), ltl=("G F up -> G F n = 5",))
    assert list(actual.values()).count("safe") == 3
    assert actual["AF n = 5"] == "unsafe"


def test_temporal_property_of_infinite_state_program_is_unknown(get_verdicts):
    system = read_lustre(MODELS / "counter_from.lus")
    assert get_verdicts(system, ctl=("AG EF count = 3",))["AG EF count = 3"] == "unknown"


def test_never_option_and_property_selection(get_verdicts):
    system = read_lustre(MODELS / "two_bits.lus")
    assert get_verdicts(system, never=("high",), properties=("never_high",)) == {"never_high": "unsafe"}
    for options, hint in [
        ({"never": ("hihg",)}, "high"),
        ({"properties": ("full",)}, "not_full"),
        ({"engine": "pdt"}, "pdr"),
    ]:
        with pytest.raises(InputError, match=f"did you mean '{hint}'"):
            get_verdicts(system, **options)
