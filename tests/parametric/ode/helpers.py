"""Decides requests in process, and simulates seeded random plants with SciPy as the oracle."""

import math
from itertools import product
from random import Random
from time import monotonic

import numpy as np
from scipy.integrate import solve_ivp

from cpsverify.online.live_query import build_live_query
from cpsverify.parametric.runtime.proof_cache import ProofCache
from cpsverify.parametric.runtime.request_validation import RequestReader
from cpsverify.parametric.search.learner import Learner
from cpsverify.util.budget import Budget


class Decider:
    """With `learns`, it stores every proof that it can find; otherwise only those that enclosures cannot give."""

    def __init__(self, path, learns=False, params=None, seconds=30.0):
        self.query, _ = build_live_query(path, params, None, ())
        self.cache = ProofCache(self.query)
        self.failures = []
        self._learner = Learner(self.cache, on_failure=self.failures.append)
        self._reader, self._learns, self._seconds = RequestReader(self.query), learns, seconds

    def learn_proofs(self, params):
        values = self._reader.read_values(params)
        status = self.cache.evaluate_obligations(values)
        for index in list(status.open):
            if not self._learns and self.cache.obligations[index].kind.name in ("PROPERTY", "TIME_PROGRESS"):
                del status.open[index]
        for _ in self._learner.prove_open_instances(status, values, Budget(20)):
            pass
        assert not self.failures
        return values

    def is_proved(self, **params):
        """Whether stored proofs alone give a go."""
        outcome, _ = self.cache.evaluate_obligations(self.learn_proofs(params)).compute_outcome()
        return outcome is not None and outcome.reason.value == "safe"

    def decide(self, **params):
        values = self.learn_proofs(params)
        _ = self.cache.enclosures
        outcome, _ = self.cache.decide_obligations(values, monotonic() + self._seconds).compute_outcome()
        return outcome.reason.value if outcome else "unknown"


def write_model(directory, text, name="model.yaml"):
    (directory / name).write_text(text)
    return directory / name


_FUNCTIONS = {name: getattr(math, name) for name in ("sqrt", "exp", "log", "sin", "cos")}
_TERMS = [
    "{a}", "{a}", "{a}", "1", "{a} * {b} / 2", "sin({a})", "cos(2 * {a} + {b})", "abs({a})", "max({a} - {b}, 0.2)",
    "min(max(2 * {a}, -0.5), 0.5)", "sqrt(1 + {a}^2)", "sqrt(abs({a}))", "1 / (1 + {a}^2)", "exp(-{a}^2)",
    "log(2 + {a}^2)", "{a} * abs({a}) / 2",
]  # fmt: skip


class RandomPlant:
    """Two modes, and a jump between them at a threshold, a curve or a time. The property is `output <= limit`."""

    def __init__(self, seed):
        self.random = random = Random(seed)
        self.names = ["x", "y", "z"][: random.choice([1, 2, 2, 3])]
        self.horizon = random.choice([1, 2, 4])
        self.radii = [random.choice([0, 0.01, 0.1]) for _ in self.names]
        self.centers = [round(random.uniform(-1, 1), 2) for _ in self.names]
        terms = _TERMS[:4] if random.random() < 0.3 else _TERMS
        self.rates = [[self._build_rate(name, terms) for name in self.names] for _ in range(2)]
        self.noise = [[random.choice([0, 0, 0, 0.1]) for _ in self.names] for _ in range(2)]
        self.switch = random.choice(["t", "x", "-x", f"x + {self.names[-1]}^2 / 2", "0 * t"])
        self.threshold = round(self._compile([self.switch])(*self.centers, 0)[0] + random.uniform(0.25, 0.8), 2)
        self.reset = random.choice(["x", "x", "-x / 2", "x^2 - 0.3"])
        self.output = random.choice(["x", "-x", self.names[-1], f"x^2 + {self.names[-1]}", f"x - 2 * {self.names[-1]}"])

    def _build_rate(self, name, terms):
        random = self.random
        parts = [
            f"{random.uniform(-1.2, 1.2):.2f} * "
            + random.choice(terms).format(a=random.choice(self.names), b=random.choice(self.names))
            for _ in range(3)
        ]
        return " + ".join([f"-{random.uniform(0, 1):.2f} * {name}", *parts])

    def _compile(self, expressions):
        return eval(f"lambda {', '.join(self.names)}, t: [{', '.join(expressions).replace('^', '**')}]", {**_FUNCTIONS})

    def format_model(self):
        flows = [
            " and ".join(
                f"-{bound} <= {name}' - ({rate}) <= {bound}" if bound else f"{name}' == {rate}"
                for name, rate, bound in zip(self.names, rates, noise, strict=True)
            )
            for rates, noise in zip(self.rates, self.noise, strict=True)
        ]
        initially = " and ".join(
            f"{name}0 - {radius} <= {name} <= {name}0 + {radius}"
            for name, radius in zip(self.names, self.radii, strict=True)
        )
        return f"""
horizon: {self.horizon}
parameters: {{{", ".join(f"{name}: {{default: 0, live: true}}" for name in self.get_request(0))}}}
automata:
  plant:
    variables: [{", ".join(self.names)}]
    clocks: [t]
    start: first
    initially: {initially}
    modes:
      first: {{flow: "{flows[0]}", invariant: "{self.switch} <= {self.threshold}"}}
      second: {{flow: "{flows[1]}"}}
    jumps:
      - {{from: first, to: second, when: "{self.switch} >= {self.threshold}", set: {{x: "{self.reset}"}}}}
properties:
  bounded: {{always: "{self.output} <= limit"}}
"""

    def get_request(self, limit):
        return {f"{name}0": value for name, value in zip(self.names, self.centers, strict=True)} | {"limit": limit}

    def simulate_range(self, run_count=12):
        """Return the least and the greatest output of some runs, or None if one of them grows large."""
        random, outputs = self.random, []
        corners = [
            *product(
                *[{center - radius, center + radius} for center, radius in zip(self.centers, self.radii, strict=True)]
            )
        ]
        for index in range(run_count if np.any(self.noise) else len(corners)):
            signs = [[random.choice([-1, 1]) for _ in self.names] for _ in range(2)]
            outputs += self._simulate_run(corners[index % len(corners)], np.multiply(signs, self.noise))
        return (min(outputs), max(outputs)) if np.abs(outputs).max() < 20 else None

    def _simulate_run(self, state, disturbances):
        switch, output, reset = (self._compile([text]) for text in (self.switch, self.output, self.reset))

        def cross_threshold(time, values):
            return switch(*values, time)[0] - self.threshold

        def escape(_, values):
            return np.abs(values).max() - 100

        cross_threshold.terminal = escape.terminal = True
        start_time, outputs = 0.0, []
        for mode, events in enumerate(([escape, cross_threshold], [escape])):
            rates = self._compile(self.rates[mode])
            solution = solve_ivp(
                lambda time, values, rates=rates, mode=mode: rates(*values, time) + disturbances[mode],
                (start_time, self.horizon), state, events=events, dense_output=True,
                rtol=1e-8, atol=1e-10, max_step=0.1,
            )  # fmt: skip
            times = np.linspace(start_time, solution.t[-1], 200)
            outputs += [output(*values, 0)[0] for values in solution.sol(times).T] + [100] * len(solution.t_events[0])
            start_time, state = solution.t[-1], solution.y[:, -1]
            if start_time == self.horizon or len(solution.t_events[0]):
                break
            state = [reset(*state, 0)[0], *state[1:]]
        return outputs
