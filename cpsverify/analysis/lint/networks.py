"""Lint checks on a lowered network: unreachable modes, blocked labels and vacuous properties."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from cpsverify.analysis.lint.findings import LintFinding, format_names
from cpsverify.arithmetic.polyhedra import UNIVERSE, intersect_formula
from cpsverify.model.linear import (
    EQ,
    FALSE,
    LE,
    Formula,
    InMode,
    LinearConstraint,
    make_and,
    make_constraint,
    make_or,
    map_atoms,
)
from cpsverify.model.network import TIME, Network
from cpsverify.semantics.slicing import compute_support
from cpsverify.util.budget import Budget, BudgetExceededError
from cpsverify.util.graphs import find_sccs

_WORK_LIMIT = 500


def find_reachable_modes(start: Iterable[int], edges: Iterable[tuple[int, int]]) -> set[int]:
    targets = defaultdict(list)
    for source, target in edges:
        targets[source].append(target)
    return set(chain.from_iterable(find_sccs(start, targets.__getitem__)))


def format_vacuity_message(name: str, *, reason: str) -> str:
    return f"the property {name} can never fail, whatever the model does: {reason}"


class VacuityChecker:
    """Checks whether any bad state satisfies the invariants. `modes` has each automaton's reachable modes."""

    def __init__(self, network: Network, modes: Sequence[set[int]]) -> None:
        self._network, self._modes = network, modes
        self._automata_by_variable: dict[str, list[int]] = defaultdict(list)
        for index, automaton in enumerate(network.automata):
            for name in compute_support(
                constraint for mode in automaton.modes for constraint in mode.invariant
            ).variables:
                self._automata_by_variable[name].append(index)

    def explain_vacuity(self, bad_states: Formula) -> str | None:
        """Return why `bad_states` is empty, or None if it may be satisfiable."""
        support = compute_support([bad_states])
        relevant_automata = support.automata.union(*[self._automata_by_variable[name] for name in support.variables])
        horizon = self._network.horizon
        time_bounds = [
            make_constraint({TIME: -1}, LE, 0),
            *([] if horizon is None else [make_constraint({TIME: 1}, LE, horizon)]),
        ]
        formula = make_and([map_atoms(bad_states, self._encode_mode_test), *time_bounds])
        if not _may_be_satisfiable(formula):
            return "its formula rules out every state within reach"
        if not _may_be_satisfiable(make_and([formula, *map(self._encode_invariant, sorted(relevant_automata))])):
            return "the invariants assume it, and an invariant stops time instead of showing a violation"
        return None

    def _encode_mode_test(self, atom: LinearConstraint | InMode) -> Formula:
        if isinstance(atom, LinearConstraint):
            return atom
        modes = [mode for mode in self._modes[atom.automaton] if (mode in atom.modes) == atom.inside]
        return make_or(_make_mode_constraint(atom.automaton, mode) for mode in modes)

    def _encode_invariant(self, index: int) -> Formula:
        modes = self._network.automata[index].modes
        return make_or(
            make_and([_make_mode_constraint(index, mode), *modes[mode].invariant]) for mode in self._modes[index]
        )


def _make_mode_constraint(automaton: int, mode: int) -> LinearConstraint:
    return LinearConstraint(((f"@mode{automaton}", 1),), EQ, mode)


def _may_be_satisfiable(formula: Formula) -> bool:
    """Return False only if `formula` is proved unsatisfiable within _WORK_LIMIT."""
    try:
        return next(intersect_formula(UNIVERSE, formula, Budget(work=_WORK_LIMIT)), None) is not None
    except BudgetExceededError:
        return True


def lint_network(network: Network) -> Iterator[LintFinding]:
    yield from (LintFinding("reader", note) for note in network.notes)
    reachable_modes = []
    for automaton in network.automata:
        edges = [(jump.source, jump.target) for jump in automaton.jumps if jump.guard != FALSE]
        reachable_modes.append(find_reachable_modes(automaton.start, edges))
        if unreachable_modes := [
            mode.name for mode_index, mode in enumerate(automaton.modes) if mode_index not in reachable_modes[-1]
        ]:
            yield LintFinding(
                "unreachable_mode",
                f"no jump leads {automaton.name} from its start to {format_names(unreachable_modes)}",
            )
        unused_labels = automaton.labels - {jump.label for jump in automaton.jumps}
        if blocked_labels := sorted(label for label in unused_labels if len(network.automata_by_label[label]) > 1):
            message = (
                f"{automaton.name} declares {format_names(blocked_labels)} but has no such edge, so it always refuses"
            )
            yield LintFinding("no_partner", message)
    vacuity_checker = VacuityChecker(network, reachable_modes)
    for safety_property in network.properties:
        if reason := vacuity_checker.explain_vacuity(safety_property.bad):
            yield LintFinding("never_fails", format_vacuity_message(safety_property.name, reason=reason))
