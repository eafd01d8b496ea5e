"""Runs a query's engines under time and memory limits, and keeps partial results when a limit is reached."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from time import perf_counter

from cpsverify.api.query import Method, VerificationQuery
from cpsverify.engines.interface import import_function
from cpsverify.engines.registry import SYSTEM_KINDS
from cpsverify.model.results import PropertyResult, Range, Result
from cpsverify.model.settings import Settings
from cpsverify.util.budget import Budget, BudgetExceededError
lazy from cpsverify.process.task_group import ForkedTaskGroup, TaskExit

ProgressCallback = Callable[[str], None]

INTERRUPTED = "interrupted"


def _collect_results[T](
    messages: Iterable[T | str],
    budget: Budget,
    settings: Settings,
    progress: ProgressCallback | None,
    in_process: bool = False,
) -> tuple[list[T], str]:
    """Return the results in `messages`, and the reason for stopping early ("" if there is none).

    Some solver phases ignore a deadline, so with a limit or `progress` the engines run in a child process.
    With `progress` the call is interactive, and KeyboardInterrupt also stops it. `in_process` overrides both, for
    a caller whose own process is killed at its limits.
    """
    results: list[T] = []

    def handle_message(message: T | str) -> None:
        if not isinstance(message, str):
            results.append(message)
        elif progress:
            progress(message)

    try:
        if in_process or (progress is None and settings.timeout is None and settings.memory_mb is None):
            for engine_message in messages:
                handle_message(engine_message)
            return results, ""
        with ForkedTaskGroup[T | str](budget, settings.memory_mb) as task_group:
            task_group.start_task("engines", lambda: messages)
            for _, message in task_group:
                if isinstance(message, TaskExit):
                    return results, message.reason
                handle_message(message)
    except BudgetExceededError as error:
        return results, str(error)
    except MemoryError:
        return results, "out of memory"
    except KeyboardInterrupt:
        if progress is None:
            raise
    return results, INTERRUPTED


def run_query(
    query: VerificationQuery,
    method: Method,
    budget: Budget,
    progress: ProgressCallback | None = None,
    *,
    in_process: bool = False,
) -> Result:
    start = perf_counter()
    received: list[PropertyResult]
    received, stop_reason = _collect_results(
        query.run_engines(method, budget), budget, query.settings, progress, in_process
    )
    latest = {result.name: result for result in received}
    results = [
        replace(latest[default.name], logic=default.logic) if default.name in latest else default
        for default in query.make_unknown_results(stop_reason or "inconclusive")
    ]
    subject = query.system
    return Result(subject.name, tuple(results), perf_counter() - start, subject.notes, query.hash)


def run_range_query(
    query: VerificationQuery, expression: str, budget: Budget, progress: ProgressCallback | None = None
) -> Range:
    weights, constant = query.parse_linear_expression(expression)
    iter_value_ranges = import_function(SYSTEM_KINDS[query.system.kind].value_range)
    ranges = iter_value_ranges(query.system, weights, constant, query.settings, budget)
    received: list[Range]
    received, stop_reason = _collect_results(ranges, budget, query.settings, progress)
    best = received[-1] if received else Range(None, None, False, False, exact=False)
    return best if best.exact else replace(best, note="; ".join(filter(None, [stop_reason, best.note])))
