"""Reads simulation inputs, one line per instant: signal lists, test vectors or CSV."""

import csv
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from cpsverify.model.errors import InputError, SourceLocation, format_suggestion
from cpsverify.model.esterel import ABSTRACTION_HEADER, VALUE_PREFIX, get_control_abstraction
from cpsverify.model.system import Signal, TransitionSystem
from cpsverify.model.terms import Op, Sort, Term, Value
from cpsverify.readers.parameters import is_number, parse_number
from cpsverify.readers.source import Source, read_source

MAX_FILE_BYTES = 64 * 2**20
_BOOLEAN_VALUES = {"true": True, "false": False, "1": True, "0": False}
_STEP_COLUMN_NAMES = frozenset({"", "instant", "step", "cycle", "tick", "time", "t"})
_SIGNAL_ITEM = re.compile(
    r'(?P<name>[^\s,;(=]+|[(=])(?:\s*\((?P<enclosed>[^)]+)\)|\s*=\s*(?P<assigned>"[^"]*"|[^\s,;]+))?'
)
# A spreadsheet's error value, in any language (#DIV/0!, #NAME?, #WERT!, #N/A, #NV), or a too narrow cell.
_ERROR_CELL = re.compile(r"#(?:(?:[^\Wa-z\d]|[¡¿])(?:[^\Wa-z]|/)*[!?]|N/?[ABDV])[ ]*(?:[,;\t]|$)|###+[,;\t]")


def _is_csv_comment(line: str) -> bool:
    """A row that starts with an error value is data, since dropping it would shift the later instants."""
    return line.lstrip().startswith("#") and not _ERROR_CELL.match(line.lstrip())


class InputLine(NamedTuple):
    """The variable values of one instant, and their line number in the file."""

    values: Mapping[Term, Value]
    line_number: int = 0


class SimulationInputs(NamedTuple):
    """`system` is the one to run: the control abstraction, if the file's first line asks for it."""

    source: Source
    lines: list[InputLine]
    system: TransitionSystem

    def get_location(self, instant: int) -> SourceLocation | None:
        return self.source.get_location(self.lines[instant].line_number) if instant < len(self.lines) else None


def read_inputs(path: str | PathLike[str], system: TransitionSystem) -> SimulationInputs:
    source, suffix = read_source(path, MAX_FILE_BYTES), Path(path).suffix.lower()
    if source.lines[0].strip() == ABSTRACTION_HEADER:
        system = get_control_abstraction(system)
    if system.has_presence_signals:
        system = _copy_string_labels(system)
    if suffix == ".tv":
        return SimulationInputs(source, list(_read_test_vectors(source, system)), system)
    if suffix not in (".csv", ".tsv") and system.has_presence_signals:
        return SimulationInputs(source, list(_read_signal_lists(source, system)), system)
    return SimulationInputs(source, list(_CsvReader(source, system).read_lines()), system)


class _StringLabels(dict[int, str]):
    """The codes of an Esterel program's strings, to which `_parse_value` adds the strings of the inputs."""


def _copy_string_labels(program: TransitionSystem) -> TransitionSystem:
    labels = _StringLabels(next((signal.labels for signal in program.signals.values() if signal.labels), {}))
    copies = {name: replace(signal, labels=labels) for name, signal in program.signals.items() if signal.labels}
    return replace(program, signals={**program.signals, **copies}) if copies else program


def _strip_comments(source: Source) -> Iterator[tuple[int, str]]:
    """Yield (line number, text). Empty lines are kept, since they can be instants; comment lines are not."""
    lines = source.lines if source.lines[-1].strip(" \t\x1a") else source.lines[:-1]
    for line_number, line in enumerate(lines, 1):
        text, *comment = re.split(r"[#%]|--|//", line, maxsplit=1)
        if text.strip() or not comment:
            yield line_number, text


def _read_valued_vectors(source: Source, program: TransitionSystem) -> Iterator[InputLine]:
    """Read a field per input signal: `0`, `1`, or `1=VALUE` for a valued one."""
    signals = {signal.term.value: signal for signal in program.signals.values() if signal.role == "input"}
    names = [name for name in signals if not name.startswith(VALUE_PREFIX)]
    if any(name.removeprefix(VALUE_PREFIX) not in names for name in signals):
        raise InputError("a .tv file cannot give a sensor's values; use a CSV file", source.get_location(1))
    for line_number, text in _strip_comments(source):
        fields, values = text.split(), dict[Term, Value]()
        try:
            if fields and len(fields) != len(names):
                raise InputError(f"expected a field for each input ({' '.join(names)}), found {len(fields)}")
            for name, field in zip(names, fields, strict=False):
                status, _, value_text = field.partition("=")
                values[signals[name].term] = _parse_value(status, signals[name], program)
                if (value_signal := signals.get(VALUE_PREFIX + name)) and values[signals[name].term]:
                    values[value_signal.term] = _parse_value(value_text, value_signal, program)
                elif value_text:
                    raise InputError(f"the input '{name}' is pure or absent; remove its value")
        except InputError as error:
            raise InputError(error.message, source.get_location(line_number)) from None
        if fields:
            yield InputLine(values, line_number)


