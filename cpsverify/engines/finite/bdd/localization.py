"""Localization abstractions, which keep only some of a system's registers (Bres, thesis, 2002).

A hidden register becomes either a free input, or the unknown value of ternary logic, which needs no BDD
variable but loses the correlation between two reads. Both are strengthened by syntactic mutual exclusion:
two statements of a sequence, or two branches of a test, are never active together.

Invariant: every concrete run, projected onto the visible registers, is an abstract run, and where it
violates the concrete invariant it violates the abstract one.
"""

from collections.abc import Collection, Iterable, Set
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from cpsverify.engines.finite.bdd.ternary import UNKNOWN, DualRail, TernaryEncoding
from cpsverify.model.system import TransitionSystem
from cpsverify.model.terms import (
    FALSE,
    Op,
    Term,
    and_,
    encode_at_most_one,
    get_conjuncts,
    get_variables,
    implies,
    make_next,
    not_,
    or_,
)


class Abstraction(NamedTuple):
    system: TransitionSystem
    invariant: Term


def abstract_as_inputs(system: TransitionSystem, hidden: Set[Term], invariant: Term) -> Abstraction:
    """Turn the `hidden` registers that are still read into inputs, constrained only by mutual exclusion."""
    visible_system = _remove_registers(system, hidden)
    support = set(get_variables([invariant, *visible_system.updates.values(), *visible_system.constraints]))
    new_inputs = tuple(variable for variable in system.state if variable in hidden and variable in support)
    exclusions = map(encode_at_most_one, _compute_definite_activity(system, hidden - support))
    inputs, constraints = visible_system.inputs + new_inputs, (*visible_system.constraints, *exclusions)
    return Abstraction(replace(visible_system, inputs=inputs, constraints=constraints), invariant)


def abstract_as_unknown(system: TransitionSystem, hidden: Set[Term], invariant: Term) -> Abstraction:
    """Make `hidden` registers unknown. An unknown update is nondeterministic; an unknown invariant is violated."""
    visible_system = _remove_registers(system, hidden)
    groups = _compute_definite_activity(system, hidden)
    encoding = TernaryEncoding(
        _encode_hidden_registers(system, groups, hidden),
        [invariant, *visible_system.updates.values(), *visible_system.constraints],
    )
    transitions = list(visible_system.transitions)
    for variable, term in visible_system.updates.items():
        if not encoding.is_exact(term) and (encoding.get_high_rail(term), encoding.get_low_rail(term)) != UNKNOWN:
            next_variable = make_next(variable)
            transitions += (
                implies(encoding.get_high_rail(term), next_variable),
                implies(encoding.get_low_rail(term), not_(next_variable)),
            )
    abstract = replace(
        visible_system,
        updates={variable: term for variable, term in visible_system.updates.items() if encoding.is_exact(term)},
        transitions=tuple(transitions),
        constraints=(
            *(not_(encoding.get_low_rail(term)) for term in visible_system.constraints),
            *map(encode_at_most_one, groups),
        ),
    )
    return Abstraction(abstract, encoding.get_high_rail(invariant))


def _remove_registers(system: TransitionSystem, hidden: Set[Term]) -> TransitionSystem:
    return replace(
        system,
        state=tuple(variable for variable in system.state if variable not in hidden),
        init=and_(
            *(conjunct for conjunct in get_conjuncts(system.init) if hidden.isdisjoint(get_variables([conjunct])))
        ),
        updates={variable: term for variable, term in system.updates.items() if variable not in hidden},
        fairness=(),
    )


def _compute_definite_activity(system: TransitionSystem, unknown: Collection[Term]) -> list[list[Term]]:
    """For each exclusion group, return when each member is active for all values of the `unknown` registers."""
    groups = system.exclusions
    encoding = TernaryEncoding(dict.fromkeys(unknown, UNKNOWN), (member for group in groups for member in group))
    return [list(map(encoding.get_high_rail, group)) for group in groups]


def _encode_hidden_registers(
    system: TransitionSystem, definite_activity: list[list[Term]], hidden: Set[Term]
) -> dict[Term, DualRail]:
    """Return dual-rail values: a hidden register is false while another member of its group is active."""
    excluding_terms: dict[Term, list[Term]] = {variable: [] for variable in hidden}
    for group, active in zip(system.exclusions, definite_activity, strict=True):
        before = accumulate(active, or_, initial=FALSE)
        after = list(accumulate(reversed(active), or_, initial=FALSE))[-2::-1]
        for member, earlier, later in zip(group, before, after, strict=False):
            if (excluding_term := or_(earlier, later)) is not FALSE:
                for variable in excluding_terms.keys() & _flatten_disjunction(member):
                    excluding_terms[variable].append(excluding_term)
    return {variable: (FALSE, or_(*terms)) for variable, terms in excluding_terms.items()}


def _flatten_disjunction(root: Term) -> Iterable[Term]:
    terms = [root]
    for term in terms:
        if term.op is Op.OR:
            terms += term.args
    return terms
