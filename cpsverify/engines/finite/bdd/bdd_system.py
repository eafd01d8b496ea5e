"""A finite transition system as BDDs, in a variable order that keeps them small.

The transition relation is partitioned: one conjunct for each update and each other constraint (Burch,
Clarke and Long, "Symbolic model checking with partitioned transition relations", VLSI 1991). Related
variables are usually declared together, so the declaration order is used unless the relation is large
in it and clearly smaller in the order computed from the model's structure.
"""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property

from cpsverify.engines.finite.bdd.partitioned_relation import PartitionedRelation
from cpsverify.engines.finite.state_space import build_transition_conjuncts
from cpsverify.model.system import TransitionSystem
from cpsverify.model.terms import Term, and_, get_conjuncts
from cpsverify.solvers.bdd.encoding import BddEncoding
from cpsverify.solvers.bdd.manager import Bdd, EffortLimitError
from cpsverify.solvers.bdd.relational_product import Conjunct
from cpsverify.solvers.bdd.variable_order import VariableOrder, compute_declaration_order, compute_force_order
from cpsverify.util.budget import Budget

_SMALL_RELATION_NODES = 2500
_NODES_PER_BIT = 40
_REORDER_SIZE_RATIO = 0.75
_INITIAL_EFFORT = 30_000


class BddSystem:
    """`input_constraint` holds for the (state, input) pairs that satisfy the constraints on the inputs."""

    def __init__(self, system: TransitionSystem, order: VariableOrder, budget: Budget) -> None:
        self.system, self.order = system, order
        self.encoding = encoding = BddEncoding(order, set(system.state), system.domains, budget)
        self.manager = encoding.manager
        self.state_bits, self.input_bits = encoding.get_bits(system.state), encoding.get_bits(system.inputs)
        self.input_cube = self.manager.make_cube(self.input_bits)

    def _encode_conjuncts(self, terms: Iterable[Term]) -> list[Conjunct]:
        functions = {self.encoding.to_bdd(term): term for term in terms}
        return [
            Conjunct(function, self.encoding.get_support(term))
            for function, term in functions.items()
            if not function.valid()
        ]

    @cached_property
    def _constraints(self) -> list[Conjunct]:
        encoding = self.encoding
        domains = [
            Conjunct(encoding.make_domain_constraint(variable), set(encoding.bits[variable]))
            for variable in self.system.variables
        ]
        constraints = self._encode_conjuncts(get_conjuncts(and_(*self.system.constraints)))
        return [conjunct for conjunct in domains if not conjunct.function.valid()] + constraints

    @cached_property
    def _input_conjuncts(self) -> list[Conjunct]:
        inputs = set(self.input_bits)
        return [conjunct for conjunct in self._constraints if conjunct.support & inputs]

    @cached_property
    def input_constraint(self) -> Bdd:
        return self.manager.make_and(conjunct.function for conjunct in self._input_conjuncts)

    @cached_property
    def _state_conjuncts(self) -> list[Conjunct]:
        inputs = set(self.input_bits)
        constraints = [conjunct for conjunct in self._constraints if not conjunct.support & inputs]
        if not (feasible_states := self.input_constraint.exists(self.input_cube)).valid():
            constraints.append(
                Conjunct(
                    feasible_states, {bit for conjunct in self._input_conjuncts for bit in conjunct.support} - inputs
                )
            )
        return constraints

    @cached_property
    def initial(self) -> Bdd:
        states = self.manager.make_and(map(self.encoding.to_bdd, get_conjuncts(self.system.init)))
        for conjunct in self._state_conjuncts:
            states &= conjunct.function
        return states

    @cached_property
    def relation(self) -> PartitionedRelation:
        """The transition relation. It preserves the state constraints."""
        to_next = self.manager.make_substitution({bit: self.manager.variables[bit + 1] for bit in self.state_bits})
        next_state_constraints = [
            Conjunct(to_next(function), {bit + 1 for bit in support}) for function, support in self._state_conjuncts
        ]
        partition = [
            *self._encode_conjuncts(build_transition_conjuncts(self.system)),
            *self._input_conjuncts,
            *next_state_constraints,
        ]
        return PartitionedRelation(self.manager, partition, self.state_bits, self.input_bits)

    def measure_relation_size(self, max_effort: float) -> float:
        """Return the relation's node count, or infinity if `max_effort` runs out. A later call resumes."""
        with suppress(EffortLimitError), self.manager.limit_effort(max_effort):
            return self.relation.size
        return math.inf


def encode_system(system: TransitionSystem, budget: Budget, tracked_terms: Iterable[Term]) -> BddSystem:
    if system.source_order:
        return BddSystem(system, [[variable] for variable in system.sort_variables_by_source()], budget)
    relations: Sequence[Term] = [
        *build_transition_conjuncts(system),
        *get_conjuncts(and_(*system.constraints, *tracked_terms)),
    ]
    order = compute_declaration_order(system.state, system.inputs, relations, system.domains)
    declared = BddSystem(system, order, budget)
    effort = _INITIAL_EFFORT
    if declared.measure_relation_size(effort) <= _SMALL_RELATION_NODES + _NODES_PER_BIT * len(declared.state_bits):
        return declared
    computed = BddSystem(system, compute_force_order(order, relations), budget)
    while min(declared.measure_relation_size(effort), computed.measure_relation_size(effort)) == math.inf:
        effort *= 2
    is_better = computed.measure_relation_size(2 * effort) < _REORDER_SIZE_RATIO * declared.measure_relation_size(
        2 * effort
    )
    return computed if is_better else declared
