"""All engines give the same verdict, and counterexamples of the same minimal length."""

from dataclasses import replace

import pytest

import cpsverify
from benchmarks.esterel_programs import generate_arbiter, generate_sequencer, generate_workshop
from cpsverify.engines.finite.bdd import abstraction, bdd_engine
from cpsverify.engines.finite.bdd.bdd_space import BddStateSpace
from cpsverify.engines.finite.bdd.localization import abstract_as_inputs, abstract_as_unknown
from cpsverify.engines.finite.explicit import enumerative
from cpsverify.engines.finite.state_space import compute_reachable_states
from cpsverify.engines.registry import CONTROLLER_STRATEGIES
from cpsverify.model.esterel import make_never_specification
from cpsverify.model.system import Specification, TransitionSystem
from cpsverify.model.terms import and_, make_next, not_, or_, var
from cpsverify.readers.esterel import read_esterel
from cpsverify.readers.lustre import read_lustre
from cpsverify.util.budget import Budget, BudgetExceededError
from tests.paths import MODELS
from tests.readers.esterel.random_programs import format_modules, generate_random_statement

ENGINES = [enumerative.check_specifications, abstraction.check_specifications, abstraction.check_ternary]


def run_engine(engine, system, bound=None):
    return {result.name: (result.verdict, len(result.trace or ())) for result in engine(system, Budget(), bound)}


def add_specifications(program):
    x, y, z = (program.signals[name].term for name in "XYZ")
    bad_states = {"X": x, "XY": and_(x, y), "Z": and_(z, not_(x)), "registers": and_(*program.state[-2:])}
    return replace(program, specifications=tuple(make_never_specification(*entry) for entry in bad_states.items()))


def test_engines_agree_on_random_programs(write_file):
    observed_results = set()
    for seed in range(60):
        program = add_specifications(read_esterel(write_file(format_modules(generate_random_statement(seed, 16)))))
        if not program.error_conditions:
            expected = run_engine(bdd_engine.check_specifications, program)
            assert [run_engine(engine, program) for engine in ENGINES] == [expected] * 3, seed
            space = BddStateSpace(program, Budget())
            assert enumerative.count_states(program, Budget()) == space.count_states(
                compute_reachable_states(space, space.initial)
            )
            observed_results.update(expected.values())
    assert {("safe", 0), ("unsafe", 1), ("unsafe", 4)} <= observed_results


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "text", [generate_arbiter(12), generate_sequencer(30), generate_workshop(3)], ids=["ring", "sequence", "workshop"]
)
def test_benchmark_programs_are_safe(load_program, engine, text):
    assert run_engine(engine, load_program(text)) == {"never_BUG": ("safe", 0)}


@pytest.mark.parametrize("engine", ENGINES)
def test_bound_counts_steps(load_program, engine):
    program = load_program("module M: output BUG; await 3 tick; emit BUG end")
    assert run_engine(engine, program, 2) == {"never_BUG": ("bounded", 0)}
    assert run_engine(engine, program, 3) == {"never_BUG": ("unsafe", 4)}


@pytest.mark.parametrize("engine", ENGINES)
def test_relations_restrict_the_environment(load_program, engine):
    text = "module M: input A, B, C; output BUG; {} every [A and B or C and not A] do emit BUG end end"
    for relations, verdict in [
        ("", "unsafe"),
        ("relation A # B;", "unsafe"),
        ("relation A # B, C => A;", "safe"),
    ]:
        assert run_engine(engine, load_program(text.format(relations)))["never_BUG"][0] == verdict


@pytest.mark.parametrize("engine", ENGINES)
def test_engines_stop_at_the_work_limit(load_program, engine):
    with pytest.raises(BudgetExceededError):
        list(engine(load_program("module M: output BUG; await 100000 tick; emit BUG end"), Budget(work=20_000)))


