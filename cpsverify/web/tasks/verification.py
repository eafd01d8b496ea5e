"""Verification and linting: as the commands' JSON for scripts, and with trace views for the workbench."""

import json
from dataclasses import replace
from time import perf_counter
from typing import Literal

from cpsverify.analysis.lint.models import lint_model
from cpsverify.api.execution import run_query
from cpsverify.api.query import VerificationQuery, build_query
from cpsverify.model.results import Result
from cpsverify.readers.parameters import compute_model_hash
from cpsverify.report.html.descriptions import describe_properties
from cpsverify.report.json_findings import serialize_findings
from cpsverify.report.json_results import format_result_json
from cpsverify.report.notation import sort_by_severity
from cpsverify.util.budget import Budget
from cpsverify.web.jobs.process import EmitEvent
from cpsverify.web.schemas import CheckRequest, VerificationRequest, WorkbenchRequest
from cpsverify.web.tasks.query import build_settings, load_model
from cpsverify.web.tasks.traces import serialize_plot, serialize_trace

_MAX_PROPERTIES = 200
_MAX_TRACES = 8
_MAX_DESCRIPTION_LENGTH = 200


def run_check(request: CheckRequest, emit_event: EmitEvent) -> None:
    model, settings = load_model(request), build_settings(request)
    options = settings.params, settings.horizon, settings.properties
    findings = list(lint_model(model, *options))
    emit_event("result", serialize_findings(model.name, compute_model_hash(model.digest, *options), findings))


def run_prove(request: VerificationRequest, emit_event: EmitEvent) -> None:
    emit_event("result", json.loads(format_result_json(_verify_model(request, "prove", emit_event)[1])))


def run_bmc(request: VerificationRequest, emit_event: EmitEvent) -> None:
    emit_event("result", json.loads(format_result_json(_verify_model(request, "bmc", emit_event)[1])))


def verify_with_traces(request: WorkbenchRequest, emit_event: EmitEvent) -> None:
    """Emit the result before the plots, which take ten times as long as a small model's verdict."""
    # A second fork would double a slider's latency. The job's own time limit stops an engine that overruns.
    query, result = _verify_model(request, request.method, emit_event, in_process=True)
    descriptions = describe_properties(query.system)
    properties = sort_by_severity(result.properties)[:_MAX_PROPERTIES]
    with_traces = [entry for entry in properties if entry.trace or entry.witness][:_MAX_TRACES]
    serialized_properties = [
        {
            "name": entry.name,
            "verdict": entry.verdict,
            "note": entry.note,
            "description": descriptions.get(entry.name, entry.logic)[:_MAX_DESCRIPTION_LENGTH],
        }
        for entry in properties
    ]
    emit_event(
        "result",
        {
            "verdict": result.verdict,
            "seconds": result.seconds,
            "notes": result.notes,
            "properties": serialized_properties,
            "omitted_count": len(result.properties) - len(properties),
            "traces": [serialize_trace(entry, query.system) for entry in with_traces],
        },
    )
    for entry in with_traces:
        emit_event("plot", serialize_plot(entry, query.system, request.plot_width))


def _verify_model(
    request: VerificationRequest, method: Literal["prove", "bmc"], emit_event: EmitEvent, in_process: bool = False
) -> tuple[VerificationQuery, Result]:
    start_time, budget = perf_counter(), Budget(request.timeout)
    query = build_query(load_model(request), build_settings(request))
    result = run_query(query, method, budget, lambda message: emit_event("progress", message), in_process=in_process)
    return query, replace(result, seconds=perf_counter() - start_time)
