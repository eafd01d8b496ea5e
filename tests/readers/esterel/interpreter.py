"""A test oracle, independent of the compiler: Berry's constructive semantics, by term rewriting.

A statement is a tuple. The `must` and `can` analyses give the signals and completion codes that are certain or possible
while some statuses are unknown (None). Codes: 0 terminates, 1 pauses, and 2 + k exits the trap at depth k.
"""

NOTHING, PAUSE = ("nothing",), ("pause",)
HALT = ("loop", PAUSE)


class InvalidReactionError(Exception):
    """The instant is not constructive, or has an instantaneous loop."""


def make_sequence(first, *remaining):
    return ("seq", first, make_sequence(*remaining)) if remaining else first


def make_await(delay):
    return ("abort", HALT, ((delay, NOTHING),))


def to_kernel(statement, traps=()):
    """Expand the derived statements of `random_programs`. `traps` lists the trap names, innermost first."""

    def expand_child(child, *new_traps):
        return to_kernel(child, (*new_traps, *traps))

    match statement:
        case ("run", _, _, body):
            return expand_child(body)
        case ("halt",):
            return HALT
        case ("sustain", name):
            return ("loop", make_sequence(("emit", name), PAUSE))
        case ("exit", name):
            return ("exit", traps.index(name))
        case ("seq" | "par" as kind, left, right):
            return (kind, expand_child(left), expand_child(right))
        case ("present", test, then, otherwise):
            return ("present", test, expand_child(then), expand_child(otherwise))
        case ("loop", body):
            return ("loop", expand_child(body))
        case ("repeat", times, body):
            return make_sequence(*[("timed", expand_child(body))] * times)
        case ("each", body, delay):
            return ("loop", ("abort", make_sequence(expand_child(body), HALT), ((delay, NOTHING),)))
        case ("every", (test, count, immediate), body):
            return make_sequence(
                make_await((test, count, immediate)), expand_child(("each", body, (test, count, False)))
            )
        case ("await", cases):
            return expand_child(("abort", ("halt",), cases))
        case ("abort", body, cases):
            return ("abort", expand_child(body), tuple((delay, expand_child(handler)) for delay, handler in cases))
        case ("weak", body, delay, handler):
            parallel = (
                "par",
                make_sequence(expand_child(body, "", "", ""), ("exit", 0)),
                make_sequence(make_await(delay), ("exit", 1)),
            )
            return (
                "trap",
                make_sequence(("trap", make_sequence(("trap", parallel), ("exit", 1))), expand_child(handler, "")),
            )
        case ("suspend", body, test, immediate):
            start = make_await((("not", test), 1, True)) if immediate else NOTHING
            return make_sequence(start, ("suspend", expand_child(body), test))
        case ("trap", name, body, handler):
            return (
                "trap",
                make_sequence(
                    ("trap", make_sequence(expand_child(body, name, ""), ("exit", 1))), expand_child(handler, "")
                ),
            )
        case ("signal", name, body):
            return ("signal", name, expand_child(body), False)
    return statement


def evaluate_test(test, env):
    match test:
        case ("pre", name):
            return env["pre", name]
        case ("not", operand):
            return None if (value := evaluate_test(operand, env)) is None else not value
        case ("and" | "or" as op, left, right):
            values, controlling_value = (evaluate_test(left, env), evaluate_test(right, env)), op == "or"
            return (
                controlling_value if controlling_value in values else None if None in values else not controlling_value
            )
    return env[test]


def unfold_preemption(statement):
    """Rewrite a preemption as tests around ("watched", body, rebuild); `rebuild` wraps the body's residual."""
    match statement:
        case ("abort" | "aborting" as kind, body, cases):
            is_started = kind == "aborting"

            def rebuild_abort(residual, env):
                remaining_cases = [
                    ((case_test, case_count - (is_started and evaluate_test(case_test, env)), is_immediate), handler)
                    for (case_test, case_count, is_immediate), handler in cases
                ]
                return ("aborting", residual, tuple(remaining_cases))

            result = ("watched", body, rebuild_abort)
            for (test, count, immediate), handler in reversed(cases):
                if count == 1 if is_started else immediate:
                    result = ("present", test, handler, result)
            return result
        case ("suspend", body, test):
            return ("watched", body, lambda residual, _: ("suspending", residual, test))
        case ("suspending", body, test):
            return ("present", test, ("watched", PAUSE, lambda *_: statement), ("suspend", body, test))
        case ("loop", body):
            return ("seq", ("timed", body), ("again", statement))
    return statement


def _propagate_trap_code(code):
    return 0 if code == 2 else code - 1 if code > 2 else code


