"""Lowered formulas and broadcasts agree pointwise with a direct evaluation of their source."""

import operator
import random
from fractions import Fraction
from itertools import product

import pytest

from cpsverify.lowering.network import instantiate_template
from cpsverify.model.linear import is_satisfied
from cpsverify.readers.yaml_model import parse_model

COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}
CONNECTIVES = {
    "and": operator.and_,
    "or": operator.or_,
    "=>": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
}


def generate_numeric_expression(rng, depth):
    """Return a random expression's text, and its value as a function of x and y."""
    factor = rng.choice([-2, -1, 1, 2, 3])
    if not depth:
        return rng.choice([("x", lambda x, y: x), ("y", lambda x, y: y), (f"({factor})", lambda x, y: factor)])
    (left_text, evaluate_left), (right_text, evaluate_right) = (
        generate_numeric_expression(rng, depth - 1),
        generate_numeric_expression(rng, rng.randrange(depth)),
    )
    return rng.choice(
        [
            (f"({left_text} - {right_text})", lambda *point: evaluate_left(*point) - evaluate_right(*point)),
            (
                f"({factor} * {left_text} + {right_text})",
                lambda *point: factor * evaluate_left(*point) + evaluate_right(*point),
            ),
            (f"({left_text} / {factor})", lambda *point: Fraction(evaluate_left(*point)) / factor),
            (f"abs({left_text})", lambda *point: abs(evaluate_left(*point))),
            (f"min({left_text}, {right_text})", lambda *point: min(evaluate_left(*point), evaluate_right(*point))),
            (
                f"max({left_text}, {right_text}, {factor})",
                lambda *point: max(evaluate_left(*point), evaluate_right(*point), factor),
            ),
        ]
    )


def generate_condition(rng, depth):
    if not depth:
        (left_text, evaluate_left), (right_text, evaluate_right), (third_text, evaluate_third) = (
            generate_numeric_expression(rng, rng.randrange(3)) for _ in range(3)
        )
        (first_symbol, first_compare), (second_symbol, second_compare) = rng.choices(list(COMPARISONS.items()), k=2)
        if rng.random() < 0.7:
            return f"{left_text} {first_symbol} {right_text}", lambda *point: first_compare(
                evaluate_left(*point), evaluate_right(*point)
            )
        return (
            f"{left_text} {first_symbol} {right_text} {second_symbol} {third_text}",
            lambda *point: (
                first_compare(evaluate_left(*point), evaluate_right(*point))
                and second_compare(evaluate_right(*point), evaluate_third(*point))
            ),
        )
    (left_text, evaluate_left), (right_text, evaluate_right) = (
        generate_condition(rng, depth - 1),
        generate_condition(rng, rng.randrange(depth)),
    )
    connective, combine = rng.choice(list(CONNECTIVES.items()))
    return f"(not ({left_text})) {connective} ({right_text})", lambda *point: combine(
        not evaluate_left(*point), evaluate_right(*point)
    )


@pytest.mark.parametrize("seed", range(100))
def test_lowered_formula_matches_direct_evaluation(seed):
    text, evaluate_directly = generate_condition(random.Random(seed), seed % 3)
    model = f'variables: [x, y]\nautomata: {{p: {{modes: {{m: }}}}}}\nproperties: {{f: {{always: "{text}"}}}}'
    (lowered_property,) = instantiate_template(parse_model(model)).properties
    for x, y in product(range(-3, 4), repeat=2):
        assert is_satisfied(lowered_property.bad, (0,), {"x": x, "y": y}) != evaluate_directly(x, y), (text, x, y)


RECEIVER_MODEL = """
variables: [v]
automata:
  s: {{modes: {{m: }}, jumps: [{{from: m, to: m, send: go, set: {{v: [-9, 9]}}}}]}}
  r:
    variables: [x, y]
    start: a
    modes: {{a: , b: {{invariant: {factor} * x + y {sum_op} v and x {x_op} {bound}}}}}
    jumps: [{{from: a, to: b, receive: go, when: y != 0, set: {{x: [y - 1, v]}}}}]
"""


@pytest.mark.parametrize("seed", range(20))
def test_a_receiver_idles_exactly_when_it_cannot_receive(seed):
    rng = random.Random(seed)
    sum_op, x_op = rng.choices(["<", "<=", "==", ">=", ">"], k=2)
    factor, bound = rng.choice([-2, -1, 1, 2]), rng.randint(-2, 2)
    receiver = instantiate_template(
        parse_model(RECEIVER_MODEL.format(factor=factor, bound=bound, sum_op=sum_op, x_op=x_op))
    ).automata[1]
    idle_guards = [jump.guard for jump in receiver.outgoing_jumps[0] if jump.idle]
    for y, old_value, new_value in product(range(-2, 3), repeat=3):
        # Every interval bound is a multiple of 1/2, so sampling at multiples of 1/4 hits every nonempty interval.
        candidates = [Fraction(quarters, 4) for quarters in range(4 * (y - 1), 4 * old_value + 1)]
        can_receive = y != 0 and any(
            COMPARISONS[sum_op](factor * x + y, new_value) and COMPARISONS[x_op](x, bound) for x in candidates
        )
        values = {"r.x": 0, "r.y": y, "v": old_value, "v'": new_value}
        assert any(is_satisfied(guard, (0, 0), values) for guard in idle_guards) != can_receive
