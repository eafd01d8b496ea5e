"""The entry point for Lustre, Esterel and SMV: selects the specifications and checks them."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from cpsverify.engines.discrete.assumptions import VacuityChecker
from cpsverify.engines.discrete.finite_slice import restore_trace_values, slice_finite_part
from cpsverify.engines.discrete.query import DiscreteQuery
from cpsverify.engines.interface import Engine, Messages, Query, import_function
from cpsverify.engines.registry import CONTROLLER_STRATEGIES, select_engines
from cpsverify.engines.scheduler import Coroutine, Failure, Scheduler, Task, catch_failures
from cpsverify.model.errors import InputError, format_suggestion
from cpsverify.model.esterel import make_never_specification
from cpsverify.model.results import PropertyResult, Verdict
from cpsverify.model.settings import Settings
from cpsverify.model.smv import monitor_input_invariants
from cpsverify.model.system import Specification, TransitionSystem
from cpsverify.model.terms import Sort
from cpsverify.util.budget import Budget
lazy from cpsverify.engines.discrete.domain_inference import infer_domains
lazy from cpsverify.readers.temporal_formulas import read_specification

_ENGINE_ALIASES = {"kinduction": "k-induction", "kind": "k-induction", "ic3": "pdr", "smt": "sat"}


def select_specifications(model: TransitionSystem, settings: Settings) -> TransitionSystem:
    """Return `model` with only the specifications that `settings` adds or selects."""
    _select_engines(settings)
    added = [_make_never_specification(model, name) for name in settings.never]
    if settings.ctl or settings.ltl:
        added += [read_specification(model, "CTL", text) for text in settings.ctl]
        added += [read_specification(model, "LTL", text) for text in settings.ltl]
    if not added:
        added += model.default_specifications
    by_name = {specification.name: specification for specification in model.specifications}
    for specification in added:
        is_taken = by_name.get(specification.name, specification) != specification
        name = f"{specification.name} ({specification.logic})" if is_taken else specification.name
        by_name[name] = replace(specification, name=name)
    for name in settings.properties:
        if name not in by_name:
            raise InputError(f"there is no property '{name}'{format_suggestion(name, by_name)}")
    selected = tuple(by_name[name] for name in by_name if name in settings.properties or not settings.properties)
    return replace(model, specifications=selected)


def _select_engines(settings: Settings) -> Sequence[Engine[DiscreteQuery]]:
    name = (settings.engine or "auto").lower()
    return select_engines(
        CONTROLLER_STRATEGIES, _ENGINE_ALIASES.get(name, name), "there is no engine '{}' for a controller"
    )


def _make_never_specification(model: TransitionSystem, name: str) -> Specification:
    signals = {key: signal.term for key, signal in model.signals.items() if signal.term.sort is Sort.BOOL}
    if name not in signals:
        raise InputError(f"--never: there is no Boolean signal '{name}'{format_suggestion(name, signals)}")
    return make_never_specification(name, signals[name])


def _run_finite_engine(engine: Engine[DiscreteQuery], query: DiscreteQuery, budget: Budget) -> Iterable[PropertyResult]:
    skipped_logic = "Invariant" if engine.options.get("temporal_only") else None
    specifications = tuple([spec for spec in query.undecided.values() if spec.logic != skipped_logic])
    if not specifications:
        return ()
    system = replace(query.system, specifications=specifications)
    if not system.is_finite and engine.name != "enumerative":
        system = infer_domains(system, query.budget)
    results: Iterable[PropertyResult] = import_function(engine.function)(system, budget, query.bound)
    return results


def _run_smt_engine(engine: Engine[DiscreteQuery], query: DiscreteQuery, budget: Budget) -> Iterable[PropertyResult]:
    return query.sat_engines.run_engine(partial(import_function(engine.function), **engine.options), budget.work)


def _run_sat_method(engine: Engine[DiscreteQuery], query: DiscreteQuery, budget: Budget) -> Iterable[PropertyResult]:
    results: Iterable[PropertyResult] = import_function(engine.function)(query.sat_engines, budget.work)
    return results


# How to call an engine, by the package that it is in.
_ADAPTERS = {"finite": _run_finite_engine, "smt": _run_smt_engine, "discrete": _run_sat_method}


def _make_task(engine: Engine[DiscreteQuery], query: DiscreteQuery) -> Task[PropertyResult | Failure]:
    def run_engine(budget: Budget) -> Coroutine[PropertyResult]:
        for result in _ADAPTERS[engine.function.partition(".")[0]](engine, query, budget):
            if result.verdict is not Verdict.UNKNOWN:
                query.undecided.pop(result.name, None)
            yield result
        return None

    return Task(
        engine.name,
        lambda budget: catch_failures(engine.name, run_engine(budget)),
        engine.get_work(query),
        engine.get_start(query),
        engine.worker,
        lambda: query.undecided and engine.is_needed(query),
    )


def verify_controller(query: Query[TransitionSystem, None], budget: Budget) -> Messages:
    """Yield the first verdict for each specification. A bound of n covers the runs of n + 1 instants."""
    # `--never` can name an input.
    system = monitor_input_invariants(query.system)
    for spec in system.specifications:
        if spec.unsupported_reason:
            yield PropertyResult(spec.name, Verdict.UNKNOWN, note=spec.unsupported_reason, logic=spec.logic)
    system = replace(
        system, specifications=tuple(spec for spec in system.specifications if not spec.unsupported_reason)
    )
    sliced = system if query.settings.certificate else slice_finite_part(system)
    shared, vacuity_checker = DiscreteQuery(query._replace(system=sliced), budget), VacuityChecker(system, budget)
    scheduler = Scheduler[PropertyResult | Failure]()
    for engine in _select_engines(query.settings):
        scheduler.add_task(_make_task(engine, shared))
    unreported, notes, reason = dict(shared.undecided), {}, "this engine checks invariants only"
    with closing(scheduler.run_parallel(budget)) as messages:
        for message in messages:
            if isinstance(message, str):
                yield f"{message} on {', '.join(unreported)}"
            elif isinstance(message, Failure):
                budget.charge_work(0)
                reason = message.reason
            elif message.verdict is Verdict.UNKNOWN:
                notes[message.name] = message.note
            elif unreported.pop(message.name, None):
                yield vacuity_checker.finalize_result(
                    message if sliced is system else restore_trace_values(system, message)
                )
            if not unreported:
                return
    for name, specification in unreported.items():
        yield PropertyResult(name, Verdict.UNKNOWN, note=notes.get(name) or reason, logic=specification.logic)
