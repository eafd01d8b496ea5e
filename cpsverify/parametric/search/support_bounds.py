"""Bounds one direction of the state by a function of time in each node, for all signs of the rates at once.

Exact polyhedra give a different proof for each order of the rates. Here only the clocks are explored. Each node gets
one fact, `direction - rate * TIME <= bound`, where `rate` is the support function of its flow. A coefficient c of
unknown sign is cancelled by two multipliers, max(c, 0) and max(c, 0) - c, which are non-negative everywhere.
Nothing here is trusted.
"""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from graphlib import CycleError, TopologicalSorter
from itertools import product

from cpsverify.arithmetic.polyhedra import make_polyhedron
from cpsverify.arithmetic.polynomial import Coefficient, Polynomial, make_parametric_constraint
from cpsverify.kernel.parametric.farkas import combine_constraints, derive_conditions, get_coefficient
from cpsverify.kernel.parametric.reachability import (
    EdgeKey,
    InvariantGraph,
    encode_paths,
    merge_locations,
    negate_after_step,
)
from cpsverify.kernel.parametric.subnetwork import ConstraintKind, Subnetwork, split_equalities
from cpsverify.kernel.parametric.subnetwork_builder import SubnetworkBuilder
from cpsverify.lowering.symbolic.operators import Operator
from cpsverify.model.linear import EQ, LE, LT, LinearConstraint, iter_atoms, make_constraint, to_primed, to_unprimed
from cpsverify.model.network import TIME
from cpsverify.parametric.search.exploration import AbstractPath, Explorer, Precision, find_cheapest_core
from cpsverify.parametric.search.farkas_search import SimplexFarkasOracle
from cpsverify.parametric.search.generalization import InvariantBuilder, NodeId
from cpsverify.semantics.delays import DURATION
from cpsverify.util.budget import Budget, BudgetExceededError

_VISIT_LIMIT = 6

Multipliers = dict[LinearConstraint, Coefficient]


def get_clocks(subnetwork: Subnetwork) -> set[str]:
    """Return the variables whose rate is the same number in all modes."""
    clocks = {TIME, *subnetwork.discrete}
    for automaton in subnetwork.automata.values():
        for terms, relation, bound in set.intersection(*(set(mode.flow) for mode in automaton.modes)):
            if relation is EQ and len(terms) == 1 and not isinstance(bound * terms[0][1], Polynomial):
                clocks.add(to_unprimed(terms[0][0]))
    return clocks


def find_direction(builder: SubnetworkBuilder, subnetwork: Subnetwork) -> LinearConstraint | None:
    """Return the one inequality of the bad states that reads more than clocks, if its coefficients are numbers."""
    clocks = get_clocks(subnetwork)
    atoms = {atom for atom in iter_atoms(builder.bad) if isinstance(atom, LinearConstraint)}
    match [atom for atom in atoms if not clocks.issuperset(dict(atom.terms))]:
        case [atom] if atom.relation is not EQ and subnetwork.contains_support(builder.bad_support):
            return None if any(isinstance(weight, Polynomial) for _, weight in atom.terms) else atom
    return None


class _ClockPrecision(Precision):
    def __init__(self, clocks: set[str]) -> None:
        super().__init__()
        self._clocks = clocks

    def __contains__(self, origin: object) -> bool:
        return isinstance(origin, tuple) and all(to_unprimed(name) in self._clocks for name, _ in origin[1].terms)


