"""Lowers on demand the automata that one obligation instance depends on, and builds subnetworks of them."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, cast

from cpsverify.arithmetic.polynomial import Coefficient
from cpsverify.kernel.parametric.dependency_analysis import Cluster
from cpsverify.kernel.parametric.farkas import require
from cpsverify.kernel.parametric.obligations import Obligation, ObligationKind
from cpsverify.kernel.parametric.subnetwork import Disjunct, ModeMap, Subnetwork, compute_automaton_support, to_dnf
from cpsverify.lowering.automata import initialize_clocks, lower_automaton
from cpsverify.lowering.symbolic.evaluator import SymbolicEvaluator, SymbolicLowering
from cpsverify.lowering.symbolic.operators import Operator
from cpsverify.lowering.symbolic.query import InstanceIndex, ParameterValues
from cpsverify.lowering.synchronization import synchronize_automata
from cpsverify.model.linear import EQ, Formula, LinearConstraint, get_conjuncts
from cpsverify.model.network import TIME, Automaton
from cpsverify.model.template import AutomatonTemplate
from cpsverify.semantics.slicing import Support, compute_support
from cpsverify.util.budget import BudgetExceededError

MAX_AUTOMATA = 40
TIME_IS_ZERO = LinearConstraint(((TIME, 1),), EQ, 0)

LoweringStep = tuple[Any, ...]
"""The name of a logged method of SubnetworkBuilder, and its arguments."""

_LOGGED_METHODS: dict[str, Callable[..., object]] = {}


def _logged[Method: Callable[..., Any]](method: Method) -> Method:
    """Memoize a method that lowers part of the model, and add its first call to `steps`."""

    def call_once(builder: SubnetworkBuilder, *arguments: object) -> object:
        if (step := (method.__name__, *arguments)) not in builder.steps:
            builder.steps[step] = None  # Before the steps that it takes itself.
            builder.steps[step] = method(builder, *arguments)
        return builder.steps[step]

    _LOGGED_METHODS[method.__name__] = call_once
    return cast(Method, call_once)


class LoweredAutomaton(NamedTuple):
    """`automaton` may start in any mode: reading its start mode would add that to the proof's conditions."""

    automaton: Automaton
    variables: tuple[str, ...]
    initially: tuple[Formula, ...]
    cluster_indices: tuple[int, ...]
    support: Support


