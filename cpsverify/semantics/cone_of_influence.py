"""Cone-of-influence reduction: the part of a transition system on which some terms depend.

The reduction only removes conjuncts, so each run of the system is a run of the cone, and an invariant of the
cone is one of the system. All constraints and transitions are kept, since each can exclude a run.
"""

from collections.abc import Iterable
from dataclasses import replace

from cpsverify.model.system import TransitionSystem
from cpsverify.model.terms import Op, Term, and_, get_conjuncts, get_variables, iter_postorder, var


def reduce_to_cone(system: TransitionSystem, roots: Iterable[Term]) -> TransitionSystem:
    """Return the cone of influence of `roots`. Other signals are removed; specifications are kept."""
    init_conjuncts = get_conjuncts(system.init)
    conjuncts_by_variable: dict[Term, list[Term]] = {}
    for conjunct in init_conjuncts:
        for variable in get_variables([conjunct]):
            conjuncts_by_variable.setdefault(variable, []).append(conjunct)
    cone: set[Term] = set()
    pending = [*roots, *system.constraints, *system.transitions, *system.fairness]
    while pending:
        new_terms = list(iter_postorder(pending, cone))
        cone.update(new_terms)
        pending = [var(term.value, term.sort) for term in new_terms if term.op is Op.NEXT]
        for term in new_terms:
            if term.op is Op.VAR:
                pending += conjuncts_by_variable.get(term, [])
                if term in system.updates:
                    pending.append(system.updates[term])
    return replace(
        system,
        state=tuple(variable for variable in system.state if variable in cone),
        inputs=tuple(variable for variable in system.inputs if variable in cone),
        domains={variable: domain for variable, domain in system.domains.items() if variable in cone},
        init=and_(*(conjunct for conjunct in init_conjuncts if conjunct in cone or conjunct.op is Op.CONST)),
        updates={variable: term for variable, term in system.updates.items() if variable in cone},
        signals={name: signal for name, signal in system.signals.items() if signal.term in cone},
    )
