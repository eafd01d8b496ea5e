"""Lint checks on a discrete transition system."""

from collections.abc import Iterator

from cpsverify.analysis.lint.findings import NO_PROPERTY, LintFinding, format_names
from cpsverify.analysis.lint.networks import format_vacuity_message
from cpsverify.model.system import TransitionSystem
from cpsverify.model.terms import FALSE, TRUE


def lint_system(system: TransitionSystem) -> Iterator[LintFinding]:
    yield from (LintFinding("reader", note) for note in system.notes)
    specifications = (*system.specifications, *system.default_specifications)
    if not specifications:
        yield NO_PROPERTY._replace(level="note")
    for specification in specifications:
        if specification.formula is TRUE:
            yield LintFinding(
                "never_fails", format_vacuity_message(specification.name, reason="its formula is simply true")
            )
    signals = system.signals.items()
    if constant_false_outputs := [name for name, signal in signals if signal.role == "output" and signal.term is FALSE]:
        yield LintFinding(
            "silent_output",
            f"{format_names(constant_false_outputs)} is never {'emitted' if system.has_presence_signals else 'true'}",
        )
