"""A finite transition system's state space, with sets of states as decision diagrams."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from cpsverify.engines.finite.bdd.bdd_system import BddSystem, encode_system
from cpsverify.engines.finite.bdd.chaining import build_partial_relations
from cpsverify.engines.finite.bdd.partitioned_relation import PartitionedRelation
from cpsverify.engines.finite.state_space import move_inputs_to_state
from cpsverify.model.system import TransitionSystem
from cpsverify.model.terms import TRUE, Term, Value
from cpsverify.solvers.bdd.manager import Bdd, and_exists, pick_solution
from cpsverify.solvers.bdd.variable_order import VariableOrder
from cpsverify.util.budget import Budget

_EFFORT_BEFORE_CHAINING = 10_000


class BddStateSpace:
    """A `StateSpace` of BDDs. `tracked_terms` will be queried, so they influence the variable order."""

    def __init__(
        self,
        system: TransitionSystem,
        budget: Budget,
        tracked_terms: Iterable[Term] = (),
        order: VariableOrder | None = None,
    ) -> None:
        self.system = system = move_inputs_to_state(system)
        self._bdd_system = (
            encode_system(system, budget, tracked_terms) if order is None else BddSystem(system, order, budget)
        )
        self.encoding, self.manager, self.order = (
            self._bdd_system.encoding,
            self._bdd_system.manager,
            self._bdd_system.order,
        )
        self.empty, self.initial = self.manager.false, self._bdd_system.initial
        self._encoding_effort = self.manager.effort
        self._partial_relations: Sequence[PartitionedRelation] | None = None

    @property
    def effort(self) -> float:
        return self.manager.effort - self._encoding_effort

    def get_partial_relations(self, sample: Bdd) -> Sequence[PartitionedRelation]:
        if self._partial_relations is None and self.effort > _EFFORT_BEFORE_CHAINING:
            self._partial_relations = build_partial_relations(self._bdd_system, sample)
        return self._partial_relations or ()

    def _depends_on_inputs(self, condition: Bdd) -> bool:
        return condition.exists(self._bdd_system.input_cube) != condition

    def subtract_states(self, states: Bdd, others: Bdd) -> Bdd:
        return states & ~others

    def compute_successors(self, states: Bdd, condition: Term = TRUE) -> Bdd:
        guard = self.encoding.to_bdd(condition)
        return self._bdd_system.relation.compute_image(states & guard, self._depends_on_inputs(guard))

    def compute_predecessors(self, states: Bdd, within: Bdd, condition: Term = TRUE) -> Bdd:
        guard = self.encoding.to_bdd(condition)
        if self.system.has_computed_indices:  # Starting from `within` avoids the relation on unreachable states.
            return self._bdd_system.relation.compute_preimage(states, within & guard)
        if self._depends_on_inputs(guard):
            return within & self._bdd_system.relation.compute_preimage(states, guard)
        return within & guard & self._bdd_system.relation.compute_preimage(states)

    def find_deadlocks(self, reached: Bdd) -> Bdd:
        return reached & ~self.compute_predecessors(self.manager.true, reached)

    def prune_finite_paths(self, states: Bdd) -> Bdd:
        if (remaining := self.compute_predecessors(states, states)) == states:
            return states
        if not self.system.fairness and self._bdd_system.relation.is_acyclic(remaining):
            return self.empty
        states = remaining
        while (remaining := self.compute_predecessors(states, states)) != states:
            states = remaining
        return states

    def filter_states(self, states: Bdd, condition: Term) -> Bdd:
        return states & and_exists(
            self._bdd_system.input_constraint, self.encoding.to_bdd(condition), self._bdd_system.input_cube
        )

    def pick_state(self, states: Bdd) -> Bdd:
        solution = pick_solution(states)
        return self.manager.make_minterm({bit: solution[bit] for bit in self._bdd_system.state_bits})

    def count_states(self, states: Bdd, ignored_variables: Collection[Term] = ()) -> int:
        ignored_bits = self.encoding.get_bits(ignored_variables)
        projection = states.exists(self.manager.make_cube(ignored_bits))
        return self.manager.count_solutions(projection, len(self._bdd_system.state_bits) - len(ignored_bits))

    def decode_instant(self, state: Bdd, condition: Term, successor: Bdd | None) -> dict[Term, Value]:
        assignments = state & self._bdd_system.input_constraint & self.encoding.to_bdd(condition)
        if successor is not None and self._bdd_system.input_bits:
            assignments &= self._bdd_system.relation.to_next(successor)
            for conjunct in self._input_conjuncts:
                assignments &= conjunct
        self.manager.poll_budget()
        return self.encoding.decode_values(pick_solution(assignments), self.system.variables)

    @cached_property
    def _input_conjuncts(self) -> list[Bdd]:
        inputs = set(self._bdd_system.input_bits)
        return [conjunct.function for conjunct in self._bdd_system.relation.conjuncts if conjunct.support & inputs]
