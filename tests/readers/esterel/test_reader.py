"""Esterel syntax, modules, observers, and the error messages for invalid programs."""

import random
import re

import pytest

from benchmarks.esterel_programs import generate_arbiter, generate_sequencer, generate_workshop
from cpsverify.engines.finite.explicit import enumerative
from cpsverify.kernel.offline.discrete_trace import replay_discrete_run
from cpsverify.model.errors import InputError
from cpsverify.model.terms import iter_postorder
from cpsverify.readers.esterel import read_esterel
from cpsverify.util.budget import Budget


def make_module(body, declarations="input A, B; output X, Y;"):
    return f"module M:\n{declarations}\n{body}\nend module\n"


def simulate_outputs(program, inputs):
    """Return the outputs of `program` on `inputs`. In both strings, `;` separates instants."""
    input_trace = [
        {variable: variable.value in present.split() for variable in program.inputs} for present in inputs.split(";")
    ]
    output_names = [name for name, signal in program.signals.items() if signal.role == "output"]
    return ";".join(
        " ".join(name for name in output_names if step.values[name])
        for step in replay_discrete_run(program, input_trace)
    )


@pytest.mark.parametrize(
    ("body", "inputs", "expected"),
    [
        ("do sustain X watching A timeout emit Y end", "A;;A;", "X;X;Y;"),
        ("do emit X upto 2 A; emit Y", ";A;;A", "X;;;Y"),
        ("present case A do emit X case B else emit Y end present", "A B", "X"),
        ("present case A do emit X case B else emit Y end present", "", "Y"),
        ("await case immediate A do emit X case B do emit Y end await", "B;A B", ";X"),
        ("trap T, U in exit T || exit U handle T do emit X handle T and U do emit Y end trap", "", "X Y"),
        ("trap T, U in exit U handle T do emit X handle not T do emit Y end", "", "Y"),
        ("weak abort pause; emit X when A do emit Y end weak abort", ";A", ";X Y"),
        ("weak abort halt when case A do emit X case B do emit Y end abort", ";A B", ";X"),
        ("positive repeat 0 times emit X; pause end repeat; emit Y", ";", "X;Y"),
        ("await (1 + 1) * 2 - 1 (A or B); emit X", ";A;B;A", ";;;X"),
        ("repeat 0 times emit X; pause end; emit Y", "", "Y"),
        ("%{ emit X;\n }% emit Y; % emit X", "", "Y"),
        ("every [pre(A) and not A] do emit X end", "A;A;;", ";;X;"),
    ],
)
def test_statement_semantics(load_program, body, inputs, expected):
    assert simulate_outputs(load_program(make_module(body)), inputs) == expected


def test_legacy_module_syntax_and_signal_renaming(load_program):
    text = """module Echo: input I; output O; every immediate I do emit O end.
        module Top: input A; output X, O;
        copymodule Echo [signal A / I, X / O] || run Always / Echo [signal tick / I]."""
    assert simulate_outputs(load_program(text), "A;") == "X O;O"
    assert simulate_outputs(load_program(text, main="Echo"), "I;") == "O;"


def test_an_inputoutput_is_an_output_while_the_program_runs(load_program):
    program = load_program(make_module("pause; emit S; pause", "inputoutput S;"))
    assert simulate_outputs(program, "S;;;S") == "S;S;;"
    assert [signal.role for signal in program.signals.values()] == ["input", "output"]


def test_duplicate_local_signal_names_are_qualified(load_program):
    text = make_module("signal S, T in run N || run N end") + "module N: signal S in emit S end end"
    assert list(load_program(text).signals) == ["A", "B", "X", "Y", "M.S", "T", "N_1.S", "N_2.S"]


