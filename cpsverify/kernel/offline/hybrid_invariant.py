"""Checks, on a fresh solver, an inductive invariant that excludes a network's bad states.

The invariant must hold initially, exclude `bad`, and be preserved by every delay and jump. The mode
invariants and the horizon are assumed.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from cpsverify.kernel.offline import induction
from cpsverify.model.linear import FALSE, Formula, InMode, LinearConstraint, iter_atoms, make_and, negate_formula
from cpsverify.model.network import Jump, Network
from cpsverify.model.system import TransitionSystem
from cpsverify.model.terms import Term, and_, not_
from cpsverify.semantics.transition_encoding import TransitionEncoding
from cpsverify.solvers.smt.solver import LINEAR_SEARCH_OPTIONS
from cpsverify.util.budget import Budget


@dataclass(frozen=True, slots=True)
class InductionCertificate:
    """A `depth`-inductive invariant over the terms of the network's `TransitionEncoding`."""

    terms: tuple[Term, ...]
    depth: int


class ClosedSet(NamedTuple):
    """`states` are inductive on their own, which is cheaper to check, and contain no bad state."""

    states: Formula


type Invariant = Formula | ClosedSet | InductionCertificate
"""A formula must be inductive once the bad states are removed from it."""


def remove_irrelevant_jumps(network: Network, claim: Formula) -> Network:
    """Remove the transitions that change no atom of `claim`, since they trivially preserve it."""
    claim_atoms = set(iter_atoms(claim))
    read_variables = {name for atom in claim_atoms if isinstance(atom, LinearConstraint) for name, _ in atom.terms}
    tests: list[list[InMode]] = [[] for _ in network.automata]
    for atom in claim_atoms:
        if isinstance(atom, InMode):
            tests[atom.automaton].append(atom)
    signatures = [
        [
            frozenset(test_index for test_index, test in enumerate(automaton_tests) if mode in test.modes)
            for mode in range(len(a.modes))
        ]
        for automaton_tests, a in zip(tests, network.automata, strict=True)
    ]

    def is_relevant(index: int, jump: Jump) -> bool:
        return signatures[index][jump.source] != signatures[index][jump.target] or not read_variables.isdisjoint(
            jump.writes
        )

    relevant_automata: dict[str | None, set[int]] = {}
    for index, automaton in enumerate(network.automata):
        for label in {jump.label for jump in automaton.jumps if is_relevant(index, jump)} - {None}:
            relevant_automata.setdefault(label, set()).add(index)
    automata = []
    for index, automaton in enumerate(network.automata):
        required_labels = {label for label in automaton.labels if relevant_automata.get(label, set()) - {index}}
        jumps = tuple(jump for jump in automaton.jumps if jump.label in required_labels or is_relevant(index, jump))
        automata.append(replace(automaton, jumps=jumps))
    return replace(network, automata=tuple(automata))


def _build_obligation(
    network: Network, invariant: Invariant, bad: Formula
) -> tuple[TransitionSystem, list[Term], int, Term]:
    """Return a system, terms that must be inductive in it, their depth, and a term that they must imply."""
    if isinstance(invariant, InductionCertificate):
        encoding = TransitionEncoding(network)
        terms = [*invariant.terms, not_(encoding.encode_formula(bad))]
        return encoding.interleaved_system, terms, invariant.depth, and_()
    if isinstance(invariant, ClosedSet):
        claim, excluded = invariant.states, bad
    else:
        claim, excluded = make_and([invariant, negate_formula(bad)]), FALSE
    encoding = TransitionEncoding(remove_irrelevant_jumps(network, claim))
    return encoding.interleaved_system, [encoding.encode_formula(claim)], 1, not_(encoding.encode_formula(excluded))


def check_invariant(network: Network, invariant: Invariant, bad: Formula, budget: Budget) -> None:
    """Raise CertificateError unless `invariant` shows that `bad` is unreachable."""
    system, terms, depth, consequence = _build_obligation(network, invariant, bad)
    # A deep induction proof comes from z3's older arithmetic solver, so the newer one checks it.
    options = None if isinstance(invariant, InductionCertificate) else LINEAR_SEARCH_OPTIONS
    induction.check_inductive(system, terms, depth, budget, consequence, options)


def format_certificate(network: Network, invariant: Invariant, bad: Formula) -> str:
    """Return the obligations of `check_invariant` as an SMT-LIB script, for another solver."""
    return induction.format_certificate(*_build_obligation(network, invariant, bad))
