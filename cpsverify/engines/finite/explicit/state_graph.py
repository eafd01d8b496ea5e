"""The explicit state graph of a deterministic controller, with BDDs over the inputs as edge guards.

This is the enumerative technique of Bres, "Exploration implicite et explicite de l'espace d'etats
atteignables de circuits logiques Esterel" (thesis, 2002): a state's inputs are split only where some
register's next value depends on them, so don't-care inputs cost nothing.

An uninitialized variable, as under a Lustre `pre`, is arbitrary: it may be stored but not observed.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cpsverify.engines.finite.determinism import NondeterminismError, get_finite_inputs, require_deterministic
from cpsverify.engines.finite.explicit.certification import build_state_formula
from cpsverify.engines.finite.explicit.incremental_evaluation import (
    Cases,
    IncrementalEvaluator,
    NodeLiteral,
    SymbolicValue,
)
from cpsverify.engines.finite.state_space import Run
from cpsverify.model.system import TransitionSystem
from cpsverify.model.terms import Sort, Term, Value, and_, get_variables
from cpsverify.solvers.bdd.encoding import BddEncoding
from cpsverify.solvers.bdd.manager import Bdd, pick_solution
from cpsverify.util.budget import Budget

_WORK_PER_STATE = 10


class StateExpansion(NamedTuple):
    """A state, with the inputs that are `allowed` in it and the values of the tracked terms."""

    state: int
    depth: int
    allowed: Bdd
    tracked_values: list[SymbolicValue]


class _BitField:
    """The bits of one variable in a packed state. Values get their codes in order of first occurrence."""

    def __init__(self, variable: Term, offset: int, domain: Sequence[int] | None) -> None:
        self.variable, self.offset, self.domain = variable, offset, domain
        self.width = 2 if variable.sort is Sort.BOOL else 40
        self.mask = (1 << self.width) - 1 << offset
        self.values: list[Value | None] = []
        self._codes: dict[Value | None, int] = {}

    def encode_value(self, value: Value | None) -> int:
        if value not in self._codes:
            self._codes[value] = len(self.values)
            self.values.append(value)
        return self._codes[value] << self.offset

    def is_in_domain(self, value: Value | None) -> bool:
        return self.domain is None or value is None or value in self.domain


class StateGraph:
    """States are numbered from 0, breadth first. `inputs` are the variables that the edges' guards read."""

    def __init__(self, system: TransitionSystem, tracked_terms: Sequence[Term], budget: Budget) -> None:
        require_deterministic(system)
        self.inputs = get_finite_inputs(system)
        self._budget = budget
        allowed = and_(*system.constraints)
        roots = [*tracked_terms, *system.updates.values(), allowed]
        by_first_use = dict.fromkeys([*get_variables(roots), *self.inputs])
        order = [[variable] for variable in by_first_use if variable not in system.updates]
        self.encoding = BddEncoding(order, (), system.domains, budget)
        self.manager = self.encoding.manager
        self._in_domain = self.manager.make_and(map(self.encoding.make_domain_constraint, self.inputs))
        initial_values = {variable: term.value for variable, term in system.get_initial_values().items()}
        leaf_values: dict[Term, SymbolicValue] = {variable: initial_values.get(variable) for variable in system.updates}
        leaf_values.update({variable: self._encode_input(variable) for variable in self.inputs})
        self._evaluator = IncrementalEvaluator(roots, leaf_values, self.manager, budget)
        literals = self._evaluator.literals
        self._constraint_literal, self._tracked_literals = literals[allowed], [literals[term] for term in tracked_terms]
        self._fields_by_bit: list[_BitField] = []
        self._fields_by_node: dict[NodeLiteral, list[tuple[_BitField, NodeLiteral]]] = {}
        for variable, term in system.updates.items():
            field = _BitField(variable, len(self._fields_by_bit), system.domains.get(variable))
            field.encode_value(initial_values.get(variable))
            self._fields_by_bit += [field] * field.width
            self._fields_by_node.setdefault(literals[term] & ~1, []).append((field, literals[term]))
        self._packed_states, self._state_ids = [0], {0: 0}
        self._parent_edges: list[tuple[int, Bdd]] = []
        self._current_state = self._constant_next_bits = 0
        self._symbolic_fields: dict[_BitField, SymbolicValue] = {}
        self._update_next_state(list(self._fields_by_node))

    def __len__(self) -> int:
        return len(self._packed_states)

    def build_state_formula(self) -> Term:
        """Return a term for the discovered states."""
        fields = [(field.variable, field.width, field.values) for field in dict.fromkeys(self._fields_by_bit)]
        return build_state_formula(fields, self._packed_states)

    def generate_expansions(self) -> Iterator[StateExpansion]:
        """Yield each discovered state. Call `compute_edges` on it to discover its successors."""
        depth, next_level_start = 0, 1
        for state, code in enumerate(self._packed_states):
            if state == next_level_start:
                depth, next_level_start = depth + 1, len(self._packed_states)
            self._load_state(code)
            values = self._evaluator.values
            allowed = self.to_bdd(values[self._constraint_literal]) & self._in_domain
            yield StateExpansion(state, depth, allowed, [values[literal] for literal in self._tracked_literals])

    def compute_edges(self, expansion: StateExpansion) -> list[tuple[Bdd, int]]:
        """Return (guard, successor) pairs for `expansion`, which must be the one last yielded."""
        partition = [(expansion.allowed, self._constant_next_bits)] if expansion.allowed.satisfiable() else []
        for alternatives in self._partition_inputs():
            self._budget.charge_work(len(partition) * len(alternatives))
            partition = [
                (intersection, code | case_bits)
                for guard, code in partition
                for case_guard, case_bits in alternatives
                if (intersection := guard & case_guard).satisfiable()
            ]
        edges = []
        for guard, code in partition:
            target = self._state_ids.setdefault(code, len(self._packed_states))
            if target == len(self._packed_states):
                self._packed_states.append(code)
                self._parent_edges.append((expansion.state, guard))
            edges.append((guard, target))
        self.manager.poll_budget()
        return edges

    def get_cases(self, value: SymbolicValue) -> Cases:
        if value is None:
            raise NondeterminismError("the model uses a variable before that has a value")
        return self._evaluator.get_cases(value)

    def to_bdd(self, value: SymbolicValue) -> Bdd:
        """The inputs for which a Boolean holds."""
        return value if isinstance(value, Bdd) else self.get_cases(value).get(True, self.manager.false)

    def pick_inputs(self, guard: Bdd) -> dict[Term, Value]:
        return self.encoding.decode_values(pick_solution(guard), self.inputs)

    def build_run_to(self, state: int, last_guard: Bdd) -> Run:
        """Return the inputs of a shortest run to `state`, whose last inputs satisfy `last_guard`."""
        guards = [last_guard]
        while state:
            state, guard = self._parent_edges[state - 1]
            guards.append(guard)
        return [self.pick_inputs(guard) for guard in reversed(guards)]

    def _encode_input(self, variable: Term) -> SymbolicValue:
        if variable.sort is Sort.BOOL:
            return self.encoding.to_bdd(variable)
        return {value: self.encoding.encode_values({variable: value}) for value in self.encoding.domains[variable]}

    def _load_state(self, code: int) -> None:
        self._budget.charge_work(_WORK_PER_STATE)
        changed_bits, changes = code ^ self._current_state, []
        while changed_bits:
            field = self._fields_by_bit[changed_bits.bit_length() - 1]
            changed_bits &= ~field.mask
            value = field.values[(code & field.mask) >> field.offset]
            changes.append((self._evaluator.literals[field.variable], value))
        self._current_state = code
        self._update_next_state(self._evaluator.assign_variables(changes))

    def _update_next_state(self, changed: list[NodeLiteral]) -> None:
        """Update `_constant_next_bits` and `_symbolic_fields` for the `changed` nodes."""
        for node in self._fields_by_node.keys() & changed:
            for field, literal in self._fields_by_node[node]:
                value = self._evaluator.values[literal]
                self._constant_next_bits &= ~field.mask
                if isinstance(value, Bdd | dict) or not field.is_in_domain(value):
                    self._symbolic_fields[field] = value
                else:
                    self._symbolic_fields.pop(field, None)
                    self._constant_next_bits |= field.encode_value(value)

    def _partition_inputs(self) -> list[list[tuple[Bdd, int]]]:
        """Return the distinct partitions of the inputs, each block with the bits that it sets in the next state."""
        splits: dict[frozenset[Bdd], dict[Bdd, int]] = {}
        for field, value in self._symbolic_fields.items():
            partition = {
                guard: field.encode_value(case)
                for case, guard in self.get_cases(value).items()
                if field.is_in_domain(case)
            }
            merged = splits.setdefault(frozenset(partition), partition)
            for guard, code in partition.items():
                merged[guard] |= code
        return [list(split.items()) for split in splits.values()]