@pytest.mark.parametrize("abstract_registers", [abstract_as_inputs, abstract_as_unknown])
def test_exclusions_tighten_an_abstraction(load_program, abstract_registers):
    """With X's register visible and Y's abstracted, only the sequence's exclusion proves that not both are set."""
    program = load_program("module M: input A; output X, Y; await A do emit X end; await A do emit Y end end")
    _, first, second = program.state
    invariant = not_(and_(first, second))

    def is_proved(system):
        abstraction_result = abstract_registers(system, {program.state[0], second}, invariant)
        space = BddStateSpace(abstraction_result.system, Budget())
        return (
            space.filter_states(compute_reachable_states(space, space.initial), not_(abstraction_result.invariant))
            == space.empty
        )

    assert is_proved(program)
    assert not is_proved(replace(program, exclusions=()))


@pytest.mark.parametrize("engine", ENGINES[1:])
def test_abstraction_omits_irrelevant_registers(load_program, engine):
    (result,) = engine(load_program(generate_workshop(12).replace("Hold0 and Hold1", "Hold0 and Want0")), Budget())
    _, visible_count, _, register_count, _ = result.note.split()
    assert result.verdict == "safe"
    assert int(visible_count) < int(register_count) / 5


def test_enumeration_supports_integers_with_few_reachable_values(write_file):
    text = """node n(up: bool; step: subrange [1, 3] of int) returns (c: int);
        let c = 0 -> if up then (pre c + step) mod 7 else pre c;
        --%PROPERTY "small" c < 7;
        --%PROPERTY "five" c <> 5;
        tel"""
    assert run_engine(enumerative.check_specifications, read_lustre(write_file(text, "n.lus"))) == {
        "small": ("safe", 0),
        "five": ("unsafe", 3),
    }


def test_enumeration_returns_unknown_for_uninitialized_pre(write_file):
    text = 'node n(a: bool) returns (b: bool); let b = pre a; --%PROPERTY "p" true -> b or not pre a;\n'
    system = read_lustre(write_file(text + '--%PROPERTY "q" not b or not a;\n tel', "n.lus"))
    assert run_engine(enumerative.check_specifications, system)["q"] == ("unknown", 0)


def test_transition_relation_is_supported_by_abstraction_but_not_enumeration():
    x, y = var("x"), var("y")
    specifications = (Specification("p", "Invariant", or_(x, not_(y))),)
    stays_true = or_(not_(x), make_next(x))
    system = TransitionSystem(
        "s", (x, y), init=not_(y), updates={y: x}, transitions=(stays_true,), specifications=specifications
    )
    assert [run_engine(engine, system)["p"][0] for engine in ENGINES] == ["unknown", "safe", "safe"]


@pytest.mark.parametrize("engine", CONTROLLER_STRATEGIES)
def test_every_public_engine_finds_the_lift_door_violation(engine):
    result = cpsverify.prove(cpsverify.load(MODELS / "lift_door.strl"), never=["BUG"], engine=engine)
    trace = result["never_BUG"].trace
    assert (len(trace), trace[-1].values["Obstacle"], trace[-1].values["Closed"]) == (5, True, True)


@pytest.mark.parametrize("engine", [engine for engine in CONTROLLER_STRATEGIES if engine != "bmc"])
def test_every_engine_proves_observer_properties(engine):
    model = cpsverify.load(MODELS / "abro.strl", observer=MODELS / "abro_observer.strl")
    result = cpsverify.prove(model, engine=engine)
    assert {property_result.name: property_result.verdict for property_result in result.properties} == {
        "never_Twice": "safe",
        "never_DuringReset": "safe",
    }


def test_temporal_formulas_read_inputs_outputs_and_local_signals():
    ltl = ["G (Token0 & Request0 -> Grant0)", "G (G Request0 -> F Grant0)", "G (Request0 -> F Grant0)"]
    result = cpsverify.prove(cpsverify.load(MODELS / "ring.strl"), ltl=ltl, ctl=["AG EF Grant2"])
    assert [result[name].verdict for name in [*ltl, "AG EF Grant2"]] == ["safe", "safe", "unsafe", "safe"]
