import json
import random
import re

import pytest

from cpsverify.engines.finite.bdd.bdd_engine import is_valid
from cpsverify.engines.finite.temporal.buchi import build_buchi_automaton
from cpsverify.kernel.offline.lasso import evaluate_ltl_on_lasso
from cpsverify.model.temporal import get_atoms
from cpsverify.model.terms import TermEvaluator, var
from cpsverify.readers.temporal_formulas import read_ltl
from cpsverify.report.hoa import format_hoa
from cpsverify.util.budget import Budget
from cpsverify.util.graphs import find_sccs
from tests.engines.finite import random_models as rm
from tests.paths import read_corpus_rows


def evaluate_on_lasso(formula, word, loop):
    """Each letter is the set of the propositions that hold."""
    evaluate = TermEvaluator(get_atoms(formula))
    instants = [evaluate({var(name): name in letter for name in "pqr"}) for letter in word]
    return evaluate_ltl_on_lasso(formula, instants, loop)


def is_accepted_by_hoa(text, word, loop):
    names = re.findall(r'"(\w+)"', re.search(r"^AP:.*", text, re.M)[0])
    blocks = re.findall(r"^State: (\d+)( \{0\})?\n((?:\[.*\n)*)", text, re.M)
    edges = {int(state): re.findall(r"\[(.*)\] (\d+)", lines) for state, _, lines in blocks}
    accepting = {int(state) for state, mark, _ in blocks if mark}

    def evaluate_literal(literal, letter):
        return literal == "t" or (names[int(literal.lstrip("!"))] in letter) != literal.startswith("!")

    def get_successors(node):
        state, index = node
        return [
            (int(target), index + 1 if index + 1 < len(word) else loop)
            for label, target in edges[state]
            if any(
                all(evaluate_literal(literal, word[index]) for literal in cube.split("&"))
                for cube in label.split(" | ")
            )
        ]

    cycles = (
        group for group in find_sccs([(0, 0)], get_successors) if group[1:] or group[0] in get_successors(group[0])
    )
    return any(state in accepting for group in cycles for state, _ in group)


@pytest.mark.parametrize(
    ("text", "word", "loop", "expected"),
    [
        ("G F p", ["p", ""], 1, False),
        ("G F p", ["p", ""], 0, True),
        ("p U q", ["p"], 0, False),
        ("p W q", ["p"], 0, True),
        ("p R q", ["q", "pq", ""], 2, True),
        ("p R q", ["q", "p"], 1, False),
        ("X X p", ["p", ""], 0, True),
        ("Y TRUE", [""], 0, False),
        ("Z FALSE", [""], 0, True),
        ("F Y Y Y p", ["p", ""], 0, True),
        ("F G O p", ["", "p"], 0, True),
        ("G F H !p", ["", "p"], 0, False),
        ("X X (p S q)", ["q", "p", "p"], 2, True),
        ("X X (p T q)", ["", "pq", "q"], 2, True),
        ("X (p T q)", ["", "q"], 1, False),
    ],
)
def test_ltl_evaluation_on_lassos(text, word, loop, expected):
    assert evaluate_on_lasso(read_ltl(text), word, loop) is expected


@pytest.mark.parametrize("seed", range(10))
def test_automaton_accepts_exactly_the_satisfying_lassos(seed):
    rng = random.Random(seed)
    for _ in range(20):
        text = rm.generate_formula(rng, [*rm.FUTURE, *rm.PAST, "({} W {})"], rng.randint(1, 4), ["p", "q", "r", "!p"])
        formula = read_ltl(text)
        hoa = format_hoa(build_buchi_automaton(formula, Budget()), text)
        for _ in range(12):
            word = [rng.sample("pqr", rng.randint(0, 3)) for _ in range(rng.randint(1, 5))]
            loop = rng.randrange(len(word))
            assert is_accepted_by_hoa(hoa, word, loop) == evaluate_on_lasso(formula, word, loop), (text, word, loop)


@pytest.mark.corpus
@pytest.mark.parametrize("row", read_corpus_rows("ltl.csv"), ids=lambda row: row.get("formula"))
def test_corpus_satisfiability_validity_and_size(row):
    formula = read_ltl(row["formula"])
    automaton, valid = build_buchi_automaton(formula, Budget()), is_valid(formula, Budget())
    assert (bool(automaton.accepting), valid) == (row["satisfiable"] == "true", row["valid"] == "true")
    assert valid or len(automaton.edges) <= 4 * int(row["spot_buchi_states"])


def test_ltl_command_writes_hoa_file(cli, tmp_path):
    process = cli("ltl", "G (p -> F q)", "--json", "-o", tmp_path / "a.hoa")
    assert json.loads(process.stdout) == {"satisfiable": True, "valid": False, "states": 2}
    text = (tmp_path / "a.hoa").read_text()
    assert is_accepted_by_hoa(text, ["p", "q"], 0)
    assert not is_accepted_by_hoa(text, ["q", "p", ""], 2)
