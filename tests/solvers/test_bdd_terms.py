import random
from itertools import product

import pytest

from cpsverify.model.terms import Op, Sort, TermEvaluator, and_, const, ite, make_operation, not_, var
from cpsverify.solvers.bdd.encoding import BddEncoding
from cpsverify.util.budget import Budget

X, Y, Z, B = var("x", Sort.INT), var("y", Sort.INT), var("z", Sort.INT), var("b")
DOMAINS = {X: range(-3, 4), Y: range(2, 7), Z: (-5, 0, 9)}


def generate_integer_term(rng, depth):
    if not depth:
        return rng.choice([X, Y, Z, const(rng.randint(-4, 8))])
    left, right = generate_integer_term(rng, depth - 1), generate_integer_term(rng, rng.randrange(depth))
    op = rng.choice([Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.MOD, Op.ITE, Op.TO_INT])
    if op is Op.TO_INT:
        return make_operation(
            op, make_operation(Op.DIVIDE, make_operation(Op.TO_REAL, left), make_operation(Op.TO_REAL, right))
        )
    return ite(generate_condition(rng, depth - 1), left, right) if op is Op.ITE else make_operation(op, left, right)


def generate_condition(rng, depth):
    comparison = make_operation(
        rng.choice([Op.EQ, Op.LT, Op.LE]),
        generate_integer_term(rng, depth),
        generate_integer_term(rng, rng.randint(0, depth)),
    )
    return rng.choice([comparison, comparison, not_(comparison), and_(B, comparison)])


@pytest.mark.parametrize("order", [[[X], [B], [Y], [Z]], [[B], [X, Y, Z]]])
def test_bdd_encoding_agrees_with_evaluation(order):
    rng = random.Random(1)
    encoding = BddEncoding(order, {X}, DOMAINS, Budget())
    points = [dict(zip([X, Y, Z, B], p, strict=True)) for p in product(*DOMAINS.values(), (False, True))]
    minterms = [encoding.encode_values(point) for point in points]
    for _ in range(150):
        term = generate_condition(rng, rng.randint(0, 3))
        bdd, evaluate = encoding.to_bdd(term), TermEvaluator([term])
        assert [(bdd & minterm).satisfiable() for minterm in minterms] == [evaluate(p)[term] for p in points]
