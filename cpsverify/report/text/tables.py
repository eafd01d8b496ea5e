"""Traces as plain tables."""

import shutil
from collections.abc import Iterator, Sequence
from itertools import pairwise

from cpsverify.model.network import Network
from cpsverify.model.results import Instant, State
from cpsverify.model.system import TransitionSystem
from cpsverify.model.template import INSTANT_CLOCK
from cpsverify.report.notation import format_value
from cpsverify.semantics.slicing import compute_support

_MAX_COLUMNS = 9
_MAX_ROWS = 200


def _align_columns(rows: Sequence[Sequence[str]], left_aligned_count: int) -> Iterator[str]:
    """Left-align the first `left_aligned_count` columns, and right-align the others."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.ljust(width) if index < left_aligned_count else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        yield "  ".join(cells).rstrip()


def _select_columns(property_name: str, first_state: State, network: Network | None) -> tuple[list[str], list[str]]:
    """Return the automata and variables to display: all, or if there are too many, those the property reads."""
    automata, variables = list(first_state.modes), list(first_state.values)
    bad_formulas = (
        [safety_property.bad for safety_property in network.properties if safety_property.name == property_name]
        if network
        else []
    )
    if len(automata) + len(variables) <= _MAX_COLUMNS or not (network and bad_formulas):
        return automata, variables
    support = compute_support(bad_formulas)
    relevant_names = {automata[index] for index in support.automata} | {
        variable.rpartition(".")[0] for variable in support.variables
    }
    relevant_variables = [
        variable
        for variable in variables
        if variable in support.variables or variable.rpartition(".")[0] in ("", *relevant_names)
    ]
    relevant_automata = [automaton for automaton in automata if automaton in relevant_names]
    return relevant_automata, relevant_variables if len(relevant_automata) + len(
        relevant_variables
    ) <= _MAX_COLUMNS else [variable for variable in relevant_variables if variable in support.variables]


def format_state_table(property_name: str, states: Sequence[State], network: Network | None) -> Iterator[str]:
    """A row for each state, with the delay or the jumps that lead to it."""
    automata, variables = _select_columns(property_name, states[0], network)
    is_narrow = len(automata) + len(variables) <= _MAX_COLUMNS
    columns = (automata, variables) if is_narrow else ([], variables[:_MAX_COLUMNS])
    steps = ["start", *(describe_step(*pair) for pair in pairwise(states))]
    rows = [
        [
            step,
            *(state.modes[automaton] for automaton in columns[0]),
            *map(format_value, [state.time, *(state.values[variable] for variable in columns[1])]),
        ]
        for step, state in zip(steps, states, strict=True)
    ]
    if len(rows) > _MAX_ROWS:
        rows[_MAX_ROWS // 2 : -_MAX_ROWS // 2] = [["..."] * len(rows[0])]
    yield from _align_columns([["step", *columns[0], "time", *columns[1]], *rows], 1 + len(columns[0]))
    if len(columns[1]) < len(states[0].values) or len(rows) < len(states):
        yield "(--json lists every state, automaton and variable)"


def describe_step(previous: State, state: State) -> str:
    if state.time > previous.time:
        return f"wait {format_value(state.time - previous.time)}"
    clocks = (name.rpartition(".") for name, value in state.values.items() if value < previous.values[name])
    if reacting := [controller for controller, _, clock in clocks if clock == INSTANT_CLOCK]:
        return f"{reacting[0]} reacts"
    changes = [f"{name} -> {mode}" for name, mode in state.modes.items() if mode != previous.modes[name]]
    changes = changes or [f"set {name}" for name, value in state.values.items() if value != previous.values[name]]
    return ", ".join(changes[:2]) + ", ..." * (len(changes) > 2) if changes else "jump"


def format_instant_tables(instants: Sequence[Instant], system: TransitionSystem | None) -> Iterator[str]:
    """A table for each node, with a row for each signal and a column for each instant."""
    signals = system.signals if system else {}
    scopes: dict[str, list[list[str]]] = {}
    for name in instants[0].values:
        scope, role = (signals[name].scope, signals[name].role) if name in signals else ("", "")
        values = [format_value(instant.values[name]) for instant in instants]
        scopes.setdefault(scope, []).append([role, name.removeprefix(f"{scope}."), *values])
    for scope, rows in scopes.items():
        rows.sort(key=lambda row: (row[0] != "input", row[0] != "output"))
        header = [f"node {scope}" if scope else "", "instant", *map(str, range(len(instants)))]
        yield from _wrap_table([header, *rows])


def _wrap_table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """The table in as many blocks as the terminal's width needs, each with the first two columns."""
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    columns_per_block = max(1, (shutil.get_terminal_size((120, 24)).columns - 4 - sum(widths[:2])) // max(widths[2:]))
    for start in range(2, len(widths), columns_per_block):
        yield from _align_columns([[*row[:2], *row[start : start + columns_per_block]] for row in rows], 2)
