"""Random finite-state Lustre programs, and an interpreter of them that shares no code with the product."""

import operator
from itertools import product

OPERATORS = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "=>": lambda a, b: not a or b,
    "<": operator.lt,
    ">=": operator.ge,
    "=": operator.eq,
    "<>": operator.ne,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "div": operator.floordiv,
    "mod": operator.mod,
}
TYPES = {"go": bool, "n": int, "p": bool, "x": int, "q": bool, "y": int}
INPUTS, LOCALS = ("go", "n"), ("p", "x", "q", "y")


def generate_expression(rng, value_type, defined_names, depth, allow_calls):
    """Return a tree that reads only `defined_names` in the current instant, and any local in the previous one."""

    def generate_operand(operand_type):
        return generate_expression(rng, operand_type, defined_names, depth - 1, allow_calls)

    constant = rng.random() < 0.5 if value_type is bool else rng.randrange(-1, 4)
    if depth == 0:
        if rng.random() < 0.6:
            return "->", constant, rng.choice([name for name in LOCALS if TYPES[name] is value_type])
        return rng.choice([name for name in defined_names if TYPES[name] is value_type])
    selector = rng.random()
    if selector < 0.25:
        return "if", generate_operand(bool), generate_operand(value_type), generate_operand(value_type)
    if value_type is bool:
        if selector < 0.6:
            return rng.choice(["and", "or", "xor", "=>"]), generate_operand(bool), generate_operand(bool)
        return rng.choice(["<", ">=", "=", "<>"]), generate_operand(int), generate_operand(int)
    if selector < 0.4 and allow_calls:
        return (
            rng.choice(["call", "condact", "restart"]),
            generate_operand(bool),
            generate_operand(bool),
            rng.randrange(2),
        )
    if selector < 0.55:
        return rng.choice(["*", "div"]), generate_operand(int), 2
    return rng.choice("+-"), generate_operand(int), rng.choice([1, generate_operand(int)])


def generate_equations(rng, allow_calls):
    trees = {}
    for name in LOCALS:
        tree = generate_expression(rng, TYPES[name], [*INPUTS, *trees], rng.randint(1, 2), allow_calls)
        trees[name] = tree if TYPES[name] is bool else ("mod", tree, rng.randint(3, 7))
    return trees


def format_expression(tree):
    if not isinstance(tree, tuple):
        return f"({tree})".lower()
    op, *operands = tree
    templates = {
        "->": "({} -> pre {})",
        "if": "(if {} then {} else {})",
        "call": "inner({1}, {2})",
        "condact": "condact({}, inner({}, {}), 2)",
        "restart": "(restart inner every {})({}, {})",
    }
    return templates.get(op, f"({{}} {op} {{}})").format(*map(format_expression, operands))


class RandomProgram:
    def __init__(self, rng):
        self.inner, self.main = generate_equations(rng, False), generate_equations(rng, True)
        all_names = [*INPUTS, *LOCALS]
        self.assumption = ("or", generate_expression(rng, bool, all_names, 1, False), rng.choice([True, "go", "p"]))
        self.properties = [
            ("or", ("<>", "x", rng.randrange(5)), ("or", ("<>", "y", rng.randrange(5)), extra))
            for extra in (False, "q", generate_expression(rng, bool, all_names, 1, False))
        ]

    def format_source(self):
        def format_node(name, trees, extra_lines=()):
            lines = [f"{variable} = {format_expression(tree)};" for variable, tree in trees.items()]
            header = f"node {name}(go: bool; n: subrange [0, 1] of int) returns (y: int);"
            return "\n".join([header, "var p, q: bool; x: int;", "let", *lines[::-1], *extra_lines, "tel\n"])

        check_statements = [
            f'check "p{index}" {format_expression(tree)};' for index, tree in enumerate(self.properties)
        ]
        assumption = f"assert {format_expression(self.assumption)};"
        return format_node("inner", self.inner) + format_node("main", self.main, [assumption, *check_statements])

    def compute_step(self, trees, previous, go, n):
        """Return a node's state after one instant. `previous` is empty in the first instant."""
        current = {"go": go, "n": n}
        for name, tree in trees.items():
            current[name] = self.evaluate_expression(tree, (name,), previous, current)
        return current

    def evaluate_expression(self, tree, path, previous, current):
        if not isinstance(tree, tuple):
            return current[tree] if isinstance(tree, str) else tree
        op, *operands = tree
        if op == "->":
            return previous[operands[1]] if previous else operands[0]
        values = [
            self.evaluate_expression(operand, (*path, index), previous, current)
            for index, operand in enumerate(operands)
        ]
        if op in OPERATORS:
            return OPERATORS[op](*values)
        if op == "if":
            return values[1] if values[0] else values[2]
        callee_state = {} if op == "restart" and values[0] else dict(previous.get(path, ()))
        if op != "condact" or values[0]:
            callee_state = self.compute_step(self.inner, callee_state, *values[1:])
        current[path] = frozenset(callee_state.items())
        return callee_state.get("y", 2)

    def compute_outcomes(self):
        """Return each property's verdict, and the number of instants in a shortest counterexample."""
        violation_lengths, successors = {}, {}
        frontier, length = {frozenset()}, 0
        while frontier:
            length += 1
            for state in frontier:
                previous, successors[state] = dict(state), set()
                for inputs in product((False, True), (0, 1)):
                    current = self.compute_step(self.main, previous, *inputs)
                    if self.evaluate_expression(self.assumption, (), previous, current):
                        successors[state].add(frozenset(current.items()))
                        for index, tree in enumerate(self.properties):
                            if not self.evaluate_expression(tree, (), previous, current):
                                violation_lengths.setdefault(index, length)
            frontier = {successor for state in frontier for successor in successors[state]} - successors.keys()
        live_states = set(successors)
        while dead_ends := {state for state in live_states if live_states.isdisjoint(successors[state])}:
            live_states -= dead_ends
        default_outcome = ("safe" if live_states else "blocked"), None
        indices = range(len(self.properties))
        return {
            f"p{index}": ("unsafe", violation_lengths[index]) if index in violation_lengths else default_outcome
            for index in indices
        }
