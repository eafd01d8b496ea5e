"""Results as JUnit XML, for a CI server. Only `safe` passes."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from cpsverify.model.results import Result, Verdict
from cpsverify.report.text.results import ReportedSystem, escape_unprintable, format_trace


def format_junit_xml(result: Result, system: ReportedSystem) -> bytes:
    """A violation is a failure, and a check with no answer is an error."""
    outcomes = [
        {Verdict.SAFE: "", Verdict.UNSAFE: "failure", Verdict.BLOCKED: "failure"}.get(property_result.verdict, "error")
        for property_result in result.properties
    ]
    totals = {
        "name": escape_unprintable(result.model),
        "tests": str(len(outcomes)),
        "failures": str(outcomes.count("failure")),
        "errors": str(outcomes.count("error")),
        "time": f"{result.seconds:.3f}",
    }
    root = Element("testsuites", totals)
    suite = SubElement(root, "testsuite", totals)
    for property_result, outcome in zip(result.properties, outcomes, strict=True):
        case = SubElement(
            suite, "testcase", name=escape_unprintable(property_result.name), classname=escape_unprintable(result.model)
        )
        if outcome:
            message = escape_unprintable(": ".join(filter(None, [property_result.verdict.value, property_result.note])))
            element = SubElement(case, outcome, type=property_result.verdict.value, message=message)
            element.text = "\n".join(format_trace(property_result, system))
    indent(root)
    document: bytes = tostring(root, "utf-8", xml_declaration=True)
    return document + b"\n"
