"""Rejects an Esterel program that can reach a non-constructive state or an instantaneous loop.

Up to the first such instant the circuit is exact, so the check is a reachability query (Shiple, Berry
and Touati, "Constructive analysis of cyclic circuits", 1996).
"""

from itertools import groupby

from cpsverify.engines.finite.state_space import Run
from cpsverify.kernel.offline.discrete_trace import Valuation, evaluate_run
from cpsverify.model.errors import InputError
from cpsverify.model.esterel import EsterelProgram, SemanticErrorCondition
from cpsverify.model.terms import or_
from cpsverify.util.budget import Budget
lazy from cpsverify.engines.finite.target_search import find_shortest_runs


def require_constructive(program: EsterelProgram, budget: Budget) -> None:
    """Raises InputError, with the cause and the shortest inputs that show it. Data tests count as inputs."""
    program = program.control or program
    if not program.error_conditions:
        return
    error_condition = or_(*[bad_state.condition for bad_state in program.error_conditions])
    run = find_shortest_runs(program, [error_condition], budget)[error_condition]
    if run is not None:
        undecided = [term for bad_state in program.error_conditions for term in bad_state.undecided.values()]
        *_, last_values = evaluate_run(program, run, extra_terms=[error_condition, *undecided])
        raise _make_error(
            next(bad_state for bad_state in program.error_conditions if last_values[bad_state.condition]),
            last_values,
            run,
        )


def _make_error(bad_state: SemanticErrorCondition, last_values: Valuation, run: Run) -> InputError:
    instant_text = f"in instant {len(run) - 1} (inputs: {_format_inputs(run)})"
    if not bad_state.undecided:
        message = f"instantaneous loop: {instant_text}, its body ends as soon as it starts; put a `pause` on that path"
        return InputError(message, bad_state.location)
    names = [name for name, undecided in bad_state.undecided.items() if last_values[undecided]]
    cycle = f"{', '.join(names)} {'wait for each other' if names[1:] else 'waits for itself'}"
    message = (
        f"the program is not constructive: {instant_text}, {cycle} in a cycle, so no status can be given; "
        f"break the cycle with a `pause` or a `pre`"
    )
    return InputError(
        message,
        next(
            (bad_state.test_locations[name] for name in names if name in bad_state.test_locations), bad_state.location
        ),
    )


def _format_inputs(run: Run) -> str:
    """The signals present in each instant, as in `A B; none x 3; C`."""
    instants = (" ".join(signal.value for signal in step if step[signal]) or "none" for step in run)
    repeats = ((present, len(list(group))) for present, group in groupby(instants))
    return "; ".join(
        present if repeat_count == 1 else f"{present} x {repeat_count}" for present, repeat_count in repeats
    )
