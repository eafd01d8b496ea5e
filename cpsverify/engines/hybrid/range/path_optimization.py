"""Optimizes a linear expression over all runs along one path, which form a polyhedron.

A loop of the run can repeat indefinitely if its displacement is in the recession cone of the constraints of
the loop and of the remaining run (Leike and Heizmann, "Geometric nontermination arguments", 2018). An
expression that increases along that displacement is unbounded.
"""

from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction

from cpsverify.arithmetic.polyhedra import LinearTerms, make_polyhedron
from cpsverify.arithmetic.simplex import Optimum
from cpsverify.engines.hybrid.query import get_location
from cpsverify.kernel.offline.hybrid_trace import Run
from cpsverify.model.linear import (
    EQ,
    LE,
    LT,
    And,
    Formula,
    LinearConstraint,
    Or,
    Rational,
    is_satisfied,
    make_constraint,
    make_integer_constraint,
    rename_variables,
    to_primed,
)
from cpsverify.model.network import TIME, Location, Network
from cpsverify.semantics.delays import DURATION
from cpsverify.semantics.polyhedral import TIME_IS_ZERO, PolyhedralSemantics, get_step_condition, to_auxiliary
from cpsverify.semantics.transitions import get_written_variables
from cpsverify.util.budget import Budget

_MAX_LOOPS = 12


def _iter_implicant(formula: Formula, location: Location, values: Mapping[str, Rational]) -> Iterator[LinearConstraint]:
    """Yield constraints that hold at `values` and together imply `formula`."""
    if isinstance(formula, LinearConstraint):
        yield formula
    elif isinstance(formula, And):
        for operand in formula.operands:
            yield from _iter_implicant(operand, location, values)
    elif isinstance(formula, Or):
        yield from _iter_implicant(
            next(disjunct for disjunct in formula.operands if is_satisfied(disjunct, location, values)),
            location,
            values,
        )


def _to_recession_constraint(constraint: LinearConstraint) -> LinearConstraint:
    return make_integer_constraint(dict(constraint.terms), EQ if constraint.relation is EQ else LE, 0)


class PathOptimizer:
    """Each state has an LP column per variable, shared with the previous state if the value is unchanged."""

    def __init__(self, network: Network, run: Run) -> None:
        self._network, self._semantics = network, PolyhedralSemantics(network)
        self._locations = [get_location(network, state) for state in run.states]
        self._values = [{**state.values, TIME: state.time} for state in run.states]
        self._columns = [{name: f"{name}#0" for name in self._values[0]}]
        start = [TIME_IS_ZERO, *_iter_implicant(network.initially, self._locations[0], self._values[0])]
        self._constraints = [[*self._rename_to_state(0, start), *self._encode_invariant(0)]]
        for index, step in enumerate(run.steps, 1):
            if step:
                self._add_columns(index, get_written_variables(step))
                jump_values = self._values[index - 1] | {to_primed(n): v for n, v in self._values[index].items()}
                source = self._locations[index - 1]
                constraints = self._rename_to_step(
                    index, list(_iter_implicant(get_step_condition(source, step), source, jump_values)), to_primed, str
                )
            else:
                constraints = self._encode_delay(index)
            self._constraints.append([*constraints, *self._encode_invariant(index)])

    def _add_columns(self, index: int, changing: frozenset[str]) -> None:
        self._columns.append(self._columns[-1] | {name: f"{name}#{index}" for name in changing})

    def _rename_to_state(self, index: int, constraints: list[LinearConstraint]) -> list[LinearConstraint]:
        return [rename_variables(constraint, self._columns[index].__getitem__) for constraint in constraints]

    def _encode_invariant(self, index: int) -> list[LinearConstraint]:
        return self._rename_to_state(index, self._semantics.get_invariant(self._locations[index]))

    def _rename_to_step(
        self,
        index: int,
        constraints: list[LinearConstraint],
        rename_post: Callable[[str], str],
        rename_pre: Callable[[str], str],
    ) -> list[LinearConstraint]:
        columns = {rename_pre(name): column for name, column in self._columns[index - 1].items()}
        columns |= {rename_post(name): column for name, column in self._columns[index].items()}
        columns[DURATION] = f"{DURATION}#{index}"
        return [rename_variables(constraint, columns.__getitem__) for constraint in constraints]

    def _encode_delay(self, index: int) -> list[LinearConstraint]:
        flow = self._semantics.get_flow(self._locations[index])
        assert flow
        continuous = frozenset(self._values[0]) - self._network.discrete - flow.zero_rate_variables
        self._add_columns(index, continuous)
        return self._rename_to_step(
            index, [*flow.get_displacement(continuous), LinearConstraint(((DURATION, -1),), LT, 0)], str, to_auxiliary
        )

    def compute_supremum(self, terms: LinearTerms) -> Optimum | None:
        """Return the supremum of the weighted sum `terms` in the last state, or None if it is unbounded."""
        runs = make_polyhedron(constraint for constraints in self._constraints for constraint in constraints)
        assert runs
        return runs.get_supremum([(self._columns[-1][name], weight) for name, weight in terms])

    def has_unbounded_loop(self, terms: LinearTerms, budget: Budget) -> bool:
        """Return whether repeating a loop of the run increases the weighted sum `terms` without bound."""
        locations = self._locations
        loops = [
            (i, j)
            for j in reversed(range(len(locations)))
            for i in range(j - 2, -1, -1)
            if locations[i] == locations[j]
        ]
        increases = make_integer_constraint({self._columns[-1][name]: -weight for name, weight in terms}, LT, 0)
        # Loops that leave the most variables unchanged are the likeliest to be repeatable.
        loops.sort(key=lambda loop: sum(map(bool, self._get_displacement(*loop).values())))
        for first, last in [loop for loop in loops if any(self._get_displacement(*loop).values())][:_MAX_LOOPS]:
            budget.charge_work()
            displacement = self._get_displacement(first, last).items()
            constraints = [
                make_constraint({self._columns[index][name]: 1}, EQ, offset)
                for name, offset in displacement
                for index in (first, last)
            ]
            if make_polyhedron(
                [
                    increases,
                    *constraints,
                    *(
                        _to_recession_constraint(constraint)
                        for step_constraints in self._constraints[first + 1 :]
                        for constraint in step_constraints
                    ),
                ]
            ):
                return True
        return False

    def _get_displacement(self, first: int, last: int) -> dict[str, Fraction]:
        return {name: value - self._values[first][name] for name, value in self._values[last].items()}
