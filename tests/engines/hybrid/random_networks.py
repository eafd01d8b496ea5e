"""Seeded random networks: strict and weak bounds, rate bands, events, shared variables, resets, horizons."""

import random
from fractions import Fraction

from cpsverify.model.linear import EQ, LE, LT, TRUE, InMode, make_and, make_constraint, make_or, to_primed
from cpsverify.model.network import TIME, Automaton, Jump, Mode, Network, Property

SHARED, CONSTANT = "shared", "constant"


def generate_network(seed, max_automata=3):
    return _NetworkGenerator(random.Random(seed), max_automata).draw_network()


class _NetworkGenerator:
    def __init__(self, rng, max_automata):
        self.rng = rng
        count = rng.randint(1, max_automata)
        self.local_variables = [[f"a{index}.{name}" for name in "xy"[: rng.randint(1, 2)]] for index in range(count)]
        self.mode_counts = [rng.randint(1, 3) for _ in self.local_variables]
        self.shared = [SHARED] * self.draw_boolean(0.3)
        self.constants = [CONSTANT] * self.draw_boolean(0.2)
        self.labels = ["e", "f"] if count > 1 and self.draw_boolean(0.5) else []
        self.cross_read_probability = rng.choice([0, 0, 0.2])

    def draw_boolean(self, probability):
        return self.rng.random() < probability

    def draw_number(self, low=0, high=6):
        return Fraction(self.rng.randint(2 * low, 2 * high), 2)

    def draw_comparison(self, names, relations=(LE, LE, LT, EQ), upper_bound_probability=0.5, bounds=(0, 6)):
        sign = 1 if self.draw_boolean(upper_bound_probability) else -1
        weights = {self.rng.choice(names): sign}
        if self.draw_boolean(0.2):
            weights.setdefault(self.rng.choice([*names, *self.constants]), -sign)
        return make_constraint(weights, self.rng.choice(relations), sign * self.draw_number(*bounds))

    def draw_readable_variables(self, index):
        others = [name for names in self.local_variables for name in names] + [TIME]
        return self.local_variables[index] + (others if self.draw_boolean(self.cross_read_probability) else [])

    def draw_mode_test(self):
        index = self.rng.randrange(len(self.mode_counts))
        return InMode(index, frozenset([self.rng.randrange(self.mode_counts[index])]), self.draw_boolean(0.8))

    def draw_flow(self, index):
        constraints = []
        for name in self.local_variables[index]:
            rate, low = to_primed(name), self.draw_number(-1, 2)
            if name.endswith("x") and self.draw_boolean(0.8):
                constraints.append(make_constraint({rate: 1}, EQ, 1))
            elif self.draw_boolean(0.4):
                constraints.append(make_constraint({rate: 1}, EQ, low))
            elif name.endswith("y") and self.draw_boolean(0.15):
                constraints.append(make_constraint({rate: 1, to_primed(self.local_variables[index][0]): -2}, EQ, low))
            else:
                constraints.append(make_constraint({rate: -1}, LT if self.draw_boolean(0.15) else LE, -low))
                constraints += [make_constraint({rate: 1}, LE, low + 1)] * self.draw_boolean(0.85)
        return tuple(constraints)

    def draw_mode(self, index, mode_index):
        invariant = [
            self.draw_comparison(self.draw_readable_variables(index), (LE, LE, LE, LT), 0.95, (1, 6))
        ] * self.draw_boolean(0.6)
        return Mode(f"m{mode_index}", self.draw_flow(index), tuple(invariant), self.draw_boolean(0.06))

    def draw_jump(self, index, source):
        readable = self.draw_readable_variables(index) + self.shared
        tests = [
            self.draw_comparison(readable, upper_bound_probability=0.2, bounds=(0, 3))
            for _ in range(self.rng.choice([0, 1, 1, 1, 2]))
        ]
        tests += [self.draw_mode_test()] * self.draw_boolean(self.cross_read_probability)
        guard = make_or(tests) if tests and self.draw_boolean(0.2) else make_and(tests)
        label = self.rng.choice(self.labels) if self.labels and self.draw_boolean(0.4) else None
        writes = [
            name for name in self.local_variables[index] + self.shared * (label is None) if self.draw_boolean(0.55)
        ]
        update = []
        for name in writes:
            if self.draw_boolean(0.15):
                update += [make_constraint({to_primed(name): -1}, LE, 0), make_constraint({to_primed(name): 1}, LE, 1)]
            elif self.draw_boolean(0.2):
                update.append(
                    make_constraint({to_primed(name): 1, self.rng.choice(readable): -1}, EQ, self.draw_number(-1, 1))
                )
            else:
                update.append(make_constraint({to_primed(name): 1}, EQ, self.rng.choice([0, 0, 1])))
        target = (
            (source + 1) % self.mode_counts[index]
            if self.draw_boolean(0.7)
            else self.rng.randrange(self.mode_counts[index])
        )
        return Jump(source, target, label, guard, tuple(update), frozenset(writes))

    def draw_automaton(self, index):
        size = self.mode_counts[index]
        jumps = [
            self.draw_jump(index, mode) for mode in range(size) for _ in range(self.rng.choice([0, 1, 1, 1, 1, 2]))
        ]
        start = (0, size - 1) if size > 1 and self.draw_boolean(0.1) else (0,)
        modes = tuple(self.draw_mode(index, mode_index) for mode_index in range(size))
        return Automaton(f"a{index}", modes, tuple(jumps), start, frozenset({j.label for j in jumps} - {None}))

    def draw_bad_states(self, variables):
        tests = [
            self.draw_comparison(variables, upper_bound_probability=0.15, bounds=(1, 8))
            for _ in range(self.rng.randint(1, 2))
        ]
        return make_and(tests + [self.draw_mode_test() for _ in range(self.rng.randint(0, 2))])

    def draw_network(self):
        variables = [name for names in self.local_variables for name in names] + self.shared + self.constants
        initially = [
            make_and([make_constraint({name: -1}, LE, 0), make_constraint({name: 1}, LE, 1)])
            if name == CONSTANT or self.draw_boolean(0.2)
            else make_constraint({name: 1}, EQ, 0)
            for name in variables
        ]
        observed = variables + [TIME] * self.draw_boolean(0.2)
        bad_formulas = [
            self.draw_bad_states(observed),
            make_or(
                [
                    self.draw_bad_states(observed),
                    self.draw_bad_states(observed) if self.draw_boolean(0.3) else make_or([]),
                ]
            ),
        ]
        return Network(
            "random",
            tuple(self.draw_automaton(index) for index in range(len(self.local_variables))),
            tuple(variables),
            frozenset(self.shared + self.constants),
            make_and([TRUE, *initially]),
            tuple(Property(f"p{index}", bad) for index, bad in enumerate(bad_formulas)),
            self.draw_number(1, 10) if self.draw_boolean(0.4) else None,
        )
