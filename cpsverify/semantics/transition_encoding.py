"""Encodes a network as one transition system, without building the product automaton.

Each mode is a Boolean. A step is a delay or one action: a label, or one automaton's unlabelled jump. Flows
and invariants are convex, so a delay is a straight line checked at its endpoints, and consecutive delays
merge into one. The system therefore forbids them and still reaches the same states as the network.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property

from cpsverify.model.linear import EQ, LE, LT, And, Formula, InMode, LinearConstraint, Relation, to_primed
from cpsverify.model.network import TIME, Jump, Network
from cpsverify.model.system import TransitionSystem
from cpsverify.model.terms import (
    Op,
    Sort,
    Term,
    and_,
    const,
    encode_at_most_one,
    eq,
    implies,
    make_next,
    make_operation,
    not_,
    or_,
    var,
)
from cpsverify.semantics.delays import DURATION, integrate_rates
from cpsverify.semantics.transitions import ActionTable

ZERO = const(Fraction(0))


def make_comparison(left: Term, relation: Relation, right: Term) -> Term:
    """Return `left RELATION right`. An equality becomes two inequalities, which the solver handles faster."""
    if relation is EQ:
        return and_(make_operation(Op.LE, left, right), make_operation(Op.LE, right, left))
    return make_operation(Op.LE if relation is LE else Op.LT, left, right)


def make_unchanged(variable: Term) -> Term:
    next_value = make_next(variable)
    return eq(next_value, variable) if variable.sort is Sort.BOOL else make_comparison(next_value, EQ, variable)


def _scale_term(weight: int, term: Term) -> Term:
    return term if weight == 1 else make_operation(Op.MUL, const(Fraction(weight)), term)


def _sum_terms(summands: Sequence[Term]) -> Term:
    return make_operation(Op.ADD, *summands) if len(summands) > 1 else summands[0] if summands else ZERO


class TransitionEncoding:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.modes = [
            [
                var(f"{automaton.name} ({index}) in {mode.name} ({mode_index})")
                for mode_index, mode in enumerate(automaton.modes)
            ]
            for index, automaton in enumerate(network.automata)
        ]
        self.values = {name: var(name, Sort.REAL) for name in (*network.variables, TIME)}
        self.jumps_by_action = dict(ActionTable(enumerate(network.automata)).iter_actions())
        self.action_flags = {action: var(f"action {action!r}") for action in self.jumps_by_action}
        self._variable_terms = self.values | {to_primed(name): make_next(term) for name, term in self.values.items()}
        self._constraint_terms: dict[LinearConstraint, Term] = {}
        self._write_flags: dict[tuple[int, str], Term] = {}

    def encode_formula(self, formula: Formula) -> Term:
        if isinstance(formula, LinearConstraint):
            if formula not in self._constraint_terms:
                total = _sum_terms([_scale_term(weight, self._variable_terms[name]) for name, weight in formula.terms])
                self._constraint_terms[formula] = make_comparison(
                    total, formula.relation, const(Fraction(formula.bound))
                )
            return self._constraint_terms[formula]
        if isinstance(formula, InMode):
            inside = or_(*[self.modes[formula.automaton][mode] for mode in sorted(formula.modes)])
            return inside if formula.inside else not_(inside)
        return (and_ if isinstance(formula, And) else or_)(*map(self.encode_formula, formula.operands))

    @cached_property
    def init(self) -> Term:
        starts = [InMode(index, frozenset(a.start)) for index, a in enumerate(self.network.automata)]
        return and_(*map(self.encode_formula, [*starts, self.network.initially]), eq(self.values[TIME], ZERO))

    @cached_property
    def state_constraint(self) -> Term:
        """The constraint that holds in every state."""
        conjuncts = []
        for automaton, flags in zip(self.network.automata, self.modes, strict=True):
            conjuncts += [or_(*flags), encode_at_most_one(flags)]
            for mode, flag in zip(automaton.modes, flags, strict=True):
                conjuncts.append(implies(flag, and_(*map(self.encode_formula, mode.invariant))))
        if self.network.horizon is not None:
            conjuncts.append(make_operation(Op.LE, self.values[TIME], const(Fraction(self.network.horizon))))
        return and_(*conjuncts)

    def encode_delay(self, automata: Iterable[int], variables: Sequence[str], duration: Term) -> Term:
        """Encode a delay of `duration` >= 0 for `automata` and `variables`. The caller constrains TIME."""
        is_zero_delay = make_operation(Op.LE, duration, ZERO)
        rates: dict[LinearConstraint, Term] = {}
        conjuncts = [make_operation(Op.LE, ZERO, duration)]
        for name in variables:
            unchanged = make_unchanged(self.values[name])
            conjuncts.append(unchanged if name in self.network.discrete else implies(is_zero_delay, unchanged))
        for index in automata:
            for mode, flag in zip(self.network.automata[index].modes, self.modes[index], strict=True):
                for constraint in mode.flow:
                    if constraint not in rates:
                        comparison = self._encode_displacement(constraint, duration)
                        rates[constraint] = or_(is_zero_delay, comparison) if constraint.relation is LT else comparison
                flow = is_zero_delay if mode.urgent else and_(*[rates[constraint] for constraint in mode.flow])
                conjuncts.append(implies(flag, flow))
        return and_(*conjuncts)

    def _encode_displacement(self, flow: LinearConstraint, duration: Term) -> Term:
        weights = integrate_rates(flow, str, to_primed, self.network.discrete)
        bound = _scale_term(-weights.pop(DURATION), duration)
        total = _sum_terms([_scale_term(weight, self._variable_terms[name]) for name, weight in weights.items()])
        return make_comparison(total, flow.relation, bound)

    def get_write_flag(self, automaton: int, name: str) -> Term:
        """Return the flag "the jump of `automaton` writes `name`". It is unconstrained unless that jumps."""
        return self._write_flags.setdefault((automaton, name), var(f"{automaton} writes {name}"))

    def encode_jumps(self, automaton: int, jumps: Sequence[Jump]) -> list[Term]:
        """Return, for each of the automaton's `jumps` in one action, the term that it is taken."""
        flags = self.modes[automaton]
        writable = sorted({name for writes in {jump.writes for jump in jumps} for name in writes})
        effects: dict[tuple[int, int, frozenset[str]], Term] = {}
        jump_terms = []
        for jump in jumps:
            # Readers intern equal guards, and hashing one takes as long as translating it.
            key = id(jump.guard), id(jump.update), jump.writes
            if key not in effects:
                unwritten = [not_(self.get_write_flag(automaton, name)) for name in writable if name not in jump.writes]
                effects[key] = and_(self.encode_formula(jump.guard), *map(self.encode_formula, jump.update), *unwritten)
            jump_terms.append(and_(flags[jump.source], make_next(flags[jump.target]), effects[key]))
        return jump_terms

    @cached_property
    def jump_relation(self) -> tuple[Term, Term]:
        """The effect of the selected actions on modes and variables, and the frame condition on variables."""
        conjuncts = []
        action_flags: list[list[Term]] = [[] for _ in self.modes]
        writers: dict[str, list[Term]] = {name: [] for name in self.network.variables}
        for action, participants in self.jumps_by_action.items():
            taken = self.action_flags[action]
            for index, jumps in participants.items():
                conjuncts.append(implies(taken, or_(*self.encode_jumps(index, jumps))))
                action_flags[index].append(taken)
                for name in sorted({name for jump in jumps for name in jump.writes}):
                    writers[name].append(and_(taken, self.get_write_flag(index, name)))
        conjuncts += [
            or_(*causes, and_(*map(make_unchanged, flags)))
            for causes, flags in zip(action_flags, self.modes, strict=True)
        ]
        return and_(*conjuncts), and_(
            *[or_(*causes, make_unchanged(self.values[name])) for name, causes in writers.items()]
        )

    def build_system(self, state: Sequence[Term], inputs: Sequence[Term], init: Term) -> TransitionSystem:
        """Return a transition-free system over the encoding's variables plus `state` and `inputs`."""
        assert self.jump_relation
        return TransitionSystem(
            self.network.name,
            state=(*[flag for flags in self.modes for flag in flags], *self.values.values(), *state),
            inputs=(*self.action_flags.values(), *self._write_flags.values(), *inputs),
            init=and_(self.init, init),
            constraints=(self.state_constraint,),
        )

    @cached_property
    def interleaved_system(self) -> TransitionSystem:
        network, time, (effects, frame) = self.network, self.values[TIME], self.jump_relation
        delay, delayed, duration = var("delay"), var("delayed"), make_operation(Op.SUB, make_next(time), time)
        delay_relation = self.encode_delay(range(len(self.modes)), network.variables, duration)
        steps = [delay, *self.action_flags.values()]
        transitions = (
            or_(*steps),
            encode_at_most_one(steps),
            effects,
            implies(delay, and_(not_(delayed), make_operation(Op.LT, ZERO, duration), delay_relation)),
            or_(delay, and_(frame, make_unchanged(time))),
        )
        base_system = self.build_system([delayed], [delay], not_(delayed))
        return replace(base_system, updates={delayed: delay}, transitions=transitions)
