"""Loading and resource limits for the commands that explore a controller's state space."""

import json
import math
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

import click

from cpsverify.api.loading import load
from cpsverify.cli.common.options import Command, file_options, json_option, limit_options
from cpsverify.cli.common.progress import enforce_timeout
from cpsverify.engines.finite.determinism import NondeterminismError
from cpsverify.model.errors import InputError, SourceLocation
from cpsverify.model.results import Verdict
from cpsverify.model.system import TransitionSystem
from cpsverify.util.budget import Budget, BudgetExceededError
lazy from cpsverify.process.task_group import ForkedTaskGroup, TaskExit, set_memory_limit


def run_with_deadline[T](compute: Callable[[], T], budget: Budget) -> T:
    """Return `compute()`, or raise OutOfBudget at the deadline of `budget`, if it has one.

    A BDD operation polls no budget and handles no signal, so `compute` then runs in a child process that can
    be killed. Its result and its exceptions must be picklable.
    """
    if budget.deadline == math.inf:
        return compute()

    def run_task() -> Iterator[T | Exception]:
        try:
            yield compute()
        except Exception as error:
            yield error

    with ForkedTaskGroup[T | Exception](budget) as race:
        race.start_task("command", run_task)
        _, message = next(iter(race))
    if isinstance(message, TaskExit):
        raise BudgetExceededError(message.reason)
    if isinstance(message, Exception):
        raise message
    return message


def controller_options(command: Command) -> Command:
    """Passes the loaded `model`, a `budget` and `as_json`. At a limit the exit status is `unknown`'s."""

    @file_options
    @limit_options
    @json_option
    @wraps(command)
    def run_with_controller(path: str, timeout: float | None, memory_mb: int | None, **options: Any) -> None:
        context, budget = click.get_current_context(), Budget(timeout)
        load_options = {key: options.pop(key) for key in ("config", "observer", "main")}
        if memory_mb:
            set_memory_limit(memory_mb)
        try:
            with enforce_timeout(timeout):
                model = load(path, **load_options)
            if not isinstance(model, TransitionSystem):
                message = f"`{context.info_name}` takes a discrete controller; give a .strl, .lus or .smv file"
                raise InputError(message, SourceLocation(path))
            for note in model.notes:
                click.echo(f"{path}: note: {note}", err=True)
            command(model=model, budget=budget, **options)
            return
        except NondeterminismError as reason:
            requirement = f"`{context.info_name}` needs a deterministic controller with finitely many inputs"
            raise InputError(f"{reason}, and {requirement}; use `prove` or `simulate`", SourceLocation(path)) from None
        except (BudgetExceededError, MemoryError) as error:
            stop_reason = "out of memory" if isinstance(error, MemoryError) else str(error)
        click.echo(
            json.dumps({"verdict": Verdict.UNKNOWN, "note": stop_reason})
            if options["as_json"]
            else f"unknown: {stop_reason}"
        )
        context.exit(Verdict.UNKNOWN.exit_status)

    return run_with_controller
