"""Seeded random YAML models with live parameters throughout, and requests that often lie on a boundary."""

import json

PARAMETER_RANGES = {"a": (0, 4), "b": (0.5, 3), "c": (-2, 2), "d": (0, 6)}
MODES = ["m0", "m1", "m2"]


class ModelGenerator:
    def __init__(self, random):
        self.random = random
        self.is_repeated = random.random() < 0.3
        self.names = ["p", "q"][: random.choice([1, 2, 2])]
        self.has_shared = random.random() < 0.3
        self.coupling = random.choice(["none", "event", "event", "send", "reads", "reads"])

    def sample_bool(self, probability):
        return self.random.random() < probability

    def sample_term(self, name):
        indexed_terms = ["w[i]", "v[i]"] if self.is_repeated and name == "p" else []
        return self.random.choice(
            ["a", "b", "d", "1", "2", "3", "a + b", "e", "f", "2 * b", *indexed_terms, *indexed_terms]
        )

    def sample_peer(self, name):
        if name == "p" and self.is_repeated and (len(self.names) == 1 or self.sample_bool(0.3)):
            return "p[max(i - 1, 1)]"
        if name == "q" and self.is_repeated:
            return "p[1]"
        return self.names[-1 - self.names.index(name)]

    def sample_flow(self, name):
        term = self.sample_term(name)
        choices = [f"x' == {term}", f"x' == -({term})", "x' == c", "x' == 0", f"0 <= x' <= {term}"]
        choices += [f"c <= x' <= c + {term}", f"-({term}) <= x' <= 1"]
        return self.random.choice(choices * 3 + [f"1 <= x' <= {term}", f"0 < x' < 1 + {term}", "x' >= c"])

    def sample_guard(self, name, limit):
        choices = [f"t >= {limit}"] * 5 + [
            "true",
            f"x >= {self.sample_term(name)}",
            f"x < {self.sample_term(name)} or t > 1",
        ]
        if self.has_shared:
            choices += ["s == 0", "s >= a"]
        if self.coupling == "reads":
            choices += [
                f"{self.sample_peer(name)}.m1",
                f"{self.sample_peer(name)}.x <= x + c",
                f"not {self.sample_peer(name)}.m0",
            ]
        return self.random.choice(choices)

    def sample_jump(self, name, source, when):
        jump = {
            "from": source,
            "to": self.random.choice([mode for mode in MODES if mode != source] * 3 + [source]),
            "when": when,
        }
        jump["set"] = {"t": 0} if self.sample_bool(0.85) else {}
        if self.sample_bool(0.2):
            jump["set"]["x"] = self.random.choice([0, "c", "x / 2", [0, "a"], ["c", "a"]])
        if self.has_shared and name == "p" and self.sample_bool(0.3) and self.coupling != "event":
            jump["set"]["s"] = self.random.choice([0, 1, "b"])
            return jump
        if self.coupling in ("event", "send") and self.sample_bool(0.25):
            jump["event" if self.coupling == "event" else "send" if name == "p" else "receive"] = "go"
        return jump

    def sample_automaton(self, name):
        modes, jumps = {}, []
        for mode in MODES:
            limit, draw = self.sample_term(name), self.random.random()
            modes[mode], when = {"flow": self.sample_flow(name)}, self.sample_guard(name, limit)
            if draw < 0.45:
                modes[mode]["invariant"] = f"t {'<' if self.sample_bool(0.1) else '<='} {limit}"
            elif draw < 0.6:
                modes[mode]["invariant"], when = (
                    f"x <= 2 + {limit}",
                    f"x >= {self.random.choice([1, 2, 2, 3])} + {limit}",
                )
            elif draw < 0.65 and self.coupling == "reads":
                modes[mode]["invariant"] = f"x <= {self.sample_peer(name)}.x + 3 + {limit}"
            elif draw < 0.7:
                modes[mode]["urgent"], when = True, self.random.choice(["true", when])
            jumps += [self.sample_jump(name, mode, when)] * self.sample_bool(0.9)
            jumps += [self.sample_jump(name, mode, self.sample_guard(name, limit))] * self.sample_bool(0.25)
        start = self.random.choice(["m0", "m0", "k", ["m0", "m1"]])
        initially = self.random.choice(
            ["x == c", "0 <= x <= b", "x == 0", "c <= x < a and t == 0", "x == 1 and t == a / 4"]
        )
        repetition = {"each": "i in 1..n"} if self.is_repeated and name == "p" else {}
        return repetition | {
            "variables": ["x"],
            "clocks": ["t"],
            "start": start,
            "initially": initially,
            "modes": modes,
            "jumps": jumps,
        }

    def sample_property(self):
        subject = "p[i]" if self.is_repeated else "p"
        peer, limit = self.sample_peer("p"), self.sample_term("p")
        bad = self.random.choice(
            [
                f"{subject}.x > 2 * ({limit})",
                f"abs({subject}.x) >= 3 + {limit}",
                f"{subject}.m2 and {subject}.x < c",
                f"{subject}.m2 and {peer}.m1 and time <= {limit}",
                f"{subject}.x - {peer}.x > 1 + {limit}",
                f"b * {subject}.x > {subject}.t + 2 * ({limit})",
            ]
        )
        return ({"each": "i in 1..n"} if self.is_repeated else {}) | {"never": bad}

    def sample_model(self):
        parameters = {
            name: {"default": 1, "live": True, "range": list(bounds)} for name, bounds in PARAMETER_RANGES.items()
        }
        parameters["k"] = {"default": "m0", "live": True, "choices": MODES}
        derived = {
            "e": "max(a, d - b)",
            "f": self.random.choice(["d / b", "a * b", "min(a, 2)", "a^2 / (1 + d)"]),
        }
        if self.is_repeated:
            parameters["n"] = {"default": 2, "live": True, "type": "int", "range": [1, 9]}
            parameters["w"] = {"default": 1, "live": True, "size": "n", "range": [0, 4]}
            derived["v[i]"] = "w[i] + b"
        model = {"name": "random", "parameters": parameters, "derived": derived}
        if self.sample_bool(0.85):
            model["horizon"] = self.random.choice([2, 3, 4, "1 + b"])
        if self.has_shared:
            model |= {"variables": ["s"], "initially": "s == 0"}
        automata = {name: self.sample_automaton(name) for name in self.names}
        return model | {
            "automata": automata,
            "properties": {"one": self.sample_property(), "two": self.sample_property()},
        }


def generate_model(random):
    return json.dumps(ModelGenerator(random).sample_model())


def generate_request(random, template):
    """Coarse values often lie exactly on a boundary; fine ones seldom do."""
    resolution = random.choice([2, 2, 100])

    def sample_value(low, high):
        return random.randint(int(low * resolution), int(high * resolution)) / resolution

    params = {name: sample_value(*bounds) for name, bounds in PARAMETER_RANGES.items()} | {"k": random.choice(MODES)}
    if "n" in template.parameters:
        params["n"] = random.randint(1, 3)
        params["w"] = [sample_value(0, 4) for _ in range(params["n"])]
    return params
