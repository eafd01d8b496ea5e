"""One proof covers what a proof for each vertex, order of rates or location would."""

import json
from random import Random

from cpsverify.arithmetic.polynomial import make_parametric_constraint, make_symbol
from cpsverify.kernel.parametric.farkas import ConditionCollector
from cpsverify.kernel.parametric.obligations import ObligationVerdict
from cpsverify.kernel.parametric.projection import check_projection
from cpsverify.lowering.symbolic.operators import Operator
from cpsverify.lowering.symbolic.query import ParameterValues
from cpsverify.lowering.symbolic.symbols import Point, Symbol, SymbolTable
from cpsverify.model.linear import LE, LT
from cpsverify.parametric.search.farkas_search import SimplexFarkasOracle, find_farkas_multipliers
from cpsverify.parametric.search.range_implication import RangeImplicationChecker
from cpsverify.readers.yaml_model import parse_model
from cpsverify.util.budget import Budget
from tests.parametric.helpers import InProcessMonitor

PHASES = range(5)
ONE_AUTOMATON = """
    horizon: 3
    parameters: {{p: {{default: 1, live: true, range: [0, 9]}}}}
    automata: {{a: {{clocks: [t], start: m, modes: {modes}, jumps: {jumps}}}}}
    properties: {{positive: {{always: a.t >= 0}}}}
"""


def test_one_proof_bounds_a_direction_for_every_order_of_the_rates():
    rate = {"default": 1, "live": True, "range": [-5, 5]}
    flows = [f"u{k} - 1 <= x' <= u{k} and v{k} - 1 <= y' <= v{k}" for k in PHASES]
    automaton = {
        "variables": ["x", "y"],
        "start": "m0",
        "initially": "x == 0 and y == 0",
        "modes": {f"m{k}": {"flow": flows[k], "invariant": f"time <= {k + 1}"} for k in PHASES},
        "jumps": [{"from": f"m{k - 1}", "to": f"m{k}", "when": f"time >= {k}"} for k in PHASES[1:]],
    }
    model = {"horizon": len(PHASES), "parameters": {f"{name}{k}": rate for name in "uv" for k in PHASES}}
    model |= {"automata": {"a": automaton}, "properties": {"side": {"always": "2 * x - y <= 12"}}}
    monitor, random, reasons = InProcessMonitor(parse_model(json.dumps(model))), Random(0), set()
    for _ in range(200):
        params = {name: random.randint(-10, 10) / 2 for name in model["parameters"]}
        peak = max(sum(2 * params[f"u{k}"] - params[f"v{k}"] + 1 for k in PHASES[: end + 1]) for end in PHASES)
        reasons.add(reason := monitor.get_reason(params))
        assert reason == ("safe" if peak <= 12 else "unsafe"), params
    verdicts = [proof.verdict for proof in monitor.cache.proof_indexes[-1]]
    assert verdicts.count(ObligationVerdict.HOLDS) == 1 and len(verdicts) <= 2 * len(PHASES) and len(reasons) == 2


def test_a_strict_invariant_that_outlasts_the_horizon():
    monitor = InProcessMonitor(parse_model(ONE_AUTOMATON.format(modes="{m: {invariant: t < p}}", jumps="[]")))
    assert [monitor.get_reason({"p": p}) for p in (5, 1)] == ["safe", "blocked"]
    assert [monitor.decide_from_cache({"p": p}).reason for p in (3.001, 9, 3, 0.5)] == ["safe"] * 2 + ["blocked"] * 2


def test_a_timelock_that_only_some_of_the_suspected_states_have():
    """A run that jumps to `n` by time 1 has to stop there, unless p > 2."""
    modes, jumps = "{m: {}, n: {invariant: t < p}}", "[{from: m, to: n, when: time >= 1, set: {t: 0}}]"
    monitor = InProcessMonitor(parse_model(ONE_AUTOMATON.format(modes=modes, jumps=jumps)))
    assert [monitor.get_reason({"p": p}) for p in (1.5, 2, 2.01)] == ["blocked", "blocked", "safe"]


def test_a_violation_of_one_instance_counts_only_before_another_blocks():
    monitor = InProcessMonitor(
        parse_model("""
            horizon: 9
            parameters: {stop: {default: 1, live: true, size: 2, range: [0, 20]}}
            automata: {a: {each: i in 1..2, clocks: [t], modes: {m: {invariant: "t <= stop[i]"}}}}
            properties: {early: {never: "a[1].t > 3"}}
        """)
    )
    reasons = [monitor.get_reason({"stop": stop}) for stop in ([10, 10], [10, 2], [10, 4], [10, 3])]
    assert reasons == ["unsafe", "blocked", "unsafe", "blocked"]


def test_projected_conditions_imply_feasibility():
    random, symbols, covered_count = Random(0), SymbolTable(), 0
    for name in "pq":
        symbols.declare_symbol(name, Symbol(Operator.INPUT, (), -9, 9, source=name))
    values = [-2, -1, 0, 1, 1, 2, make_symbol("p"), -make_symbol("q"), make_symbol("p") + 1]

    def sample_point():
        point = Point(symbols, ParameterValues({}, {name: random.randint(-2, 2) for name in "pq"}), ())
        return point, SimplexFarkasOracle(RangeImplicationChecker(symbols), point, Budget())

    for _ in range(150):
        system = [
            make_parametric_constraint(
                {name: random.choice(values) for name in random.sample("xyz", 2)},
                random.choice([LE, LE, LT]),
                random.choice(values),
            )
            for _ in range(6)
        ]
        collector = ConditionCollector(sample_point()[1])
        for point, oracle in [sample_point() for _ in range(8)] if check_projection(system, collector) else ():
            if all(map(point.satisfies_condition, collector.conditions)):
                covered_count += 1
                assert find_farkas_multipliers(list(map(oracle.evaluate_constraint, system))) is None, system
    assert covered_count > 100
