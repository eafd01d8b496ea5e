"""A sweep's verdicts as CSV or JSON, streamed chunk by chunk so that a large grid needs little memory.

Nothing is yielded before the first chunk, so bad input leaves an existing output file unchanged.
"""

import csv
import io
import json
from collections.abc import Iterable, Iterator

from cpsverify.analysis.sweep.batch import Outcome
from cpsverify.analysis.sweep.grid import Grid
from cpsverify.analysis.sweep.runner import Chunk


def generate_csv(grid: Grid, chunks: Iterable[Chunk]) -> Iterator[str]:
    header = _format_csv_row([*grid.names, "verdict", "failed", "detail"])
    cells = [[f"{text}," for text in axis.texts] for axis in grid.axes]
    for chunk in chunks:
        suffixes = [
            _format_csv_row([outcome.reason.value, " ".join(outcome.failed), outcome.detail])
            for outcome in chunk.outcomes
        ]
        yield header * (chunk.points.start == 0) + "".join(_generate_rows(grid, chunk, cells, suffixes))


def _format_csv_row(cells: list[str]) -> str:
    # A spreadsheet would evaluate a cell that starts like a formula.
    cells = ["'" + cell if cell.startswith(("=", "+", "-", "@")) else cell for cell in cells]
    csv.writer(row := io.StringIO(), lineterminator="\n").writerow(cells)
    return row.getvalue()


def generate_json(model: str, grid: Grid, chunks: Iterable[Chunk]) -> Iterator[str]:
    header = f'{{"model": {json.dumps(model)}, "over": {json.dumps(grid.names)}, "points": ['
    prefixes = ['\n {"params": {'] + [", "] * (len(grid.axes) - 1)
    keys = [f"{prefix}{json.dumps(name)}: " for prefix, name in zip(prefixes, grid.names, strict=True)]
    cells = [[key + text for text in axis.texts] for key, axis in zip(keys, grid.axes, strict=True)]
    for chunk in chunks:
        rows = _generate_rows(grid, chunk, cells, [_format_json_suffix(outcome) for outcome in chunk.outcomes])
        yield ("," if chunk.points.start else header) + ",".join(rows)
    yield "]}\n"


def _format_json_suffix(outcome: Outcome) -> str:
    detail = {"detail": outcome.detail} if outcome.detail else {}
    return "}, " + json.dumps({"verdict": outcome.reason.value, "failed": outcome.failed, **detail})[1:]


def _generate_rows(grid: Grid, chunk: Chunk, cells: list[list[str]], suffixes: list[str]) -> Iterator[str]:
    column_indices = [indices.tolist() for indices in grid.get_axis_indices(chunk.points)] + [chunk.codes.tolist()]
    columns = zip([*cells, suffixes], column_indices, strict=True)
    return map("".join, zip(*(map(texts.__getitem__, indices) for texts, indices in columns), strict=True))