def _read_test_vectors(source: Source, system: TransitionSystem) -> Iterator[InputLine]:
    inputs = [variable for variable in system.inputs if variable not in system.unspecified]
    if system.has_presence_signals and any(variable.value.startswith(VALUE_PREFIX) for variable in inputs):
        yield from _read_valued_vectors(source, system)
        return
    if any(variable.sort is not Sort.BOOL for variable in inputs):
        raise InputError("a .tv file can only give Boolean inputs; use a CSV file", source.get_location(1))
    for line_number, text in _strip_comments(source):
        if invalid_match := re.search(r"[^01\s]", text):
            message = f"unexpected {invalid_match[0]!r}; write a 0 or a 1 for each input"
            raise InputError(message, source.get_location(line_number, invalid_match.start() + 1))
        digits = "".join(text.split())
        if len(digits) == len(inputs):
            yield InputLine(
                {variable: digit == "1" for variable, digit in zip(inputs, digits, strict=True)}, line_number
            )
        elif digits:
            names = " ".join(variable.value for variable in inputs) or "there is none"
            raise InputError(
                f"expected a 0 or 1 for each input ({names}), found {len(digits)}", source.get_location(line_number)
            )


def _read_signal_lists(source: Source, program: TransitionSystem) -> Iterator[InputLine]:
    """Read `S`, `S(VALUE)` or `S=VALUE` for each present signal. A sensor keeps its value until it gets another."""
    signals = {signal.term.value: signal for signal in program.signals.values() if signal.role == "input"}
    inputs = {name.removeprefix(VALUE_PREFIX) for name in signals}
    defaults: dict[Term, Value] = {signals[name].term: False for name in inputs & signals.keys()}
    unset_sensors = inputs - signals.keys()
    for line_number, text in _strip_comments(source):
        present: dict[Term, Value] = {}
        for item in _SIGNAL_ITEM.finditer(text):
            name, location = item["name"], partial(source.get_location, line_number, item.start() + 1)
            if name not in inputs:
                hint = (
                    "; name a file of 0s and 1s FILE.tv" if name.isdigit() else format_suggestion(name, sorted(inputs))
                )
                raise InputError(f"unknown input {name[:40]!r}{hint}", location())
            value_text, value_signal = item["enclosed"] or item["assigned"], signals.get(VALUE_PREFIX + name)
            if bool(value_text) != bool(value_signal):
                problem = f"needs a value; write {name}(VALUE)" if value_signal else "is pure; remove its value"
                raise InputError(f"the input '{name}' {problem}", location())
            if name in signals:
                present[signals[name].term] = True
            if value_signal:
                if value_signal.term in present:
                    raise InputError(f"the input '{name}' has two values in one instant; remove one", location())
                try:
                    present[value_signal.term] = _parse_value(value_text.strip().strip('"'), value_signal, program)
                except InputError as error:
                    raise InputError(error.message, location()) from None
                defaults[value_signal.term] = present[value_signal.term]
                unset_sensors.discard(name)
        if unset_sensors:
            name = min(unset_sensors)
            message = f"the sensor '{name}' has no value; write {name}(VALUE) in the first instant"
            raise InputError(message, source.get_location(line_number))
        if trailing_match := re.search(r";\s*[^\s]", text):
            raise InputError(
                "text follows ';'; put each instant on its own line",
                source.get_location(line_number, trailing_match.end()),
            )
        yield InputLine(defaults | present, line_number)


