"""Views of a network: its hub, some named instances of one family, and a few generic instances.

The family is the repeated automata, and the hub is the others. A location of a view lists the modes of the hub, of the
named instances and of the generic ones, so its length gives their number. A parameter of a generic instance becomes a
constant variable, or is replaced by a bound of its range. Invariant: for any size of the family, and any distinct
values of the generic indices, each step of the network either leaves the view's state as it is, or projects to a step
of the view, or to a step of the view with one more generic instance.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product
from math import inf
from typing import cast

from cpsverify.arithmetic.polynomial import (
    Coefficient,
    get_symbols,
    get_terms,
    make_parametric_constraint,
    make_polynomial,
)
from cpsverify.kernel.parametric.farkas import require
from cpsverify.kernel.parametric.subnetwork import (
    ConstraintKind,
    IndependentComponent,
    Premise,
    Subnetwork,
    SymbolicStep,
    Transition,
    encode_transition,
    split_equalities,
)
from cpsverify.kernel.parametric.subnetwork_builder import TIME_IS_ZERO, SubnetworkBuilder
from cpsverify.lowering.automata import initialize_clocks, lower_automaton
from cpsverify.lowering.evaluation import IndexScope
from cpsverify.lowering.symbolic.evaluator import get_term
from cpsverify.lowering.symbolic.generic_instances import (
    GENERIC_INDICES,
    FamilyEvaluator,
    FamilyLowering,
    UnsupportedFamilyError,
    get_generic_indices,
)
from cpsverify.lowering.synchronization import synchronize_automata
from cpsverify.model.expressions import Aggregate, walk_expression
from cpsverify.model.linear import LE, And, Formula, InMode, LinearConstraint, make_and, map_atoms, to_primed
from cpsverify.model.network import TIME, Automaton, Location
from cpsverify.model.template import AutomatonTemplate, IndexRanges
from cpsverify.semantics.transitions import ActionTable, get_written_variables

_TIME_IS_NONNEGATIVE = LinearConstraint(((TIME, -1),), LE, 0)


def require_local_modes(template: AutomatonTemplate) -> None:
    for mode in template.modes:
        nodes = (*walk_expression(mode.flow), *walk_expression(mode.invariant))
        if any(isinstance(node, Aggregate) and node.reads_state for node in nodes):
            raise UnsupportedFamilyError(f"the mode {mode.name} has a quantifier")


class View:
    """`automata` and `initially` are exact. Those of `component`, and `bad`, read no symbol of a generic instance."""

    def __init__(self, network: ViewNetwork, generic_count: int) -> None:
        builder, self._network = network.builder, network
        self.evaluator = evaluator = FamilyEvaluator(builder.evaluator, network.ranges, network.named, generic_count)
        self.templates = [*network.hub, *network.family * len(evaluator.representatives)]
        self.scopes: list[dict[str, int]] = [{} for _ in network.hub]
        for index, template in product(evaluator.representatives, network.family):
            self.scopes.append({template.index_ranges[0].name: index})
        names = [(t.name, tuple(scope.values())) for t, scope in zip(self.templates, self.scopes, strict=True)]
        lowering = FamilyLowering(evaluator, builder.lowering, names, {})
        instances = [
            lower_automaton(lowering, replace(template, start=()), scope)
            for template, scope in zip(self.templates, self.scopes, strict=True)
        ]
        self.automata = dict(enumerate(synchronize_automata(lowering, instances)))
        self.local_variables = {index: instance.variables for index, instance in enumerate(instances)}
        self.discrete = frozenset(evaluator.template.variables).union(*(instance.discrete for instance in instances))
        self.initially = (
            TIME_IS_ZERO,
            lowering.lower_formula(evaluator.template.initially, {}),
            *(instance.initially for instance in instances),
            *initialize_clocks(lowering, instances),
        )
        self._constants: dict[str, None] = {}
        self.bad: Formula = And(())
        if generic_count == len(network.anonymous):
            aliases = dict(zip(map(get_term, network.anonymous), evaluator.representatives, strict=False))
            bad = FamilyLowering(evaluator, builder.lowering, names, aliases).lower_formula(
                builder.obligation.bad, builder.evaluator.scope, builder.obligation.positive
            )
            self.bad = self.relax_formula(bad)

    def get_start_modes(self, template: AutomatonTemplate, scope: IndexScope) -> tuple[int, ...]:
        if isinstance(template.start, tuple):
            return template.start
        return ([mode.name for mode in template.modes].index(self.evaluator.evaluate_choice(template.start, scope)),)

    def relax_constraints(
        self, constraints: Iterable[LinearConstraint], is_flow: bool = False
    ) -> tuple[LinearConstraint, ...]:
        """Return inequalities without generic symbols that `constraints` imply."""
        relaxed = []
        for terms, relation, bound in split_equalities(constraints):
            if get_generic_indices(name for _, weight in terms for name in get_symbols(weight)):
                continue
            weights: dict[str, Coefficient] = dict(terms)
            total: Coefficient = 0
            for monomial, weight in get_terms(bound).items():
                if not (indices := get_generic_indices(monomial)):
                    total += make_polynomial({monomial: weight})
                elif len(monomial) == len(indices) == 1 and not is_flow:
                    weights[monomial[0]] = -weight
                    self._constants[monomial[0]] = None
                elif (high := self.evaluator.symbols.get_interval(make_polynomial({monomial: weight}))[1]) < inf:
                    total += cast(Coefficient, high)  # A finite bound is rational.
                else:
                    break
            else:
                relaxed.append(make_parametric_constraint(weights, relation, total))
        return tuple(relaxed)

    def relax_formula(self, formula: Formula) -> Formula:
        return map_atoms(
            formula, lambda atom: atom if isinstance(atom, InMode) else make_and(self.relax_constraints([atom]))
        )

    def _relax_automaton(self, automaton: Automaton) -> Automaton:
        relax = self.relax_constraints
        modes = [replace(m, flow=relax(m.flow, is_flow=True), invariant=relax(m.invariant)) for m in automaton.modes]
        jumps = [replace(j, guard=self.relax_formula(j.guard), update=relax(j.update)) for j in automaton.jumps]
        return replace(automaton, modes=tuple(modes), jumps=tuple(jumps))

    @cached_property
    def subnetwork(self) -> Subnetwork:
        automata = {index: self._relax_automaton(automaton) for index, automaton in self.automata.items()}
        initially = tuple(map(self.relax_formula, self.initially))
        shared = (*self._network.private_variables, *self._constants)
        horizon = self._network.horizon
        return Subnetwork(automata, self.local_variables, shared, self.discrete.union(shared), initially, horizon)

    @cached_property
    def component(self) -> IndependentComponent:
        return IndependentComponent(self.subnetwork, [*self.automata, *self.subnetwork.shared])

    @cached_property
    def reversed_actions(self) -> ActionTable:
        """The actions of the automata with each jump's source and target exchanged."""
        return ActionTable(
            (
                index,
                replace(
                    automaton, jumps=tuple([replace(j, source=j.target, target=j.source) for j in automaton.jumps])
                ),
            )
            for index, automaton in self.subnetwork.automata.items()
        )

    @cached_property
    def _bounds(self) -> list[Premise]:
        bounds = [
            make_parametric_constraint({name: sign}, LE, sign * bound)  # type: ignore[arg-type]  # It is finite.
            for name in self.subnetwork.shared[len(self._network.private_variables) :]
            for sign, bound in zip((-1, 1), self.evaluator.symbols[name][2:4], strict=True)
            if -inf < bound < inf
        ]
        origins = [
            *((ConstraintKind.INVARIANT, bound) for bound in bounds),
            (ConstraintKind.CLOCK, _TIME_IS_NONNEGATIVE),
        ]
        return [(origin, origin[1]) for origin in origins]

    def get_state_premises(self, location: Location) -> list[Premise]:
        """Return the constraints that hold in every state of `location`."""
        return [*self.component.get_invariant_premises(location, {}), *self._bounds]


