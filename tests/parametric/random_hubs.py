"""Seeded random YAML models in which `n` instances meet in a hub, a shared variable or a broadcast."""

import json

from tests.parametric.random_models import MODES

LINKS = ("handshake", "lock", "broadcast", "barrier", "quantifier")
RANGES = {"a": (0, 4), "b": (0.5, 3)}


class HubGenerator:
    def __init__(self, random):
        self.random = random
        self.links = random.sample(LINKS, random.choice([1, 1, 2]))
        self.has_live_modes = random.random() < 0.5

    def sample_bool(self, probability):
        return self.random.random() < probability

    def sample_link(self, is_instance):
        """Return the keys by which one jump interacts with other automata."""
        choose, name = self.random.choice, self.random.choice(["e", "f"])
        each = {} if is_instance else {"each": "i in 1..n"}
        match choose(self.links), is_instance:
            case "handshake", _:
                return each | {"event": f"{name}[i]"}
            case "lock", True:
                options = [{"when": "s == 0", "set": {"s": "i"}}, {"set": {"s": choose(["i", 0])}}]
                return choose([*options, {"when": choose(["s == i", "s != i", "s == 0"])}])
            case "lock", False:
                return choose([{"when": "s >= 1"}, {"set": {"s": 0}}])
            case "broadcast", _:
                indexed = each | {"receive" if is_instance else "send": "poll[i]"}
                return choose([{"send": f"{name}_all"}, {"receive": f"{name}_all"}, indexed])
            case "barrier", _:
                return {"event": "sync"}
        test = choose(["p[j].m0", "not p[j].m2", "p[j].m1", "p[j].x <= b", "p[j].m0 or w[j] > 2"])
        test = f"j != i => {test}" if is_instance and self.sample_bool(0.7) else test
        return {"when": f"{choose(['all', 'all', 'any'])}(j in 1..n: {test})"}

    def sample_automaton(self, is_instance):
        choose, modes, jumps = self.random.choice, {}, []
        terms = ["a", "b", "1", "2", *["w[i]"] * is_instance]
        for position, mode in enumerate(MODES):
            limit, is_timed = choose(terms), self.sample_bool(0.35)
            modes[mode] = {"invariant": f"t {choose(['<='] * 9 + ['<'])} {limit}"} if is_timed else {}
            if is_instance:
                modes[mode]["flow"] = choose(["x' == 0", "x' == 0", f"0 <= x' <= {choose(terms)}", "-1 <= x' <= 0"])
            for target in [MODES[(position + 1) % 3], *[choose(MODES)] * self.sample_bool(0.3)]:
                jump = self.sample_link(is_instance) if self.sample_bool(0.4 if is_timed else 0.8) else {}
                guards = [
                    jump.get("when", "true"),
                    *[f"t >= {choose([limit, f'{limit} / 2'])}"] * self.sample_bool(0.4),
                ]
                resets = {"t": 0} | ({"x": 0} if is_instance and self.sample_bool(0.3) else {})
                jumps.append(jump | {"from": mode, "to": target, "when": guards, "set": resets | jump.get("set", {})})
        start = ("phase[i]" if is_instance else "k") if self.has_live_modes else "m0"
        member_fields = {"each": "i in 1..n", "variables": ["x"], "initially": choose(["x == 0", "0 <= x <= w[i] / 2"])}
        return (member_fields if is_instance else {}) | {
            "clocks": ["t"],
            "start": start,
            "modes": modes,
            "jumps": jumps,
        }

    def sample_property(self):
        pairs = ["p[i].m2 and p[j].m2", "p[i].m2 and p[j].m1 and p[j].t > a", "p[i].x + p[j].x > 4 + 2 * a"]
        singles = ["p[i].m2 and hub.m0", "p[i].x > 2 + w[i] + a", "p[i].m1 and hub.m2 and time <= b"]
        if self.sample_bool(0.5):
            return {"each": "i in 1..n, j in i+1..n", "never": self.random.choice(pairs)}
        return {"each": "i in 1..n", "never": self.random.choice(singles)}

    def sample_model(self):
        parameters = {name: {"default": 1, "live": True, "range": list(ends)} for name, ends in RANGES.items()}
        parameters["n"] = {"default": 3, "live": True, "type": "int", "range": [1, 100]}
        parameters["w"] = {"default": 1, "live": True, "size": "n", "range": [0, 4]}
        if self.has_live_modes:
            parameters["k"] = {"default": "m0", "live": True, "choices": MODES}
            parameters["phase"] = {"default": "m0", "live": True, "choices": MODES, "size": "n"}
        model = {"name": "hub", "parameters": parameters, "horizon": self.random.choice([2, 3, 4])}
        if "lock" in self.links:
            model |= {"variables": ["s"], "initially": "s == 0"}
        automata = {"p": self.sample_automaton(True), "hub": self.sample_automaton(False)}
        return model | {"automata": automata, "properties": {"one": self.sample_property()}}


def generate_hub_model(random):
    return json.dumps(HubGenerator(random).sample_model())


def generate_hub_request(random, template, sizes=(2, 3)):
    """Coarse values often lie exactly on a boundary; fine ones seldom do."""
    steps, size = random.choice([2, 100, 100]), random.choice(sizes)

    def sample_value(low, high):
        return random.randint(int(low * steps), int(high * steps)) / steps

    params = {name: sample_value(*ends) for name, ends in RANGES.items()}
    params |= {"n": size, "w": [sample_value(0, 4) for _ in range(size)]}
    if "phase" in template.parameters:
        params |= {"k": random.choice(MODES), "phase": random.choices(MODES, [4, 1, 1], k=size)}
    return params


JUNCTION_POSITIONS = {"approaching": (-50, -1), "waiting": (-1, -0.5), "crossing": (-0.9, 3.9), "gone": (3.6, 50)}


def generate_junction_request(random, size, fault=None):
    """A state of models/junction.yaml that its arbiter allows, or one with a `fault`."""
    phases, (first, second) = (
        random.choices(["approaching", "waiting", "gone"], [3, 1, 2], k=size),
        random.sample(range(size), 2),
    )
    is_busy = fault == "two crossing" or (fault != "zone free" and random.random() < 0.5)
    if is_busy or fault == "zone free":
        phases[first] = "crossing"
    if fault == "two crossing":
        phases[second] = "crossing"
    positions = [round(random.uniform(*JUNCTION_POSITIONS[phase]), 2) for phase in phases]
    if fault in ("past the line", "stopped inside"):
        phases[second] = "approaching" if fault == "past the line" else "waiting"
        positions[second] = round(random.uniform(0, 3), 2)
    speeds = [round(random.uniform(0, 2), 2) for _ in phases]
    return {"pos": positions, "speed": speeds, "phase": phases, "zone_state": "busy" if is_busy else "free"}
