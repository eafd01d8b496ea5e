"""An Esterel program as a circuit, with the source information that a transition system lacks."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from cpsverify.model.errors import SourceLocation
from cpsverify.model.system import Specification, TransitionSystem
from cpsverify.model.terms import TRUE, Term, not_, substitute_terms

OBSERVER_OUTPUT = "BUG"
"""The conventional name of the output that an observer emits when the property fails."""

VALUE_PREFIX = "?"
"""The value of the signal S is the signal `?S`."""

ABSTRACTION_HEADER = "% data tests are inputs"
"""The first line of a file of inputs for the control abstraction."""


@dataclass(frozen=True, slots=True)
class SemanticErrorCondition:
    """An instant that satisfies `condition` has no semantics, so a valid program never reaches one.

    For a causality cycle, `undecided` maps each signal to the condition under which its status is
    undetermined, and `test_locations` to where it is read. Both are empty for an instantaneous loop.
    """

    condition: Term
    location: SourceLocation
    undecided: Mapping[str, Term] = field(default_factory=dict)
    test_locations: Mapping[str, SourceLocation] = field(default_factory=dict)


@dataclass(frozen=True)
class EsterelProgram(TransitionSystem):
    """Registers start false or 0 and have updates; inputs keep their source names.

    A program with data has a `control` abstraction: a pure program in which each data test is an input.
    """

    has_presence_signals: bool = True
    error_conditions: tuple[SemanticErrorCondition, ...] = ()
    control: EsterelProgram | None = None
    is_abstraction: bool = False


def get_control_abstraction(system: TransitionSystem) -> TransitionSystem:
    """Return `system`, without its data if it is an Esterel program."""
    return system.control if isinstance(system, EsterelProgram) and system.control else system


def assume_present(program: EsterelProgram, inputs: Collection[Term]) -> EsterelProgram:
    """Specialize the outputs, updates and relations for `inputs` that are present in every instant.

    The congruence constraints of host functions are dropped, which only adds behaviours.
    """
    outputs = {name: signal for name, signal in program.signals.items() if signal.role == "output"}
    relations = [relation.condition for relation in program.relations]
    roots = [*program.updates.values(), *relations, *[signal.term for signal in outputs.values()]]
    roots += [hazard.condition for hazard in program.error_conditions]
    terms = dict(zip(roots, substitute_terms(roots, dict.fromkeys(inputs, TRUE)), strict=True))
    return replace(
        program,
        updates={register: terms[term] for register, term in program.updates.items()},
        constraints=tuple(terms[condition] for condition in relations),
        signals={
            **program.signals,
            **{name: replace(signal, term=terms[signal.term]) for name, signal in outputs.items()},
        },
        error_conditions=tuple(
            replace(hazard, condition=terms[hazard.condition]) for hazard in program.error_conditions
        ),
    )


def make_never_specification(name: str, signal: Term) -> Specification:
    return Specification(f"never_{name}", "Invariant", not_(signal))
