"""A path table: the graph of a subnetwork, with the verdicts that its search can give for an obligation."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from itertools import islice

from cpsverify.arithmetic.polynomial import Coefficient, make_parametric_constraint
from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.kernel.parametric.arguments import freeze_automata
from cpsverify.kernel.parametric.exits import ProgressStrategy
from cpsverify.kernel.parametric.farkas import ConditionCollector, FarkasOracle, require
from cpsverify.kernel.parametric.obligations import ObligationKind, ObligationVerdict
from cpsverify.kernel.parametric.reachability import BadStates
from cpsverify.kernel.parametric.subnetwork import ModeMap, Subnetwork, compute_automaton_support
from cpsverify.kernel.parametric.subnetwork_builder import TIME_IS_ZERO, SubnetworkBuilder
from cpsverify.kernel.parametric.time_progress import TimeProgressChecker
from cpsverify.kernel.paths.coefficients import is_rational
from cpsverify.kernel.paths.graph_search import GraphSearch, TraversalBinder
from cpsverify.kernel.paths.graphs import EdgeKind
from cpsverify.kernel.paths.tabulation import Continuation, GraphBuilder
from cpsverify.lowering.symbolic.operators import Operator
from cpsverify.lowering.symbolic.query import InstanceIndex, ParameterValues
from cpsverify.lowering.symbolic.symbols import Symbol
from cpsverify.model.expressions import Parameter
from cpsverify.model.linear import LE, LinearConstraint, get_conjuncts
from cpsverify.model.network import Location
from cpsverify.util.budget import Budget

_MAX_CANDIDATES = 4

type ProgressAdvisor = Callable[
    [SubnetworkBuilder, Subnetwork, Budget], tuple[Mapping[Location, ProgressStrategy], FarkasOracle]
]
"""Proposes what the check of time progress needs. It is not trusted."""


class PathTable:
    """For the property or the time progress of `builder`, on `automata`, of which the `frozen` ones do not jump.

    It is valid wherever `conditions` and the guards of `builder` hold. Raises BudgetExceededError if the graph exceeds
    `budget`.
    """

    def __init__(
        self,
        builder: SubnetworkBuilder,
        automata: Collection[int],
        frozen: Collection[int],
        advise_progress: ProgressAdvisor,
        bind_traversal: TraversalBinder,
        budget: Budget,
    ) -> None:
        require(builder.evaluator.template.is_linear, "a path table needs constant rates and linear constraints")
        starts, symbols = _LiveStarts(builder, automata), builder.evaluator.symbols
        subnetwork = starts.subnetwork
        supports = [builder.bad_support, *map(compute_automaton_support, subnetwork.automata.values())]
        is_closed = not builder.find_dependencies(set(automata)) and all(map(subnetwork.contains_support, supports))
        get_bad_states: BadStates = builder.get_bad_states
        conditions: Collection[SignCondition] = ()
        self.continuation = None
        if builder.obligation.kind is not ObligationKind.PROPERTY:
            require(builder.cluster_indices and not frozen, "the cluster has no automaton, or a frozen one")
            strategies, oracle = advise_progress(builder, subnetwork, budget)
            collector = ConditionCollector(oracle)
            get_bad_states = TimeProgressChecker(builder, subnetwork, strategies, collector, budget).get_bad_states
            conditions = collector.conditions.keys()
            if is_closed := is_closed and subnetwork.horizon is not None:
                self.continuation = Continuation(builder.cluster_indices[0], subnetwork.horizon or 0)
        violation = (
            ObligationVerdict.FAILS if builder.is_full_network(automata) else ObligationVerdict.FAILS_IN_SUBNETWORK
        )
        self.feasible_verdict = violation if is_closed else ObligationVerdict.OPEN
        self.infeasible_verdict = ObligationVerdict.OPEN if frozen else ObligationVerdict.HOLDS
        self.components, self.get_bad_states = freeze_automata(subnetwork, frozen).components, get_bad_states
        is_exact = cache(partial(is_rational, symbols))
        graph_builder = GraphBuilder(
            self.components, get_bad_states, starts.iter_constraints, is_exact, self.continuation, budget
        )
        self.search = GraphSearch(graph_builder, symbols, bind_traversal)
        self.search.confirms_paths = is_closed
        self.conditions = tuple(conditions)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in ("components", "get_bad_states")}

    def decide_instance(self, values: ParameterValues, instance: InstanceIndex, deadline: float) -> ObligationVerdict:
        """Raises ArithmeticError or InputError if a coefficient has no enclosure, and TimeoutError after `deadline`.

        A bad state of time progress is only a candidate: it is a timelock if no run from it reaches the horizon.
        """
        coefficients, verdict = self.search.evaluate_coefficients(values, instance), self.infeasible_verdict
        iter_paths = partial(self.search.iter_paths, coefficients, deadline=deadline)
        for path in islice(iter_paths(EdgeKind.BAD), _MAX_CANDIDATES):
            if not self.feasible_verdict:
                return ObligationVerdict.OPEN
            if path is not None and not (self.continuation and [*islice(iter_paths(EdgeKind.HORIZON, prefix=path), 1)]):
                return self.feasible_verdict
            verdict = ObligationVerdict.OPEN
        return verdict


class _LiveStarts:
    """In `subnetwork`, an automaton whose start is an open parameter may start in the mode of any choice.

    Reading the choice would add it to the guards, so constraints on the first step select it instead.
    """

    def __init__(self, builder: SubnetworkBuilder, automata: Collection[int]) -> None:
        evaluator, starts = builder.evaluator, {}
        initially = [TIME_IS_ZERO, *get_conjuncts(builder.lower_initially())]
        self._choices: dict[int, tuple[Coefficient, tuple[int, ...]]] = {}
        for index in sorted(automata):
            initially += builder.get_automaton(index).initially
            template = builder.get_template(index)
            if not isinstance(start := template.start, Parameter) or start.name not in evaluator.query.open:
                starts[index] = builder.get_start_modes(index)
                continue
            names = [mode.name for mode in template.modes]
            starts[index] = tuple(map(names.index, evaluator.template.parameters[start.name].choices))
            element = evaluator.evaluate_element_index(start, builder.get_scope(index))
            operands = () if element is None else (element.term,)
            definition = Symbol(Operator.INPUT, operands, 0, len(starts[index]) - 1, True, start.name)
            self._choices[index] = evaluator.symbols.declare_symbol(f"start({index})", definition), starts[index]
        subnetwork = builder.build_subnetwork(automata, unconstrained_start=True)
        started = {index: replace(automaton, start=starts[index]) for index, automaton in subnetwork.automata.items()}
        self.subnetwork: Subnetwork = replace(subnetwork, automata=started, initially=tuple(initially))

    def iter_constraints(self, modes: ModeMap) -> Iterator[LinearConstraint]:
        for index, mode in modes.items():
            if index in self._choices:
                choice, start_modes = self._choices[index]
                difference = choice - start_modes.index(mode)
                yield from (make_parametric_constraint({}, LE, bound) for bound in (difference, -difference))
