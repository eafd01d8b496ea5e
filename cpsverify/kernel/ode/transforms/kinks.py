"""Replaces abs, min and max in flows by modes, one for each sign of their arguments.

A set that straddles a kink fits no polynomial, whereas it crosses a guard with little loss. A run that meets the
kinks finitely often has a counterpart here, so a proof must come from a search without cycles.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, permutations

from cpsverify.model.linear import LE, Formula, InMode, LinearConstraint, is_primed, make_constraint, map_atoms
from cpsverify.model.network import Jump, Mode, Network
from cpsverify.model.real_terms import ZERO, Application, RealTerm, apply_operator, sum_terms, to_term

_MAX_SPLITS = 4


def split_kinks(network: Network) -> Network | None:
    """Return a network with the same properties but not time progress, or None if there is no kink to split."""
    writers: dict[str, set[int]] = {}
    for index, automaton in enumerate(network.automata):
        for name in {name for jump in automaton.jumps for name in jump.writes}:
            writers.setdefault(name, set()).add(index)
    parts = [
        [list(_split_mode(mode, index, writers, _MAX_SPLITS)) for mode in automaton.modes]
        for index, automaton in enumerate(network.automata)
    ]
    if all(len(modes) == 1 for by_mode in parts for modes in by_mode):
        return None
    indices = [
        [range(end - len(modes), end) for modes, end in zip(by_mode, accumulate(map(len, by_mode)), strict=True)]
        for by_mode in parts
    ]

    def translate_atom(atom: LinearConstraint | InMode) -> Formula:
        if isinstance(atom, LinearConstraint):
            return atom
        return replace(atom, modes=frozenset([part for mode in atom.modes for part in indices[atom.automaton][mode]]))

    automata = []
    for automaton, by_mode, ranges in zip(network.automata, parts, indices, strict=True):
        jumps = [
            replace(jump, source=source, target=target, guard=map_atoms(jump.guard, translate_atom))
            for jump in automaton.jumps
            for source in ranges[jump.source]
            for target in ranges[jump.target]
        ]
        jumps += [Jump(*pair, idle=True) for siblings in ranges for pair in permutations(siblings, 2)]
        modes = tuple([mode for siblings in by_mode for mode in siblings])
        start = tuple([part for mode in automaton.start for part in ranges[mode]])
        automata.append(replace(automaton, modes=modes, jumps=tuple(jumps), start=start))
    return replace(
        network,
        automata=tuple(automata),
        initially=map_atoms(network.initially, translate_atom),
        properties=tuple(
            [replace(checked, bad=map_atoms(checked.bad, translate_atom)) for checked in network.properties]
        ),
        requires_time_progress=False,
    )


def _split_mode(mode: Mode, owner: int, writers: dict[str, set[int]], depth: int) -> Iterator[Mode]:
    """An argument that another automaton sets is left alone: an invariant on it would block that automaton."""
    terms = [RealTerm(dict(constraint.terms), -constraint.bound) for constraint in mode.flow]
    candidates = (
        kink
        for term in terms
        for kink in _iter_kinks(term)
        if not any(is_primed(name) or writers.get(name, set()) - {owner} for name in kink.operands[0].variables)
    )
    kink = next(candidates, None) if depth and not mode.urgent else None
    if kink is None:
        yield mode
        return
    argument = kink.operands[0]
    for sign, value in ((1, argument), (-1, -argument if kink.operator == "abs" else ZERO)):
        replaced = [_replace_application(term, kink, value) for term in terms]
        flow = [
            make_constraint(term.weights, old.relation, -term.constant)
            for term, old in zip(replaced, mode.flow, strict=True)
        ]
        side = make_constraint((argument * -sign).weights, LE, argument.constant * sign)
        part = replace(mode, flow=tuple(flow), invariant=(*mode.invariant, side))
        yield from _split_mode(part, owner, writers, depth - 1)


def _iter_kinks(term: RealTerm) -> Iterator[Application]:
    """Yield the innermost first."""
    for name in term.weights:
        if isinstance(name, Application):
            for operand in name.operands:
                yield from _iter_kinks(operand)
            if name.operator in ("abs", "ramp"):
                yield name


def _replace_application(term: RealTerm, application: Application, value: RealTerm) -> RealTerm:
    def replace_summand(name: str) -> RealTerm:
        if not isinstance(name, Application):
            return to_term(name)
        operands = [_replace_application(operand, application, value) for operand in name.operands]
        return value if name == application else apply_operator(name.operator, operands)

    return sum_terms([(weight, replace_summand(name)) for name, weight in term.weights.items()]) + term.constant
