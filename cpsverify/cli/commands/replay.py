"""`cpsverify replay`: recomputes a daemon's logged decisions."""

import json
import shlex
import sys
from collections import Counter
from typing import Any

import click

from cpsverify.cli.common.monitor_options import make_timeout_option
from cpsverify.cli.common.options import FILE, json_option, parameter_options
from cpsverify.daemon.log.replay import Agreement, LogReplay, ReplayResult
from cpsverify.daemon.monitor_config import MonitorConfig
from cpsverify.model.errors import InputError
from cpsverify.model.results import PropertyResult
from cpsverify.protocol.decision import Decision, Reason
from cpsverify.report.json_results import serialize_property_result
from cpsverify.report.text.results import escape_unprintable, format_trace
from cpsverify.util.outputs import OutputKind, check_output, remove_output
lazy from cpsverify.report.replay import ReplayReport

EXIT_DISAGREEMENT, EXIT_UNDECIDED = 1, 3

_OUTPUT_KINDS = {"plot": OutputKind.PICTURE, "report": OutputKind.REPORT}
_AGREEMENT_LABELS = {
    Agreement.AGREES: "agree",
    Agreement.DISAGREES: "disagree",
    Agreement.UNDECIDED_THEN: "had no verdict then",
    Agreement.UNDECIDED_NOW: "have no verdict now",
}


@click.command("replay")
@click.argument("logs", metavar="LOG...", nargs=-1, required=True, type=FILE)
@click.option("--id", "ids", metavar="ID", multiple=True, help="Only this request.")
@click.option(
    "--traces",
    metavar="N",
    type=click.IntRange(min=0),
    default=5,
    show_default=True,
    help="Show the counterexamples of the first N no-gos.",
)
@click.option("--model", type=FILE, metavar="FILE", help="Decide with this model in place of the logged one.")
@parameter_options
@make_timeout_option(60, "The time for one request.")
@json_option
@click.option("--plot", type=FILE, metavar="FILE", help="Draw the first no-go's counterexample, as .png or .svg.")
@click.option("--report", type=FILE, metavar="FILE.html", help="Write a page of the no-gos and their traces.")
def command(logs: tuple[str, ...], ids: tuple[str, ...], traces: int, as_json: bool, **options: Any) -> None:
    """Decide a daemon's log again, and show the counterexamples behind its no-gos.

    Exit status: 1 if a decision comes out differently, 3 if one cannot be made again.
    """
    counts: Counter[Agreement] = Counter()
    reason_counts: Counter[str] = Counter()
    entries = []
    report = ReplayReport() if _prepare_outputs(logs, options) else None
    with LogReplay(options["timeout"], _get_config_override(options)) as replay:
        for result in replay.run(logs, ids):
            counts[result.agreement] += 1
            reason_counts[result.logged.reason] += 1
            if result.agreement is Agreement.AGREES and result.recomputed.go and not ids:
                continue
            counterexample = None
            if traces and result.recomputed.reason in (Reason.UNSAFE, Reason.BLOCKED):
                traces, counterexample = traces - 1, replay.find_counterexample(result)
            if report:
                report.add_entry(result, counterexample)
            property_result = counterexample.result if counterexample else None
            if as_json:
                entries.append(_serialize_entry(result, property_result))
            else:
                click.echo(_format_entry(result, property_result))
    if ids and not counts:
        raise InputError("no record has this id; check --id, or give the log's other files too")
    summary_lines = _format_summary(replay, counts)
    click.echo(_format_json(replay, counts, entries) if as_json else "\n".join(summary_lines))
    if report and options["plot"]:
        report.write_plot(reason_counts, options["plot"])
    if report and options["report"]:
        report.write_html(
            summary_lines[-1], summary_lines[:-1], shlex.join(["cpsverify", *sys.argv[1:]]), options["report"]
        )
    if counts[Agreement.DISAGREES] or counts[Agreement.UNDECIDED_NOW]:
        sys.exit(EXIT_DISAGREEMENT if counts[Agreement.DISAGREES] else EXIT_UNDECIDED)


def _prepare_outputs(logs: tuple[str, ...], options: dict[str, Any]) -> bool:
    """Check the output paths, and remove an earlier run's outputs. Return True if any output is requested."""
    outputs = [(options[name], kind) for name, kind in _OUTPUT_KINDS.items() if options[name]]
    other_paths = [*logs, options["model"]]
    for path, kind in outputs:
        check_output(path, kind, other_paths)
        other_paths.append(path)
    for path, kind in outputs:
        remove_output(path, kind)
    return bool(outputs)


def _get_config_override(options: dict[str, Any]) -> MonitorConfig | None:
    if options["model"]:
        return MonitorConfig(options["model"], options["params"], options["horizon"], options["properties"])
    if options["params"] or options["properties"] or options["horizon"] is not None:
        raise click.UsageError("the log has its own options; to replay with others, give --model too")
    return None


def _format_entry(result: ReplayResult, counterexample: PropertyResult | None) -> str:
    record, description = result.record, _format_decision(result.logged)
    if record.is_go != result.logged.go:
        description = f"go = {json.dumps(record.is_go)}, against its own reason"
    if result.agreement is not Agreement.AGREES:
        prefix = "DISAGREEMENT: " * (result.agreement is Agreement.DISAGREES)
        description = f"{prefix}logged as {description}; now {_format_decision(result.recomputed)}"
    request_id = result.logged.id or "without an id"
    lines = [f"{result.location}: request {request_id} of {record.plant} at {record.time}: {description}"]
    if counterexample:
        evidence = [
            f"{counterexample.name}: {counterexample.note or counterexample.verdict}",
            *format_trace(counterexample, None),
        ]
        lines += [f"  {line}" for line in evidence]
    return "\n".join(map(escape_unprintable, lines))


def _format_decision(decision: Decision) -> str:
    failed = [*decision.failed[:5], "..."] if len(decision.failed) > 5 else decision.failed
    cause = ", ".join(failed) or decision.detail
    return f"{decision.reason} ({cause})" if cause else decision.reason


def _format_summary(replay: LogReplay, counts: Counter[Agreement]) -> list[str]:
    lines = [f"{location}: skipped, as it is torn or damaged" for location in replay.damaged_lines]
    lines += [f"note: {note}" for note in replay.notes]
    required_kinds = Agreement.AGREES, Agreement.DISAGREES
    count_texts = [
        f"{counts[kind]} {label}" for kind, label in _AGREEMENT_LABELS.items() if counts[kind] or kind in required_kinds
    ]
    return list(map(escape_unprintable, [*lines, f"{counts.total()} records: {', '.join(count_texts)}"]))


def _serialize_entry(result: ReplayResult, counterexample: PropertyResult | None) -> dict[str, object]:
    fields: dict[str, object] = {
        "place": str(result.location),
        "time": result.record.time,
        "plant": result.record.plant,
        "agreement": result.agreement.value,
        "logged": json.loads(bytes(result.record.decision)),
        "now": result.recomputed.to_dict(),
    }
    return fields | ({"counterexample": serialize_property_result(counterexample)} if counterexample else {})


def _format_json(replay: LogReplay, counts: Counter[Agreement], entries: list[dict[str, object]]) -> str:
    totals = {"records": counts.total(), **{kind.value: counts[kind] for kind in Agreement}}
    damaged = [str(location) for location in replay.damaged_lines]
    return json.dumps({**totals, "damaged": damaged, "notes": replay.notes, "entries": entries})
