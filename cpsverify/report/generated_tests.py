"""Generated tests as files: inputs for `simulate`, the outputs expected, and a report of coverage."""

import csv
import io
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cpsverify.engines.finite.determinism import get_input_signals
from cpsverify.engines.finite.simulation import simulate_system
from cpsverify.engines.finite.state_space import Run
from cpsverify.engines.finite.testgen import CoverageCriterion, GeneratedSuite
from cpsverify.model.esterel import ABSTRACTION_HEADER, EsterelProgram
from cpsverify.model.system import TransitionSystem
from cpsverify.report.mealy import serialize_value
from cpsverify.report.simulation import serialize_simulation
from cpsverify.util.outputs import OutputKind, check_output

REPORT_FILENAME = "coverage.json"
_GENERATED_FILENAME = re.compile(r"test\d+\.(in|csv|expected\.json)")


def write_suite(
    system: TransitionSystem, suite: GeneratedSuite, criterion: CoverageCriterion, output_directory: Path
) -> dict[str, Any]:
    """Write the tests to `output_directory`, replacing those of an earlier call. Return the coverage report."""
    suffix, format_inputs = ("in", _format_signal_lines) if system.has_presence_signals else ("csv", _format_csv)
    digit_count, entries = max(3, len(str(len(suite.tests)))), []
    texts: dict[str, str] = {}
    for number, test in enumerate(suite.tests, 1):
        inputs, expected = (f"test{number:0{digit_count}}.{kind}" for kind in (suffix, "expected.json"))
        texts[inputs] = format_inputs(system, test.inputs)
        texts[expected] = json.dumps(serialize_simulation(system, simulate_system(system, test.inputs))) + "\n"
        entries.append({"inputs": inputs, "expected": expected, "instants": len(test.inputs), "covers": test.covers})
    report = {
        "format": 1,
        "model": system.name,
        "cover": criterion,
        "total": suite.covered_count + len(suite.unreachable),
        "covered": suite.covered_count,
        "unreachable": suite.unreachable,
        "never_emitted": suite.never_emitted,
        "tests": entries,
    }
    output_directory.mkdir(parents=True, exist_ok=True)
    check_output(output_directory / REPORT_FILENAME, OutputKind.COVERAGE)
    earlier_tests = _list_earlier_tests(output_directory)
    for name in texts:
        if name not in earlier_tests:
            check_output(output_directory / name, OutputKind.TEST)
    for name in earlier_tests:
        (output_directory / name).unlink(missing_ok=True)
    # The report comes first, so that it lists every test that an interrupted call leaves.
    for name, content in {REPORT_FILENAME: json.dumps(report) + "\n", **texts}.items():
        (output_directory / name).write_text(content, "utf-8")
    return report


def _list_earlier_tests(directory: Path) -> set[str]:
    try:
        tests = json.loads((directory / REPORT_FILENAME).read_bytes())["tests"]
        return {
            name for test in tests for name in (test["inputs"], test["expected"]) if _GENERATED_FILENAME.fullmatch(name)
        }
    except OSError, ValueError, LookupError, TypeError:
        return set()


def _format_signal_lines(system: TransitionSystem, run: Run) -> str:
    header = f"{ABSTRACTION_HEADER}\n" if isinstance(system, EsterelProgram) and system.is_abstraction else ""
    return header + "".join(" ".join(signal.value for signal in system.inputs if step[signal]) + "\n" for step in run)


def _format_csv(system: TransitionSystem, run: Run) -> str:
    inputs, buffer = get_input_signals(system), io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow([variable.value for variable in inputs] or ["instant"])
    for instant, step in enumerate(run):
        values = (serialize_value(signal, step[variable]) for variable, signal in inputs.items())
        writer.writerow([json.dumps(value) if isinstance(value, bool) else value for value in values] or [instant])
    return buffer.getvalue()


def format_coverage_report(report: Mapping[str, Any], output_directory: Path) -> str:
    tests, criterion = report["tests"], report["cover"]
    lines = [
        f"{report['model']}: {report['covered']} of {report['total']} {criterion} covered",
        f"tests: {len(tests)}, in {output_directory}; instants: {sum(test['instants'] for test in tests)}",
    ]
    if report["unreachable"] and criterion != "signals":
        lines.append(f"out of reach, after the program's end: {criterion} {', '.join(map(str, report['unreachable']))}")
    if report["never_emitted"]:
        lines.append(f"never emitted, whatever the inputs: {', '.join(report['never_emitted'])}")
    return "\n".join(lines)
