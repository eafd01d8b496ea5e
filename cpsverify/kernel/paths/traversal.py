"""The depth-first search of a graph's paths. It skips a path only if `refutation` shows it infeasible.

It returns to its caller for each path that needs exact arithmetic, and resumes there.
"""

import time
from enum import IntEnum

from cpsverify.kernel.enclosure.scalars import Range
from cpsverify.kernel.paths.float_simplex import (
    FREE,
    FloatTableau,
    create_tableau,
    extend_tableau,
    get_conflict,
    get_row_scale,
    reserve_space,
    restore_feasibility,
)
from cpsverify.kernel.paths.graphs import MAX_DEPTH, MAX_ROWS, Graph, Step
from cpsverify.kernel.paths.refutation import (
    Coefficients,
    StepRanges,
    check_multipliers,
    create_coefficients,
    propagate_ranges,
)

_EDGES_PER_CLOCK_READING = 64


class SearchStatus(IntEnum):
    EXHAUSTED = 0
    """No path to the goal after the given one is feasible."""
    CANDIDATE = 1
    """The path reaches the goal, and seems to have a solution at which the hinted rows are tight."""
    CONFLICT = 2
    """The hinted rows seem to contradict each other, by too little to be sure."""
    TOO_LONG = 3
    """The path has MAX_DEPTH edges, and the search cannot extend it."""
    TIMEOUT = 4


def search_paths(
    graph: Graph,
    ends: list[float],
    aliases: list[int],
    goal: int,
    prefix_length: int,
    max_length: int,
    path: list[int],
    hints: list[int],
    is_refuted: bool,
    deadline: float,
) -> int:
    """Return the SearchStatus of the next path after `path`, and write it to `path` and its rows to `hints`.

    `ends` and `aliases` are for `create_coefficients`, and `goal` is an EdgeKind. `path` and `hints` start with
    their lengths; then `path` has the index of each edge in its node. Unless the given path `is_refuted`, its
    extensions come next. The search keeps its first `prefix_length` edges, which must be feasible.
    It skips the paths with over `max_length` edges, so EXHAUSTED proves nothing unless that exceeds MAX_DEPTH.
    """
    coefficients = create_coefficients(ends, aliases)
    start = _create_ranges(graph, graph.edges[0][0].step)
    ranges, tableaus, nodes = [start] * MAX_DEPTH, [create_tableau(graph)] * (MAX_DEPTH + 1), [0] * (MAX_DEPTH + 1)
    replayed_count = path[0] - 1 if is_refuted else path[0]
    path[replayed_count + 1] = path[replayed_count + 1] + 1 if is_refuted else 0
    depth, allocated_count, edge_count = 0, 0, 0
    while True:
        is_replayed = depth < replayed_count
        replayed_count = replayed_count if is_replayed else 0
        if path[depth + 1] >= len(graph.edges[nodes[depth]]) or depth >= max_length:
            if depth <= prefix_length:
                return SearchStatus.EXHAUSTED
            path[depth] += 1
            depth -= 1
            continue
        edge_count += 1
        if edge_count % _EDGES_PER_CLOCK_READING == 0 and time.monotonic() > deadline:
            return SearchStatus.TIMEOUT
        if depth == MAX_DEPTH:
            path[0] = depth
            return SearchStatus.TOO_LONG
        edge = graph.edges[nodes[depth]][path[depth + 1]]
        if depth == allocated_count:
            ranges[depth] = _create_ranges(graph, edge.step)
            tableaus[depth + 1] = create_tableau(graph)
            allocated_count += 1
        ranges[depth].step = edge.step
        if not propagate_ranges(ranges[depth], (ranges[depth - 1] if depth else start).state, coefficients.rounded):
            path[depth + 1] += 1
            replayed_count = 0
            continue
        tableau = tableaus[depth + 1]
        reserve_space(tableau, tableaus[depth], edge.step)
        extend_tableau(tableau, tableaus[depth], edge.step, depth, graph.state_count, coefficients.midpoints)
        if (conflict := restore_feasibility(tableau, is_replayed)) >= 0:
            if not _check_conflict(graph, ranges, depth, tableau, conflict, coefficients, hints):
                path[0] = depth + 1
                return SearchStatus.CONFLICT
            path[depth + 1] += 1
        elif edge.kind == goal:
            _write_hints(hints, [row for row in tableau.nonbasic[: tableau.width] if row != FREE])
            path[0] = depth + 1
            return SearchStatus.CANDIDATE
        else:
            depth += 1
            nodes[depth] = edge.target
            path[depth + 1] = path[depth + 1] if is_replayed else 0


def _create_ranges(graph: Graph, step: Step) -> StepRanges:
    return StepRanges(step, [Range(0.0, 0.0)] * graph.slot_count, [Range(0.0, 0.0)] * graph.state_count)


def _check_conflict(
    graph: Graph,
    ranges: list[StepRanges],
    depth: int,
    tableau: FloatTableau,
    conflict: int,
    coefficients: Coefficients,
    hints: list[int],
) -> bool:
    """Return True if the tableau row `conflict` refutes the path that ends at `depth`. Otherwise write `hints`."""
    multipliers = [
        (row, multiplier * get_row_scale(ranges[row // MAX_ROWS].step.rows[row % MAX_ROWS], coefficients.midpoints))
        for row, multiplier in get_conflict(tableau, conflict)
    ]
    least = multipliers[0][1]
    for _, multiplier in multipliers:
        least = min(least, multiplier)
    integers = [(row, float(int(multiplier / least + 0.5))) for row, multiplier in multipliers]
    try:
        path = ranges[: depth + 1]
        if check_multipliers(graph, path, multipliers, coefficients):
            return True
        if check_multipliers(graph, path, integers, coefficients):
            return True
    except ArithmeticError:
        pass
    _write_hints(hints, [row for row, _ in multipliers])
    return False


def _write_hints(hints: list[int], rows: list[int]) -> None:
    hints[0] = min(len(rows), len(hints) - 1)
    for index in range(hints[0]):
        hints[index + 1] = rows[index]
