"""A test oracle for data, independent of the compiler: random programs as text and as coroutines.

Each generated statement is a pair of its source text and a generator function, which yields at the end of each instant.
Programs read only inputs, variables and previous values, so any order of parallel branches gives the same reaction.
"""

import random
from itertools import count

INTERFACE = "input A, V := 1 : integer; output O := 0 : combine integer with +;"


class TrapExit(Exception):
    """The arguments are the trap's nesting depth and its value."""


class ValuedSignal:
    def __init__(self, value):
        self.previous, self.emitted = value, []

    def finish_instant(self):
        self.previous, self.emitted = sum(self.emitted) if self.emitted else self.previous, []


def advance_thread(thread):
    """Run `thread` for one instant, and return whether it has terminated."""
    return next(thread, True) is True


class ProgramGenerator:
    """A scope maps each name to a variable (a list of one value), a `ValuedSignal`, or a shared object."""

    def __init__(self, seed):
        self.random, self.identifiers = random.Random(seed), count()

    def generate_expression(self, variables, signals):
        kind = self.random.choice(["literal", "signal", "signal", "sum", "mod", *["variable"] * 3 * bool(variables)])
        if kind == "literal":
            value = self.random.randint(-2, 3)
            return f"({value})", lambda _: value
        if kind == "variable":
            name = self.random.choice(variables)
            return name, lambda scope: scope[name][0]
        if kind == "signal":
            name = self.random.choice([*signals, "V"])
            if name == "V":
                return "?V", lambda scope: scope["inputs"]["V"]
            return f"pre(?{name})", lambda scope: scope[name].previous
        text, evaluate = self.generate_expression(variables, signals)
        if kind == "mod":
            return f"({text} mod 3)", lambda scope: abs(evaluate(scope)) % 3 * (-1 if evaluate(scope) < 0 else 1)
        return f"({text} + 1)", lambda scope: evaluate(scope) + 1

    def generate_statement(self, size, variables=(), signals=("O",), traps=()):
        def generate_child(child_size=size - 1, **overrides):
            return self.generate_statement(
                child_size, **{"variables": variables, "signals": signals, "traps": traps, **overrides}
            )

        text, evaluate = self.generate_expression(variables, signals)
        name = f"n{next(self.identifiers)}"
        leaves = ["pause", "pause", "emit", "emit", *["assign"] * 2 * bool(variables), *["exit"] * bool(traps)]
        compounds = ["seq", "seq", "seq", "par", "if", "var", "signal", "repeat", "abort", "weak", "trap"]
        kind = self.random.choice(leaves if size <= 1 else compounds)
        if size <= 1:
            target = self.random.choice({"assign": variables, "exit": traps}.get(kind, signals))

            def run_leaf(scope):
                if kind == "pause":
                    yield
                elif kind == "emit":
                    scope[target].emitted.append(evaluate(scope))
                elif kind == "assign":
                    scope[target][0] = evaluate(scope)
                else:
                    raise TrapExit(traps.index(target), evaluate(scope))

            return {"pause": kind, "assign": f"{target} := {text}"}.get(kind, f"{kind} {target}({text})"), run_leaf

        if kind in ("seq", "par", "if"):
            left, run_left = generate_child(size // 2)
            right, run_right = generate_child(size - size // 2, **({"variables": ()} if kind == "par" else {}))

            def run_binary(scope):
                if kind == "if":
                    yield from (run_left if evaluate(scope) > 1 else run_right)(scope)
                elif kind == "seq":
                    yield from run_left(scope)
                    yield from run_right(scope)
                else:
                    yield from _run_parallel([run_left(scope), run_right(scope)])

            separator = {"seq": ";", "par": " ||", "if": " else"}[kind]
            branches = f"{left}{separator}\n{right}"
            return f"if {text} > 1 then {branches} end" if kind == "if" else f"[{branches}]", run_binary

        additions = {
            "var": {"variables": (*variables, name)},
            "signal": {"signals": (*signals, name)},
            "trap": {"traps": (*traps, name)},
        }
        body, run_body = generate_child(**additions.get(kind, {}))

        def run_unary(scope):
            value = evaluate(scope)
            if kind == "var":
                yield from run_body({**scope, name: [value]})
            elif kind == "signal":
                scope["signals"].append(ValuedSignal(value))
                yield from run_body({**scope, name: scope["signals"][-1]})
            elif kind == "repeat":
                for _ in range(value):
                    yield from run_body(scope)
                    yield
            elif kind == "trap":
                yield from _run_trap(run_body(scope), len(traps), scope)
            else:
                yield from _run_abort(run_body(scope), max(1, value), kind == "weak", scope)

        return {
            "var": f"var {name} := {text} : integer in {body} end",
            "signal": f"signal {name} := {text} : combine integer with + in {body} end",
            "repeat": f"repeat {text} times {body}; pause end",
            "trap": f"trap {name} : combine integer with + in {body} handle {name} do pause; emit O(??{name}) end",
            "abort": f"abort {body} when {text} A",
            "weak": f"weak abort {body} when {text} A",
        }[kind], run_unary


def _run_parallel(threads):
    while True:
        exits = {}
        for thread in list(threads):
            try:
                if advance_thread(thread):
                    threads.remove(thread)
            except TrapExit as error:
                exits[error.args[0]] = exits.get(error.args[0], 0) + error.args[1]
        if exits:
            raise TrapExit(*min(exits.items()))
        if not threads:
            return
        yield


def _run_trap(body, depth, scope):
    try:
        yield from body
    except TrapExit as error:
        if error.args[0] != depth:
            raise
        yield
        scope["O"].emitted.append(error.args[1])


def _run_abort(body, remaining_count, is_weak, scope):
    while (remaining_count or is_weak) and not advance_thread(body) and remaining_count:
        yield
        remaining_count -= scope["inputs"]["A"]


def generate_program(seed, size):
    """Return a module's text, and a function from its inputs to the status and value of O in each instant."""
    body, run_body = ProgramGenerator(seed).generate_statement(size, ("total",))

    def run_loop(scope):
        while True:
            yield from _run_parallel([run_body(scope), iter([None])])

    def compute_outputs(inputs):
        output = ValuedSignal(0)
        scope = {"O": output, "signals": [output], "inputs": {"V": 1}, "total": [0]}
        thread = run_loop(scope)
        for instant in inputs:
            scope["inputs"].update(instant)
            advance_thread(thread)
            is_present = bool(output.emitted)
            for signal in scope["signals"]:
                signal.finish_instant()
            yield is_present, output.previous, scope["total"][0]

    text = f"module M: {INTERFACE}\nvar total := 0 : integer in loop [{body} || pause] end end end module"
    return text, compute_outputs
