"""Reduces time divergence to the unreachability of timelock candidates, automaton by automaton.

Fix one rate vector per mode, and let time pass until an automaton is urgent: its mode is urgent, or it is on
its invariant's boundary and moving outwards. It then takes an exit jump. The exits are chosen to be non-Zeno.
So time diverges under this strategy unless it reaches a timelock candidate: a state in which an automaton is
urgent and none of its exits is enabled.
"""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction

from cpsverify.arithmetic.polyhedra import make_polyhedron
from cpsverify.kernel.offline.time_progress.enabledness import EnablednessAnalysis, make_mode_test
from cpsverify.kernel.offline.time_progress.zeno import ExitJump, find_zeno_candidates
from cpsverify.model.linear import (
    LE,
    LT,
    Formula,
    LinearConstraint,
    get_conjuncts,
    is_primed,
    make_and,
    make_constraint,
    make_or,
    negate_formula,
    to_inequalities,
    to_primed,
    to_unprimed,
)
from cpsverify.model.network import TIME, Jump, Mode, Network
from cpsverify.semantics.polyhedral import get_constraint_variables
from cpsverify.util.budget import Budget

# A strict boundary is never reached, so states within this distance of it count as urgent.
_STRICT_BOUNDARY_MARGIN = Fraction(1, 10**30)

Urgency = tuple[LinearConstraint, ...]


def _choose_rates(mode: Mode, discrete: frozenset[str]) -> Mapping[str, Fraction] | None:
    """Return rates by variable that preserve many invariant constraints, or None if no time can pass."""
    rates = None if mode.urgent else make_polyhedron(mode.flow)
    if rates is None:
        return None
    flow_variables = {to_unprimed(rate) for rate in get_constraint_variables(mode.flow)}
    for constraint in (inequality for original in mode.invariant for inequality in to_inequalities(original)):
        weights = {name: weight for name, weight in constraint.terms if name not in discrete}
        time_weight = weights.pop(TIME, 0)
        if weights.keys() <= flow_variables:
            rates = (
                rates.intersect_with([make_constraint({to_primed(n): w for n, w in weights.items()}, LE, -time_weight)])
                or rates
            )
    return {name: rates.get_point().get(to_primed(name), Fraction(0)) for name in flow_variables}


class TimelockAnalysis:
    """The flows of different automata must constrain disjoint rates, as they do in a YAML model."""

    def __init__(self, network: Network, enabledness: EnablednessAnalysis, budget: Budget) -> None:
        self._network, self._enabledness, self._budget = network, enabledness, budget
        self._rates = [[_choose_rates(mode, network.discrete) for mode in a.modes] for a in network.automata]
        self._rate_intervals: dict[str, tuple[Fraction, Fraction]] = {TIME: (Fraction(1), Fraction(1))}
        self._flow_variables: list[set[str]] = []
        for by_mode in self._rates:
            mode_rates = [rates for rates in by_mode if rates is not None]
            self._flow_variables.append({name for rates in mode_rates for name in rates})
            for name in self._flow_variables[-1]:
                assert name not in self._rate_intervals
                values = [rates.get(name, Fraction(0)) for rates in mode_rates]
                self._rate_intervals[name] = min(values), max(values)

    def find_candidates(self, members: Sequence[int]) -> dict[int, Formula]:
        """Return the timelock candidates of each of `members`, the automata of one component."""
        urgencies = {
            (index, mode): self._get_urgencies(index, mode)
            for index in members
            for mode in range(len(self._network.automata[index].modes))
        }
        exits = [
            exit_jump
            for (index, mode), mode_urgencies in urgencies.items()
            for exit_jump in self._iter_exits(index, mode, mode_urgencies)
        ]
        while zeno_exits := find_zeno_candidates(self._network, exits, self._budget):
            removed = _select_exits_to_remove(zeno_exits, exits)
            exits = [exit_jump for exit_jump in exits if exit_jump not in removed]
        exit_jumps: dict[tuple[int, int, Urgency | None], list[Jump]] = {}
        for exit_jump in exits:
            exit_jumps.setdefault((exit_jump.automaton, exit_jump.jump.source, exit_jump.urgency), []).append(
                exit_jump.jump
            )
        candidates: dict[int, list[Formula]] = {index: [] for index in members}
        for (index, mode), mode_urgencies in urgencies.items():
            for urgency in mode_urgencies:
                is_exit_enabled = make_or(
                    self._enabledness.get_enabling_condition(index, j)
                    for j in exit_jumps.get((index, mode, urgency), ())
                )
                formula = make_and([make_mode_test(index, mode), *urgency, negate_formula(is_exit_enabled)])
                if self._enabledness.may_hold(index, mode, formula):
                    candidates[index].append(formula)
        return {index: make_or(formulas) for index, formulas in candidates.items()}

    def _get_urgencies(self, index: int, mode: int) -> list[Urgency]:
        rates = self._rates[index][mode]
        if rates is None:
            return [()]

        def get_max_rate(name: str, weight: int) -> Fraction | int:
            if name in self._flow_variables[index]:
                return weight * rates.get(name, 0)
            return max(weight * end for end in self._rate_intervals.get(name, (0,)))

        return [
            (
                make_constraint(
                    {n: -w for n, w in constraint.terms},
                    LE,
                    _STRICT_BOUNDARY_MARGIN * (constraint.relation is LT) - constraint.bound,
                ),
            )
            for original in self._network.automata[index].modes[mode].invariant
            for constraint in to_inequalities(original)
            if sum(get_max_rate(*term) for term in constraint.terms) > 0
        ]

    def _iter_exits(self, index: int, mode: int, urgencies: Sequence[Urgency]) -> Iterator[ExitJump]:
        for jump in self._network.automata[index].outgoing_jumps[mode]:
            guard = tuple(
                [conjunct for conjunct in get_conjuncts(jump.guard) if isinstance(conjunct, LinearConstraint)]
            )
            is_joint = jump.label is not None and len(self._network.automata_by_label[jump.label]) > 1
            triggers: list[Urgency | None] = [*([] if jump.idle else urgencies), *([None] if is_joint else [])]
            for urgency in triggers:
                self._budget.charge_work()
                constraints = [*(urgency or ()), *guard, *jump.update]
                if region := make_polyhedron(
                    [*constraints, *self._enabledness.get_mode_constraints(index, mode, constraints)]
                ):
                    preconditions = (
                        *(urgency or ()),
                        *(constraint for constraint in guard if not any(is_primed(n) for n, _ in constraint.terms)),
                    )
                    yield ExitJump(index, jump, urgency, region, preconditions)


def _select_exits_to_remove(zeno_exits: Sequence[ExitJump], exits: Sequence[ExitJump]) -> set[ExitJump]:
    """Return the self-loops among `zeno_exits`, or else one exit, preferably one that has an alternative."""
    initiating = [exit_jump for exit_jump in zeno_exits if exit_jump.urgency is not None]
    if self_loops := {exit_jump for exit_jump in initiating if exit_jump.jump.source == exit_jump.jump.target}:
        return self_loops
    zeno_set = set(zeno_exits)
    with_alternative = {
        (exit_jump.automaton, exit_jump.jump.source, exit_jump.urgency)
        for exit_jump in exits
        if exit_jump not in zeno_set
    }
    replaceable = [
        exit_jump
        for exit_jump in initiating
        if (exit_jump.automaton, exit_jump.jump.source, exit_jump.urgency) in with_alternative
    ]
    return {(replaceable or initiating)[0]}
