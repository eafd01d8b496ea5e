"""Replays a run of a transition system in exact arithmetic, so that no engine's trace has to be trusted."""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction

from cpsverify.kernel.errors import CertificateError
from cpsverify.model.dependencies import DependencyTracker
from cpsverify.model.results import Instant, PropertyResult, Verdict
from cpsverify.model.system import Specification, TransitionSystem
from cpsverify.model.terms import Sort, Term, TermEvaluator, Value, make_next
from cpsverify.util.digits import format_exact

Valuation = Mapping[Term, Value]

_TYPES = {Sort.BOOL: (bool,), Sort.INT: (int,), Sort.REAL: (Fraction, int)}
_DEFAULTS: dict[Sort, Value] = {Sort.BOOL: False, Sort.INT: 0, Sort.REAL: Fraction(0)}


def get_default_value(system: TransitionSystem, variable: Term) -> Value:
    """Return the value of a variable that a run leaves unassigned."""
    domain = system.domains.get(variable)
    return domain[0] if domain and 0 not in domain else _DEFAULTS[variable.sort]


def to_instant(system: TransitionSystem, values: Valuation) -> Instant:
    """Return the user-visible signal values, given the `values` of the signals' terms."""
    signal_values: dict[str, Value | str] = {}
    for name, signal in system.signals.items():
        value = values[signal.term]
        signal_values[name] = signal.labels.get(int(value), value) if signal.labels else value
    return Instant(signal_values)


def evaluate_run(
    system: TransitionSystem, run: Sequence[Valuation], loop: int | None = None, extra_terms: Sequence[Term] = ()
) -> Iterator[Valuation]:
    """Check `run`, yielding the values of the variables, the signals and `extra_terms` in each instant.

    A variable that `run` omits takes its update's value, or else a default. If `loop` is given, the last
    instant must have a transition to that index, and the loop must be fair.
    """
    if not run or not (loop is None or 0 <= loop < len(run)):
        raise CertificateError("the run is empty, or its loop index is out of range")
    signal_terms = [signal.term for signal in system.signals.values()]
    evaluate_state = TermEvaluator(
        [system.init, *system.constraints, *system.updates.values(), *system.fairness, *signal_terms, *extra_terms]
    )
    evaluate_transition = TermEvaluator(system.transitions)
    defaults = {variable: get_default_value(system, variable) for variable in system.variables}
    pending_fairness = set() if loop is None else set(system.fairness)
    previous: Valuation = {}
    loop_state: Valuation = {}
    for index, assigned in enumerate(run):
        updated = {variable: previous[term] for variable, term in system.updates.items()} if index else {}
        merged = {**defaults, **updated, **assigned}
        variables = {variable: merged[variable] for variable in defaults}
        _check_domains(system, variables)
        values = evaluate_state(variables)
        if not all(values[term] for term in system.constraints):
            raise CertificateError(f"instant {index} violates a constraint")
        if not (_is_successor(system, evaluate_transition, previous, variables) if index else values[system.init]):
            raise CertificateError(f"instant {index} violates the initial condition or the transition relation")
        if index == loop:
            loop_state = variables
        if loop is not None and index >= loop:
            pending_fairness = {term for term in pending_fairness if not values[term]}
        previous = values
        yield values
    if loop is not None and (pending_fairness or not _is_successor(system, evaluate_transition, previous, loop_state)):
        raise CertificateError("the loop does not close, or is not fair")


def _check_domains(system: TransitionSystem, variables: Valuation) -> None:
    for variable, value in variables.items():
        domain = system.domains.get(variable)
        if type(value) not in _TYPES[variable.sort] or (domain is not None and value not in domain):
            raise CertificateError(f"{variable.value} cannot be {format_exact(value)}")


def _is_successor(
    system: TransitionSystem, evaluate_transition: TermEvaluator, before: Valuation, after: Valuation
) -> bool:
    if any(after[variable] != before[term] for variable, term in system.updates.items()):
        return False
    if not system.transitions:
        return True
    values = evaluate_transition({**before, **{make_next(variable): after[variable] for variable in system.state}})
    return all(values[term] for term in system.transitions)


def replay_discrete_run(
    system: TransitionSystem, run: Sequence[Valuation], loop: int | None = None
) -> tuple[Instant, ...]:
    """Return the trace of a run or a lasso. Raise CertificateError if `system` has no such run."""
    return tuple(to_instant(system, values) for values in evaluate_run(system, run, loop))


def certify_violation(
    system: TransitionSystem, invariant: Specification, run: Sequence[Valuation], engine: str
) -> PropertyResult:
    """Return `unsafe` if `run` replays and ends by violating `invariant`; else raise CertificateError."""
    formula = invariant.formula
    assert isinstance(formula, Term)
    terms = [term for call in system.applications for term in (call.condition, *call.arguments, call.result)]
    trace, inconsistent_function = [], ""
    results: dict[tuple[object, ...], Value] = {}
    tracker = DependencyTracker(system, [formula])
    for values in evaluate_run(system, run, extra_terms=[formula, *terms]):
        dependencies = tracker.track_instant(values)
        trace.append(to_instant(system, values))
        for call in system.applications:
            key = call.function, *(values[argument] for argument in call.arguments)
            if values[call.condition] and results.setdefault(key, values[call.result]) != values[call.result]:
                inconsistent_function = call.function
    if values[formula]:
        raise CertificateError(f"the run does not violate {invariant.name}")
    if inconsistent_function:
        note = f"the shortest counterexample needs two results of {inconsistent_function} for the same arguments"
        return PropertyResult(invariant.name, Verdict.UNKNOWN, note=note, engine=engine, logic=invariant.logic)
    note = f"the counterexample depends on {'; '.join(dependencies)}" if dependencies else ""
    return PropertyResult(invariant.name, Verdict.UNSAFE, tuple(trace), note=note, engine=engine, logic=invariant.logic)
