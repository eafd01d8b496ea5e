"""Results as text for a terminal. Colour comes from click, which drops it in a pipe."""

import os
from collections import Counter
from collections.abc import Iterator

import click

from cpsverify.model.network import Network
from cpsverify.model.results import Instant, PropertyResult, Result, State, Verdict
from cpsverify.model.system import TransitionSystem
lazy from cpsverify.report.notation import format_value
lazy from cpsverify.report.text.tables import format_instant_tables, format_state_table

type ReportedSystem = Network | TransitionSystem | None

_COLOURS = {Verdict.SAFE: "green", Verdict.UNSAFE: "red"}
_MAX_LISTED_INSTANCES = 12
_MAX_TRACES = 5


def escape_unprintable(text: str) -> str:
    """Escape control characters, so that a model's text cannot inject terminal sequences or line breaks."""
    return (
        text
        if text.isprintable()
        else "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
    )


def _format_verdict(verdict: Verdict, width: int = 0) -> str:
    text = verdict.value.ljust(width)
    return text if os.environ.get("NO_COLOR") else click.style(text, _COLOURS.get(verdict, "yellow"), bold=True)


def format_result(result: Result, system: ReportedSystem) -> str:
    lines = [f"note: {escape_unprintable(note)}" for note in result.notes]
    group_sizes = Counter(_get_group_key(property_result) for property_result in result.properties)
    listed_counts: Counter[tuple[str, Verdict, str]] = Counter()
    trace_count = 0
    for property_result in result.properties:
        key = _get_group_key(property_result)
        listed_counts[key] += 1
        if (
            property_result.verdict is not Verdict.UNSAFE
            and group_sizes[key] > _MAX_LISTED_INSTANCES
            and "[" in property_result.name
        ):
            if listed_counts[key] == 1:
                lines.append(_format_headline(property_result, f"{key[0]}[...], {group_sizes[key]} instances"))
            continue
        lines.append(_format_headline(property_result, property_result.name))
        trace_count += bool(property_result.trace)
        if trace_count <= _MAX_TRACES or (
            property_result.trace and listed_counts[key] == 1 and "[" not in property_result.name
        ):
            lines += [f"    {line}" for line in format_trace(property_result, system)]
        elif property_result.trace:
            lines[-1] += " (--property or --json gives its trace)"
    lines.append(f"{escape_unprintable(result.model)}: {_format_verdict(result.verdict)} ({result.seconds:.2f} s)")
    return "\n".join(lines)


def _get_group_key(result: PropertyResult) -> tuple[str, Verdict, str]:
    """Return the key under which instances of one property with the same outcome collapse into one line."""
    return result.name.partition("[")[0], result.verdict, result.note


def _format_headline(result: PropertyResult, name: str) -> str:
    return f"{_format_verdict(result.verdict, 7)}  " + escape_unprintable(name + f": {result.note}" * bool(result.note))


def format_trace(result: PropertyResult, system: ReportedSystem) -> Iterator[str]:
    """The counterexample, or else the witness, as a table."""
    if not (steps := result.trace or result.witness):
        return
    if not result.trace:
        yield "witness:"
    if states := [step for step in steps if isinstance(step, State)]:
        table = format_state_table(result.name, states, system if isinstance(system, Network) else None)
    else:
        instants = [step for step in steps if isinstance(step, Instant)]
        table = format_instant_tables(instants, system if isinstance(system, TransitionSystem) else None)
    yield from map(escape_unprintable, table)
    if result.loop is not None:
        yield f"and then from instant {result.loop} again, for ever"
    if result.enclosed:
        yield "the values are rounded; a validated enclosure confirms the run"
    for name, value in result.approximated.items():
        yield escape_unprintable(f"{name} is taken as {format_value(value)}")
