"""A controller that runs many times within the horizon has a proof that does not depend on how many."""

from cpsverify.readers.yaml_model import parse_model
from tests.parametric.helpers import InProcessMonitor

DOSING = parse_model("""
    horizon: 30
    parameters:
      level:  {default: 50, live: true, range: [0, 100]}
      inflow: {default: 2, live: true, range: [0, 6]}
      outflow: {default: 3, live: true, range: [0.5, 8]}
      period: {default: 0.5, live: true, range: [0.1, 3]}
      pump:   {default: off, live: true, choices: [off, on]}
    automata:
      tank:
        variables: [h]
        start: pump
        initially: level - 0.5 <= h <= level + 0.5
        modes:
          off: {flow: 0 <= h' <= inflow}
          on:  {flow: -outflow <= h' <= inflow - outflow}
        jumps:
          - {from: [off, on], to: on, event: start}
          - {from: [off, on], to: off, event: stop}
      plc:
        clocks: [t]
        start: scan
        modes:
          scan: {invariant: t <= period}
        jumps:
          - {from: scan, to: scan, event: start, when: t >= period and tank.h >= 70, set: {t: 0}}
          - {from: scan, to: scan, event: stop, when: t >= period and tank.h <= 30, set: {t: 0}}
          - {from: scan, to: scan, when: t >= period and 30 < tank.h < 70, set: {t: 0}}
    properties:
      overflow: {always: tank.h <= 80}
      dry: {always: tank.h >= 20}
""")
HEARTBEAT = parse_model("""
    horizon: 20
    parameters:
      gap: {default: 6, live: true, range: [0.5, 20]}
      speed: {default: 1, live: true, range: [0, 2.5]}
      beat: {default: 0.2, live: true, range: [0.05, 1]}
      brake: {default: 0.6, live: true, range: [0.2, 2]}
    automata:
      agv:
        variables: [d]
        clocks: [t]
        start: drive
        initially: d == gap
        modes:
          drive: {flow: -speed <= d' <= 0}
          braking: {flow: -speed / 2 <= d' <= 0, invariant: t <= brake}
          halt: {flow: d' == 0}
        jumps:
          - {from: drive, to: braking, receive: stop, set: {t: 0}}
          - {from: braking, to: halt}
      radio:
        variables: [lost]
        clocks: [t]
        start: run
        initially: lost == 0
        modes:
          run: {flow: lost' == 0, invariant: t <= beat}
        jumps:
          - {from: run, to: run, when: t >= beat and agv.d > 3, set: {t: 0, lost: 0}}
          - {from: run, to: run, when: t >= beat and lost <= 1, set: {t: 0, lost: lost + 1}}
          - {from: run, to: run, send: stop, when: t >= beat and agv.d <= 3, set: {t: 0, lost: 0}}
    properties:
      clear: {always: agv.d >= 0.3}
""")
SILOS = parse_model("""
    horizon: 60
    parameters:
      n: {default: 12, type: int, range: [1, 500]}
      level: {size: n, default: 50, live: true, range: [25, 72]}
      feed: {size: n, default: 1, live: true, range: [0.2, 2.5]}
      scan: {default: 0.5, live: true, range: [0.1, 1.5]}
      lag: {default: 1, live: true, range: [0, 2]}
    automata:
      silo:
        each: i in 1..n
        variables: [h]
        clocks: [t]
        start: filling
        initially: level[i] - 0.5 <= h <= level[i] + 0.5
        modes:
          filling: {flow: "0 <= h' <= feed[i]"}
          closing: {flow: "0 <= h' <= feed[i]", invariant: t <= lag}
          closed: {flow: -1 <= h' <= 0}
        jumps:
          - {from: filling, to: closing, receive: "shut[i]", set: {t: 0}}
          - {from: closing, to: closed}
          - {from: closed, to: filling, receive: "open[i]"}
      plc:
        each: i in 1..n
        variables: [m]
        clocks: [t]
        start: wait
        initially: m == 0
        modes:
          wait: {flow: m' == 0, invariant: t <= scan}
          decide: {flow: m' == 0, urgent: true}
        jumps:
          - {from: wait, to: decide, when: t >= 0.8 * scan, set: {t: 0, m: ["silo[i].h - 0.5", "silo[i].h + 0.5"]}}
          - {from: decide, to: wait, send: "shut[i]", when: m >= 70}
          - {from: decide, to: wait, send: "open[i]", when: m <= 40}
          - {from: decide, to: wait, when: 40 < m < 70}
    properties:
      overflow: {each: i in 1..n, always: "silo[i].h <= 80"}
""")


def test_one_proof_covers_every_short_period():
    monitor, params = InProcessMonitor(DOSING), {"level": 50, "inflow": 2, "outflow": 4, "period": 0.5, "pump": "off"}
    assert monitor.decide_with_prover(params, work=2000).reason == "safe"
    assert [monitor.decide_from_cache(params | {"period": period}).reason for period in (0.1, 2.5)] == ["safe"] * 2
    # The level can fall by 4 * 2.501 from just above 30.
    assert monitor.decide_from_cache(params | {"period": 2.501, "level": 30.6, "pump": "on"}) is None


def test_a_counter_of_lost_messages_is_not_counted_down_forever():
    monitor, params = InProcessMonitor(HEARTBEAT), {"gap": 5, "speed": 1, "beat": 0.1, "brake": 0.6}
    assert monitor.decide_with_prover(params, work=2000).reason == "safe"
    # From 3 m, it drives for three beats and brakes for 0.3 m, and 0.3 m must be left.
    assert [monitor.decide_from_cache(params | {"beat": beat}).reason for beat in (0.05, 0.799)] == ["safe"] * 2
    assert monitor.get_reason(params | {"beat": 0.801, "gap": 3.5}) == "unsafe"


def test_a_controller_for_each_instance_with_a_noisy_reading():
    monitor, params = InProcessMonitor(SILOS), {"level": [50] * 12, "feed": [1] * 12, "scan": 0.4, "lag": 0.8}
    assert monitor.decide_with_prover(params, work=4000).reason == "safe"
    assert monitor.decide_from_cache(params | {"feed": [2.5] * 12, "scan": 0.1, "lag": 2}).reason == "safe"
