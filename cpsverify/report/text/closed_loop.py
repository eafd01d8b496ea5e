"""A closed-loop run and a benchmark, as text for a terminal and as JSON."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from rich.text import Text

from cpsverify.client.lease import Outcome
from cpsverify.report.plots.figure import truncate_label
from cpsverify.sim.evaluation import Quantity
from cpsverify.sim.latency import Latencies
from cpsverify.sim.loop import Cycle, RunRecord, SimulationEvent, format_names
from cpsverify.sim.scenario import Scenario

HEADER = Text(f"{'cycle':>6} {'time':>9}   {'decision':<8} {'latency':>10}", "bold")

_EVENT_STYLES = {"event": "cyan", "departure": "magenta", "fallback": "bold yellow", "violation": "bold red"}
_MAX_LINE_LENGTH = 300
_NAME_WIDTH = 16


def format_entry(entry: Cycle | SimulationEvent) -> Text:
    if isinstance(entry, SimulationEvent):
        text = f"{'':6} {entry.time:7.2f} s   {entry.kind}: {truncate_label(entry.text, _MAX_LINE_LENGTH)}"
        return Text(text, _EVENT_STYLES[entry.kind])
    prefix, outcome = f"{entry.number:6} {entry.time:7.2f} s   ", entry.outcome
    if outcome is None:
        return Text.assemble(prefix, ("unchecked", "dim"))
    decision_cell = ("go      ", "green") if outcome.go else ("no-go   ", "bold red")
    return Text.assemble(
        prefix,
        decision_cell,
        f" {1000 * outcome.seconds:7.2f} ms",
        "" if outcome.go else f"   {_format_reason(outcome)}",
    )


def _format_reason(outcome: Outcome) -> str:
    decision = outcome.decision
    detail = format_names(() if decision is None else decision.failed) or outcome.detail
    return truncate_label(outcome.reason + f": {detail}" * bool(detail), _MAX_LINE_LENGTH)


def format_quantity(scenario: Scenario, quantity: Quantity, value: Any) -> str:
    if isinstance(quantity.expression.kind, frozenset):
        return scenario.choices[int(value)]
    return str(value).lower() if quantity.expression.kind == "bool" else f"{value:.4g}"


def format_current_values(record: RunRecord, width: int) -> Text:
    """Format the latest sample of the displayed quantities. Names are truncated to fit; numbers never are."""
    text = Text(no_wrap=True, overflow="crop")
    for quantity in record.scenario.show if record.samples else ():
        values = record.samples[-1][quantity.name]
        cell_width = max(1, min((width - _NAME_WIDTH) // max(len(values), 1) - 1, 12))
        cells = [format_quantity(record.scenario, quantity, value) for value in values]
        if quantity.expression.kind != "number":
            cells = [cell[:cell_width] for cell in cells]
        text.append(f"\n{truncate_label(quantity.caption, _NAME_WIDTH):<{_NAME_WIDTH}}", "bold")
        text.append("".join(f" {cell:>{cell_width}}" for cell in cells))
    return text


def _get_latencies(record: RunRecord) -> Latencies | None:
    outcomes = record.outcomes
    return Latencies.from_outcomes(outcomes, float(1000 * record.scenario.timing.deadline)) if outcomes else None


def format_run_summary(record: RunRecord) -> Iterator[Text]:
    if latencies := _get_latencies(record):
        no_go_counts = Counter(outcome.reason for outcome in record.outcomes if not outcome.go)
        reasons = ", ".join(f"{count} {reason}" for reason, count in no_go_counts.items())
        go_count = len(record.cycles) - no_go_counts.total()
        yield Text(
            f"{len(record.cycles)} cycles: {go_count} go, {no_go_counts.total()} no-go"
            + f" ({reasons})" * bool(reasons)
        )
        yield Text(
            f"latency: p50 {latencies.get_percentile(50):.2f} ms, p99 {latencies.get_percentile(99):.2f} ms, "
            f"max {max(latencies.ms):.2f} ms; "
            f"{len(latencies.missed_cycles)} missed the {latencies.budget_ms:g} ms deadline"
        )
        fallback_texts = [f"{event.text} at {event.time:.2f} s" for event in record.events if event.kind == "fallback"]
        yield Text(f"fallback: {truncate_label(format_names(fallback_texts), _MAX_LINE_LENGTH) or 'none'}")
    else:
        yield Text(f"{len(record.cycles)} cycles with no verifier")
    if departure := _serialize_departure(record):
        delay = departure["detection_delay"]
        detection = "no mismatch followed" if delay is None else f"detection took {delay:.2f} s"
        yield Text(f"The plant left the model at {departure['time']:.2f} s; {detection}.", "magenta")
    if record.violations:
        violation_texts = [f"{name} at {time:.2f} s" for name, time in record.violations.items()]
        yield Text(f"The plant broke {truncate_label(format_names(violation_texts), _MAX_LINE_LENGTH)}.", "bold red")
    elif record.scenario.requirements:
        yield Text("The plant broke no property.", "bold green")
    else:
        yield Text("The scenario states no property of the plant, so none was watched.", "yellow")


def _serialize_departure(record: RunRecord) -> dict[str, Any] | None:
    if record.departure is None:
        return None
    (time, detail), detection_time = record.departure, record.detection_time
    delay = None if detection_time is None else round(detection_time - time, 6)
    return {"time": time, "detail": detail, "detection_delay": delay}


def serialize_run(record: RunRecord) -> dict[str, object]:
    latencies = _get_latencies(record)
    go_count = sum(outcome.go for outcome in record.outcomes)
    return {
        "scenario": record.scenario.name,
        "model": record.scenario.model.name,
        "verifier": latencies is not None,
        "cycles": len(record.cycles),
        "go": go_count,
        "no_go": len(record.outcomes) - go_count,
        "violated": bool(record.violations),
        "violations": [{"property": name, "time": time} for name, time in record.violations.items()],
        "departure": _serialize_departure(record),
        "fallbacks": [
            {
                "time": round(fallback.at, 6),
                "reason": fallback.reason,
                "action": fallback.action,
                "detail": fallback.detail,
            }
            for fallback in record.fallbacks
        ],
        "events": [{"time": event.time, "text": event.text} for event in record.events if event.kind == "event"],
        "budget_ms": float(1000 * record.scenario.timing.deadline),
        "latency": latencies and latencies.to_dict(),
        "decisions": [
            _serialize_decision(cycle.time, cycle.outcome) for cycle in record.cycles if cycle.outcome is not None
        ],
    }


def _serialize_decision(time: float, outcome: Outcome) -> dict[str, object]:
    failed = [] if outcome.decision is None else list(outcome.decision.failed)
    latency_ms = round(1000 * outcome.seconds, 3)
    return {
        "time": time,
        "go": outcome.go,
        "reason": outcome.reason,
        "failed": failed,
        "ms": latency_ms,
        "detail": outcome.detail,
    }


def format_bench_table(latencies_by_transport: Mapping[str, Latencies]) -> Iterator[Text]:
    yield Text(
        f"{'ms':<12}" + "".join(f"{name:>10}" for name in ("first", "p50", "p99", "max", "missed")) + "   decisions",
        "bold",
    )
    for transport, latencies in latencies_by_transport.items():
        statistics = (latencies.ms[0], latencies.get_percentile(50), latencies.get_percentile(99), max(latencies.ms))
        reasons = ", ".join(f"{count} {reason}" for reason, count in Counter(latencies.reasons).most_common())
        yield Text.assemble(
            f"{transport:<12}" + "".join(f"{statistic:10.2f}" for statistic in statistics),
            (f"{len(latencies.missed_cycles):10}", "bold red" if latencies.missed_cycles else "green"),
            f"   {reasons}",
        )
