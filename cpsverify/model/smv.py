"""Rewrites the invariants of a relational system, whose inputs label steps and are no part of a state."""

from dataclasses import replace

from cpsverify.model.system import TransitionSystem
from cpsverify.model.terms import Term, and_, eq, get_variables, make_next, var


def monitor_input_invariants(model: TransitionSystem) -> TransitionSystem:
    """Return `model` with each invariant that reads an input replaced by a monitor of the previous step.

    An input labels a step, so a value with which TRANS or INVAR allows no step violates nothing.
    """
    if model.is_total or not model.is_relational:
        return model
    inputs, specifications = set(model.inputs), []
    monitors: dict[Term, Term] = {}
    for specification in model.specifications:
        condition = specification.formula
        if (
            specification.logic == "Invariant"
            and isinstance(condition, Term)
            and inputs.intersection(get_variables([condition]))
        ):
            monitor = monitors.setdefault(condition, var(f"step {len(model.monitors) + len(monitors)}"))
            specifications.append(replace(specification, formula=monitor))
        else:
            specifications.append(specification)
    return replace(
        model,
        state=(*model.state, *monitors.values()),
        init=and_(model.init, *monitors.values()),
        transitions=(*model.transitions, *(eq(make_next(monitor), term) for term, monitor in monitors.items())),
        monitors=(*model.monitors, *monitors.values()),
        specifications=tuple(specifications),
    )
