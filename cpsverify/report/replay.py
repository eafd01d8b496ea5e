"""The plot and the HTML report of `replay`, collected in bounded memory while the log is replayed."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from cpsverify import __version__
from cpsverify.daemon.log.counterexample import Counterexample
from cpsverify.daemon.log.replay import Agreement, ReplayResult
from cpsverify.model.results import Result
from cpsverify.protocol.decision import Decision
from cpsverify.report.html.diagram_layout import compute_layout
from cpsverify.report.html.templating import render_template
from cpsverify.report.html.trace_view import build_trace_view
from cpsverify.report.plots.figure import create_plot_file, get_outcome_colour
from cpsverify.report.plots.result_plot import format_trace_title, plot_result
from cpsverify.util.outputs import FilePath

_MAX_ENTRIES = 1000


class _Entry(NamedTuple):
    time: str
    plant: str
    request_id: str
    logged: Decision
    recomputed: Decision
    is_disagreement: bool
    counterexample: Counterexample | None


class ReplayReport:
    def __init__(self) -> None:
        self._entries: list[_Entry] = []
        self._omitted_count = 0

    def add_entry(self, result: ReplayResult, counterexample: Counterexample | None) -> None:
        """Past _MAX_ENTRIES, only entries with a counterexample are kept."""
        if len(self._entries) >= _MAX_ENTRIES and not counterexample:
            self._omitted_count += 1
            return
        record, is_disagreement = result.record, result.agreement is Agreement.DISAGREES
        request_id = result.logged.id or "without an id"
        self._entries.append(
            _Entry(
                record.time, record.plant, request_id, result.logged, result.recomputed, is_disagreement, counterexample
            )
        )

    def write_plot(self, reason_counts: Counter[str], path: FilePath) -> None:
        """Draw the first counterexample or, if there is none, the number of logged decisions by reason."""
        for entry in self._entries:
            if entry.counterexample and entry.counterexample.result.trace:
                result = Result(f"request {entry.request_id} of {entry.plant}", (entry.counterexample.result,))
                plot_result(result, entry.counterexample.system, path)
                return
        title = f"{reason_counts.total():,} logged decisions, with no counterexample to draw"
        with create_plot_file(path, title, 1.3 + 0.4 * len(reason_counts)) as figure:
            axes = figure.subplots()
            colours = [get_outcome_colour(reason) for reason in reason_counts]
            axes.bar_label(axes.barh(list(reason_counts), list(reason_counts.values()), color=colours), padding=4)

    def write_html(self, summary: str, notes: Sequence[str], command: str, path: FilePath) -> None:
        html = render_template(
            "replay.html",
            summary=summary,
            notes=notes,
            command=command,
            version=__version__,
            timestamp=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
            entries=self._entries,
            omitted_count=self._omitted_count,
            build_trace_view=build_trace_view,
            compute_layout=compute_layout,
            format_trace_title=format_trace_title,
        )
        Path(path).write_text(html, encoding="utf-8", errors="replace")
