"""A dense floating-point simplex that grows by one step at a time. Its answers are only proposals.

Each row of a path has a slack, which must not be negative. A tableau expresses the slots and the basic slacks in the
nonbasic slacks, which are 0. Column 0 holds the constants.
"""

from dataclasses import dataclass

from cpsverify.kernel.paths.graphs import MAX_ROWS, Graph, Row, Step, Term

FREE = -1
"""The identifier of a column that no row constrains yet."""
_MIN_PIVOT = 1e-9
_TOLERANCE, _STRICT_MARGIN = 1e-12, 1e-9
_GREEDY_PIVOTS, _MAX_PIVOTS = 20, 400


@dataclass
class FloatTableau:
    """The first `slot_count` of its rows are the slots. `basic` and `nonbasic` identify the other rows and columns.

    `scale` is the largest bound, to which tolerances are relative.
    """

    cells: list[float]
    basic: list[int]
    nonbasic: list[int]
    slot_count: int
    height: int
    width: int
    scale: float


def create_tableau(graph: Graph) -> FloatTableau:
    slot_count = graph.slot_count
    return FloatTableau([0.0] * slot_count, [FREE] * slot_count, [FREE], slot_count, slot_count, 1, 1.0)


def reserve_space(tableau: FloatTableau, parent: FloatTableau, step: Step) -> None:
    height, width = parent.height + len(step.rows) + len(step.updates), parent.width + step.variable_count
    if len(tableau.basic) < height or len(tableau.nonbasic) < width:
        height, width = max(height + 8, len(tableau.basic)), max(width + 2, len(tableau.nonbasic))
        tableau.cells = [0.0] * (height * width)
        tableau.basic = [FREE] * height
        tableau.nonbasic = [FREE] * width


def get_row_scale(row: Row, coefficients: list[float]) -> float:
    """Return the factor by which `row` is multiplied in a tableau."""
    largest = 0.0
    for term in row.terms:
        largest = max(largest, abs(coefficients[term.coefficient]))
    return 1 / largest if largest > 1e-50 else 1.0


def extend_tableau(
    tableau: FloatTableau, parent: FloatTableau, step: Step, depth: int, state_count: int, coefficients: list[float]
) -> None:
    """Make `tableau` the `parent` followed by `step`. Precondition: `reserve_space` was called."""
    _copy_tableau(tableau, parent, step.variable_count, state_count)
    cells, width = tableau.cells, tableau.width
    for index, row in enumerate(step.rows):
        factor = get_row_scale(row, coefficients)
        bound = factor * coefficients[row.bound]
        tableau.scale = max(tableau.scale, abs(bound))
        bound -= _STRICT_MARGIN * tableau.scale if row.is_strict else 0.0
        _write_sum(tableau, tableau.height, bound, -factor, row.terms, coefficients)
        tableau.basic[tableau.height] = depth * MAX_ROWS + index
        entering, largest = 0, _MIN_PIVOT
        for column in range(1, width):
            if tableau.nonbasic[column] == FREE and abs(cells[tableau.height * width + column]) > largest:
                entering, largest = column, abs(cells[tableau.height * width + column])
        if entering:
            _pivot_tableau(tableau, tableau.height, entering)
        else:
            tableau.height += 1
    for index, update in enumerate(step.updates):
        constant = coefficients[update.constant]
        _write_sum(tableau, tableau.height + index, constant, 1.0, update.terms, coefficients)
    for index, update in enumerate(step.updates):
        for column in range(width):
            cells[update.slot * width + column] = cells[(tableau.height + index) * width + column]


def _copy_tableau(tableau: FloatTableau, parent: FloatTableau, variable_count: int, state_count: int) -> None:
    cells, source, old_width, width = tableau.cells, parent.cells, parent.width, parent.width + variable_count
    tableau.height, tableau.width, tableau.scale = parent.height, width, parent.scale
    for index in range(parent.height):
        copied = 0 if state_count <= index < parent.slot_count else old_width
        for column in range(copied):
            cells[index * width + column] = source[index * old_width + column]
        for column in range(copied, width):
            cells[index * width + column] = 0.0
        tableau.basic[index] = parent.basic[index]
    for column in range(width):
        tableau.nonbasic[column] = parent.nonbasic[column] if column < old_width else FREE
    for variable in range(variable_count):
        cells[(state_count + variable) * width + old_width + variable] = 1.0


def _write_sum(
    tableau: FloatTableau, index: int, constant: float, factor: float, terms: list[Term], coefficients: list[float]
) -> None:
    cells, width = tableau.cells, tableau.width
    for column in range(width):
        cells[index * width + column] = 0.0
    cells[index * width] = constant
    for term in terms:
        _add_multiple(cells, index * width, term.slot * width, width, factor * coefficients[term.coefficient])


def _add_multiple(cells: list[float], target: int, source: int, width: int, factor: float) -> None:
    for column in range(width):
        cells[target + column] += factor * cells[source + column]


def _pivot_tableau(tableau: FloatTableau, leaving: int, entering: int) -> None:
    cells, width = tableau.cells, tableau.width
    factor = -1 / cells[leaving * width + entering]
    cells[leaving * width + entering] = -1.0
    for column in range(width):
        cells[leaving * width + column] *= factor
    for index in range(tableau.height):
        if index != leaving and (weight := cells[index * width + entering]) != 0:
            cells[index * width + entering] = 0.0
            _add_multiple(cells, index * width, leaving * width, width, weight)
    tableau.basic[leaving], tableau.nonbasic[entering] = tableau.nonbasic[entering], tableau.basic[leaving]


def restore_feasibility(tableau: FloatTableau, relaxes_conflicts: bool) -> int:
    """Return the index of a tableau row that no pivot can make nonnegative, or else -1.

    With `relaxes_conflicts`, it loosens such a row instead. After _GREEDY_PIVOTS it follows Bland's rule.
    """
    cells, width = tableau.cells, tableau.width
    for iteration in range(_MAX_PIVOTS):
        is_greedy = iteration < _GREEDY_PIVOTS
        leaving, entering = -1, 0
        for index in range(tableau.slot_count, tableau.height):
            if cells[index * width] < -_TOLERANCE * tableau.scale and (
                leaving < 0
                or (
                    cells[index * width] < cells[leaving * width]
                    if is_greedy
                    else tableau.basic[index] < tableau.basic[leaving]
                )
            ):
                leaving = index
        if leaving < 0:
            break
        for column in range(1, width):
            if cells[leaving * width + column] > _MIN_PIVOT and (
                not entering
                or (
                    cells[leaving * width + column] > cells[leaving * width + entering]
                    if is_greedy
                    else tableau.nonbasic[column] < tableau.nonbasic[entering]
                )
            ):
                entering = column
        if entering:
            _pivot_tableau(tableau, leaving, entering)
        elif relaxes_conflicts:
            cells[leaving * width] = 0.0
        else:
            return leaving
    return -1


def get_conflict(tableau: FloatTableau, index: int) -> list[tuple[int, float]]:
    """Return the rows that the tableau row `index` sums, by identifier, with their multipliers after scaling."""
    start = index * tableau.width
    others = [
        (tableau.nonbasic[column], -tableau.cells[start + column])
        for column in range(1, tableau.width)
        if tableau.nonbasic[column] != FREE and tableau.cells[start + column] < -_TOLERANCE
    ]
    return [(tableau.basic[index], 1.0), *others]
