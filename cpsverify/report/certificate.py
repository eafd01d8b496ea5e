"""The proofs' obligations as one SMT-LIB script."""

from cpsverify.model.results import Result
from cpsverify.report.text.results import escape_unprintable


def format_certificate(result: Result) -> str:
    """Return the script, headed by a list of the certified properties. Those proved together share a proof."""
    scripts = dict.fromkeys(checked.certificate for checked in result.properties if checked.certificate)
    summary = [
        f"; {escape_unprintable(checked.name)}: {checked.verdict}, "
        f"{'' if checked.certificate else 'not '}certified here\n"
        for checked in result.properties
    ]
    return "".join(summary) + "\n(reset)\n".join(scripts) + "\n"
