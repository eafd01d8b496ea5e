"""Removes the numbers from an Esterel program whose specifications do not depend on them.

Such a program's data never block an instant, so the slice has exactly the program's runs, projected on what remains.
"""

from collections import defaultdict
from dataclasses import replace
from typing import cast

from cpsverify.kernel.offline.discrete_trace import replay_discrete_run
from cpsverify.model.results import PropertyResult
from cpsverify.model.system import TransitionSystem
from cpsverify.model.temporal import get_atoms
from cpsverify.model.terms import Sort, Term, Value, and_, get_conjuncts, iter_postorder


def slice_finite_part(system: TransitionSystem) -> TransitionSystem:
    """Return the part of `system` that depends on no number or unspecified value, if that has all specifications."""
    if not system.has_presence_signals or system.is_finite:
        return system
    atoms = [atom for specification in system.specifications for atom in get_atoms(specification.formula)]
    removed = _find_data_dependent_terms(system, atoms)
    if not removed.isdisjoint(atoms):
        return system
    return replace(
        system,
        state=tuple(variable for variable in system.state if variable not in removed),
        inputs=tuple(variable for variable in system.inputs if variable not in removed),
        init=and_(*[conjunct for conjunct in get_conjuncts(system.init) if conjunct not in removed]),
        updates={variable: term for variable, term in system.updates.items() if variable not in removed},
        constraints=tuple(relation.condition for relation in system.relations),
        signals={name: signal for name, signal in system.signals.items() if signal.term not in removed},
        exclusions=tuple(group for group in system.exclusions if removed.isdisjoint(group)),
        applications=(),
        unspecified={},
    )


def _find_data_dependent_terms(system: TransitionSystem, atoms: list[Term]) -> set[Term]:
    roots = [system.init, *atoms, *system.updates.values(), *[signal.term for signal in system.signals.values()]]
    dependents: defaultdict[Term, list[Term]] = defaultdict(list)
    for term in iter_postorder([*roots, *[term for group in system.exclusions for term in group]]):
        for operand in term.args:
            dependents[operand].append(term)
    for variable, update in system.updates.items():
        dependents[update].append(variable)
    worklist = [*system.unspecified, *[variable for variable in system.variables if variable.sort is not Sort.BOOL]]
    visited = set(worklist)
    for term in worklist:
        new_terms = set(dependents[term]) - visited
        visited |= new_terms
        worklist.extend(new_terms)
    return visited


def restore_trace_values(system: TransitionSystem, result: PropertyResult) -> PropertyResult:
    """Replay a finite trace of the slice on `system`, to show all signals. Numbers need not repeat along a loop."""
    if not result.trace or result.logic != "Invariant":
        return result
    inputs = {name: signal.term for name, signal in system.signals.items() if signal.role == "input"}
    run = [
        {inputs[name]: cast(Value, value) for name, value in instant.values.items() if name in inputs}
        for instant in result.trace
    ]
    return replace(result, trace=replay_discrete_run(system, run))
