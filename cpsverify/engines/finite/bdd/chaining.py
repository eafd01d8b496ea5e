"""Partial transition relations for chaining, in which only a few adjacent variables change.

The BDDs of breadth-first frontiers can be far larger than that of all reachable states. Chaining applies
each partial relation in turn to all states found so far, which avoids them (Roig, Cortadella and Pastor,
"Verification of asynchronous circuits by BDD-based model checking of Petri nets", 1995). Each partial
relation is a subset of the full one, and every search ends with the full one, so coverage is not required.
"""

from collections.abc import Iterable, Set

from cpsverify.engines.finite.bdd.bdd_system import BddSystem
from cpsverify.engines.finite.bdd.partitioned_relation import PartitionedRelation
from cpsverify.model.terms import Term
from cpsverify.solvers.bdd.manager import Bdd, and_exists
from cpsverify.solvers.bdd.relational_product import Conjunct

_WINDOW_BITS = 18
_MAX_FORCED_BITS = 8


def build_partial_relations(bdd_system: BddSystem, sample: Bdd) -> list[PartitionedRelation]:
    """Return one relation per process, or else per window of variables if few bits must change in `sample`."""
    system = bdd_system.system
    if system.has_presence_signals:  # All threads of such a program step together.
        return []
    if system.scheduler and system.scheduler in system.inputs:
        shared = set(system.state).difference(*system.processes)
        return [
            _build_partial_relation(
                bdd_system, set(bdd_system.encoding.get_bits({*local_variables, *shared})), {system.scheduler: process}
            )
            for process, local_variables in enumerate(system.processes)
        ]
    forced_bits, next_bits = set(), {bit + 1 for bit in bdd_system.state_bits}
    for conjunct in _freeze_other_bits(bdd_system, bdd_system.relation.conjuncts, set()):
        bdd_system.manager.poll_budget()
        if (
            sample & ~and_exists(conjunct.function, bdd_system.input_constraint, bdd_system.input_cube)
            != bdd_system.manager.false
        ):
            forced_bits |= {bit - 1 for bit in conjunct.support & next_bits}
        if len(forced_bits) > _MAX_FORCED_BITS:
            return []
    windows: list[set[int]] = [set()]
    for group in bdd_system.order:
        if len(windows[-1]) >= _WINDOW_BITS:
            windows.append(set())
        windows[-1].update(bit for bit in bdd_system.encoding.get_bits(group) if bit + 1 in next_bits)
    return (
        [_build_partial_relation(bdd_system, window | forced_bits, {}) for window in windows]
        if len(windows) > 2
        else []
    )


def _freeze_other_bits(bdd_system: BddSystem, partition: Iterable[Conjunct], changing: Set[int]) -> list[Conjunct]:
    """Restrict `partition` to the steps in which only the bits in `changing` change."""
    manager = bdd_system.manager
    freeze = manager.make_substitution(
        {bit + 1: manager.variables[bit] for bit in bdd_system.state_bits if bit not in changing}
    )
    return [Conjunct(freeze(function), support) for function, support in partition]


def _build_partial_relation(bdd_system: BddSystem, changing: Set[int], inputs: dict[Term, int]) -> PartitionedRelation:
    encoding, manager = bdd_system.encoding, bdd_system.manager
    input_values, cube = encoding.encode_values(inputs), manager.make_cube(encoding.get_bits(inputs))
    partition = [
        Conjunct(and_exists(function, input_values, cube), support)
        for function, support in bdd_system.relation.conjuncts
    ]
    manager.poll_budget(len(partition))
    return PartitionedRelation(
        manager,
        [conjunct for conjunct in _freeze_other_bits(bdd_system, partition, changing) if not conjunct.function.valid()],
        changing,
        bdd_system.input_bits,
    )
