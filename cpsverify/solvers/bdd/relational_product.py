"""The relational product with a conjunctively partitioned relation, with early quantification.

Conjuncts are ordered greedily, to quantify many variables and introduce few, and adjacent ones are
clustered while they stay small (Ranjan, Aziz, Brayton, Plessier and Pixley, IWLS 1995). A variable is
quantified with the last conjunct in whose support it is, so the result does not depend on the order.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence, Set
from functools import cached_property
from typing import NamedTuple

from cpsverify.solvers.bdd.manager import Bdd, BddManager, and_exists

_MAX_CLUSTER_NODES = 10_000


class Conjunct(NamedTuple):
    """`support` includes every variable that `function` depends on."""

    function: Bdd
    support: Set[int]


def _order_conjuncts(conjuncts: Sequence[Conjunct], quantified: Set[int], source_bits: Set[int]) -> list[Conjunct]:
    occurrences: dict[int, set[int]] = defaultdict(set)
    for index, conjunct in enumerate(conjuncts):
        for variable in conjunct.support:
            occurrences[variable].add(index)
    live = set(source_bits)
    growth = [
        len(conjunct.support - live)
        - sum(len(occurrences[variable]) == 1 for variable in conjunct.support & quantified)
        for conjunct in conjuncts
    ]
    depth = [-max(conjunct.support & quantified, default=0) for conjunct in conjuncts]
    queue = sorted(zip(growth, depth, range(len(conjuncts)), strict=True))
    order: dict[int, Conjunct] = {}
    while queue:
        index = heapq.heappop(queue)[2]
        if index in order:
            continue
        order[index] = conjuncts[index]
        for variable in conjuncts[index].support:
            others = occurrences[variable]
            others.discard(index)
            if gain := (variable not in live) + (variable in quantified and len(others) == 1):
                for other in others:
                    growth[other] -= gain
                    heapq.heappush(queue, (growth[other], depth[other], other))
            live.add(variable)
    return list(order.values())


def _cluster_conjuncts(manager: BddManager, conjuncts: Sequence[Conjunct]) -> list[Conjunct]:
    """Merge adjacent conjuncts pairwise in repeated passes, so that n small ones cost O(n log n)."""
    clusters = [(conjunct, conjunct.function.node_count()) for conjunct in conjuncts]
    rejected_pairs: set[tuple[Bdd, Bdd]] = set()
    while True:
        merged: list[tuple[Conjunct, int]] = []
        starts_cluster = True
        for conjunct, size in clusters:
            if not starts_cluster and merged[-1][1] + size <= _MAX_CLUSTER_NODES:
                last = merged[-1][0]
                if (pair := (last.function, conjunct.function)) not in rejected_pairs:
                    conjunction = last.function & conjunct.function
                    manager.poll_budget()
                    if (node_count := conjunction.node_count()) <= _MAX_CLUSTER_NODES:
                        merged[-1], starts_cluster = (
                            (Conjunct(conjunction, last.support | conjunct.support), node_count),
                            True,
                        )
                        continue
                    rejected_pairs.add(pair)
            merged.append((conjunct, size))
            starts_cluster = False
        if len(merged) == len(clusters):
            return [conjunct for conjunct, _ in merged]
        clusters = merged


class RelationalProduct:
    """Conjoins a function with all `conjuncts`, and existentially quantifies `source_bits` and `inputs`."""

    def __init__(
        self, manager: BddManager, conjuncts: Sequence[Conjunct], source_bits: Collection[int], inputs: Collection[int]
    ) -> None:
        self._manager = manager
        self._inputs, quantified = set(inputs), {*source_bits, *inputs}
        self._clusters = _cluster_conjuncts(manager, _order_conjuncts(conjuncts, quantified, set(source_bits))) or [
            Conjunct(manager.true, set())
        ]
        last_occurrence = dict.fromkeys(quantified, 0)
        for index, cluster in enumerate(self._clusters):
            last_occurrence.update(dict.fromkeys(cluster.support & quantified, index))
        self._quantified_bits: list[list[int]] = [[] for _ in self._clusters]
        for variable, index in last_occurrence.items():
            self._quantified_bits[index].append(variable)
        self._cubes = [manager.make_cube(variables) for variables in self._quantified_bits]

    @property
    def size(self) -> int:
        return sum(cluster.function.node_count() for cluster in self._clusters)

    @cached_property
    def _input_quantified_clusters(self) -> list[Bdd]:
        """The clusters, with each input that occurs in only one of them already quantified."""
        occurrences = Counter(variable for cluster in self._clusters for variable in cluster.support & self._inputs)
        return [
            cluster.function.exists(
                self._manager.make_cube(variable for variable in quantified_bits if occurrences[variable] == 1)
            )
            for cluster, quantified_bits in zip(self._clusters, self._quantified_bits, strict=True)
        ]

    def __call__(self, function: Bdd, reads_inputs: bool) -> Bdd:
        clusters = (
            [conjunct.function for conjunct in self._clusters] if reads_inputs else self._input_quantified_clusters
        )
        for cluster, cube in zip(clusters, self._cubes, strict=True):
            function = and_exists(function, cluster, cube)
            self._manager.poll_budget()
        return function
