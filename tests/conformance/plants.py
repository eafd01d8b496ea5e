"""Models with `measured` variables, and simulations of them that share no code with the estimator."""

import math
from itertools import count

from cpsverify.conformance.checker import ConformanceChecker, Mismatch
from cpsverify.online.live_query import build_live_query
from cpsverify.parametric.runtime.request_validation import RequestReader
from cpsverify.protocol.history import History
from cpsverify.readers.yaml_model import parse_model

BELT = """
name: belt
cycle: 0.1
horizon: 5
parameters:
  n:     {default: 1, type: int, live: true, range: [1, 1000]}
  pos:   {size: n, default: 0, live: true}
  speed: {default: 2, live: true, range: [0, 10]}
automata:
  parcel:
    each: i in 1..n
    variables: [x]
    measured: [x]
    initially: abs(x - pos[i]) <= 0.1
    modes:
      moving: {flow: 0.9 * speed <= x' <= 1.1 * speed}
properties:
  on_belt: {each: i in 1..n, always: "parcel[i].x <= 1e7"}
"""

# The mode is not reported, the reading is exact, and one jump assigns the measured variable.
SAWTOOTH = """
parameters:
  level: {default: 0, live: true}
automata:
  tank:
    variables: [x]
    clocks: [t]
    measured: [x]
    start: filling
    initially: x == level
    modes:
      filling: {flow: 1 <= x' <= 2, invariant: x <= 10}
      resting: {flow: x' == 0, invariant: t <= 1}
      draining: {flow: x' == -3, invariant: x >= 4}
    jumps:
      - {from: filling, to: resting, when: x >= 10, set: {t: 0}}
      - {from: resting, to: draining, when: t >= 1}
      - {from: draining, to: filling, when: x <= 4, set: {x: [0, 1]}}
properties:
  low: {always: x <= 10}
"""

ROTOR = """
parameters:
  angle: {default: 0, live: true}
automata:
  rotor:
    variables: [a]
    measured: [a]
    initially: a == angle
    modes: {turning: {flow: a' == 100, invariant: 0 <= a <= 100}}
    jumps:
      - {from: turning, to: turning, when: a >= 100, set: {a: 0}}
properties:
  low: {always: a <= 100}
"""

PENDULUM = """
horizon: 1
parameters:
  angle: {default: 1, live: true}
  speed: {default: 0, live: true}
  mass:  {default: 2, live: true, range: [1, 3]}
automata:
  bob:
    variables: [a, w]
    measured: [a, w]
    initially: [angle - 0.01 <= a <= angle + 0.01, speed - 0.05 <= w <= speed + 0.05]
    modes:
      swinging: {flow: "a' == w and -0.1 <= mass * (w' + 9.81 * sin(a)) + 0.2 * w * abs(w) <= 0.1"}
properties:
  low: {always: a <= 9}
"""

# Each automaton reads the other, a flag switches the flow, and the stove is not measured.
ROOM = """
horizon: 1
parameters:
  air_now:   {default: 20, live: true}
  stove_now: {default: 40, live: true}
  is_lit:    {default: true, live: true}
automata:
  room:
    variables: [air]
    measured: [air]
    initially: air_now - 0.1 <= air <= air_now + 0.1
    modes:
      closed: {flow: air' == 0.1 * (stove.iron - air) - 0.05 * air}
  stove:
    variables: [iron]
    initially: stove_now - 0.2 <= iron <= stove_now + 0.2
    modes:
      burning:
        flow: [is_lit => iron' == 3 + 0.2 * (room.air - iron), not is_lit => iron' == 0.2 * (room.air - iron)]
properties:
  cool: {always: air <= 500}
"""

# The rates are tied, and no constraint bounds one alone.
MIXER = """
parameters:
  first:  {default: 0, live: true}
  second: {default: 0, live: true}
automata:
  mixer:
    variables: [x, y]
    measured: [x, y]
    initially: [first - 0.1 <= x <= first + 0.1, second - 0.1 <= y <= second + 0.1]
    modes:
      running: {flow: 2.8 <= x' + y' <= 3.2 and x' - y' == 1}
properties:
  ordered: {always: y <= x + 1000}
"""

# The valve opens only on the timer's event.
VALVE = """
parameters:
  level: {default: 0, live: true}
  age:   {default: 0, live: true}
  state: {default: shut, live: true, choices: [shut, open]}
automata:
  valve:
    variables: [x]
    measured: [x]
    start: state
    initially: level - 0.1 <= x <= level + 0.1
    modes: {shut: {flow: x' == 0}, open: {flow: x' == 2}}
    jumps:
      - {from: shut, to: open, event: tick}
      - {from: open, to: shut, event: tick}
  timer:
    clocks: [t]
    initially: t == age
    modes: {running: {invariant: t <= 5}}
    jumps:
      - {from: running, to: running, event: tick, when: t >= 5, set: {t: 0}}
properties:
  positive: {always: x >= -1}
"""