class SubnetworkBuilder:
    """Automata are identified by the indices that the lowering assigns.

    Those, and the names of symbols, depend on the order of lowering. Any order is sound, and `steps` records it.
    """

    def __init__(self, obligation: Obligation, values: ParameterValues, instance: InstanceIndex) -> None:
        self.obligation = obligation
        self.evaluator = evaluator = SymbolicEvaluator(obligation.query, obligation.ranges, values, instance)
        self.lowering = SymbolicLowering(evaluator)
        self.steps: dict[LoweringStep, object] = {}
        self._template = evaluator.template
        self._dependencies = obligation.dependencies
        self._automata: dict[int, LoweredAutomaton] = {}
        self._subnetworks: dict[tuple[object, ...], Subnetwork] = {}
        self._starts_alone = False
        self._enumerated: set[str] = set()
        self.bad = self.lowering.lower_formula(obligation.bad, evaluator.scope, obligation.positive)
        self.bad_support = compute_support([self.bad])
        self.bad_instances = tuple(self.lowering.instances)

    @property
    def cluster_indices(self) -> tuple[int, ...]:
        return self._lower_own_cluster()

    @_logged
    def _lower_own_cluster(self) -> tuple[int, ...]:
        cluster = self.obligation.cluster
        return self.get_cluster_indices(cluster, self.evaluator.scope.values()) if cluster else ()

    def replay_steps(self, steps: Iterable[LoweringStep]) -> None:
        for name, *arguments in steps:
            _LOGGED_METHODS[name](self, *arguments)

    def get_bad_states(self, modes: ModeMap) -> list[Disjunct]:
        """Return the states with these `modes` that violate the obligation's property."""
        return to_dnf(self.bad, modes)

    @_logged
    def define_symbol(self, operator: Operator, *operands: Coefficient) -> Coefficient:
        """Return MAX of `operands`, or a unary operator's value, guarded by its domain."""
        if operator == Operator.MAX:
            return self.evaluator.make_maximum(list(operands))
        require(operator != Operator.POWER, "a power must be written with EXP and LOG")
        return self.evaluator.apply_unary(Operator(operator), *operands)

    @_logged
    def lower_initially(self) -> Formula:
        return self.lowering.lower_formula(self._template.initially, {})

    @_logged
    def omit_jumps(self) -> None:
        """Independent initial states need neither jumps nor the rest of the cluster, which may have any size."""
        require(self.obligation.kind is ObligationKind.INITIAL_STATES, "the obligation is not about initial states")
        self._starts_alone = self._dependencies.has_independent_starts

    @_logged
    def get_horizon(self) -> Coefficient | None:
        override, declared = self.evaluator.query.horizon, self._template.horizon
        return override if override is not None or declared is None else self.evaluator.evaluate_number(declared, {})

    def get_cluster_indices(self, cluster: Cluster, indices: Iterable[int] = ()) -> tuple[int, ...]:
        """Return the automaton indices of one instance of `cluster`."""
        if cluster.ranges:
            return tuple([self._get_automaton_index(name, tuple(indices)) for name in cluster.members])
        return tuple(
            [automaton_index for name in cluster.members for automaton_index in self._enumerate_instances(name)]
        )

    def _get_automaton_index(self, name: str, indices: Iterable[int]) -> int:
        automaton_index = self.lowering.find_automaton_index(
            name, tuple(map(self.lowering.canonicalize_index, indices))
        )
        assert automaton_index is not None
        if automaton_index >= MAX_AUTOMATA:
            raise BudgetExceededError(f"the obligation depends on over {MAX_AUTOMATA} automata")
        return automaton_index

    @_logged
    def _enumerate_instances(self, name: str) -> list[int]:
        scopes = self.evaluator.enumerate_scopes(self._template.automata[name].index_ranges, {})
        automaton_indices = [self._get_automaton_index(name, scope.values()) for scope in scopes]
        self._enumerated.add(name)
        return automaton_indices

    def get_scope(self, automaton_index: int) -> dict[str, int]:
        name, indices = self.lowering.instances[automaton_index]
        return {
            index_range.name: index
            for index_range, index in zip(self._template.automata[name].index_ranges, indices, strict=True)
        }

    @_logged
    def get_automaton(self, automaton_index: int) -> LoweredAutomaton:
        if self._starts_alone:
            self._lower_cluster((automaton_index,))
        elif automaton_index not in self._automata:
            name, indices = self.lowering.instances[automaton_index]
            self._lower_cluster(self.get_cluster_indices(self._dependencies.cluster_by_automaton[name], indices))
        return self._automata[automaton_index]

    def _lower_cluster(self, cluster_indices: tuple[int, ...]) -> None:
        lowering, instances = self.lowering, []
        for automaton_index in cluster_indices:
            template = self.get_template(automaton_index)
            unconstrained = replace(template, start=tuple(range(len(template.modes))))
            if self._starts_alone:
                unconstrained = replace(unconstrained, jumps=())
            instances.append(lower_automaton(lowering, unconstrained, self.get_scope(automaton_index)))
        clocks = initialize_clocks(lowering, instances)
        for automaton_index, instance, automaton in zip(
            cluster_indices, instances, synchronize_automata(lowering, instances), strict=True
        ):
            local_clocks = [constraint for constraint in clocks if constraint.terms[0][0] in instance.clocks]
            initially = (*get_conjuncts(instance.initially), *local_clocks)
            lowering.owners |= dict.fromkeys(instance.variables, automaton_index)
            lowering.discrete |= instance.discrete
            self._automata[automaton_index] = LoweredAutomaton(
                automaton, instance.variables, initially, cluster_indices, compute_automaton_support(automaton)
            )

    @_logged
    def get_start_modes(self, automaton_index: int) -> tuple[int, ...]:
        template = self.get_template(automaton_index)
        if isinstance(template.start, tuple):
            return template.start
        return (
            [mode.name for mode in template.modes].index(
                self.evaluator.evaluate_choice(template.start, self.get_scope(automaton_index))
            ),
        )

    def get_template(self, automaton_index: int) -> AutomatonTemplate:
        return self._template.automata[self.lowering.instances[automaton_index][0]]

    def get_referenced_automata(self, support: Support) -> set[int]:
        owners = self.lowering.owners
        return {*support.automata, *(owners[name] for name in support.variables if name in owners)}

    def _get_complete_templates(self, automaton_indices: Collection[int]) -> set[str]:
        """Return the automaton templates whose instances are all in `automaton_indices`."""
        instances = self.lowering.instances
        unindexed_names = {name for name, indices in instances if not indices}
        return (self._enumerated | unindexed_names) - {
            name for index, (name, _) in enumerate(instances) if index not in automaton_indices
        }

    def get_private_variables(self, automaton_indices: Collection[int]) -> tuple[str, ...]:
        """Return the shared variables that no automaton outside `automaton_indices` can set."""
        complete_templates = self._get_complete_templates(automaton_indices)
        return tuple([name for name, writers in self._dependencies.writers.items() if writers <= complete_templates])

    def build_subnetwork(self, automaton_indices: Collection[int], unconstrained_start: bool = False) -> Subnetwork:
        """With `unconstrained_start`, every state is initial. The result is reused until more is lowered."""
        key = frozenset(automaton_indices), unconstrained_start
        if (*key, len(self.steps)) not in self._subnetworks:
            subnetwork = self._assemble_subnetwork(*key)
            self._subnetworks[*key, len(self.steps)] = subnetwork
        return self._subnetworks[*key, len(self.steps)]

    def _assemble_subnetwork(self, automaton_indices: Collection[int], unconstrained_start: bool) -> Subnetwork:
        members = {
            automaton_index: self.get_automaton(automaton_index) for automaton_index in sorted(automaton_indices)
        }
        automata = {automaton_index: member.automaton for automaton_index, member in members.items()}
        initially: list[Formula] = []
        if not unconstrained_start:
            automata = {
                automaton_index: replace(automaton, start=self.get_start_modes(automaton_index))
                for automaton_index, automaton in automata.items()
            }
            initially += [TIME_IS_ZERO, *get_conjuncts(self.lower_initially())]
            initially += [formula for member in members.values() for formula in member.initially]
        local_variables = {automaton_index: member.variables for automaton_index, member in members.items()}
        discrete = frozenset(self.lowering.discrete)
        return Subnetwork(
            automata,
            local_variables,
            self.get_private_variables(automaton_indices),
            discrete,
            tuple(initially),
            self.get_horizon(),
        )

    def iter_slices(self, automata: set[int]) -> Iterator[set[int]]:
        """Yield growing sets of automata. Nothing outside the last can affect it or the bad states."""
        while True:
            yield automata
            private, added = self.get_private_variables(automata), self.find_dependencies(automata)
            # Enumerating the writers may show that the slice has them all, which makes more variables private.
            if not added and self.get_private_variables(automata) == private:
                return
            automata = automata | added

    def find_dependencies(self, current: set[int]) -> set[int]:
        """Return the nearest automata outside `current` that can affect it or the bad states; none if it is closed."""
        if influences := self.find_influences(current, self.bad_support):
            return influences
        if any(automaton.index_ranges for automaton in self._template.automata.values()):
            return set()
        return self.get_all_automata() - current

    def find_influences(self, current: set[int], watched: Support) -> set[int]:
        """Return the nearest automata outside `current` that it or `watched` reads, or that jump with it."""
        members = [self.get_automaton(index) for index in sorted(current)]
        if partners := {index for member in members for index in member.cluster_indices} - current:
            return {index for index in partners if not self.lowering.instances[index][1]} or partners
        supports = [watched, *(member.support for member in members)]
        if referenced := {index for support in supports for index in self.get_referenced_automata(support)} - current:
            return referenced
        shared = {name for support in supports for name in support.variables} & self._dependencies.writers.keys()
        if shared:
            # `initially` may relate shared variables, so all that it mentions are included.
            shared |= compute_support([self.lower_initially()]).variables
        names = sorted({writer for name in shared for writer in self._dependencies.writers.get(name, ())})
        return {index for name in names for index in self._enumerate_instances(name)} - current

    def get_all_automata(self) -> set[int]:
        return {index for name in self._template.automata for index in self._enumerate_instances(name)}

    def is_full_network(self, automaton_indices: Collection[int]) -> bool:
        """Whether these are all the automata of the model."""
        return self._get_complete_templates(automaton_indices) == self._template.automata.keys()
