"""The engines against each other, against the definitions, and against NuSMV's recorded answers."""

import random
from itertools import groupby

import pytest

from cpsverify.engines.finite.bdd import bdd_engine, bdd_space, bdd_system, chaining
from cpsverify.engines.finite.explicit import explicit_engine
from cpsverify.engines.finite.state_count import count_states
from cpsverify.engines.finite.temporal import ltl
from cpsverify.readers.smv import read_smv
from cpsverify.solvers.bdd import relational_product
from cpsverify.util.budget import Budget
from tests.engines.finite import random_models as rm
from tests.engines.finite.brute_force import ReferenceGraph
from tests.paths import CORPUS, read_corpus_rows

CORPUS_FILES = [list(rows) for _, rows in groupby(read_corpus_rows("smv/expected.csv"), lambda row: row.get("file"))]
WITHOUT_A_FAIR_PATH = {"ebmc/deadend1.smv", "ebmc/invar1.smv"}


@pytest.fixture
def lower_thresholds(monkeypatch):
    """Enables what only large models use: a computed order, many clusters, chaining and the tableau."""

    def patch_thresholds():
        monkeypatch.setattr(bdd_system, "_SMALL_RELATION_NODES", -1000)
        monkeypatch.setattr(bdd_system, "_INITIAL_EFFORT", 50)
        monkeypatch.setattr(relational_product, "_MAX_CLUSTER_NODES", 20)
        monkeypatch.setattr(bdd_space, "_EFFORT_BEFORE_CHAINING", -1)
        monkeypatch.setattr(chaining, "_WINDOW_BITS", 1)
        monkeypatch.setattr(ltl, "_BUCHI_WORK", 0)

    return patch_thresholds


@pytest.mark.corpus
@pytest.mark.parametrize("rows", CORPUS_FILES, ids=lambda rows: rows[0].get("file"))
def test_corpus_results_match_nusmv(rows, check_model):
    file, state_count = rows[0]["file"], int(rows[0]["reachable_states"])
    model = read_smv(CORPUS / "smv" / file)
    verdict_by_answer = {"true": "blocked" if file in WITHOUT_A_FAIR_PATH else "safe", "false": "unsafe"}
    for engine, name in [(bdd_engine, "bdd"), (explicit_engine, "explicit")][: 1 + (state_count < 1000)]:
        actual = check_model(model, engine)
        assert [(result.logic, result.verdict) for result in actual] == [
            (row["logic"], verdict_by_answer[row["verdict"]]) for row in rows
        ]
        assert count_states(model, Budget(), name) == (state_count, int(rows[0]["deadlock_states"]))
        assert all(("dead end" in result.note) == (rows[0]["deadlock_states"] != "0") for result in actual)


@pytest.mark.parametrize("seed", range(20))
def test_ctl_verdicts_and_state_counts_match_reference(seed, parse_smv, check_model, lower_thresholds):
    rng = random.Random(seed)
    formulas = [rm.generate_formula(rng, rm.BRANCHING + rm.RELEASES, rng.randint(1, 3)) for _ in range(25)]
    model = parse_smv(rm.generate_model(rng) + "".join(f"SPEC {formula}\n" for formula in formulas))
    graph = ReferenceGraph(model)
    expected = [graph.compute_verdict(specification.formula) for specification in model.specifications]
    expected_counts = len(graph.reached), sum(not targets for targets in graph.edges.values())
    for engine, name in [(bdd_engine, "bdd"), (explicit_engine, "explicit"), (bdd_engine, "bdd")]:
        assert [result.verdict for result in check_model(model, engine)] == expected
        assert count_states(model, Budget(), name) == expected_counts
        lower_thresholds()


@pytest.mark.parametrize("seed", range(12))
def test_ltl_engines_and_translations_agree(seed, parse_smv, check_model, lower_thresholds):
    rng = random.Random(seed)
    operators = [*rm.FUTURE, *rm.PAST, "({} W {})"]
    formulas = [rm.generate_formula(rng, operators, rng.randint(1, 3), [*rm.ATOMS, "i"]) for _ in range(6)]
    model = parse_smv(rm.generate_model(rng) + "".join(f"LTLSPEC {formula}\n" for formula in formulas))
    expected = [result.verdict for result in check_model(model)]
    assert [result.verdict for result in check_model(model, explicit_engine)] == expected
    lower_thresholds()
    assert [result.verdict for result in check_model(model)] == expected


@pytest.mark.parametrize("seed", range(10))
def test_equivalent_ctl_and_ltl_formulas_agree(seed, parse_smv, check_model):
    rng = random.Random(seed)
    p, q = rng.sample(rm.ATOMS, 2)
    pairs = [
        (f"AG {p}", f"G {p}"),
        (f"AG ({p} -> AF {q})", f"G ({p} -> F {q})"),
        (f"AG AF {p}", f"G F {p}"),
        (f"A[{p} U {q}]", f"{p} U {q}"),
        (f"A[{p} R {q}]", f"{p} R {q}"),
        (f"AG ({p} -> AX {q})", f"G (Y {p} -> {q})"),
        (f"ABG 1..2 {p}", f"G [1, 2] {p}"),
    ]
    actual = check_model(parse_smv(rm.generate_model(rng) + "".join(f"SPEC {a}\nLTLSPEC {b}\n" for a, b in pairs)))
    assert [result.verdict for result in actual[: len(pairs)]] == [result.verdict for result in actual[len(pairs) :]]


@pytest.mark.parametrize("seed", range(8))
def test_compassion_equals_ltl_assumption(seed, parse_smv, check_model):
    rng = random.Random(seed)
    text, (p, q) = rm.generate_model(rng), rng.sample(rm.ATOMS, 2)
    formulas = [f"G F {q}", f"F G !({p})", rm.generate_formula(rng, rm.FUTURE, 2)]
    with_compassion = parse_smv(f"{text}COMPASSION ({p}, {q})\n" + "".join(f"LTLSPEC {f}\n" for f in formulas))
    with_assumption = parse_smv(text + "".join(f"LTLSPEC (G F {p} -> G F {q}) -> {f}\n" for f in formulas))
    assert [result.verdict == "unsafe" for result in check_model(with_compassion)] == [
        result.verdict == "unsafe" for result in check_model(with_assumption)
    ]


@pytest.mark.parametrize("seed", range(10))
def test_counterexamples_to_invariants_are_shortest(seed, parse_smv, check_model, lower_thresholds):
    rng = random.Random(seed)
    invariants = [" | ".join(rng.sample(rm.ATOMS, 3)) for _ in range(8)]
    model = parse_smv(rm.generate_model(rng) + "".join(f"INVARSPEC {invariant}\n" for invariant in invariants))
    graph = ReferenceGraph(model)
    reached_by_depth = [graph.initial]
    while reached_by_depth[-1] != graph.reached:
        reached_by_depth.append(reached_by_depth[-1].union(*(graph.edges[state] for state in reached_by_depth[-1])))
    satisfying_sets = [graph.label_states(specification.formula) for specification in model.specifications]
    expected_lengths = [
        next((n for n, reached in enumerate(reached_by_depth, 1) if not reached <= satisfying), 0)
        for satisfying in satisfying_sets
    ]
    lower_thresholds()
    for engine in bdd_engine, explicit_engine:
        actual = check_model(model, engine)
        assert [len(result.trace) if result.verdict == "unsafe" else 0 for result in actual] == expected_lengths
