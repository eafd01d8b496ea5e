"""Decides one set of values with the offline engines, where no parametric proof applies."""

from collections.abc import Callable, Sequence

from cpsverify.api.execution import run_query
from cpsverify.api.query import build_query
from cpsverify.kernel.errors import CertificateError
from cpsverify.lowering.symbolic.query import ParameterBinding, ParameterValues, ParametricQuery, to_nearest_float
from cpsverify.model.errors import InputError
from cpsverify.model.results import PropertyResult, State, Verdict
from cpsverify.model.settings import Settings
from cpsverify.parametric.explanation import format_violation
from cpsverify.parametric.failures import ProverFailure
from cpsverify.parametric.runtime.proof_cache import Outcome
from cpsverify.process.task_group import ENGINE_FAILED
from cpsverify.protocol.decision import Reason
from cpsverify.util.budget import Budget

_MAX_LISTED_VALUES = 8
_REJECTION_MARKERS = CertificateError.__name__, "did not check"


def decide_offline(
    query: ParametricQuery,
    values: ParameterValues,
    unproved_properties: Sequence[str] | None,
    budget: Budget,
    on_failure: Callable[[ProverFailure], None],
) -> Outcome:
    """If `unproved_properties` is given, all other properties have been proved."""
    try:
        settings = Settings(
            dict(ParameterBinding(query, values)), query.horizon, tuple(unproved_properties or query.properties)
        )
        result = run_query(build_query(query.template, settings), "prove", budget)
    except InputError as error:
        return Outcome(Reason.INVALID, detail=error.message)
    except MemoryError:
        raise
    except Exception as error:
        on_failure(failure := ProverFailure.from_exception(error, "running the offline engines"))
        return Outcome(Reason.ERROR, detail=failure.summary)
    # The engines' scheduler reports exceptions and rejected evidence as the note of an `unknown`.
    for note in {entry.note for entry in result.properties}:
        is_rejection = any(marker in note for marker in _REJECTION_MARKERS)
        if is_rejection or ENGINE_FAILED in note:
            on_failure(ProverFailure(is_rejection, note))
    verdict = result.verdict
    matching = [entry for entry in result.properties if entry.verdict is verdict]
    if verdict is Verdict.SAFE:
        return Outcome(Reason.SAFE, decided_by="engines")
    if verdict in (Verdict.UNSAFE, Verdict.BLOCKED):
        cause = matching[0].note if verdict is Verdict.BLOCKED else _describe_violation(matching[0])
        return Outcome(Reason(verdict.value), tuple([entry.name for entry in matching]), cause)
    return Outcome(Reason.UNKNOWN, detail=f"{matching[0].name}: {matching[0].note}")


def _describe_violation(result: PropertyResult) -> str:
    """Give the last state of the counterexample, with the modes and variables that have changed first."""
    states = [step for step in result.trace or () if isinstance(step, State)]
    if not states:
        return format_violation(result.name)
    first, last = states[0], states[-1]
    modes = [f"{name} in {mode}" for name, mode in last.modes.items() if mode != first.modes.get(name)]
    names = sorted(last.values, key=lambda name: last.values[name] == first.values.get(name))
    facts = [*modes, *(f"{name} = {to_nearest_float(last.values[name]):.6g}" for name in names)]
    listed = ", ".join(facts[:_MAX_LISTED_VALUES]) + ", ..." * (len(facts) > _MAX_LISTED_VALUES)
    return f"{format_violation(result.name)} at time {to_nearest_float(last.time):.6g}, with {listed}"
