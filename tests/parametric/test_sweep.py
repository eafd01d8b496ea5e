"""The compiled sweep may stall early, but never passes a value at which no proof applies."""

from fractions import Fraction
from random import Random

import pytest

from cpsverify.arithmetic.polynomial import Polynomial, make_symbol
from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.lowering.symbolic.operators import Operator
from cpsverify.lowering.symbolic.query import ParameterValues, ParametricQuery
from cpsverify.lowering.symbolic.symbols import Point, Symbol, SymbolTable
from cpsverify.model.linear import EQ, LE, LT
from cpsverify.parametric.bounds.axis import Axis
from cpsverify.parametric.bounds.factoring import iter_factorizations
from cpsverify.parametric.bounds.programs import LineSweeper, ProgramLibrary
from cpsverify.parametric.bounds.readers import to_rows
from cpsverify.readers.yaml_model import parse_model
from cpsverify.util.budget import Budget, BudgetExceededError
from tests.parametric.helpers import forge_proof
from tests.parametric.test_float_filter import generate_expression, make_point_if_defined

QUERY = ParametricQuery(
    parse_model("""
parameters: {a: {default: 1}, b: {default: 1}, c: {default: 1}}
automata: {p: {variables: [x], start: run, modes: {run: {flow: x' == 0}}}}
properties: {low: {always: p.x <= a + b + c}}
"""),
    "abc",
)
AXIS = Axis("c", None, Fraction(-3), Fraction(3), False)
VALUES = ParameterValues({"a": 0.3, "b": 0.7, "c": 0.0}, {})
SEED_COUNT = 150


def sweep_proofs(proofs, values, direction, start, limit=3.0):
    sweeper = LineSweeper(ProgramLibrary(QUERY), values, AXIS, Budget())
    for proof in proofs:
        sweeper.add_program(proof)
    programs = sweeper.list_programs(proofs)
    return sweeper.find_stalled_row(programs, to_rows([()]), range(1), direction, start, limit)[1]


def declare_inputs():
    symbols = SymbolTable()
    return symbols, *(symbols.declare_symbol(name, Symbol(Operator.INPUT, (), -9, 9, source=name)) for name in "abc")


def test_random_conditions_hold_up_to_the_end_of_the_sweep():
    crossing_count = advance_count = 0
    for seed in range(SEED_COUNT):
        random, symbols = Random(seed), SymbolTable()
        value = generate_expression(random, symbols, 3) + generate_expression(random, symbols, 3)
        values = ParameterValues({name: random.randint(1, 30) / 10 for name in "abc"}, {})
        direction, start = random.choice([-1, 1]), random.randint(-30, 10) / 10
        at_start = AXIS.replace_value(values, direction * start)
        if not isinstance(value, Polynomial) or not (point := make_point_if_defined(symbols, value, at_start)):
            continue
        # The condition is 0 at the start, or has some margin there.
        low = point.real_arithmetic.compute_interval(point.evaluate_polynomial(value))[0]
        margin = random.choice([0, Fraction(1, 100), Fraction(1, 2)])
        condition = SignCondition(random.choice([LE, LT]), random.choice([1, -1]) * (value - low) + margin)
        proof = forge_proof([condition], symbols)
        end = sweep_proofs([proof], values, direction, start)
        if point.satisfies_condition(condition):
            sweeper = LineSweeper(ProgramLibrary(QUERY), values, AXIS, Budget())
            end = max(end, sweeper.follow_proof(proof, (), direction, start, 3.0))

        def holds_at(position, values=values, direction=direction, symbols=symbols, condition=condition):
            probe = AXIS.replace_value(values, direction * position)
            return Point(symbols, probe, ()).satisfies_condition(condition)

        if end > start:
            assert all(map(holds_at, [start, end, *(random.uniform(start, end) for _ in range(6))])), seed
            advance_count += 1
            crossing_count += end < 3 and not holds_at(end + 1e-9)
    assert advance_count > SEED_COUNT / 4 and crossing_count > SEED_COUNT / 20


@pytest.mark.parametrize(
    ("relations", "is_joined"),
    [((LE, LT), True), ((LT, LE), True), ((LT, LT), False), ((LT, LT, EQ), True), ((LT, EQ), False)],
)
def test_proofs_join_only_if_they_cover_their_common_root(relations, is_joined):
    symbols, a, _, c = declare_inputs()
    below = a * a * 3 - c * c * c
    proofs = [
        forge_proof([SignCondition(relation, -2 * below if rank == 1 and relation is not EQ else below)], symbols)
        if relation is not EQ
        else forge_proof([SignCondition(LE, below), SignCondition(LE, -below)], symbols)
        for rank, relation in enumerate(relations)
    ]
    assert sweep_proofs(proofs, VALUES, 1, 0.0) == (3 if is_joined else pytest.approx(0.27 ** (1 / 3), rel=1e-11))


@pytest.mark.parametrize(("offset", "is_joined"), [(1, True), (-5, False)])
def test_a_multiple_of_the_common_function_counts_by_its_factor(offset, is_joined):
    symbols, a, b, c = declare_inputs()
    above = [SignCondition(LE, 7 * c - a), SignCondition(LE, (7 * c - a) * (b * c + offset))]
    above.insert(0, SignCondition(LE, offset * (b * c + offset)))
    proofs = [forge_proof([SignCondition(LT, a - 7 * c)], symbols), forge_proof(above, symbols)]
    assert (sweep_proofs(proofs, VALUES, 1, 0.0) == 3) == is_joined


def test_symbols_of_one_name_and_two_definitions_do_not_join():
    proofs = []
    for sign, offset in ((-1, 0), (1, Fraction(1, 10**13))):
        symbols, a, _, c = declare_inputs()
        alias = symbols.apply_operator(Operator.ALIAS, [7 * c - a - offset], "gap")
        proofs.append(forge_proof([SignCondition(LE, sign * alias)], symbols))
    assert sweep_proofs(proofs, VALUES, 1, 0.0) == pytest.approx(0.3 / 7)


def test_a_factor_times_its_function_is_the_value():
    a, b, c = map(make_symbol, "abc")
    function = a * b - 3 * c + 1
    product = (a - b * b) * function
    expected = [(a - b * b, function), (function, a - b * b), (1, product)]
    assert list(iter_factorizations(product, [a - c, function, a - b * b])) == expected
    assert list(iter_factorizations(a * a * function, [])) == [(a * a, function)]
    assert list(iter_factorizations(product + c, [function])) == [(1, product + c)]


def test_tabulation_resumes_after_its_budget_ran_out():
    symbols, a, b, c = declare_inputs()
    proof, library = forge_proof([SignCondition(LE, a - c), SignCondition(LE, b - c)], symbols), ProgramLibrary(QUERY)
    for _ in range(2):
        with pytest.raises(BudgetExceededError):
            library.add_proof(proof, Budget(work=2))
    assert library.add_proof(proof, Budget(work=2)) == 0
    assert LineSweeper(library, VALUES, AXIS, Budget()).follow_proof(proof, (), 1, 0.0, 3.0) == pytest.approx(0.3)