class SupportBoundSearch:
    """`bad` is the result of `find_direction`."""

    def __init__(
        self,
        builder: SubnetworkBuilder,
        subnetwork: Subnetwork,
        bad: LinearConstraint,
        oracle: SimplexFarkasOracle,
        budget: Budget,
    ) -> None:
        self._builder, self._bad, self._oracle, self._budget = builder, bad, oracle, budget
        self._subnetwork = subnetwork
        self._precision = _ClockPrecision(get_clocks(subnetwork))
        explorer = Explorer(subnetwork.components, lambda _: [], oracle, budget)
        if isinstance(trees := explorer.explore_abstraction(self._precision, _VISIT_LIMIT), AbstractPath):
            raise BudgetExceededError(f"the clocks allow over {_VISIT_LIMIT} visits of one location")
        self._trees = trees
        self._invariants = InvariantBuilder(trees, self._precision, oracle)
        self._facts: dict[NodeId, LinearConstraint] = {}

    def find_invariant(self) -> list[InvariantGraph] | AbstractPath:
        """Return an invariant, or a feasible path to a bad state. Raises BudgetExceededError if it has neither."""
        for tree_index in range(len(self._trees)):
            self._bound_tree(tree_index)
        components, violations = self._subnetwork.components, []
        for indices in product(*(range(len(tree.nodes)) for tree in self._trees)):
            node_ids: list[NodeId] = list(enumerate(indices))
            nodes = [(tree, index) for tree, index in zip(self._trees, indices, strict=True)]
            locations = [tree.nodes[index].location for tree, index in nodes]
            for disjunct in self._builder.get_bad_states(merge_locations(components, locations)):
                self._budget.charge_work()
                timing = [constraint for constraint in disjunct if constraint != self._bad]
                if not make_polyhedron(self._get_concrete(node_ids, timing)):
                    self._invariants.add_refuting_facts(node_ids, timing)
                elif (excess := self._refute_direction(node_ids, timing, self._bad in disjunct)) is not None:
                    paths = [tree.get_path(index) for tree, index in nodes]
                    violations.append((excess, AbstractPath(components, paths, disjunct)))
        if not violations:
            return self._invariants.build_graphs(self._facts)
        _, path = max(violations, key=lambda violation: violation[0])
        premises, _ = encode_paths(components, path.paths, path.bad_disjunct or ())
        if find_cheapest_core(premises, self._precision, self._oracle, self._budget) is not None:
            raise BudgetExceededError("the bound on the direction is too weak")
        return path

    def _refute_direction(
        self, node_ids: list[NodeId], timing: list[LinearConstraint], has_direction: bool
    ) -> Fraction | None:
        """Cache a certificate that the facts of `node_ids` exclude the bad states, or else return their excess."""
        if not has_direction:
            return Fraction(0)
        multipliers: Multipliers = {self._facts[node_id]: 1 for node_id in node_ids if node_id in self._facts}
        multipliers[self._bad] = 1
        multipliers = self._cancel_time(multipliers, node_ids, timing)
        certificate = self._oracle.make_certificate(multipliers)
        contradiction = derive_conditions(certificate)[-1]
        if not contradiction.allows_sign(self._oracle.get_sign(contradiction.value)):
            return -Fraction(self._oracle.evaluate_coefficient(contradiction.value))
        self._oracle.add_lemma(certificate)
        return None

    def _bound_tree(self, tree_index: int) -> None:
        tree = self._trees[tree_index]
        direction = {name: -weight for name, weight in self._bad.terms if name in tree.component.variables}
        direction.pop(TIME, None)
        incoming: dict[int, list[EdgeKey]] = {}
        for edge, target in tree.edges.items() if direction else ():
            incoming.setdefault(target, []).append(edge)
        sources = {node: [source for source, _ in edges if source is not None] for node, edges in incoming.items()}
        try:
            order = list(TopologicalSorter(sources).static_order())
        except CycleError:
            raise BudgetExceededError("the clocks allow a cycle") from None
        for node in order:
            self._budget.charge_work(len(incoming[node]))
            modes = tree.component.to_mode_map(tree.nodes[node].location)
            active = [tree.component.automata[index].modes[mode] for index, mode in modes.items()]
            rates = {to_primed(name): w for name, w in direction.items() if name not in self._subnetwork.discrete}
            flow: Multipliers = {}
            if rates and not any(mode.urgent for mode in active):
                flow = self._require_bound(
                    [], split_equalities(constraint for mode in active for constraint in mode.flow), rates
                )
            form = make_parametric_constraint({**direction, TIME: -combine_constraints(flow.items()).bound}, LE, 0)
            proofs = [self._bound_edge(tree_index, edge, form, flow) for edge in incoming[node]]
            bounds = list(dict.fromkeys([combine_constraints(proof.items()).bound for proof in proofs]))
            bound = bounds[0] if len(bounds) == 1 else self._builder.define_symbol(Operator.MAX, *bounds)
            fact = self._facts[tree_index, node] = make_parametric_constraint(dict(form.terms), LE, bound)
            for edge, proof in zip(incoming[node], proofs, strict=True):
                final_names = tree.get_step(edge).final_names
                del proof[negate_after_step(form, final_names)]
                goal = negate_after_step(fact, final_names)
                self._oracle.add_lemma(self._oracle.make_certificate({**proof, goal: 1})._replace(strict=goal))

    def _bound_edge(self, tree_index: int, edge: EdgeKey, form: LinearConstraint, flow: Multipliers) -> Multipliers:
        """Return multipliers that cancel every variable of `form`, negated, at the end of the step `edge`."""
        step, parent = self._trees[tree_index].get_step(edge), (tree_index, edge[0])
        multipliers: Multipliers = {negate_after_step(form, step.final_names): 1}
        ticks: dict[bool, Multipliers] = {}
        for origin, constraint in step.premises:
            if origin and origin[0] is ConstraintKind.FLOW and origin[1] in flow:
                multipliers[constraint] = flow[origin[1]]
            elif origin and origin[0] is ConstraintKind.CLOCK and (weight := get_coefficient(constraint, DURATION)):
                ticks[weight == 1] = {constraint: 1}
        multipliers = self._cancel_variable(multipliers, DURATION, ticks.get(False), ticks.get(True))
        residue = {name: -weight for name, weight in combine_constraints(multipliers.items()).terms if name != TIME}
        if parent in self._facts and residue.keys() == dict(form.terms).keys() - {TIME}:
            _add_multipliers(multipliers, {self._facts[parent]: 1}, 1)
        else:
            jump = [constraint for _, constraint in step.premises if not get_coefficient(constraint, DURATION)]
            _add_multipliers(multipliers, self._require_bound([parent], jump, residue), 1)
        return self._cancel_time(multipliers, [parent], step.select_constraints(self._precision))

    def _cancel_time(
        self, multipliers: Multipliers, node_ids: list[NodeId], known: list[LinearConstraint]
    ) -> Multipliers:
        if not get_coefficient(combine_constraints(multipliers.items()), TIME):
            return multipliers
        lower, upper = (self._find_bound(node_ids, known, {TIME: sign}) for sign in (-1, 1))
        return self._cancel_variable(multipliers, TIME, lower, upper)

    def _cancel_variable(
        self, multipliers: Multipliers, name: str, lower: Multipliers | None, upper: Multipliers | None
    ) -> Multipliers:
        """Add multiples of the bounds `lower` and `upper` of the variable `name`, so that its coefficient is 0."""
        if not (coefficient := get_coefficient(combine_constraints(multipliers.items()), name)):
            return multipliers
        low, high = self._builder.evaluator.symbols.get_interval(coefficient)
        if lower and upper and low < 0 < high:
            positive_part = self._builder.define_symbol(Operator.MAX, coefficient, 0)
        else:
            positive_part = coefficient if low >= 0 or (high > 0 and not upper) else 0
        # The last constraint indexes the certificate, so it stays last.
        result: Multipliers = {}
        for bound, factor in ((lower, positive_part), (upper, positive_part - coefficient), (multipliers, 1)):
            if factor and (bound is None or self._oracle.get_sign(factor) < 0):
                raise BudgetExceededError(f"{name} is unbounded")
            _add_multipliers(result, bound or {}, factor)
        return result

    def _get_concrete(self, node_ids: Sequence[NodeId], known: Sequence[LinearConstraint]) -> list[LinearConstraint]:
        regions = (self._trees[tree_index].get_region(node) for tree_index, node in node_ids)
        return [
            *(constraint for region in regions for constraint in region.constraints),
            *map(self._oracle.evaluate_constraint, known),
        ]

    def _require_bound(
        self, node_ids: Sequence[NodeId], known: Sequence[LinearConstraint], form: Mapping[str, Coefficient]
    ) -> Multipliers:
        if (multipliers := self._find_bound(node_ids, known, form)) is None:
            raise BudgetExceededError("the direction is unbounded")
        return multipliers

    def _find_bound(
        self, node_ids: Sequence[NodeId], known: Sequence[LinearConstraint], form: Mapping[str, Coefficient]
    ) -> Multipliers | None:
        """Return multipliers of `known` and of the nodes' facts whose sum is the tightest upper bound on `form`."""
        weights = {name: self._oracle.evaluate_coefficient(weight) for name, weight in form.items()}
        terms = make_constraint(weights, LE, 0).terms
        region = make_polyhedron(self._get_concrete(node_ids, known))
        if not (terms and region) or (optimum := region.get_supremum(terms)) is None:
            return None
        goal = make_constraint({name: -weight for name, weight in terms}, LT, -optimum.value)
        multipliers = self._oracle.compute_multipliers(self._invariants.find_support(node_ids, known, goal), (), form)
        total, (name, weight) = dict(combine_constraints(multipliers.items()).terms), next(iter(weights.items()))
        if not (factor := total.get(name)) or isinstance(factor, Polynomial):
            return None
        scale = Fraction(weight) / factor
        scale_factor = scale.numerator if scale.is_integer() else scale
        if {name: scale * value for name, value in total.items()} != form:
            return None
        return {constraint: scale_factor * multiplier for constraint, multiplier in multipliers.items()}


def _add_multipliers(total: Multipliers, added: Multipliers, factor: Coefficient) -> None:
    for constraint, multiplier in added.items() if factor else ():
        total[constraint] = total.pop(constraint, 0) + factor * multiplier
