"""Seeded SMV models and formulas, small enough to be checked by brute force."""

ATOMS = ["a", "b", "!a", "n = 0", "n < 2", "e = red", "(a xor b)", "e != blue"]
FUTURE = ["X {}", "F {}", "G {}", "({} U {})", "({} V {})"]
PAST = ["Y {}", "Z {}", "O {}", "H {}", "({} S {})", "({} T {})"]
BRANCHING = [f"{q}{op} {{}}" for q in "EA" for op in "XFG"] + ["E[{} U {}]", "A[{} U {}]"]
RELEASES = ["E[{} R {}]", "A[{} R {}]"]
CONNECTIVES = ["!({})", "({} & {})", "({} | {})", "({} -> {})", "({} <-> {})"]
VALUES = {
    "a": ["TRUE", "FALSE", "!a", "b", "a & i", "{TRUE, FALSE}", "a union b"],
    "b": ["TRUE", "!b", "a", "n = 1", "b union !a", "i"],
    "n": ["0", "(n + 1) mod 3", "n", "{0, 2}", "2 - n", "n union 1", "0..1"],
    "e": ["red", "green", "e", "{red, blue}", "e union green"],
}


def generate_formula(rng, operators, depth, atoms=ATOMS):
    if not depth:
        return rng.choice(atoms)
    template = rng.choice(operators if rng.random() < 0.7 else CONNECTIVES)
    depths = [depth - 1, rng.randrange(depth)]
    rng.shuffle(depths)
    return template.format(*(f"({generate_formula(rng, operators, operand_depth, atoms)})" for operand_depth in depths))


def _generate_assignment(rng, name):
    guard, then, otherwise = rng.choice(ATOMS), rng.choice(VALUES[name]), rng.choice(VALUES[name])
    return f"ASSIGN next({name}) := case {guard} : {then}; TRUE : {otherwise}; esac;"


def generate_model(rng):
    """Return a model without specifications. Some have processes, deadlocks or fairness constraints."""
    lines = [
        "MODULE main",
        "IVAR i : boolean;",
        "VAR a : boolean; b : boolean; n : 0..2; e : {red, green, blue};",
    ]
    lines += rng.sample(["INIT a", "INIT !b", "INIT n = 0", "INIT e = red"], rng.randint(2, 4))
    modules = []
    if rng.random() < 0.4:
        for name in "pq":
            lines.append(f"VAR {name} : process {name}_body(a, b, n, e, i);")
            modules += [
                f"MODULE {name}_body(a, b, n, e, i)",
                *(_generate_assignment(rng, v) for v in rng.sample("abne", 3)),
            ]
            modules += ["FAIRNESS running"] * (rng.random() < 0.6)
    else:
        lines += [_generate_assignment(rng, name) for name in rng.sample("abne", rng.randint(3, 4))]
    lines += [f"TRANS {rng.choice(ATOMS)} | next({rng.choice(ATOMS)})"] * (rng.random() < 0.4)
    lines += [f"INVAR {rng.choice(ATOMS)} | {rng.choice(ATOMS)}"] * (rng.random() < 0.2)
    lines += [f"FAIRNESS {rng.choice([*ATOMS, 'i'])}" for _ in range(rng.choice([0, 0, 1, 2]))]
    return "\n".join([*modules, *lines, ""])
