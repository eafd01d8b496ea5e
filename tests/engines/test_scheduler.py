"""The scheduler's shares, progress credit, nesting and workers, on synthetic tasks."""

import os
from collections import Counter

import pytest

from cpsverify.engines.interface import PROGRESS, import_function
from cpsverify.engines.registry import AUTOMATA_STRATEGIES, CONTROLLER_STRATEGIES, SYSTEM_KINDS
from cpsverify.engines.scheduler import FORK_TIME, Failure, Scheduler, Task, catch_failures
from cpsverify.util.budget import Budget, BudgetExceededError


def make_task(name, work, slices, signals=(), **options):
    """Return an endless task that appends (name, work granted) to `slices`, and yields `signals` first."""

    def run_forever(budget):
        remaining_signals = list(signals)
        while True:
            slices.append((name, budget.work))
            budget.work = 0
            yield remaining_signals.pop(0) if remaining_signals else None

    return Task(name, run_forever, work, **options)


def run_until(tasks, until):
    scheduler = Scheduler()
    for task in tasks:
        scheduler.add_task(task)
    return list(scheduler.run_tasks(Budget(), until))


def test_slices_double_and_keep_their_ratio():
    slices = []
    run_until([make_task("a", 10, slices), make_task("b", 30, slices), make_task("disabled", 0, slices)], 7)
    assert slices == [("a", 10), ("b", 30), ("a", 20), ("b", 60), ("a", 40), ("b", 120)]


def test_progress_keeps_the_slice_at_no_cost():
    slices = []
    run_until([make_task("a", 10, slices, [PROGRESS, PROGRESS]), make_task("b", 10, slices)], 3)
    assert slices == [("a", 10), ("a", 10), ("a", 10), ("b", 10), ("a", 20), ("b", 20)]


def test_unneeded_task_is_dropped():
    slices = []
    run_until([make_task("a", 10, slices, is_needed=lambda: len(slices) < 2)], 100)
    assert len(slices) == 2


def test_nested_scheduler_gets_its_parents_share():
    slices, inner = [], Scheduler(growth=0)
    for name in "xyz":
        inner.add_task(make_task(name, 10, slices))
    run_until([Task("inner", inner.run_tasks, 30), make_task("a", 30, slices)], 7)
    totals = Counter()
    for name, work in slices:
        totals[name] += work
    assert totals == {"x": 70, "y": 70, "z": 70, "a": 210}


def test_deadline_raises():
    scheduler = Scheduler()
    scheduler.add_task(make_task("a", 10, []))
    with pytest.raises(BudgetExceededError, match="out of time"):
        list(scheduler.run_sequential(Budget(-1)))


def test_workers_run_in_their_own_processes_and_fail_alone():
    def report_pid(_):
        yield os.getpid()

    def run_out_of_memory(_):
        yield os.getpid()
        raise MemoryError

    scheduler = Scheduler()
    scheduler.add_task(Task("early", report_pid, 1, worker=0))
    scheduler.add_task(Task("a", report_pid, 1, FORK_TIME, worker=0))
    scheduler.add_task(Task("b", lambda budget: catch_failures("b", run_out_of_memory(budget)), 1, FORK_TIME, worker=1))
    messages = list(scheduler.run_parallel(Budget(60)))
    pids = [message for message in messages if isinstance(message, int)]
    assert pids[0] == os.getpid()
    assert len(set(pids)) == 3
    assert Failure("out of memory") in messages


def test_every_reference_in_the_registry_resolves():
    strategies = [*AUTOMATA_STRATEGIES.values(), *CONTROLLER_STRATEGIES.values()]
    references = {engine.function for engines in strategies for engine in engines}
    references.update(reference for kind in SYSTEM_KINDS.values() for reference in kind if reference)
    assert all(callable(import_function(reference)) for reference in references)