def test_unused_module_is_reported_in_notes(load_program):
    program = load_program("module Spare: nothing end module\n" + make_module("emit X; emit Y"))
    assert (program.name, program.notes) == ("M", ("M is taken as the main module; nothing runs Spare",))


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        (make_module("emit x"), 3, "no signal named 'x' here; did you mean 'X'"),
        (make_module("trap Done in exit Dome end"), 3, "did you mean 'Done'"),
        (make_module("emit X\nemit Y"), 4, "unexpected 'emit'.*';'"),
        (make_module("await A && B"), 3, "write `and`"),
        (make_module("present A then emit X"), 4, "`end`"),
        (make_module("loop\npause\nend present"), 5, "unexpected 'present'"),
        (make_module("// note\nemit X"), 3, "comment starts with %"),
        (make_module("emit tick"), 3, "cannot be emitted"),
        (make_module("nothing", "input A; output A;"), 2, "'A' is listed twice"),
        (make_module("nothing", "input A; output X; relation A # X;"), 2, "between inputs"),
        (make_module("run N") + "module N: input C; nothing end", 3, "N needs the signal 'C'"),
        (make_module("run N [signal A / D]") + "module N: input C; nothing end", 3, "no signal of N named 'D'"),
        (make_module("run m"), 3, "did you mean 'M'"),
        (make_module("pause; run M"), 3, "M runs itself"),
        (make_module("nothing") * 2, 5, "already a module 'M'"),
        (make_module("%{ emit X"), 3, "never closed"),
        ("", 1, "ends too early"),
        (
            make_module("await A;\n[present X else emit Y end ||\npresent Y then emit X end]"),
            4,
            "instant 1.*X, Y wait",
        ),
        (
            make_module("await A; await [B and not A];\npresent X then emit X end"),
            4,
            r"2 \(inputs: none; A; B\), X waits",
        ),
        (
            make_module("await 3 A;\nloop present B else pause end end"),
            4,
            r"instantaneous loop.*none; A x 2; A B\)",
        ),
        (make_module("repeat 2 times emit X end"), 3, "instantaneous loop"),
        (make_module("await " + "9" * 30 + " A"), 3, "more than 18 digits"),
        (make_module("[pause; " * 5000 + "halt" + "]" * 5000), 1, "nested more than"),
        (
            "".join(f"module M{i}: run M{i + 1}; run M{i + 1} end module\n" for i in range(60))
            + "module M60: nothing.",
            1,
            "limit of 500,000 statements",
        ),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_invalid_program_reports_message_and_line(load_program, text, line, message):
    with pytest.raises(InputError, match=message) as exception_info:
        load_program(text)
    assert exception_info.value.place.line == line


def test_a_relation_can_make_a_program_constructive(load_program):
    body = "present [A and X] then emit Y end || present [B and Y] then emit X end"
    assert simulate_outputs(load_program(make_module(body, "input A, B; output X, Y; relation A # B;")), "A") == ""
    with pytest.raises(InputError, match="inputs: A B"):
        load_program(make_module(body))


def test_observer_keeps_running_after_the_program_terminates(load_program):
    observer = "module O: input X; output Late, Twice; await X; [await X; emit Twice || await 2 tick; emit Late] end"
    results = enumerative.check_specifications(load_program(make_module("await A; emit X"), observer), Budget())
    assert {result.name: len(result.trace or ()) for result in results} == {"never_Late": 4, "never_Twice": 0}


@pytest.mark.parametrize(
    ("observer", "message"),
    [
        ("input x; output BUG; await x", "reads 'x', which is no input or output of M; did you mean 'X'"),
        ("input X; await X", "has no output"),
        ("output A; sustain A", "emits 'A', which would change what M does"),
        ("output Y; sustain Y", "emits 'Y', which would change what M does"),
        ("input X; sustain X", "emits 'X', which would change what M does"),
    ],
)
def test_invalid_observer_is_rejected(load_program, observer, message):
    with pytest.raises(InputError, match=f"observer.strl:1: the observer {message}"):
        load_program(make_module("await [A or Y]; emit X"), f"module O: {observer} end")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_windows_encodings_and_line_endings_are_accepted(tmp_path, encoding):
    text = make_module("% Gérard's example\nawait A;\temit X")
    (tmp_path / "p.strl").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert simulate_outputs(read_esterel(tmp_path / "p.strl"), ";A") == ";X"


@pytest.mark.parametrize("family", [generate_arbiter, generate_sequencer, generate_workshop])
def test_circuit_size_is_linear_in_source_size(write_file, family):
    program = read_esterel(write_file(text := family(60)))
    terms = [*program.updates.values(), *(signal.term for signal in program.signals.values())]
    assert len(list(iter_postorder(terms))) < 3 * len(text.split())


def test_mutated_programs_are_accepted_or_raise_input_error(load_program):
    tokens = re.findall(r"\w+|\|\||\S", generate_workshop(2))
    generator, rejected_count = random.Random(1), 0
    for _ in range(400):
        mutated_tokens = tokens.copy()
        index = generator.randrange(len(tokens))
        mutated_tokens[index : index + generator.randrange(3)] = generator.sample(tokens, generator.randrange(3))
        try:
            load_program(" ".join(mutated_tokens))
        except InputError as error:
            rejected_count += error.place.line == 1
    assert 200 < rejected_count < 400
