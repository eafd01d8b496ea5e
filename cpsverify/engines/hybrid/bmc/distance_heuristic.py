"""A heuristic distance from a location to the bad locations, computed from the automata's graphs alone."""

import math
from collections import Counter, deque
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from cpsverify.arithmetic.polyhedra import tighten_constraints
from cpsverify.model.linear import Formula, InMode, LinearConstraint, Or, get_conjuncts
from cpsverify.model.network import Automaton, Jump, Location, Mode, Network

ModePair = tuple[int, int]

_MAX_PAIR_PRODUCT_SIZE = 5000
_TRIVIAL_AUTOMATON = Automaton("", (Mode(""),), (), (0,))


class Distance(NamedTuple):
    """Sums over conjuncts, which may overestimate. Only an infinite distance is exact."""

    with_partners: float
    without_partners: float


_UNREACHABLE = Distance(math.inf, math.inf)


class _DistanceTable(NamedTuple):
    automaton: int
    partner: int | None
    distances: Mapping[ModePair, Distance]


def _is_syntactically_disabled(automaton: Automaton, jump: Jump) -> bool:
    guard = (conjunct for conjunct in get_conjuncts(jump.guard) if isinstance(conjunct, LinearConstraint))
    target = automaton.modes[jump.target].invariant
    unaffected = (constraint for constraint in target if not any(name in jump.writes for name, _ in constraint.terms))
    return tighten_constraints([*automaton.modes[jump.source].invariant, *guard, *unaffected]) is None


def _index_incoming_jumps(automaton: Automaton) -> list[dict[str | None, set[int]]]:
    """Return, for each mode, the sources of its incoming jumps by label."""
    sources: list[dict[str | None, set[int]]] = [{} for _ in automaton.modes]
    for jump in automaton.jumps:
        if not _is_syntactically_disabled(automaton, jump):
            sources[jump.target].setdefault(jump.label, set()).add(jump.source)
    return sources


class DistanceHeuristic:
    """An automaton's distance is measured in its product with its closest partner, such as a star's hub.

    It is computed twice: counting the partner's local jumps, which penalizes states that block the hub for
    others, and not counting them, which ignores that the hub synchronizes with one automaton at a time.
    """

    def __init__(self, network: Network, bad: Formula) -> None:
        self._network = network
        self._bad = bad
        self._get_automaton = cache(lambda index: _TRIVIAL_AUTOMATON if index is None else network.automata[index])
        self._get_incoming = cache(lambda index: _index_incoming_jumps(self._get_automaton(index)))
        self._get_partner = cache(self._find_closest_partner)
        self._get_table = cache(self._build_pair_table)
        self._conjunction_tables: dict[int, tuple[list[_DistanceTable], list[Formula]]] = {}

    def estimate_distance(self, location: Location) -> Distance:
        return self._estimate_formula(self._bad, location)

    def _estimate_formula(self, formula: Formula, location: Location) -> Distance:
        if isinstance(formula, Or):
            return min(
                (self._estimate_formula(disjunct, location) for disjunct in formula.operands), default=_UNREACHABLE
            )
        if id(formula) not in self._conjunction_tables:
            self._conjunction_tables[id(formula)] = self._select_tables(formula)
        tables, disjunctions = self._conjunction_tables[id(formula)]
        summands = [self._estimate_formula(disjunction, location) for disjunction in disjunctions]
        for index, partner, distances in tables:
            summands.append(distances.get((location[index], 0 if partner is None else location[partner]), _UNREACHABLE))
        return Distance(sum([summand[0] for summand in summands]), sum([summand[1] for summand in summands]))

    def _select_tables(self, conjunction: Formula) -> tuple[list[_DistanceTable], list[Formula]]:
        targets: dict[int, frozenset[int]] = {}
        for test in get_conjuncts(conjunction):
            if isinstance(test, InMode):
                modes = targets.get(test.automaton, range(len(self._get_automaton(test.automaton).modes)))
                targets[test.automaton] = frozenset(m for m in modes if (m in test.modes) == test.inside)
        partner_counts = Counter(map(self._get_partner, targets))
        tables = [
            self._get_table(index, modes, targets.get(self._get_partner(index)))  # type: ignore[arg-type]
            for index, modes in targets.items()
            if partner_counts[index] < 2 or partner_counts[self._get_partner(index)] > 1
        ]
        return tables, [conjunct for conjunct in get_conjuncts(conjunction) if isinstance(conjunct, Or)]

    def _find_closest_partner(self, index: int) -> int | None:
        automaton = self._get_automaton(index)
        shared_label_counts = Counter(
            other
            for label in sorted(automaton.labels)
            for other in self._network.automata_by_label[label]
            if other != index and len(automaton.modes) * len(self._get_automaton(other).modes) <= _MAX_PAIR_PRODUCT_SIZE
        )
        return shared_label_counts.most_common(1)[0][0] if shared_label_counts else None

    def _build_pair_table(
        self, index: int, targets: frozenset[int], partner_targets: frozenset[int] | None
    ) -> _DistanceTable:
        partner = self._get_partner(index)
        shared = self._get_automaton(index).labels & self._get_automaton(partner).labels
        incoming, partner_incoming = self._get_incoming(index), self._get_incoming(partner)
        local_incoming, partner_local_incoming = (
            [set().union(*(sources[label] for label in sources.keys() - shared)) for sources in by_mode]
            for by_mode in (incoming, partner_incoming)
        )

        def iter_predecessors(mode: int, other: int) -> Iterator[ModePair]:
            yield from ((source, other) for source in local_incoming[mode])
            for label in incoming[mode].keys() & shared:
                yield from ((a, b) for a in incoming[mode][label] for b in partner_incoming[other].get(label, ()))

        def compute_distances(goals: Collection[ModePair], partner_cost: int) -> dict[ModePair, int]:
            distances: dict[ModePair, int] = {}
            queue = deque((goal, 0) for goal in goals)
            while queue:
                pair, cost = queue.popleft()
                if pair not in distances:
                    distances[pair] = cost
                    queue.extend([(predecessor, cost + 1) for predecessor in iter_predecessors(*pair)])
                    partner_predecessors = [
                        ((pair[0], source), cost + partner_cost) for source in partner_local_incoming[pair[1]]
                    ]
                    (queue.extend if partner_cost else queue.extendleft)(partner_predecessors)
            return distances

        partner_modes = range(len(partner_incoming)) if partner_targets is None else partner_targets
        goals = [(mode, other) for mode in targets for other in partner_modes]
        without_partner = compute_distances(goals, 0)
        return _DistanceTable(
            index,
            partner,
            {pair: Distance(cost, without_partner[pair]) for pair, cost in compute_distances(goals, 1).items()},
        )
