"""Binary decision diagrams, on OxiDD. Combine them with `&`, `|`, `^`, `~` and `.ite`; compare with `==`.

Variables are numbered from the top of the diagram down, and their order never changes.
"""

import math
import os
import resource
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from oxidd.bcdd import BCDDFunction, BCDDManager
from oxidd.util import BooleanOperator

from cpsverify.util.budget import Budget

Bdd = BCDDFunction

_AND = BooleanOperator.AND
_CACHE_BITS = 20
_MAX_NODES = 2**27
_BYTES_PER_NODE = 64
_NODES_PER_WORK = 4
_INITIAL_GC_THRESHOLD = 2**22
_MIN_GARBAGE_NODES = 2**16

# OxiDD reserves a gigabyte of stack for a worker thread that we never use, and a memory cap counts it.
os.environ.setdefault("OXIDD_STACK_SIZE", str(2**24))


def _compute_node_capacity(budget: Budget) -> int:
    """Return the node limit that the memory limit and `budget` allow. Only this can abort one operation."""
    memory_limit = resource.getrlimit(resource.RLIMIT_DATA)[0]
    by_memory = _MAX_NODES if memory_limit == resource.RLIM_INFINITY else memory_limit // _BYTES_PER_NODE
    return int(min(_MAX_NODES, by_memory, max(2**16, budget.work * _NODES_PER_WORK)))


class EffortLimitError(Exception):
    """A manager's `effort` has exceeded the limit set by `limit_effort`."""


