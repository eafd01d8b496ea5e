"""Splits a network into components that share no variable and no label, and a property over them.

Components interact through time alone, so a run of the network is one run of each, and the cost is linear in
their number. A property over several of them becomes a `Requirement` on their samples.
"""

from cpsverify.arithmetic.validated.evaluation import TermProgram
from cpsverify.kernel.ode.systems import HybridSystem, to_constraint
from cpsverify.kernel.ode.transforms.global_clocks import replace_global_clocks
from cpsverify.kernel.ode.tubes import Comparison, JointTerm, Junction, Local, Requirement
from cpsverify.model.linear import (
    And,
    Formula,
    InMode,
    LinearConstraint,
    get_conjuncts,
    iter_atoms,
    make_and,
    to_unprimed,
)
from cpsverify.model.network import TIME, Network
from cpsverify.model.real_terms import (
    Application,
    Number,
    RealTerm,
    apply_operator,
    find_variables,
    get_read_variables,
    sum_terms,
    to_term,
)
from cpsverify.util.connected_components import find_connected_components


class Decomposition:
    """`predicates[k]` and `observed[k]` collect what the properties need to know of component k."""

    def __init__(self, network: Network) -> None:
        self.network = network = replace_global_clocks(network)
        initial = [part for part in get_conjuncts(network.initially) if not self._is_enclosure(part)]
        variables = [name for name in network.variables if name not in network.unknowns]
        links = [[*self._find_keys(part)] for part in initial] + [[name] for name in variables]
        for index, automaton in enumerate(network.automata):
            parts: list[Formula] = [row for mode in automaton.modes for row in (*mode.flow, *mode.invariant)]
            parts += [part for jump in automaton.jumps for part in (jump.guard, *jump.update, *jump.empty_if)]
            written = [name for jump in automaton.jumps for name in jump.writes]
            links.append(
                [index, *written, *[(label,) for label in automaton.labels], *self._find_keys(And(tuple(parts)))]
            )
        groups = find_connected_components(dict.fromkeys([key for keys in links for key in keys]), links)
        self._owners = {key: number for number, group in enumerate(groups) for key in group}
        names: list[list[str]] = [[] for _ in groups]
        starts: list[list[Formula]] = [[] for _ in groups]
        for name in variables:
            names[self._owners[name]].append(name)
        for part in initial:
            starts[min(self.find_components(part), default=0)].append(part)
        self.systems = [
            HybridSystem(network, sorted([key for key in group if isinstance(key, int)]), group_names, make_and(start))
            for group, group_names, start in zip(groups, names, starts, strict=True)
        ]
        self.predicates: list[dict[Formula, int]] = [{} for _ in groups]
        self.observed: list[dict[RealTerm, int] | None] = [None for _ in groups]

    def _is_enclosure(self, formula: Formula) -> bool:
        """Whether `formula` is one of the two bounds that confine an irrational constant."""
        if (
            not isinstance(formula, LinearConstraint)
            or len(formula.terms) > 1
            or formula.terms[0][0] not in self.network.unknowns
        ):
            return False
        name = formula.terms[0][0]
        enclosure = self.network.unknowns[name]
        return formula.is_satisfied_by({name: enclosure.low}) and formula.is_satisfied_by({name: enclosure.high})

    def _find_keys(self, formula: Formula) -> set[object]:
        names = set(map(to_unprimed, find_variables(formula)))
        tested = {atom.automaton for atom in iter_atoms(formula) if isinstance(atom, InMode)}
        return {*tested, *[name for name in names if name != TIME and name not in self.network.unknowns]}

    def find_components(self, formula: Formula) -> set[int]:
        return {self._owners[key] for key in self._find_keys(formula)}

    def register_formula(self, formula: Formula, is_sampled: bool = False) -> Requirement:
        """Register the parts of `formula` with their components, and return how they combine."""
        components = self.find_components(formula)
        if len(components) <= 1:
            component = min(components, default=0)
            if is_sampled and self.observed[component] is None:
                self.observed[component] = {}
            return Local(component, self.predicates[component].setdefault(formula, len(self.predicates[component])))
        if isinstance(formula, LinearConstraint):
            term, bounds = to_constraint(formula)
            return Comparison(self.register_term(term), bounds)
        assert not isinstance(formula, InMode)
        if not isinstance(formula, And):
            return Junction(False, [self.register_formula(part, is_sampled) for part in formula.operands])
        groups: dict[frozenset[int], list[Formula]] = {}
        for part in formula.operands:
            groups.setdefault(frozenset(self.find_components(part)), []).append(part)
        timed = groups.pop(frozenset(), [])
        parts = [make_and([*group, *timed]) for key, group in groups.items() if len(key) == 1]
        parts += [part for key, group in groups.items() if len(key) > 1 for part in group]
        if timed and all(len(key) > 1 for key in groups):
            component = min(components)
            self.observed[component] = self.observed[component] or {}
            index = self.predicates[component].setdefault(make_and(timed), len(self.predicates[component]))
            return Junction(True, [Local(component, index), *[self.register_formula(part, True) for part in parts]])
        return Junction(True, [self.register_formula(part, True) for part in parts])

    def register_term(self, term: RealTerm) -> JointTerm:
        """Register the largest subterms that read one component each."""
        sources: dict[str, tuple[int, int]] = {}

        def split_term(current: RealTerm) -> RealTerm:
            local: dict[int, dict[str, Number]] = {}
            parts: list[tuple[Number, RealTerm]] = [(1, to_term(current.constant))]
            for name, weight in current.weights.items():
                owners = {self._owners[variable] for variable in get_read_variables(name) if variable in self._owners}
                if len(owners) > 1:
                    assert isinstance(name, Application)
                    parts.append((weight, apply_operator(name.operator, list(map(split_term, name.operands)))))
                else:
                    local.setdefault(min(owners, default=0), {})[name] = weight
            for component, weights in local.items():
                observed = self.observed[component] = self.observed[component] or {}
                scale = next(iter(weights.values()))
                index = observed.setdefault(RealTerm(weights) / scale, len(observed))
                sources[f"{component}:{index}"] = component, index
                parts.append((scale, to_term(f"{component}:{index}")))
            return sum_terms(parts)

        outer = split_term(term)
        return JointTerm(TermProgram([outer], list(sources), {}), list(sources.values()))
