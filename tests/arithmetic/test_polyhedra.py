"""The polyhedra against z3, on seeded random systems."""

import random

import pytest
import z3

from cpsverify.arithmetic.polyhedra import (
    intersect_formula,
    is_covered,
    make_minimal_polyhedron,
    make_polyhedron,
    project_constraints,
    subtract_union,
)
from cpsverify.model.linear import EQ, LE, LT, make_and, make_integer_constraint, make_or

NAMES = "wxyz"


def draw_constraint(rng):
    weights = {name: rng.randint(-2, 2) for name in rng.sample(NAMES, rng.randint(1, 3))}
    return make_integer_constraint(weights, rng.choice([LE] * 5 + [LT] * 3 + [EQ]), rng.randint(-1, 3))


def draw_constraints(rng, max_count=8):
    return [draw_constraint(rng) for _ in range(rng.randint(1, max_count))]


def encode_sum(terms):
    return z3.Sum([z3.RealVal(0)] + [weight * z3.Real(name) for name, weight in terms])


def encode_constraints(constraints):
    compare = {EQ: lambda a, b: a == b, LE: lambda a, b: a <= b, LT: lambda a, b: a < b}
    return z3.And(
        [compare[constraint.relation](encode_sum(constraint.terms), constraint.bound) for constraint in constraints]
    )


def is_satisfiable(*formulas):
    solver = z3.SimpleSolver()
    solver.add(*formulas)
    return solver.check() == z3.sat


def encode_union(polyhedra):
    return z3.Or([encode_constraints(member.constraints) for member in polyhedra])


@pytest.mark.parametrize("seed", range(80))
def test_queries_agree_with_z3(seed):
    rng = random.Random(seed)
    constraints = draw_constraints(rng, 10)
    region = make_minimal_polyhedron(constraints)
    assert (region is not None) == is_satisfiable(encode_constraints(constraints))
    if region is None:
        return
    assert not is_satisfiable(encode_constraints(constraints) != encode_constraints(region.constraints))
    for query in draw_constraints(rng, 4):
        assert region.implies_constraint(query) == (
            not is_satisfiable(encode_constraints(constraints), z3.Not(encode_constraints([query])))
        )
        point = dict.fromkeys(NAMES, 0) | dict(region.get_point())
        assert all(constraint.is_satisfied_by(point) for constraint in constraints)
        supremum, value = region.get_supremum(query.terms), encode_sum(query.terms)
        if supremum is None:
            assert is_satisfiable(encode_constraints(constraints), value > 10**6)
        else:
            bound = z3.RealVal(str(supremum.value))
            assert not is_satisfiable(encode_constraints(constraints), value > bound)
            assert is_satisfiable(encode_constraints(constraints), value > bound - z3.RealVal("1/1000000"))
            assert is_satisfiable(encode_constraints(constraints), value == bound) == supremum.attained


@pytest.mark.parametrize("seed", range(40))
def test_projection_agrees_with_z3(seed):
    rng = random.Random(seed)
    constraints, eliminated = draw_constraints(rng), rng.sample(NAMES, 2)
    region = project_constraints(constraints, eliminated)
    expected = z3.Tactic("qe")(
        z3.Exists([z3.Real(name) for name in eliminated], encode_constraints(constraints))
    ).as_expr()
    assert not is_satisfiable(expected != encode_union([region] if region else []))


@pytest.mark.parametrize("seed", range(40))
def test_unions_agree_with_z3(seed):
    rng = random.Random(seed)
    region = make_polyhedron(draw_constraints(rng, 3)) or make_polyhedron([])
    others = [draw_constraints(rng, 2) for _ in range(4)]
    others_union = z3.Or([encode_constraints(constraints) for constraints in others])
    difference = z3.And(encode_constraints(region.constraints), z3.Not(others_union))
    assert not is_satisfiable(difference != encode_union(subtract_union(region, others)))
    assert is_covered(region, others) == (not is_satisfiable(difference))
    clauses = make_and(make_or(constraints) for constraints in others)
    expected = z3.And(
        encode_constraints(region.constraints),
        *[z3.Or([encode_constraints([constraint]) for constraint in constraints]) for constraints in others],
    )
    assert not is_satisfiable(expected != encode_union(intersect_formula(region, clauses)))