class ViewNetwork:
    """The views of the automata `members`, which must be whole clusters.

    The instances that the obligation's property refers to are the `named` ones, followed by `witnesses`; if
    `is_anonymous`, they are the first generic ones instead.
    """

    def __init__(
        self, builder: SubnetworkBuilder, members: Collection[str], is_anonymous: bool, witnesses: Sequence[int] = ()
    ) -> None:
        self.builder, dependencies = builder, builder.obligation.dependencies
        self.horizon = builder.get_horizon()
        templates = [template for name, template in builder.evaluator.template.automata.items() if name in members]
        clusters = (dependencies.cluster_by_automaton[template.name] for template in templates)
        require(all(set(cluster.members) <= set(members) for cluster in clusters), "a view splits a cluster")
        self.hub = [template for template in templates if not template.index_ranges]
        self.family = [template for template in templates if template.index_ranges]
        self.ranges: IndexRanges = self.family[0].index_ranges[:1] if self.family else ()
        self.evaluator = FamilyEvaluator(builder.evaluator, self.ranges)
        if not dependencies.has_independent_starts:
            raise UnsupportedFamilyError("the initial states of the automata depend on each other")
        for template in templates:
            self._require_supported(template)
        referenced = [
            indices[0]
            for name, indices in builder.bad_instances
            if self.evaluator.is_family(builder.evaluator.template.automata[name].index_ranges)
        ]
        self.anonymous, self.named = list(dict.fromkeys(referenced)), list[int]()
        if not is_anonymous:
            self.anonymous, self.named = [], [*self.anonymous, *witnesses]
        self.private_variables = [name for name, writers in dependencies.writers.items() if writers <= set(members)]
        self.fixed_size = len(self.hub) + len(self.named) * len(self.family)
        self._views: dict[int, View] = {}
        self._delays: dict[Location, list[SymbolicStep]] = {}
        self._predecessors: dict[Location, list[SymbolicStep]] = {}

    def _require_supported(self, template: AutomatonTemplate) -> None:
        """A transition must have at most one instance that is not a mere participant, which only changes itself."""
        if template.index_ranges and not self.evaluator.is_family(template.index_ranges):
            raise UnsupportedFamilyError(f"{template.name} is repeated over another range")
        for jump in template.jumps:
            ranges = (*template.index_ranges, *jump.index_ranges)
            is_participant = template.index_ranges and jump.event and not jump.event.indices and jump.role != "send"
            if sum(self.evaluator.is_family((index_range,)) for index_range in ranges) > 1 or (
                is_participant and not all(assignment.target.owner for assignment in jump.assignments)
            ):
                raise UnsupportedFamilyError(f"a jump of {template.name} depends on two instances")

    def get_view(self, generic_count: int) -> View:
        if generic_count not in self._views:
            if generic_count > len(GENERIC_INDICES):
                raise UnsupportedFamilyError(f"a view needs over {len(GENERIC_INDICES)} generic instances")
            self._views[generic_count] = View(self, generic_count)
        return self._views[generic_count]

    def count_generic(self, location: Location) -> int:
        return (len(location) - self.fixed_size) // len(self.family) if self.family else 0

    def select_instances(self, location: Location, embedding: Sequence[int]) -> Location:
        """Return `location` with only the generic instances at the positions `embedding`, in that order."""
        size, generic = len(self.family), location[self.fixed_size :]
        selected = (mode for position in embedding for mode in generic[position * size : (position + 1) * size])
        return (*location[: self.fixed_size], *selected)

    def get_delays(self, location: Location) -> list[SymbolicStep]:
        if location not in self._delays:
            view = self.get_view(self.count_generic(location))
            premises = view.get_state_premises(location)
            self._delays[location] = list(view.component.append_delay(location, premises, frozenset()))
        return self._delays[location]

    def get_predecessors(self, location: Location) -> list[SymbolicStep]:
        """Return the delays and jumps that end in `location`, each with the location before it as its `target`."""
        if location not in self._predecessors:
            self._predecessors[location] = list(self._iter_predecessors(location))
        return self._predecessors[location]

    def _iter_predecessors(self, location: Location) -> Iterator[SymbolicStep]:
        view = self.get_view(self.count_generic(location))
        yield from self.get_delays(location)
        for transition in view.reversed_actions.iter_steps(dict(enumerate(location))):
            yield from self._encode_jump(view, view, location, transition)
        if not self.family:
            return
        larger = self.get_view(self.count_generic(location) + 1)
        known = {
            (index, jump)
            for _, participants in view.reversed_actions.iter_actions()
            for index, jumps in participants.items()
            for jump in jumps
            if jump.source == location[index]
        }
        for added in product(*(range(len(template.modes)) for template in self.family)):
            for transition in larger.reversed_actions.iter_steps(dict(enumerate(location + added))):
                visible = [entry for entry in transition if entry[0] < len(location)]
                if not visible or not known.issuperset(visible):
                    yield from self._encode_jump(view, larger, location + added, transition)

    def _encode_jump(self, view: View, larger: View, after: Location, transition: Transition) -> Iterator[SymbolicStep]:
        """Yield the steps of `larger` for the reversed `transition`, unless it leaves `view` as it is."""
        component, size = larger.component, len(view.automata)
        modes = dict(enumerate(after)) | {index: jump.target for index, jump in transition}
        before, writes = tuple(modes.values()), get_written_variables(transition).intersection(component.variables)
        if before[:size] == after[:size] and writes.isdisjoint(view.component.variables):
            return
        final_names = {name: to_primed(name) for name in sorted(writes)}
        invariants = [*larger.get_state_premises(before), *component.get_invariant_premises(after, final_names)]
        for disjunct in encode_transition(transition, modes, component.variables):
            premises = [*invariants, *(((ConstraintKind.JUMP, constraint), constraint) for constraint in disjunct)]
            yield SymbolicStep(before, tuple(dict.fromkeys(premises)), final_names)
