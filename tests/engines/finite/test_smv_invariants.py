"""An INVARSPEC covers the reachable states, or the possible steps if it reads an input."""

import pytest

import cpsverify
from cpsverify.engines.finite.state_count import count_states
from cpsverify.util.budget import Budget

LEVEL_MODEL = """
IVAR raise : boolean;
VAR level : 0..3;
DEFINE overflow := level = 3 & raise;
ASSIGN init(level) := 0; next(level) := raise & level < 3 ? level + 1 : level;
"""
parametrize_engines = pytest.mark.parametrize("engine", ["auto", "bdd", "explicit", "sat"])


@parametrize_engines
@pytest.mark.parametrize(
    ("restriction", "expected"),
    [("TRANS level = 3 -> !raise", "safe"), ("TRANS level = 0 -> raise", "unsafe"), ("", "unsafe")],
)
def test_invariant_ignores_inputs_that_allow_no_step(engine, restriction, expected, parse_smv):
    model = parse_smv(f"{LEVEL_MODEL} {restriction} INVARSPEC !overflow")
    result = cpsverify.prove(model, engine=engine, never="overflow")
    assert [property_result.verdict for property_result in result.properties] == [expected] * 2
    assert count_states(model, Budget()) == (4, 0)


@parametrize_engines
def test_invariant_holds_on_finite_runs(engine, parse_smv):
    model = parse_smv("VAR n : 0..3; INIT n = 3 TRANS next(n) = n - 1 INVARSPEC n <= 3 INVARSPEC n > 0")
    result = cpsverify.prove(model, engine=engine)
    assert (result["n <= 3"].verdict, result["n > 0"].verdict) == ("safe", "unsafe")
    assert "dead end" in result["n <= 3"].note


@parametrize_engines
def test_invariant_is_blocked_without_initial_state(engine, parse_smv):
    assert cpsverify.prove(parse_smv("VAR n : 0..3; INIT n > 3 INVARSPEC n = 0"), engine=engine).verdict == "blocked"
