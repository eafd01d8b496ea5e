"""Seeded random programs, as the interpreter's tuples and as text."""

import random
from itertools import product

INPUTS, OUTPUTS = ("A", "B"), ("X", "Y", "Z")
EVENTS = [dict(zip(INPUTS, values, strict=True)) for values in product([False, True], repeat=len(INPUTS))]
_COMPOUND_KINDS = ["seq"] * 6 + ["par", "present", "loop", "signal", "trap"] * 3
_COMPOUND_KINDS += ["repeat", "each", "every", "await", "abort", "abort", "weak", "suspend", "suspend", "run"]


class _ProgramGenerator:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def generate_test(self, signals):
        sample = self.random.random()
        name = self.random.choice([*INPUTS, *INPUTS, *signals[-3:], "tick"])
        if sample < 0.6:
            return name
        if sample < 0.75:
            return ("pre", self.random.choice([name, signals[-1]]))
        if sample < 0.85:
            return ("not", self.generate_test(signals))
        return (self.random.choice(["and", "or"]), self.generate_test(signals), self.generate_test(signals))

    def generate_delay(self, signals, may_be_immediate=True):
        count = self.random.choice([1, 1, 1, 2, 3])
        return self.generate_test(signals), count, may_be_immediate and count == 1 and self.random.random() < 0.3

    def generate_statement(self, size, signals, traps):
        choose = self.random.choice
        if size <= 1:
            emits = [("emit", choose(signals)), ("emit", signals[-1])] * 2
            exits = [("exit", choose(traps))] * 3 if traps else []
            return choose([*emits, *exits, *[("pause",)] * 5, ("nothing",), ("halt",), ("sustain", choose(signals))])

        def generate_child(size, signals=signals, traps=traps):
            return self.generate_statement(size, signals, traps)

        def generate_loop_body(size):
            return (
                ("seq", *self.random.sample([generate_child(size), ("pause",)], 2))
                if choose([0, 1, 1])
                else generate_child(size)
            )

        left_size = self.random.randint(1, size - 1)
        right_size, handler_size = size - left_size, max(1, size // 5)
        match kind := choose(_COMPOUND_KINDS):
            case "seq" | "par":
                return (kind, generate_child(left_size), generate_child(right_size))
            case "present":
                return (kind, self.generate_test(signals), generate_child(left_size), generate_child(right_size))
            case "loop":
                return (kind, generate_loop_body(size - 1))
            case "repeat":
                return (kind, choose([1, 2, 3]), generate_loop_body(size - 1))
            case "each":
                return (kind, generate_child(size - 1), self.generate_delay(signals, False))
            case "every":
                return (kind, self.generate_delay(signals), generate_child(size - 1))
            case "await":
                return (
                    kind,
                    (
                        (self.generate_delay(signals), generate_child(left_size)),
                        (self.generate_delay(signals), generate_child(right_size)),
                    ),
                )
            case "abort":
                cases = tuple(
                    (self.generate_delay(signals), generate_child(handler_size)) for _ in range(choose([1, 1, 2]))
                )
                return (kind, generate_child(size - handler_size), cases)
            case "weak":
                return (
                    kind,
                    generate_child(size - handler_size),
                    self.generate_delay(signals),
                    generate_child(handler_size),
                )
            case "suspend":
                return (kind, generate_child(size - 1), self.generate_test(signals), choose([False, False, True]))
            case "run":
                name = f"N{self.random.getrandbits(40)}"
                return (kind, name, ", ".join(dict.fromkeys(signals)), generate_child(size - 1, traps=()))
            case "trap":
                name = choose("TU")
                return (
                    kind,
                    name,
                    generate_child(size - handler_size, traps=(*traps, name)),
                    generate_child(handler_size),
                )
        name = choose("RS")
        return ("signal", name, generate_child(size - 1, signals=(*signals, name)))


def generate_random_statement(seed, size):
    body = _ProgramGenerator(seed).generate_statement(size, OUTPUTS, ())
    return ("loop", ("par", body, ("pause",))) if seed % 2 else body


def format_modules(statement):
    nodes = [("run", "M", ", ".join(OUTPUTS), statement)]
    for node in nodes:
        nodes += [child for child in node if isinstance(child, tuple)]
    return "".join(
        f"module {name}:\ninput {', '.join(INPUTS)};\noutput {outputs};\n{_format_statement(body)}\nend module\n"
        for _, name, outputs, body in (node for node in nodes if node[0] == "run")
    )


def _format_test(test):
    match test:
        case ("pre" | "not" as op, operand):
            return f"{op} ({_format_test(operand)})"
        case (op, left, right):
            return f"({_format_test(left)} {op} {_format_test(right)})"
    return test


def _format_delay(delay):
    test, count, immediate = delay
    return f"{'immediate ' if immediate else f'{count} ' if count > 1 else ''}[{_format_test(test)}]"


def _format_cases(cases):
    return (
        "".join(f"\ncase {_format_delay(delay)} do {_format_statement(handler)}" for delay, handler in cases) + "\nend"
    )


def _format_statement(statement):
    match statement:
        case ("seq", left, right):
            return f"{_format_statement(left)};\n{_format_statement(right)}"
        case ("par", left, right):
            return f"[{_format_statement(left)}\n|| {_format_statement(right)}]"
        case ("present", test, then, otherwise):
            return (
                f"present [{_format_test(test)}] then {_format_statement(then)}\n"
                f"else {_format_statement(otherwise)} end"
            )
        case ("loop", body):
            return f"loop {_format_statement(body)} end"
        case ("repeat", times, body):
            return f"repeat {times} times {_format_statement(body)} end"
        case ("each", body, delay):
            return f"loop {_format_statement(body)} each {_format_delay(delay)}"
        case ("every", delay, body):
            return f"every {_format_delay(delay)} do {_format_statement(body)} end"
        case ("await", cases):
            return f"await {_format_cases(cases)}"
        case ("abort", body, cases):
            return f"abort {_format_statement(body)} when {_format_cases(cases)}"
        case ("weak", body, delay, handler):
            return (
                f"weak abort {_format_statement(body)} when {_format_delay(delay)} do {_format_statement(handler)} end"
            )
        case ("suspend", body, test, immediate):
            return f"suspend {_format_statement(body)} when {_format_delay((test, 1, immediate))}"
        case ("trap", name, body, handler):
            return f"trap {name} in {_format_statement(body)}\nhandle {name} do {_format_statement(handler)} end"
        case ("run", name, _, _):
            return f"run {name}"
        case ("signal", name, body):
            return f"signal {name} in {_format_statement(body)} end"
    return " ".join(statement)
