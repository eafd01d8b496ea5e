"""Images and preimages under a conjunctively partitioned transition relation."""

from collections.abc import Collection, Sequence
from functools import cached_property

from cpsverify.solvers.bdd.manager import Bdd, BddManager
from cpsverify.solvers.bdd.relational_product import Conjunct, RelationalProduct


class PartitionedRelation:
    """A relation that changes only the state bits `changing`. The next value of bit b is variable b + 1."""

    def __init__(
        self, manager: BddManager, conjuncts: Sequence[Conjunct], changing: Collection[int], inputs: Collection[int]
    ) -> None:
        self._manager, self.conjuncts, self._changing, self._inputs = manager, conjuncts, changing, inputs
        self.to_next = manager.make_substitution({bit: manager.variables[bit + 1] for bit in changing})
        self._to_current = manager.make_substitution({bit + 1: manager.variables[bit] for bit in changing})

    @cached_property
    def _image(self) -> RelationalProduct:
        return RelationalProduct(self._manager, self.conjuncts, self._changing, self._inputs)

    @cached_property
    def _preimage(self) -> RelationalProduct:
        return RelationalProduct(self._manager, self.conjuncts, [bit + 1 for bit in self._changing], self._inputs)

    @cached_property
    def size(self) -> int:
        return self._image.size

    def compute_image(self, states: Bdd, reads_inputs: bool = False) -> Bdd:
        return self._to_current(self._image(states, reads_inputs))

    def compute_preimage(self, states: Bdd, input_condition: Bdd | None = None) -> Bdd:
        if input_condition is None:
            return self._preimage(self.to_next(states), False)
        return self._preimage(self.to_next(states) & input_condition, True)

    def is_acyclic(self, states: Bdd) -> bool:
        """Return whether no cycle lies within `states`. Pruning forwards has smaller BDDs than backwards."""
        while (remaining := states & self.compute_image(states)) != states:
            states = remaining
        self._manager.collect_garbage()
        return not states.satisfiable()
