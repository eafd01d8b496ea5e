"""Backward reachability over cubes at one point, on an abstraction that omits constraints. Nothing here is trusted.

The search adds a generic instance only where one takes a step, and drops a cube that another covers up to a permutation
of the generic instances. Constraints are added by CEGAR, as in the forward search. Each facet of a cube is then derived
again from its parent's facets with polynomial coefficients, so that the cubes hold for a region of parameter values.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import permutations

from cpsverify.arithmetic.polyhedra import Polyhedron, make_polyhedron, project_constraints
from cpsverify.kernel.compositional.cubes import (
    Cover,
    Cube,
    Exclusion,
    embed_constraint,
    get_distinct_cases,
    get_start_mismatches,
    iter_initial_premises,
    rename_after_step,
)
from cpsverify.kernel.compositional.views import ViewNetwork
from cpsverify.kernel.parametric.farkas import FarkasCertificate, derive_conditions
from cpsverify.kernel.parametric.subnetwork import (
    ConstraintKind,
    ConstraintOrigin,
    Premise,
    SymbolicStep,
    rename_parametric,
    split_equalities,
)
from cpsverify.lowering.symbolic.generic_instances import GENERIC_INDICES
from cpsverify.model.linear import LE, LT, LinearConstraint, make_constraint
from cpsverify.model.network import Location
from cpsverify.parametric.search.exploration import REFINEMENT_LEVELS, Precision, find_cheapest_core
from cpsverify.parametric.search.farkas_search import SimplexFarkasOracle, find_farkas_multipliers
from cpsverify.parametric.search.views.divergence import (
    find_essential_variables,
    iter_negative_states,
    localize_origins,
)
from cpsverify.util.budget import Budget, BudgetExceededError

_INITIAL_VISIT_LIMIT = 4
_MAX_GENERIC_COUNT = len(GENERIC_INDICES) - 1


@dataclass(eq=False)
class _Node:
    """`region` is the preimage of `parent` under `step`. If `subsumer` is set, that node covers this one."""

    location: Location
    region: Polyhedron
    parent: _Node | None
    step: SymbolicStep
    covers: dict[int, _Link] = field(default_factory=dict)
    subsumer: _Link | None = None
    facts: list[LinearConstraint] | None = None

    def iter_ancestors(self) -> Iterator[_Node]:
        node: _Node | None = self
        while node:
            yield node
            node = node.parent


_Link = tuple[_Node | None, tuple[int, ...]]
"""As `Cover`, with the node in place of its index."""


class ReachableError(BudgetExceededError):
    """A path of the views leads from an initial state to a bad one. It need not be a run of the network."""


class BackwardSearch:
    """`precision` is extended in place. It has the constraints of every generic instance as those of the first."""

    def __init__(self, network: ViewNetwork, precision: Precision, oracle: SimplexFarkasOracle, budget: Budget) -> None:
        self._network = network
        self._precision = precision
        self._oracle = oracle
        self._budget = budget
        self._nodes: dict[Location, list[_Node]] = {}
        self._preimages: dict[tuple[object, ...], Polyhedron | None] = {}
        self._is_localized = False
        self._embed = cache(embed_constraint)
        self._get_steps = cache(self._build_steps)
        self._may_start = cache(self._test_start_modes)

    def find_cubes(self, bad_steps: Sequence[SymbolicStep]) -> tuple[dict[int, Cover], tuple[Cube, ...]]:
        """Return the covers of `bad_steps`, and the cubes. Raises BudgetExceededError if there are none."""
        roots = list(
            map(
                self._prepend_delay,
                [*self._generalize_bad_steps(bad_steps), *bad_steps],
            )
        )
        has_horizon = self._network.horizon is not None
        visit_limit, refinements = _INITIAL_VISIT_LIMIT, list(REFINEMENT_LEVELS[not has_horizon :])
        while isinstance(result := self._explore_abstraction(roots, visit_limit), tuple):
            node, initial_premises = result
            if core := self._find_core(node, initial_premises or ()):
                self._precision.constraints |= core
            elif initial_premises is not None:
                raise ReachableError("a bad state is reachable in the views")
            elif not (self._is_localized or self._network.count_generic(node.location)):
                roots = self._restart_with_hints([*self._generalize_bad_steps(bad_steps), *bad_steps])
            elif refinements and (visit_limit > _INITIAL_VISIT_LIMIT or self._has_too_many_instances(node)):
                self._precision.kinds |= refinements.pop(0)
            elif self._has_too_many_instances(node):
                raise BudgetExceededError(f"a cube needs over {_MAX_GENERIC_COUNT} generic instances")
            else:
                visit_limit *= 2
        offset = len(roots) - len(bad_steps)
        return self._build_cubes({index - offset: link for index, link in result.items() if index >= offset})

    def _restart_with_hints(self, bad_steps: Sequence[SymbolicStep]) -> list[SymbolicStep]:
        """Return the roots of a search that includes a loop's constraints only in the locations that need them."""
        self._is_localized, self._get_steps = True, cache(self._build_steps)
        self._precision.constraints.clear()
        self._precision.variables = find_essential_variables(self._network.get_view(0))
        return list(map(self._prepend_delay, [*iter_negative_states(self._network, self._oracle), *bad_steps]))

    def _generalize_bad_steps(self, steps: Sequence[SymbolicStep]) -> list[SymbolicStep]:
        """Return the bad states of smaller views: those that are bad whatever the last generic instance does."""
        network, size = self._network, len(self._network.family)
        variants: dict[tuple[Location, tuple[Premise, ...]], set[Location]] = {}
        for step in steps:
            premises = tuple([premise for premise in step.premises if premise[0] is None])
            names = " ".join(name for _, constraint in premises for name, _ in constraint.terms)
            if (count := network.count_generic(step.target)) and GENERIC_INDICES[count - 1] not in names:
                variants.setdefault((step.target[:-size], premises), set()).add(step.target[-size:])
        variant_count = 1
        for template in network.family:
            variant_count *= len(template.modes)
        smaller = [
            SymbolicStep(at, (*network.get_view(network.count_generic(at)).get_state_premises(at), *premises), {})
            for (at, premises), modes in variants.items()
            if len(modes) == variant_count
        ]
        return [*self._generalize_bad_steps(smaller), *smaller] if smaller else []

    def _build_steps(self, location: Location) -> list[SymbolicStep | None]:
        """Return the predecessor steps, with None for a delay that every node is closed under already."""
        steps, delay_count = self._network.get_predecessors(location), len(self._network.get_delays(location))
        delays = [self._canonicalize_origins(step) for step in steps[:delay_count]] if delay_count > 1 else [None]
        return [*delays, *map(self._prepend_delay, steps[delay_count:])]

    def _prepend_delay(self, step: SymbolicStep) -> SymbolicStep:
        """Return `step` with a delay before it, if one convex step stands for all delays."""
        delay, *other_delays = self._network.get_delays(step.target)
        if not other_delays:
            names = delay.final_names
            renamed = [
                (o, rename_parametric(constraint, lambda name: names.get(name, name)))
                for o, constraint in step.premises
            ]
            premises = tuple(dict.fromkeys([*delay.premises, *renamed]))
            step = SymbolicStep(step.target, premises, {**names, **step.final_names})
        return self._canonicalize_origins(step)

    def _canonicalize_origins(self, step: SymbolicStep) -> SymbolicStep:
        if self._network.count_generic(step.target) < 2:
            return localize_origins(step) if self._is_localized else step
        first = (0,) * len(GENERIC_INDICES)
        premises = [
            (origin and (origin[0], self._embed(origin[1], first)), constraint) for origin, constraint in step.premises
        ]
        return step._replace(premises=tuple(premises))

    def _has_too_many_instances(self, node: _Node) -> bool:
        return self._network.count_generic(node.location) > _MAX_GENERIC_COUNT - 1 + len(self._network.anonymous) // 2

    def _test_start_modes(self, location: Location) -> bool:
        return all(self._oracle.get_sign(value) < 0 for value in get_start_mismatches(self._network, location))

    def _explore_abstraction(
        self, roots: Sequence[SymbolicStep], visit_limit: int
    ) -> dict[int, _Link] | tuple[_Node, list[Premise] | None]:
        """Return the covers of `roots`; or a node with an initial disjunct that meets it, or None past a limit."""
        self._nodes, root_covers, fixed_size = {}, dict[int, _Link](), self._network.fixed_size
        pending: deque[_Node | None] = deque([None])
        while pending:
            if (parent := pending.popleft()) and parent.subsumer:
                continue
            covers = parent.covers if parent else root_covers
            for step_index, step in enumerate(self._get_steps(parent.location) if parent else roots):
                if step is None:
                    assert parent is not None
                    covers[step_index] = parent, tuple(range(self._network.count_generic(parent.location)))
                    continue
                if (region := self._compute_preimage(parent, step)) is None:
                    continue
                node, siblings = _Node(step.target, region, parent, step), self._get_siblings(step.target)
                if link := self._find_collision(node) or self._find_cover(node, siblings):
                    covers[step_index] = link
                    continue
                covers[step_index] = node, tuple(range(self._network.count_generic(node.location)))
                if self._may_start(node.location):
                    for premises in iter_initial_premises(self._network, node.location):
                        premises = list(self._canonicalize_origins(SymbolicStep(node.location, (*premises,), {}))[1])
                        selected = [
                            constraint for origin, constraint in premises if self._is_initial_or_selected(origin)
                        ]
                        if region.intersect_with(map(self._oracle.evaluate_constraint, selected)):
                            return node, premises
                visits = sum(
                    ancestor.location[:fixed_size] == node.location[:fixed_size] for ancestor in node.iter_ancestors()
                )
                if self._has_too_many_instances(node) or visits > visit_limit * (
                    1 + 2 * (len(step.target) > fixed_size)
                ):
                    return node, None
                for sibling in siblings:
                    sibling.subsumer = self._find_cover(sibling, [node])
                siblings[:] = [*(sibling for sibling in siblings if not sibling.subsumer), node]
                pending.append(node)
        return root_covers

    def _is_initial_or_selected(self, origin: ConstraintOrigin | None) -> bool:
        return origin is None or origin[0] >= ConstraintKind.CLOCK or origin in self._precision

    def _get_siblings(self, location: Location) -> list[_Node]:
        return self._nodes.setdefault(location[: self._network.fixed_size], [])

    def _compute_preimage(self, node: _Node | None, step: SymbolicStep) -> Polyhedron | None:
        self._budget.charge_work(0.3)
        selected = map(self._oracle.evaluate_constraint, step.select_constraints(self._precision))
        constraints = (*(rename_after_step(node.region.constraints, step) if node else ()), *selected)
        if constraints not in self._preimages:
            variables = self._network.get_view(self._network.count_generic(step.target)).component.variables
            eliminated = {name for constraint in constraints for name, _ in constraint.terms} - variables.keys()
            self._preimages[constraints] = project_constraints(constraints, eliminated, self._budget)
        return self._preimages[constraints]

    def _iter_index_pairs(self, location: Location) -> Iterator[tuple[int, int]]:
        """Yield the pairs of representatives whose distinctness a constraint can contradict."""
        network, count = self._network, self._network.count_generic(location)
        if GENERIC_INDICES[0] in network.get_view(count).component.variables:
            yield from ((first, second) for first in range(count) for second in range(len(network.named) + first))

    def _find_collision(self, node: _Node) -> _Link | None:
        mentioned = {name for constraint in node.region.constraints for name, _ in constraint.terms}
        for pair in self._iter_index_pairs(node.location):
            if GENERIC_INDICES[pair[0]] in mentioned:
                cases = get_distinct_cases(self._network, node.location, pair)
                if all(node.region.excludes_constraint(self._oracle.evaluate_constraint(case)) for case in cases):
                    return None, pair
        return None

    def _find_cover(self, node: _Node, candidates: Sequence[_Node]) -> _Link | None:
        network = self._network
        self._budget.charge_work(len(candidates) / 20)
        positions = range(network.count_generic(node.location))
        for candidate in candidates:
            for embedding in permutations(positions, network.count_generic(candidate.location)):
                if network.select_instances(node.location, embedding) == candidate.location:
                    constraints = candidate.region.constraints
                    if node.region.is_subset_of([self._embed(constraint, embedding) for constraint in constraints]):
                        return candidate, embedding
        return None

    def _find_core(self, node: _Node, initial_premises: Sequence[Premise]) -> set[ConstraintOrigin]:
        """Return the constraints that refute the path from `node` to a bad state; none if it is feasible."""
        premises, names = list(initial_premises), dict[str, str]()
        for depth, ancestor in enumerate(node.iter_ancestors()):
            variables = self._network.get_view(self._network.count_generic(ancestor.location)).component.variables

            def rename(name: str, names: dict[str, str] = names, known: object = variables, tag: int = depth) -> str:
                return names.get(name, name) if name in known else f"{name}@{tag}"  # type: ignore[operator]

            premises += [
                (origin, rename_parametric(constraint, rename)) for origin, constraint in ancestor.step.premises
            ]
            names = names | {name: rename(final_name) for name, final_name in ancestor.step.final_names.items()}
        core = find_cheapest_core(premises, self._precision, self._oracle, self._budget)
        for pair in () if core else self._iter_index_pairs(node.location):
            cases = get_distinct_cases(self._network, node.location, pair)
            cores = [
                find_cheapest_core([*premises, (None, case)], self._precision, self._oracle, self._budget)
                for case in cases
            ]
            if None not in cores and (core := set().union(*filter(None, cores))):
                break
        return core or set()

    def _build_cubes(self, root_covers: dict[int, _Link]) -> tuple[dict[int, Cover], tuple[Cube, ...]]:
        nodes: list[_Node] = []
        indices: dict[_Node, int] = {}

        def to_cover(link: _Link) -> Cover:
            node, embedding = link
            while node and node.subsumer:
                node, positions = node.subsumer
                embedding = tuple([embedding[position] for position in positions])
            if node and node not in indices:
                indices[node] = len(nodes)
                nodes.append(node)
            return Cover(indices[node] if node else None, embedding)

        bad_covers, cubes = {index: to_cover(link) for index, link in root_covers.items()}, []
        for node in nodes:
            covers = {index: to_cover(link) for index, link in node.covers.items()}
            facts = tuple(self._get_facts(node))
            cubes.append(Cube(node.location, facts, covers, tuple(self._iter_exclusions(node.location, facts))))
        return bad_covers, tuple(cubes)

    def _get_facts(self, node: _Node) -> list[LinearConstraint]:
        """Return the facets of the node's region, with polynomial coefficients."""
        if node.facts is None:
            known = rename_after_step(self._get_facts(node.parent), node.step) if node.parent else []
            known += node.step.select_constraints(self._precision)
            variables = self._network.get_view(self._network.count_generic(node.location)).component.variables
            node.facts = self._oracle.derive_facts(split_equalities(node.region.constraints), known, variables)
        return node.facts

    def _iter_exclusions(self, location: Location, facts: Sequence[LinearConstraint]) -> Iterator[Exclusion]:
        """For each initial disjunct, yield one alternative for each of `facts` that can contradict it alone."""
        oracle, is_implied = self._oracle, self._network.evaluator.symbols.is_implied_by_intervals
        for premises in iter_initial_premises(self._network, location):
            initial = [constraint for origin, constraint in premises if origin and origin[0] >= ConstraintKind.CLOCK]
            alternatives = {}
            for certificate in filter(None, (self._oppose_fact(fact, initial) for fact in facts)):
                *conditions, contradiction = derive_conditions(certificate)
                if all(map(is_implied, conditions)):
                    alternatives[contradiction] = certificate
            if not self._may_start(location) or any(oracle.get_sign(value) > 0 for _, value in alternatives):
                yield Exclusion(LT, tuple(alternatives.values()))
                continue
            if (refutation := oracle.find_certificate([*(premise for _, premise in premises), *facts])) is None:
                raise BudgetExceededError("the cubes exclude the initial states at the rounded values only")
            certificate = refutation
            alternatives[contradiction := derive_conditions(certificate)[-1]] = certificate
            relation = LT if oracle.get_sign(contradiction.value) > 0 else LE
            yield Exclusion(
                relation, tuple([alternative for key, alternative in alternatives.items() if key.relation <= relation])
            )

    def _oppose_fact(self, fact: LinearConstraint, initial: list[LinearConstraint]) -> FarkasCertificate | None:
        """Return multipliers that cancel the variables of `fact` by its tightest bound in `initial`, whatever it is."""
        names = dict(fact.terms).keys()
        initial = [constraint for constraint in initial if not names.isdisjoint(dict(constraint.terms))]
        terms, region = self._oracle.evaluate_constraint(fact).terms, None
        concrete = list(map(self._oracle.evaluate_constraint, initial))
        if terms and (region := make_polyhedron(concrete)):
            if (optimum := region.get_supremum([(name, -weight) for name, weight in terms])) is None:
                return None
            multipliers = find_farkas_multipliers([*concrete, make_constraint(dict(terms), LT, -optimum.value)])
            support = {[*initial, fact][index]: weight for index, weight in sorted((multipliers or {}).items())}
            if fact in support:
                return self._oracle.make_certificate(self._oracle.compute_multipliers(support, initial))
        return None
