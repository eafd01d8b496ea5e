"""Explains a no-go: its counterexample, and the nearest values that would have been safe."""

import re
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from cpsverify.daemon.log.counterexample import find_counterexample
from cpsverify.daemon.monitor_config import MonitorConfig
from cpsverify.daemon.request_parser import read_envelope, read_params
from cpsverify.lowering.parameter_binding import bind_parameters
from cpsverify.model.template import ParameterDeclaration, Template, Value
from cpsverify.protocol.decision import Decision
from cpsverify.readers.parameters import to_fraction
from cpsverify.report.notation import format_value
from cpsverify.web.jobs.process import EmitEvent
from cpsverify.web.tasks.safe_region import get_number
from cpsverify.web.tasks.traces import serialize_plot, serialize_trace

_COUNTEREXAMPLE_TIMEOUT_SECONDS = 15
_MAX_CANDIDATES = 16
_MAX_UNNAMED_ELEMENTS = 4
_BOUNDS_BUDGET_MS = 10_000


class NoGo(NamedTuple):
    config: MonitorConfig
    request: bytes
    decision: Decision
    plot_width: int


def explain_no_go(no_go: NoGo, emit_event: EmitEvent) -> None:
    config, decision = no_go.config, no_go.decision
    counterexample = find_counterexample(config, no_go.request, decision, _COUNTEREXAMPLE_TIMEOUT_SECONDS)
    if counterexample and counterexample.result.trace:
        emit_event("trace", serialize_trace(counterexample.result, counterexample.system))
        emit_event("plot", serialize_plot(counterexample.result, counterexample.system, no_go.plot_width))
    else:
        emit_event("trace", None)
    template, live_params = config.load_template(), read_params(read_envelope(no_go.request).payload)
    values = bind_parameters(template, {**config.params, **live_params})
    names = _select_candidates(template, values, decision.failed)
    rows = []
    for name, interval in find_nearest_safe_intervals(config, live_params, names).items():
        if interval:
            (low, high), sent = interval, get_number(values, name)
            numbers = {"sent": sent, "nearest": min(max(sent, low), high), "low": low, "high": high}
            unit = _get_declaration(template, name).unit
            rows.append({"name": name, "unit": unit} | {key: format_value(value) for key, value in numbers.items()})
    emit_event("safe_values", rows)


def find_nearest_safe_intervals(
    config: MonitorConfig, live_params: Mapping[str, object], names: Sequence[str]
) -> dict[str, tuple[Fraction, Fraction] | None]:
    """Return for each name the safe interval nearest to its value in live_params, or None if none is found."""
    with config.create_monitor() as monitor:
        bounds = monitor.check(live_params, _BOUNDS_BUDGET_MS, bounds=names).bounds or {}
    return {
        name: interval and (to_fraction(interval[0]), to_fraction(interval[1])) for name, interval in bounds.items()
    }


def _get_declaration(template: Template, name: str) -> ParameterDeclaration:
    return template.parameters[name.partition("[")[0]]


def _select_candidates(template: Template, values: Mapping[str, Value], failed: Sequence[str]) -> list[str]:
    """Return the real live parameters. Of an array, take the elements that the first failed property names."""
    index_text = failed[0].partition("[")[2] if failed else ""
    indices = [int(digits) for digits in re.findall("[0-9]{1,9}", index_text)] or range(1, _MAX_UNNAMED_ELEMENTS + 1)
    names = []
    for name, declaration in template.parameters.items():
        if declaration.live and declaration.type == "real":
            value = values[name]
            names += (
                [f"{name}[{index}]" for index in indices if 1 <= index <= len(value)]
                if isinstance(value, tuple)
                else [name]
            )
    return names[:_MAX_CANDIDATES]
