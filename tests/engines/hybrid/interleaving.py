"""The standard interleaving encoding: an oracle that shares no code with the engines."""

from itertools import product

import z3

from cpsverify.model.linear import EQ, LE, And, InMode, LinearConstraint
from cpsverify.model.network import TIME


def _encode_comparison(constraint, total, bound):
    return (
        total == bound if constraint.relation is EQ else total <= bound if constraint.relation is LE else total < bound
    )


class _State:
    def __init__(self, network, tag):
        self.modes = [z3.Int(f"mode{index}_{tag}") for index in range(len(network.automata))]
        self.values = {name: z3.Real(f"{name}_{tag}") for name in (*network.variables, TIME)}

    def encode_formula(self, formula, next_state=None):
        if isinstance(formula, LinearConstraint):
            terms = [w * (next_state.values[n[:-1]] if n.endswith("'") else self.values[n]) for n, w in formula.terms]
            return _encode_comparison(formula, z3.Sum(z3.RealVal(0), *terms), formula.bound)
        if isinstance(formula, InMode):
            return z3.Or([self.modes[formula.automaton] == mode for mode in formula.modes]) == formula.inside
        return (z3.And if isinstance(formula, And) else z3.Or)(
            [self.encode_formula(operand, next_state) for operand in formula.operands]
        )


def _encode_invariants(network, state):
    conjuncts = [
        z3.Implies(state.modes[index] == mode_index, state.encode_formula(And(mode.invariant)))
        for index, automaton in enumerate(network.automata)
        for mode_index, mode in enumerate(automaton.modes)
    ]
    return z3.And(conjuncts + ([] if network.horizon is None else [state.values[TIME] <= network.horizon]))


def _encode_delay(network, start, end):
    displacement = {name: end.values[name] - value for name, value in start.values.items()}
    delay_constraints = [displacement[TIME] > 0, *(displacement[name] == 0 for name in network.discrete)]
    for index, automaton in enumerate(network.automata):
        for mode_index, mode in enumerate(automaton.modes):
            rates = [
                _encode_comparison(
                    constraint,
                    z3.Sum(z3.RealVal(0), *(w * displacement[n[:-1]] for n, w in constraint.terms)),
                    constraint.bound * displacement[TIME],
                )
                for constraint in mode.flow
            ]
            delay_constraints.append(z3.Implies(start.modes[index] == mode_index, z3.And(not mode.urgent, *rates)))
    same_modes = [a == b for a, b in zip(start.modes, end.modes, strict=True)]
    return z3.And(*same_modes, z3.Or(z3.And([d == 0 for d in displacement.values()]), z3.And(delay_constraints)))


def _iter_joint_jumps(network):
    indexed = list(enumerate(network.automata))
    yield from (((index, jump),) for index, automaton in indexed for jump in automaton.jumps if jump.label is None)
    for label in sorted({label for automaton in network.automata for label in automaton.labels}):
        yield from product(
            *([(index, j) for j in a.jumps if j.label == label] for index, a in indexed if label in a.labels)
        )


def _encode_jump(network, start, end, counts, new_counts):
    disjuncts = []
    for jumps in map(dict, _iter_joint_jumps(network)):
        writes = {name for jump in jumps.values() for name in jump.writes}
        conjuncts = [end.values[name] == value for name, value in start.values.items() if name not in writes]
        for index, mode in enumerate(start.modes):
            if jump := jumps.get(index):
                conjuncts += [mode == jump.source, end.modes[index] == jump.target]
                conjuncts.append(start.encode_formula(And((jump.guard, *jump.update)), end))
            else:
                conjuncts.append(end.modes[index] == mode)
            conjuncts.append(new_counts[index] == counts[index] + int(bool(jump) and not jump.idle))
        disjuncts.append(z3.And(conjuncts))
    return z3.Or(disjuncts)


class InterleavingOracle:
    """Runs of up to `steps` joint jumps in total, with at most `jumps` per automaton.

    The formula `start` replaces the initial states.
    """

    def __init__(self, network, steps, jumps=None, start=None):
        self.solver = z3.SimpleSolver()
        entries = [_State(network, f"entry{index}") for index in range(steps + 1)]
        self.exits = [_State(network, f"exit{index}") for index in range(steps + 1)]
        self.taken = [z3.Bool(f"taken{index}") for index in range(steps + 1)]
        counts = [[z3.Int(f"count{a}_{index}") for a in range(len(network.automata))] for index in range(steps + 1)]
        starts = [InMode(index, frozenset(automaton.start)) for index, automaton in enumerate(network.automata)]
        initial = [
            entries[0].encode_formula(start or And((*starts, network.initially, LinearConstraint(((TIME, 1),), EQ, 0))))
        ]
        for index, (entry, exit_) in enumerate(zip(entries, self.exits, strict=True)):
            if index:
                entry_constraints = [
                    self.taken[index - 1],
                    _encode_jump(network, self.exits[index - 1], entry, counts[index - 1], counts[index]),
                ]
                entry_constraints += [] if jumps is None else [count <= jumps for count in counts[index]]
            else:
                entry_constraints = initial + [count == 0 for count in counts[0]]
            delay_constraints = [
                _encode_invariants(network, entry),
                _encode_delay(network, entry, exit_),
                _encode_invariants(network, exit_),
            ]
            self.solver.add(z3.Implies(self.taken[index], z3.And(entry_constraints + delay_constraints)))

    def is_reachable(self, bad):
        ends = [z3.And(taken, state.encode_formula(bad)) for taken, state in zip(self.taken, self.exits, strict=True)]
        status = self.solver.check(z3.Or(ends))
        assert status != z3.unknown
        return status == z3.sat

    def find_state(self, bad):
        """Return the location and values of a reachable state in `bad`, or None."""
        for taken, state in reversed(list(zip(self.taken, self.exits, strict=True))):
            if self.solver.check(taken, state.encode_formula(bad)) == z3.sat:
                model = self.solver.model()
                values = {name: model.eval(value, True).as_fraction() for name, value in state.values.items()}
                return tuple(model.eval(mode, True).as_long() for mode in state.modes), values
        return None
