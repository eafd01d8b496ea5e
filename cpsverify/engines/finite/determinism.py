"""Checks that a system is a function from input sequences to output sequences, and lists its interface."""

from cpsverify.engines.finite.state_space import Run
from cpsverify.model.system import Signal, TransitionSystem
from cpsverify.model.terms import Sort, Term, get_conjuncts, get_variables

MAX_INPUT_VALUES = 4096


class NondeterminismError(Exception):
    """The system's behaviour is not a function of finite-domain inputs. The message gives the reason."""


def get_free_variables(system: TransitionSystem) -> list[Term]:
    """Return the inputs and the state variables that have no update."""
    return [*system.inputs, *(variable for variable in system.state if variable not in system.updates)]


def require_deterministic(system: TransitionSystem) -> None:
    if system.transitions or not set(get_free_variables(system)).isdisjoint(get_variables([system.init])):
        raise NondeterminismError("the model's inputs do not decide its next state")
    if len(system.get_initial_values()) != len(get_conjuncts(system.init)):
        raise NondeterminismError("the model has no single initial state")


def add_initial_state(system: TransitionSystem, run: Run) -> Run:
    """Return `run` with the initial state's values in its first step, as trace replay requires."""
    return [{variable: term.value for variable, term in system.get_initial_values().items()} | run[0], *run[1:]]


def get_finite_inputs(system: TransitionSystem) -> list[Term]:
    for variable in get_free_variables(system):
        domain = system.domains.get(variable)
        if variable.sort is not Sort.BOOL and (domain is None or domain[MAX_INPUT_VALUES:]):
            raise NondeterminismError(f"the input {variable.value} has more than {MAX_INPUT_VALUES} values")
    return get_free_variables(system)


def get_output_signals(system: TransitionSystem) -> dict[str, Signal]:
    return {name: signal for name, signal in system.signals.items() if signal.role == "output" and not signal.scope}


def get_input_signals(system: TransitionSystem) -> dict[Term, Signal]:
    """Map each variable that the environment sets to its signal, in declaration order."""
    require_deterministic(system)
    signals = {signal.term: signal for signal in reversed(list(system.signals.values()))}
    if not signals.keys() >= set(get_finite_inputs(system)):
        raise NondeterminismError("the model leaves some values unspecified")
    return {variable: signals[variable] for variable in get_free_variables(system)}