class BddManager:
    """Owns the BDDs over a fixed set of variables. An operation beyond the capacity raises MemoryError."""

    def __init__(self, variable_count: int, budget: Budget) -> None:
        capacity = _compute_node_capacity(budget)
        cache_size = min(capacity, 2 ** min(_CACHE_BITS, 10 + variable_count // 6))
        self._backend = BCDDManager(capacity, cache_size, 1)
        self._backend.add_vars(variable_count)
        self._budget = budget
        self._charged_node_count = self._live_node_count = 0
        self.effort = 0.0
        self._effort_limit = math.inf
        self._gc_threshold = min(_INITIAL_GC_THRESHOLD, capacity // 2)
        self.true = self._backend.true()
        self.false = self._backend.false()
        self.variables = [self._backend.var(index) for index in range(variable_count)]

    def poll_budget(self, work: float = 2) -> None:
        """Charge the budget for the new nodes, and collect garbage above the threshold."""
        node_count = self._backend.approx_num_inner_nodes()
        work += max(0, node_count - self._charged_node_count) / _NODES_PER_WORK
        self.effort += work
        self._budget.charge_work(work)
        if node_count > self._gc_threshold:
            self._backend.gc()
            node_count = self._backend.approx_num_inner_nodes()
            self._gc_threshold = max(self._gc_threshold, 3 * node_count)
        self._charged_node_count = node_count
        if self.effort > self._effort_limit:
            raise EffortLimitError

    def collect_garbage(self) -> None:
        """Free dead nodes if they are many, so that the next computation fits the processor's cache."""
        if self._backend.approx_num_inner_nodes() > _MIN_GARBAGE_NODES + 2 * self._live_node_count:
            self._backend.gc()
            self._live_node_count = self._charged_node_count = self._backend.approx_num_inner_nodes()

    @contextmanager
    def limit_effort(self, effort: float) -> Iterator[None]:
        self._effort_limit = effort
        try:
            yield
        finally:
            self._effort_limit = math.inf

    def make_and(self, functions: Iterable[Bdd]) -> Bdd:
        return self._reduce_balanced(Bdd.__and__, list(functions) or [self.true])

    def make_or(self, functions: Iterable[Bdd]) -> Bdd:
        return self._reduce_balanced(Bdd.__or__, list(functions) or [self.false])

    def _reduce_balanced(self, combine: Callable[[Bdd, Bdd], Bdd], operands: Sequence[Bdd]) -> Bdd:
        """Reduce as a balanced tree, so that a long conjunction is not rebuilt once per operand."""
        while len(operands) > 2:
            operands = [*map(combine, operands[::2], operands[1::2], strict=False), *operands[len(operands) & ~1 :]]
            self.poll_budget()
        return combine(*operands) if len(operands) == 2 else operands[0]

    def make_cube(self, variables: Iterable[int]) -> Bdd:
        """Return the positive cube of `variables`, as `.exists` and `and_exists` expect it."""
        return self.make_minterm(dict.fromkeys(variables, True))

    def make_minterm(self, values: Mapping[int, bool]) -> Bdd:
        result = self.true
        for index in sorted(values, reverse=True):
            result &= self.variables[index] if values[index] else ~self.variables[index]
        return result

    def make_substitution(self, replacements: Mapping[int, Bdd]) -> Callable[[Bdd], Bdd]:
        """Return a function that substitutes all `replacements` simultaneously."""
        if not replacements:
            return lambda function: function
        pairs = Bdd.make_substitution(replacements.items())
        return lambda function: function.substitute(pairs)

    def count_solutions(self, function: Bdd, variable_count: int) -> int:
        """Return the exact model count of `function` over `variable_count` variables."""
        return function.sat_count(len(self.variables)) >> (len(self.variables) - variable_count)


def and_exists(left: Bdd, right: Bdd, cube: Bdd) -> Bdd:
    return left.apply_exists(_AND, right, cube)


def pick_solution(function: Bdd) -> list[bool]:
    """Return the least solution, in variable order, of the satisfiable `function`."""
    solution = function.pick_cube()
    assert solution is not None
    return [bool(value) for value in solution]


def pick_solution_near(function: Bdd, preferred: Sequence[bool]) -> list[bool]:
    """Return a solution of the satisfiable `function` that differs from `preferred` only where it must."""
    solution = list(preferred)
    while cofactors := function.cofactors():
        variable = function.node_var() or 0
        solution[variable] ^= not cofactors[not solution[variable]].satisfiable()
        function = cofactors[not solution[variable]]
    return solution


def iter_inner_nodes(function: Bdd) -> Iterator[tuple[Bdd, int, Bdd, Bdd]]:
    """Yield (node, variable, true cofactor, false cofactor) for each inner node, in postorder."""
    seen = set()
    stack: list[tuple[Bdd, tuple[Bdd, Bdd] | None]] = [(function, None)]
    while stack:
        node, cofactors = stack.pop()
        if cofactors:
            yield node, node.node_var() or 0, *cofactors
        elif node not in seen and (cofactors := node.cofactors()):
            seen.add(node)
            stack += [(node, cofactors), (cofactors[0], None), (cofactors[1], None)]


def list_set_bits(mask: int) -> list[int]:
    """Return the indices of the set bits of `mask`."""
    digits = bin(mask)[:1:-1]
    indices, index = [], digits.find("1")
    while index >= 0:
        indices.append(index)
        index = digits.find("1", index + 1)
    return indices


def compute_isop(function: Bdd, budget: Budget | None = None) -> list[dict[int, bool]]:
    """Return an irredundant sum of products (Minato and Morreale). Suits functions of few variables."""
    manager = function.manager

    def cover_interval(lower: Bdd, upper: Bdd) -> tuple[list[dict[int, bool]], Bdd]:
        if not lower.satisfiable():
            return [], lower
        if upper.valid():
            return [{}], upper
        if budget:
            budget.charge_work(10)
        top = min(lower.node_var() or 0, upper.node_var() or 0)
        (lower1, lower0), (upper1, upper0) = (
            (side.node_var() == top and side.cofactors()) or (side, side) for side in (lower, upper)
        )
        cubes0, covered0 = cover_interval(lower0 & ~upper1, upper0)
        cubes1, covered1 = cover_interval(lower1 & ~upper0, upper1)
        shared_cubes, covered = cover_interval((lower0 & ~covered0) | (lower1 & ~covered1), upper0 & upper1)
        cubes = [{top: True} | cube for cube in cubes1] + [{top: False} | cube for cube in cubes0]
        return cubes + shared_cubes, manager.var(top).ite(covered1, covered0) | covered

    return cover_interval(function, function)[0]
