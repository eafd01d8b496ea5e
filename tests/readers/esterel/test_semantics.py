"""Compares the compiler with an interpreter of the constructive semantics, on random programs."""

from collections import Counter

import pytest

from cpsverify.model.terms import TermEvaluator, and_, encode_at_most_one, or_
from cpsverify.readers.esterel import read_esterel
from tests.readers.esterel.interpreter import InvalidReactionError, compute_reaction, to_kernel
from tests.readers.esterel.random_programs import EVENTS, OUTPUTS, format_modules, generate_random_statement


def compare_with_interpreter(statement, program, max_states=25):
    """Assert that both agree, in a breadth-first product search. Return whether any reaction was invalid."""
    hazard = or_(*[hazard.condition for hazard in program.error_conditions])
    exclusive = and_(*map(encode_at_most_one, program.exclusions))
    output_terms = {name: program.signals[name].term for name in OUTPUTS}
    evaluate = TermEvaluator([*program.updates.values(), *output_terms.values(), hazard, exclusive, program.terminated])
    product_states = [((to_kernel(statement), frozenset()), (False,) * len(program.state))]
    has_invalid_reaction = False
    for index, (state, registers) in enumerate(product_states):
        for event in EVENTS if index < max_states else ():
            input_values = {variable: event[variable.value] for variable in program.inputs}
            values = evaluate({**dict(zip(program.state, registers, strict=True)), **input_values})
            assert values[exclusive]
            try:
                outputs, terminated, next_state = compute_reaction(state, event, OUTPUTS)
            except InvalidReactionError:
                assert values[hazard]
                has_invalid_reaction = True
                continue
            assert not values[hazard]
            assert {name: values[term] for name, term in output_terms.items()} == outputs
            assert values[program.terminated] == terminated
            product_state = next_state, tuple(values[program.updates[variable]] for variable in program.state)
            if not terminated and product_state not in product_states:
                product_states.append(product_state)
    return has_invalid_reaction


@pytest.mark.parametrize("size", [4, 8, 14, 24])
def test_random_programs_match_the_interpreter(write_file, size):
    outcome_counts = Counter()
    for seed in range(1000 * size, 1000 * size + 2000 // size):
        statement = generate_random_statement(seed, size)
        program = read_esterel(write_file(format_modules(statement)))
        try:
            outcome_counts[bool(program.error_conditions), compare_with_interpreter(statement, program)] += 1
        except AssertionError as error:
            error.add_note(format_modules(statement))
            raise
    assert min(outcome_counts[False, False], outcome_counts[True, False], outcome_counts[True, True]) >= 5


def test_each_incarnation_of_a_signal_has_its_own_status(write_file):
    """Nested loops all restart in one instant, so three incarnations of S and two of R coexist."""
    status_test = (
        "present",
        "S",
        ("present", "R", ("emit", "X"), ("emit", "Y")),
        ("present", "R", ("emit", "Z"), ("nothing",)),
    )

    def make_loop_level(signal, trap, body):
        emit_and_exit = ("seq", ("pause",), ("seq", ("emit", signal), ("exit", trap)))
        return ("loop", ("signal", signal, ("trap", trap, ("par", emit_and_exit, body), ("nothing",))))

    statement = make_loop_level("S", "T", make_loop_level("R", "U", ("loop", ("seq", status_test, ("pause",)))))
    assert not compare_with_interpreter(statement, read_esterel(write_file(format_modules(statement))))
    _, _, state = compute_reaction((to_kernel(statement), frozenset()), EVENTS[0], OUTPUTS)
    assert compute_reaction(state, EVENTS[0], OUTPUTS)[0] == {"X": True, "Y": True, "Z": False}
