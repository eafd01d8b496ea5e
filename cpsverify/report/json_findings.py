"""The findings of `check` as JSON."""

from collections.abc import Sequence

from cpsverify.analysis.lint.findings import LintFinding


def serialize_findings(model_name: str, model_hash: str, findings: Sequence[LintFinding]) -> dict[str, object]:
    findings_by_level = {
        f"{level}s": [_serialize_finding(finding) for finding in findings if finding.level == level]
        for level in ("warning", "note")
    }
    return {"model": model_name, "hash": model_hash, **findings_by_level}


def _serialize_finding(finding: LintFinding) -> dict[str, object]:
    location = {"file": finding.location.file, "line": finding.location.line} if finding.location else {}
    return {"code": finding.code, "message": finding.message, **location}