STEP = 0.002


def simulate_belt(random, factor=None):
    """Each simulation yields the request that describes its state, every STEP seconds."""
    x, rate = 0.0, 1.0
    while True:
        yield {"n": 1, "pos": [x + random.choice([-0.1, 0.1, random.uniform(-0.1, 0.1)])], "speed": 2.0}
        rate = factor or (random.choice([0.9, 1.1]) if random.random() < 0.002 else rate)
        x += STEP * 2 * rate


def simulate_sawtooth(random, factor=1):
    x, mode, clock = 0.0, "filling", 0.0
    while True:
        yield {"level": x}
        remaining = STEP
        if mode == "filling":
            x += STEP * (rate := factor * random.choice([1.9, 2]))
            if x >= 10:
                x, mode, clock = 10.0, "resting", (x - 10) / rate
            continue
        if mode == "resting":
            clock += STEP
            mode, remaining = ("draining", clock - 1) if clock >= 1 else (mode, 0)
        x -= 3 * remaining
        if x <= 4:
            x, mode = random.uniform(0.1, 1), "filling"


def simulate_rotor(_random):
    for step_count in count():
        yield {"angle": 100 * STEP * step_count % 100}


def integrate_step(state, get_rates):
    """One step of the classical Runge-Kutta method."""

    def get_slope(slope, share):
        return get_rates(*[value + share * STEP * rate for value, rate in zip(state, slope, strict=True)])

    first = get_rates(*state)
    fourth = get_slope(third := get_slope(second := get_slope(first, 0.5), 0.5), 1)
    slopes = zip(state, first, second, third, fourth, strict=True)
    return [value + STEP * (k1 + 2 * k2 + 2 * k3 + k4) / 6 for value, k1, k2, k3, k4 in slopes]


def simulate_pendulum(random, factor=1):
    state = [2.0, 0.0]
    while True:
        angle, speed = state[0] + random.choice([-0.01, 0.01]), state[1] + random.choice([-0.05, 0.05])
        yield {"angle": angle, "speed": speed, "mass": 2.0}
        state = integrate_step(state, lambda a, w: (w, (0.1 - 0.2 * w * abs(w)) / 2 - factor * 9.81 * math.sin(a)))


def simulate_room(random, factor=1):
    state, step_count = [20.0, 60.0], 0
    while True:
        is_lit = (step_count := step_count + 1) // 3000 % 2 == 0
        noise = random.choice([-1, 1])
        yield {"air_now": state[0] + 0.1 * noise, "stove_now": state[1] - 0.2 * noise, "is_lit": is_lit}
        state = integrate_step(
            state,
            lambda air, iron, power=3 * is_lit: (
                factor * (0.1 * (iron - air) - 0.05 * air),
                power + 0.2 * (air - iron),
            ),
        )


def simulate_mixer(random, factor=1):
    x = y = 0.0
    while True:
        yield {"first": x + random.uniform(-0.1, 0.1), "second": y + random.uniform(-0.1, 0.1)}
        x, y = x + STEP * 2.1 * factor, y + STEP * 1.1


def simulate_valve(random, factor=1):
    x, step_count = 0.0, 0
    while True:
        is_open, age = divmod(step_count % 5000, 2500)
        yield {"level": x + random.uniform(-0.1, 0.1), "age": age * STEP, "state": "open" if is_open else "shut"}
        x, step_count = x + STEP * 2 * is_open / factor, step_count + 1


SIMULATIONS = {
    "belt": (BELT, simulate_belt),
    "sawtooth": (SAWTOOTH, simulate_sawtooth),
    "rotor": (ROTOR, simulate_rotor),
    "pendulum": (PENDULUM, simulate_pendulum),
    "room": (ROOM, simulate_room),
    "mixer": (MIXER, simulate_mixer),
    "valve": (VALVE, simulate_valve),
}


class Estimator:
    """Carries the estimate from one sample to the next, as a guard does."""

    def __init__(self, model):
        query, model_hash = build_live_query(parse_model(model) if isinstance(model, str) else model, None, None, ())
        self.checker, self.reader = ConformanceChecker(query, model_hash), RequestReader(query)
        self.estimate, self.window = None, 0.0

    def check_sample(self, params, elapsed=0.0, window=0.0, unanswered=()):
        """Return the mismatch, or None."""
        history = History(self.estimate or b"", elapsed, window, self.window, unanswered)
        result = self.checker.check_values(self.reader.read_values(params), history)
        self.estimate, self.window = None if isinstance(result, Mismatch) else result, window
        return None if self.estimate else result
