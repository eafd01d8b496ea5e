"""Reusable proofs of `keeps_running`, with and without a horizon."""

import pytest

from cpsverify.kernel.errors import CertificateError
from cpsverify.readers.yaml_model import parse_model
from tests.parametric.helpers import InProcessMonitor

MODEL = """
name: test
parameters: {{p: {{default: 1, live: true, range: [-10, 10]}}}}
automata:
  a: {{variables: [x], clocks: [t], start: m, initially: x == 0, modes: {{{modes}}}, jumps: [{jumps}]}}
properties: {{positive: {{always: a.t >= 0}}}}
"""
UNCONSTRAINED_MODE = "n: {flow: x' == 0}"

# The modes, the jumps, values of p at which time diverges, and values at which it does not.
CASES = {
    "a guard beyond the bound": (
        "m: {flow: x' == 1, invariant: x <= 2}, " + UNCONSTRAINED_MODE,
        "{from: m, to: n, when: x >= p}",
        [1, 2],
        [2.5, 3],
    ),
    "a strict bound": (
        "m: {flow: x' == 1, invariant: x < 2}, " + UNCONSTRAINED_MODE,
        "{from: m, to: n, when: x >= p}",
        [1, 1.5],
        [2, 3],
    ),
    "a rate that can be zero": ("m: {flow: p <= x' <= 11, invariant: x <= 2}", "", [-1, 0], [0.5, 1]),
    "an empty flow": ("m: {flow: p <= x' <= 1}", "", [0, 1], [1.5, 2]),
    "an empty set": ("m: {flow: x' == 0}", "{from: m, to: m, set: {x: [p, 1]}}", [0, 1], [1.5, 2]),
    "an initial state outside the invariant": ("m: {flow: x' == 0, invariant: x >= p}", "", [-1, 0], [1, 2]),
    "a zero-time loop": (
        "m: {flow: x' == 0, invariant: t <= p}",
        "{from: m, to: m, when: t >= p, set: {t: 0}}",
        [1, 2],
        [0],
    ),
    "a self-loop at the invariant bound": (
        "m: {flow: x' == p, invariant: x <= 1}",
        "{from: m, to: m}",
        [-1, 0],
        [1, 2],
    ),
    "an urgent mode": (
        "m: {flow: x' == 0, urgent: true}, " + UNCONSTRAINED_MODE,
        "{from: m, to: n, when: x <= p}",
        [1, 0],
        [-1, -2],
    ),
    "a self-loop that does not help, and a rate that does": (
        "m: {flow: p <= x' <= 11, invariant: x <= 2}",
        "{from: m, to: m, set: {t: 0}}",
        [-1, 0],
        [0.5, 1],
    ),
    "a violated target invariant": (
        "m: {flow: x' == 1, invariant: x <= 1}, n: {flow: x' == 0, invariant: x <= p}",
        "{from: m, to: n}",
        [2, 1],
        [0.5],
    ),
}


@pytest.mark.parametrize("horizon", ["", "horizon: 50"])
@pytest.mark.parametrize("name", CASES)
def test_safe_exactly_where_time_diverges(name, horizon):
    modes, jumps, divergent_values, blocking_values = CASES[name]
    monitor = InProcessMonitor(parse_model(MODEL.format(modes=modes, jumps=jumps) + horizon))
    assert monitor.get_reason({"p": divergent_values[0]}) == "safe"
    assert [monitor.decide_from_cache({"p": p}).reason for p in divergent_values] == ["safe"] * len(divergent_values)
    for p in blocking_values:
        assert monitor.get_reason({"p": p}) == "blocked"


def test_a_bound_past_the_horizon_blocks_nothing():
    monitor = InProcessMonitor(
        parse_model(MODEL.format(modes="m: {flow: x' == 1, invariant: x <= p}", jumps="") + "horizon: 5")
    )
    assert [monitor.get_reason({"p": p}) for p in (6, 5, 4.999)] == ["safe", "safe", "blocked"]


