"""Fuzz tests: a mutated file is either accepted or rejected by an InputError with a source location."""

import random
import re

import pytest

from cpsverify.analysis.lint.templates import lint_template
from cpsverify.lowering.network import instantiate_template
from cpsverify.model.errors import InputError
from cpsverify.readers.parameters import compute_model_hash, parse_settings, read_params
from cpsverify.readers.yaml_model import parse_model, read_model
from tests.paths import MODELS

MUTATION_TOKENS = [
    *"{}[](),:'\"-+*/^<>=!&|#.?\t\n ",
    *[
        "..",
        "=>",
        "==",
        "!=",
        " and ",
        " or ",
        " not ",
        "true",
        "null",
        "time",
        "0",
        "-1",
        "1e400",
        "0.5",
        "i",
        "n",
    ],
    *[
        "abs(",
        "max(1, ",
        "sqrt(2)",
        "sum(k in 1..2: ",
        "&a ",
        "*a",
        "<<: ",
        "[]",
        "{}",
        "é",
        "\ufeff",
        "each: ",
    ],
]


def mutate_text(text, rng):
    tokens = re.findall(r"\w+|\s+|.", re.sub(r" *#.*", "", text))
    word_indices = [token_index for token_index, token in enumerate(tokens) if token.isidentifier() or token.isdigit()]
    for _ in range(rng.choice([1, 1, 2])):
        index = rng.choice(word_indices) if rng.random() < 0.7 else rng.randrange(len(tokens))
        replacement = tokens[rng.choice(word_indices)] if rng.random() < 0.5 else rng.choice(MUTATION_TOKENS)
        tokens[index] = rng.choice(
            [replacement, replacement, replacement + tokens[index], tokens[index] + replacement, ""]
        )
    return "".join(tokens)


def fuzz_model(path, iteration_count):
    rng, text = random.Random(path.name), path.read_text()
    accepted_count = 0
    for _ in range(iteration_count):
        try:
            list(lint_template(parse_model(mutate_text(text, rng), str(path))))
            accepted_count += 1
        except InputError as error:
            assert error.place.line > 0
            assert error.format_excerpt() or not error.place.text.strip()
    return accepted_count


@pytest.mark.parametrize("name", ["tank", "fischer", "barrier", "infusion", "tank_closed_loop"])
def test_mutated_models_are_accepted_or_raise_input_error(name):
    assert 0 < fuzz_model(MODELS / f"{name}.yaml", 80) < 80


def test_mutated_parameters_are_accepted_or_raise_input_error(tmp_path):
    rng, template = random.Random(1), read_model(MODELS / "trains.yaml")
    accepted_count = 0
    for _ in range(200):
        (tmp_path / "p.json").write_text(mutate_text('{"wind": 1.5, "pos": [2000, 1300, 600], "n": 3}', rng))
        for load_params in (
            lambda: read_params(tmp_path / "p.json"),
            lambda: parse_settings([mutate_text("pos=[3,2,1]", rng)]),
        ):
            try:
                params = load_params()
                compute_model_hash(template.digest, params)
                accepted_count += bool(instantiate_template(template, params))
            except InputError as error:
                assert error.message
    assert 0 < accepted_count < 400