def _enter_signal_scope(statement, env, must_execute):
    """Return `env` extended with the status of the statement's local signal, or None where it is unknown."""
    _, name, body, previous_status = statement
    env = {**env, name: None, ("pre", name): previous_status}
    if must_execute and name in analyze_statement(body, env, "must")[0]:
        return {**env, name: True}
    if name not in analyze_statement(body, env, "can" if must_execute else "might")[0]:
        return {**env, name: False}
    return env


def analyze_statement(statement, env, mode):
    """Return the signals and codes for `mode`: "must", "can", or "might" if execution itself is uncertain."""
    match unfold_preemption(statement):
        case ("nothing",):
            return set(), {0}
        case ("pause",):
            return set(), {1}
        case ("exit", depth):
            return set(), {2 + depth}
        case ("emit", name):
            return {name}, {0}
        case ("watched", body, _) | ("again", body):
            return analyze_statement(body, env, mode)
        case ("timed", body):
            signals, codes = analyze_statement(body, env, mode)
            return signals, codes - {0}
        case ("present", test, then, otherwise):
            if (value := evaluate_test(test, env)) is not None:
                return analyze_statement(then if value else otherwise, env, mode)
            if mode == "must":
                return set(), set()
            left_result, right_result = (
                analyze_statement(then, env, "might"),
                analyze_statement(otherwise, env, "might"),
            )
            return left_result[0] | right_result[0], left_result[1] | right_result[1]
        case ("seq", first, second):
            signals, codes = analyze_statement(first, env, mode)
            if 0 not in codes:
                return signals, codes
            is_uncertain = mode == "can" and 0 not in analyze_statement(first, env, "must")[1]
            second_signals, then = analyze_statement(second, env, "might" if is_uncertain else mode)
            return signals | second_signals, codes - {0} | then
        case ("par", left, right):
            left_result, right_result = analyze_statement(left, env, mode), analyze_statement(right, env, mode)
            return left_result[0] | right_result[0], {
                max(left_code, right_code) for left_code in left_result[1] for right_code in right_result[1]
            }
        case ("trap", body):
            signals, codes = analyze_statement(body, env, mode)
            return signals, set(map(_propagate_trap_code, codes))
        case ("signal", name, body, _):
            signals, codes = analyze_statement(body, _enter_signal_scope(statement, env, mode != "might"), mode)
            return signals - {name}, codes


def execute_step(statement, env):
    """Return the completion code and the residual statement."""
    match unfold_preemption(statement):
        case ("pause",):
            return 1, NOTHING
        case ("exit", depth):
            return 2 + depth, NOTHING
        case ("again", loop):
            return execute_step(loop, env)
        case ("timed", body):
            code, residual = execute_step(body, env)
            if code == 0:
                raise InvalidReactionError
            return code, residual
        case ("watched", body, rebuild):
            code, residual = execute_step(body, env)
            return code, rebuild(residual, env) if code == 1 else NOTHING
        case ("present", test, then, otherwise):
            return execute_step(then if evaluate_test(test, env) else otherwise, env)
        case ("seq", first, second):
            code, residual = execute_step(first, env)
            return execute_step(second, env) if code == 0 else (code, ("seq", residual, second))
        case ("par", left, right):
            (left_code, left), (right_code, right) = execute_step(left, env), execute_step(right, env)
            return max(left_code, right_code), ("par", left if left_code else NOTHING, right if right_code else NOTHING)
        case ("trap", body):
            code, residual = execute_step(body, env)
            return _propagate_trap_code(code), ("trap", residual)
        case ("signal", name, body, _):
            local_env = _enter_signal_scope(statement, env, True)
            if local_env[name] is None:
                raise InvalidReactionError
            code, residual = execute_step(body, local_env)
            return code, ("signal", name, residual, local_env[name])
    return 0, NOTHING


def compute_reaction(state, inputs, outputs):
    """Return (outputs, terminated, next state). A state is a residual and the previously present signals."""
    statement, previous_signals = state
    env = {"tick": True, **inputs, **dict.fromkeys(outputs)}
    env |= {("pre", name): name in previous_signals for name in env}
    while unknown := [name for name in outputs if env[name] is None]:
        must, can = analyze_statement(statement, env, "must")[0], analyze_statement(statement, env, "can")[0]
        decided = {name: name in must for name in unknown if name in must or name not in can}
        if not decided:
            raise InvalidReactionError
        env |= decided
    code, residual = execute_step(statement, env)
    present = frozenset(name for name in ("tick", *inputs, *outputs) if env[name])
    return {name: env[name] for name in outputs}, code == 0, (residual, present)