def test_a_strict_bound_with_a_guard_on_a_shared_variable():
    model = MODEL.format(
        modes="m: {flow: x' == 1, invariant: x < 2}, " + UNCONSTRAINED_MODE, jumps="{from: m, to: n, when: s == 0}"
    )
    monitor = InProcessMonitor(parse_model(model + "horizon: 5\nvariables: [s]\ninitially: s == p"))
    assert [monitor.get_reason({"p": p}) for p in (0, 1)] == ["safe", "blocked"]


VALVE = parse_model("""
    horizon: 10
    parameters: {p: {default: 1, live: true, range: [0, 9]}}
    automata:
      burner: {clocks: [t], start: lit, modes: {lit: {invariant: t <= 4}, out: {}},
               jumps: [{from: lit, to: out, when: valve.closed}]}
      valve: {clocks: [t], start: open, modes: {open: {}, closed: {}}, jumps: [{from: open, to: closed, when: t >= p}]}
    properties: {positive: {always: burner.t >= 0}}
""")


def test_an_exit_that_another_automaton_must_enable_first():
    monitor = InProcessMonitor(VALVE)
    assert monitor.get_reason({"p": 1}) == monitor.decide_from_cache({"p": 4}).reason == "safe"
    assert monitor.get_reason({"p": 4.001}) == "blocked"


def test_corrupted_escapes_are_rejected():
    monitor = InProcessMonitor(VALVE)
    monitor.decide_with_prover({"p": 1})
    (certificate,) = (
        proof.certificate for proof in monitor.cache if getattr(proof.certificate.argument, "escapes", ())
    )
    argument, (escape,) = certificate.argument, certificate.argument.escapes
    for escapes in [(), (escape._replace(paths=(escape.paths[0][:-1],)),), (escape._replace(modes=((0, 1), (1, 1))),)]:
        with pytest.raises(CertificateError):
            monitor.cache.check_certificate(certificate._replace(argument=argument._replace(escapes=escapes)))


def test_zeno_run_is_not_safe():
    modes, jumps = (
        "m: {flow: x' == 0, invariant: t <= p + x}",
        "{from: m, to: m, set: {t: 0, x: (x - p) / 2}}",
    )
    assert InProcessMonitor(parse_model(MODEL.format(modes=modes, jumps=jumps))).get_reason({"p": 1}) != "safe"


def test_optional_zero_time_cycle_without_horizon_is_safe():
    modes = "m: {flow: x' == 0}, n: {flow: x' == 1, invariant: x <= p}"
    jumps = "{from: m, to: n}, {from: n, to: m}, {from: m, to: m}"
    monitor = InProcessMonitor(parse_model(MODEL.format(modes=modes, jumps=jumps).replace("a.t >= 0", "a.x <= 3")))
    assert monitor.get_reason({"p": 1}) == monitor.decide_from_cache({"p": 3}).reason == "safe"
    assert monitor.get_reason({"p": 3.001}) == "unsafe"


def test_pairs_synchronized_by_indexed_events_share_proofs():
    monitor = InProcessMonitor(
        parse_model("""
        name: pairs
        parameters:
          n: {default: 2, type: int, live: true}
          lag: {size: n, default: 1, live: true, range: [0, 9]}
        automata:
          sensor:
            {each: i in 1..n, clocks: [t], start: m, modes: {m: {invariant: "t <= lag[i]"}, done: {}},
             jumps: [{from: m, to: done, event: "stop[i]"}]}
          motor:
            {each: i in 1..n, variables: [x], start: on, initially: x == 0,
             modes: {on: {flow: x' == 2}, off: {flow: x' == 0}},
             jumps: [{from: on, to: off, event: "stop[i]"}]}
        properties: {short: {each: i in 1..n, always: "motor[i].x <= 10"}}
        """)
    )
    assert monitor.decide_with_prover({"n": 2, "lag": [1, 6]}).failed == ("short[2]",)
    assert monitor.decide_from_cache({"n": 500, "lag": [5] * 499 + [5.5]}).failed == ("short[500]",)