class _CsvReader:
    """The header row names the columns. Without a header, the columns are the inputs in declaration order."""

    def __init__(self, source: Source, system: TransitionSystem) -> None:
        self._source, self._system = source, system
        signals = {name: signal for name, signal in system.signals.items() if signal.term.op is Op.VAR}
        self._inputs = {signal.term.value: signal for signal in signals.values() if signal.role == "input"}
        # In SMV an unassigned variable is an input too, and a column may constrain any other variable.
        self._assignable_signals = signals if self._system.is_relational else self._inputs
        first_line = next((line for line in source.lines if line.strip() and not _is_csv_comment(line)), "")
        self._delimiter = max(",;\t", key=first_line.count)

    def _read_rows(self) -> Iterator[tuple[int, list[str]]]:
        lines = self._source.lines[: -1 if not self._source.lines[-1] else None]
        texts = ("#" if _is_csv_comment(line) or line.lstrip().startswith(("sep=", "\x1a")) else line for line in lines)
        reader = csv.reader(texts, delimiter=self._delimiter, skipinitialspace=True)
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                if cells != ["#"] and (any(cells) or not self._assignable_signals):
                    yield reader.line_num, cells
        except csv.Error as error:
            raise InputError(
                f"this is not CSV ({error}); check it", self._source.get_location(reader.line_num)
            ) from None

    def read_lines(self) -> Iterator[InputLine]:
        columns: dict[int, Signal] | None = None
        column_count = len(self._inputs)
        for line_number, cells in self._read_rows():
            try:
                if columns is None and not self._is_data_row(cells):
                    columns, column_count = self._parse_header(cells), len(cells)
                    continue
                if columns is None:
                    columns = dict(enumerate(self._inputs.values()))
                if any(cells[column_count:]):
                    raise InputError(f"there are more than {column_count} values; check for a decimal comma")
                cells += [""] * (column_count - len(cells))
                assigned_columns = {
                    column_index: signal
                    for column_index, signal in columns.items()
                    if cells[column_index] or not self._is_optional(signal, columns, cells)
                }
                yield InputLine(
                    {
                        signal.term: _parse_value(cells[column_index], signal, self._system, self._delimiter == ";")
                        for column_index, signal in assigned_columns.items()
                    },
                    line_number,
                )
            except InputError as error:
                raise InputError(error.message, self._source.get_location(line_number)) from None

    def _is_optional(self, signal: Signal, columns: Mapping[int, Signal], cells: list[str]) -> bool:
        """Whether the cell of `signal` may be empty: in SMV, or for the value of an absent Esterel signal."""
        return self._system.is_relational or any(
            VALUE_PREFIX + status.term.value == signal.term.value and _BOOLEAN_VALUES.get(cells[index].lower()) is False
            for index, status in columns.items()
        )

    def _is_data_row(self, cells: list[str]) -> bool:
        labels = {label for signal in self._inputs.values() for label in signal.labels.values()}
        return all(
            not cell or cell.lower() in _BOOLEAN_VALUES or cell in labels or is_number(cell.replace(",", "."))
            for cell in cells
        )

    def _parse_header(self, header: list[str]) -> dict[int, Signal]:
        """Map column indices to signals. Unknown columns are ignored unless one may be a misspelled input."""
        header = list(map(self._normalize_column_name, header))
        has_all_inputs = not self._system.is_relational and self._inputs.keys() <= set(header)
        columns: dict[int, Signal] = {}
        for column_index, name in enumerate(header):
            if name in self._assignable_signals:
                if name in header[:column_index]:
                    raise InputError(f"there are two columns '{name}'; remove one")
                columns[column_index] = self._assignable_signals[name]
            elif not (has_all_inputs or name in self._system.signals or name.lower() in _STEP_COLUMN_NAMES):
                hint = format_suggestion(name, self._assignable_signals)
                raise InputError(f"the first row must name the inputs, and {name[:40]!r} is not one{hint}")
        if not self._system.is_relational and (missing := [name for name in self._inputs if name not in header]):
            raise InputError(f"there is no column for the input '{missing[0]}'; add one")
        return columns

    def _normalize_column_name(self, column_name: str) -> str:
        """Return the signal name that equals `column_name` ignoring case, if unique, else `column_name`."""
        matches = [name for name in self._system.signals if name.casefold() == column_name.casefold()]
        if not matches and VALUE_PREFIX + column_name in self._inputs:  # An Esterel sensor.
            return VALUE_PREFIX + column_name
        return matches[0] if len(matches) == 1 else column_name


def _parse_value(cell: str, signal: Signal, system: TransitionSystem, has_decimal_comma: bool = False) -> Value:
    variable, name = signal.term, signal.term.value
    if not cell:
        raise InputError(f"'{name}' has no value; give one in every row")
    if cell.startswith("#") and cell not in signal.labels.values():
        raise InputError(f"'{name}' is {cell[:40]}, a spreadsheet's error value; correct that cell")
    if variable.sort is Sort.BOOL:
        if cell.lower() not in _BOOLEAN_VALUES:
            raise InputError(f"'{name}' is Boolean and cannot be {cell[:40]!r}; write true, false, 1 or 0")
        return _BOOLEAN_VALUES[cell.lower()]
    codes = {label: code for code, label in signal.labels.items()}
    if cell in codes:
        return codes[cell]
    if isinstance(signal.labels, _StringLabels):
        signal.labels[len(codes)] = cell
        return len(codes)
    domain = system.domains.get(variable)
    if codes and (not is_number(cell) or len(codes) == len(domain or codes)):
        raise InputError(f"'{name}' cannot be {cell[:40]!r}{format_suggestion(cell, codes)}")
    if system.has_presence_signals and re.fullmatch(r"[-+.\deE]+[fF]", cell):  # An Esterel float literal.
        cell = cell[:-1]
    # Spreadsheets that put semicolons between values write a decimal comma.
    number = parse_number(cell.replace(",", ".") if has_decimal_comma and variable.sort is Sort.REAL else cell)
    if variable.sort is Sort.REAL:
        return number
    if number.denominator != 1 or (domain is not None and int(number) not in domain):
        bounds = f", from {domain[0]} to {domain[-1]}" if isinstance(domain, range) else ""
        raise InputError(f"'{name}' cannot be {cell[:40]}; give an integer of its type{bounds}")
    return int(number)
