"""Seeded random hybrid systems as YAML, with a simulator that shares no code with the product."""

import math
import random

import numpy as np
from scipy.integrate import solve_ivp

HORIZON = 2
FUNCTIONS = {"sin": math.sin, "cos": math.cos, "exp": math.exp, "sqrt": math.sqrt, "log": math.log}
NONLINEAR_TERMS = [
    "{a} * {b}", "{a}^2", "{a}^3 / 4", "sin(2 * {a})", "cos({a} - {b})", "exp(-{a}^2)", "abs({a} - 0.3)",
    "max({a}, {b})", "min({a}, 0.2)", "sqrt({a}^2 + 0.5)", "1 / (2 + {a}^2)", "log(2 + {a}^2)",
]  # fmt: skip


def compile_expression(text, names):
    return eval(f"lambda {', '.join(names)}: {text.replace('^', '**')}", dict(FUNCTIONS))


class RandomSystem:
    """Mode k may be left once `surface` passes -+0.1, and must be at -+(0.1 + window). A clock bounds each stay."""

    def __init__(self, seed):
        self.generator = generator = random.Random(seed)
        self.names = ["x", "y", "z"][: generator.choice([1, 2, 2, 3])]
        self.is_nonlinear, self.mode_count = seed % 2 == 1, 1 + (seed % 3 > 0)
        self.initial = [
            sorted([low := self.draw_number(), round(low + generator.choice([0, 0.02, 0.2]), 2)]) for _ in self.names
        ]
        self.rates = [[self.draw_rate() for _ in self.names] for _ in range(self.mode_count)]
        self.noise = [generator.choice([0, 0, 0.05, 0.3]) for _ in self.names]
        self.surface = generator.choice(["x", f"x + 0.5 * {self.names[-1]}", f"x - 0.3 * {self.names[-1]}^2"])
        self.window, self.period = generator.choice([0, 0, 0.1]), generator.choice([0.7, 5])
        self.reset = generator.choice(["{0}", "0.8 * {0}", "-0.5 * {0} + 0.1", "sin({0})"]).format(self.names[-1])

    def draw_number(self):
        return round(self.generator.uniform(-1, 1), 2)

    def draw_rate(self):
        terms = [f"{self.draw_number()} * {name}" for name in self.names] + [str(self.draw_number())]
        if self.is_nonlinear:
            first, second = self.generator.choices(self.names, k=2)
            terms.append(f"{self.draw_number()} * " + self.generator.choice(NONLINEAR_TERMS).format(a=first, b=second))
        return " + ".join(terms)

    def format_yaml(self, properties="{}"):
        lines = [f"horizon: {HORIZON}", f"properties: {properties}", "automata:", "  plant:"]
        lines += [f"    variables: [{', '.join(self.names)}]", "    clocks: [t]", "    start: m0", "    initially:"]
        lines += [
            f"      - {low} <= {name} <= {high}" for name, (low, high) in zip(self.names, self.initial, strict=True)
        ]
        lines.append("    modes:")
        for mode, rates in enumerate(self.rates):
            flow = [
                f"{-noise} <= {name}' - ({rate}) <= {noise}"
                for name, rate, noise in zip(self.names, rates, self.noise, strict=True)
            ]
            invariant = f"{self.format_level(mode)} <= {self.window} and t <= {self.period}"
            invariant = invariant if self.mode_count > 1 else "true"
            lines.append(f'      m{mode}: {{flow: "{" and ".join(flow)}", invariant: "{invariant}"}}')
        if self.mode_count > 1:
            lines.append("    jumps:")
            for mode in range(2):
                lines.append(f'      - {{from: m{mode}, to: m{1 - mode}, when: "{self.format_level(mode)} >= 0"}}')
                reset = f'{{t: 0, {self.names[-1]}: "{self.reset}"}}'
                lines.append(f"      - {{from: m{mode}, to: m{mode}, when: t >= {self.period}, set: {reset}}}")
        return "\n".join(lines)

    def format_level(self, mode):
        middle = compile_expression(self.surface, self.names)(*[high for _, high in self.initial])
        return f"{1 - 2 * mode} * ({self.surface} - {middle:.2f}) - 0.15"

    def simulate_run(self):
        """Yield (time, state) along a random run, which prefers vertices and ends where an invariant blocks it."""

        def choose(low, high):
            return self.generator.choice([low, high, low, high, self.generator.uniform(low, high)])

        state, mode, time, deadline = [choose(*bounds) for bounds in self.initial], 0, 0.0, self.period
        is_switched, piece = self.mode_count > 1, self.generator.choice([0.3, HORIZON])
        inputs, threshold = None, choose(0, self.window)
        while time < HORIZON - 1e-9:
            level = compile_expression(self.format_level(mode), self.names)
            if is_switched and level(*state) > self.window + 1e-9:
                return
            rates = [compile_expression(rate, self.names) for rate in self.rates[mode]]
            if inputs is None or piece < HORIZON:
                inputs = [choose(-noise, noise) for noise in self.noise]

            def crosses(_, point, level=level, threshold=threshold):
                return level(*point) - (threshold if level(*state) < threshold else self.window)  # noqa: B023

            crosses.terminal, crosses.direction = True, 1
            end = min(time + piece, HORIZON, deadline if is_switched else HORIZON)
            solution = solve_ivp(
                lambda _, point, rates=rates, inputs=inputs: np.add([rate(*point) for rate in rates], inputs),
                (time, end), state, events=[crosses] * is_switched, rtol=1e-10, atol=1e-12, max_step=0.05,
            )  # fmt: skip
            yield from zip(solution.t, solution.y.T, strict=True)
            if solution.status < 0 or np.abs(solution.y).max() > 1e3:
                return
            time, state = solution.t[-1], list(solution.y[:, -1])
            if solution.status == 1:
                mode, threshold = 1 - mode, choose(0, self.window)
            elif is_switched and time >= deadline - 1e-12:
                state[-1], deadline = compile_expression(self.reset, self.names)(*state), deadline + self.period
