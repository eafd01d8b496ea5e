"""Esterel with data: semantics, errors, verification, the control abstraction and the closed loop."""

import json
import random
import re

import pytest
from click.testing import CliRunner

import cpsverify
from cpsverify.cli.commands import automaton, simulate, testgen
from cpsverify.engines.finite.simulation import simulate_system
from cpsverify.model.errors import InputError
from cpsverify.readers.esterel import read_esterel
from cpsverify.readers.simulation_inputs import read_inputs
from cpsverify.report.simulation import format_simulation
from tests.readers.esterel.data_interpreter import generate_program
from tests.readers.esterel.random_programs import format_modules, generate_random_statement
from tests.readers.esterel.test_reader import make_module
from tests.readers.esterel.test_semantics import compare_with_interpreter

DECLARATIONS = (
    "type Key; constant Host : integer, Two = 2 : integer; function f(integer) : integer; procedure p(integer)(); "
    "input A, V : integer; output BUG, O : integer, F : float, S : string, C : combine integer with *;"
)


def test_random_programs_match_the_data_interpreter(write_file):
    generator = random.Random(0)
    for seed in range(60):
        text, compute_outputs = generate_program(seed, 4 + seed % 14)
        program = read_esterel(write_file(text))
        inputs = [
            {"A": generator.random() < 0.6, **({"V": generator.randint(-2, 4)} if generator.random() < 0.5 else {})}
            for _ in range(15)
        ]
        status, value_status, value = (program.signals[name].term for name in ("A", "V", "?V"))
        valuations = [{status: step["A"], value_status: "V" in step, value: step.get("V", 99)} for step in inputs]
        instants = simulate_system(program, valuations).instants
        actual = [(instant.values["O"], instant.values["?O"], instant.values["total"]) for instant in instants]
        assert actual == list(compute_outputs(inputs)), text


def test_variable_counts_match_the_constructive_interpreter(write_file):
    programs = [(statement := generate_random_statement(seed, 8), format_modules(statement)) for seed in range(40)]
    compared_count = 0
    for statement, text in programs:
        text, replacement_count = re.subn(r"(?<=[a-z] )(\d) (?=\[)", r"zero + \1 ", text)
        if replacement_count:
            text = re.sub(r"(output .*;)", r"\1 var zero := 0 : integer in", text).replace(
                "end module", "end end module"
            )
            compare_with_interpreter(statement, read_esterel(write_file(text)), max_states=8)
            compared_count += 1
    assert compared_count >= 5


@pytest.fixture
def simulate_text(load_program, write_file):
    def simulate_text(text, inputs, filename="inputs.in"):
        _, lines, program = read_inputs(write_file(inputs.replace("|", "\n") + "\n", filename), load_program(text))
        return list(format_simulation(program, simulate_system(program, [line.values for line in lines])))

    return simulate_text


@pytest.mark.parametrize(
    ("body", "inputs", "expected"),
    [
        ("emit O(-7 / Two * 10 + -7 mod 2); emit F(1.5f / 2 + 1e1)", "", "O(-31) F(43/4)"),
        ('emit S("a ""b""")', "", 'S(a "b")'),
        ("emit O(?C) || emit C(3) || emit C(?V)", "V(5)", "O(15) C(15)"),
        ("emit O(1); pause; emit C(?O + 1); pause; emit O(?C + 1)", "||", "O(1)|C(2)|O(3)"),
        ("if ?V < 0 then emit O(0) elsif ?V <> 1 then emit O(1) else emit O(2) end if", "V = 1", "O(2)"),
        ("await Two (A or V); emit BUG", "|A|V(0)", "||BUG"),
        ("await ?V A; emit BUG", "V(2)|A V(9)|A", "||BUG"),
        ("suspend var x := 0 : integer in loop x := x + 1; emit O(x); pause end end when A", "|A|", "O(1)||O(2)"),
        ("run N [constant -3 / K; function * / g; signal O / R]", "", "O(-6)"),
    ],
)
def test_data_semantics(simulate_text, body, inputs, expected):
    callee = "module N: constant K, Two : integer; function g(integer, integer) : integer; output R : integer;"
    text = make_module(f"[{body}]; halt", DECLARATIONS) + f"{callee} emit R(g(K, Two)) end module"
    assert "|".join(line.partition("->")[2].strip() for line in simulate_text(text, inputs)) == expected


def test_sensors_in_signal_lists_and_csv(simulate_text):
    text = make_module("sustain O(?T * 2.0)", "sensor T : double; input V : integer; output O : double;")
    expected = ["0: T(3/2) -> O(3)", "1: T(3/2) V(-4) -> O(3)"]
    assert simulate_text(text, "T(1.5f)|V(-4)") == expected
    assert simulate_text(text, "T,V,?V|1.5,0,|1.5,1,-4", "inputs.csv") == expected
    for inputs, message in {"V(1)": "sensor 'T' has no value", "T=1 V": "needs a value", "V(.5)": "integer"}.items():
        with pytest.raises(InputError, match=message):
            simulate_text(text, inputs)


def test_values_and_strings_in_test_vectors(simulate_text):
    body = 'loop present Name then if ?Name <> "x" then emit Echo(?Name) end end each tick'
    text = make_module(body, "input A, Name : string; output Echo : string;")
    expected = ["0: A ->", "1: Name(x) ->", "2: Name(y) -> Echo(y)"]
    assert simulate_text(text, "1 0|0 1=x|0 1=y", "inputs.tv") == expected
    assert simulate_text(text, 'A|Name("x")|Name=y') == expected
    for inputs, message in {"1": "a field for each input", "0 1": "has no value", "1=3 0": "is pure"}.items():
        with pytest.raises(InputError, match=message):
            simulate_text(text, inputs, "inputs.tv")


def test_simulation_reports_unspecified_values(simulate_text):
    lines = simulate_text(make_module("emit C(1); pause; emit O(f(1)); halt", DECLARATIONS), "|")
    assert lines[2].startswith("from instant 1 on, the outputs may depend on the host function f")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("emit O", r"write O\(VALUE\)"),
        ("emit BUG(1)", "is pure and takes no value"),
        ("emit O(?A)", "is pure and has no value"),
        ("emit O(1.5)", "expected a value of type integer, found double"),
        ("if V then nothing end", "a signal is no data expression"),
        ("emit O(f(1, 2))", "declared with 1 arguments, not 2"),
        ("call p(Two)()", "cannot be passed by reference"),
        ('#include "tools.strl"', "preprocessor directive"),
        ("Two := 3", "no variable named 'Two'"),
        ("await ?V > 1", "a delay needs a signal"),
        ("var x : Kee in nothing end", "did you mean 'Key'"),
        ("var x : integer in x := 1 || emit O(x) end", "written in one parallel branch"),
        ("await A; emit O(?O + 1)", r"instant 1 .*\?O waits for itself"),
        ("emit O(?O + 1); emit O(1)", r"\?O waits for itself"),
        ("loop if ?V > 0 then pause end end", "instantaneous loop"),
        ("exec Move()() return A", r"`exec`\) is not supported"),
    ],
)
def test_invalid_data_is_reported_with_its_line(load_program, body, message):
    with pytest.raises(InputError, match=message) as error:
        load_program(make_module(body, DECLARATIONS))
    assert error.value.place.line == 3


@pytest.mark.parametrize(
    ("body", "verdict", "dependency"),
    [
        (
            "var n := 0 : integer in every A do if n < 5 then n := n + 1 end; if n > 5 then emit BUG end end end",
            "safe",
            "",
        ),
        ("every V do emit O(f(1)); if ?V = 7 then emit BUG end end", "unsafe", ""),
        ("every V do if f(?V) <> f(?V + 0) or Host <> Host then emit BUG end end", "safe", ""),
        ("emit O(f(1)); pause; if ?O = 3 then emit BUG end", "unsafe", "host function f"),
        ("var x := 0 : integer in call p(x)(); if x = 1 then emit BUG end end", "unsafe", "host procedure p"),
        ("var x : integer in if x = 1 then emit BUG end end", "unsafe", "uninitialized variable x"),
        ("emit O(1); emit O(2); if ?O = 1 then emit BUG end", "unsafe", "emitted twice"),
        ("await V; if 1 / ?V = 9 then emit BUG end", "unsafe", "division by zero"),
    ],
)
def test_verdicts_name_their_unspecified_values(write_file, body, verdict, dependency):
    result = cpsverify.prove(cpsverify.load(write_file(make_module(body, DECLARATIONS))))["never_BUG"]
    assert result.verdict == verdict
    assert dependency in result.note
    assert ("depends on" in result.note) == bool(dependency)


def test_properties_of_the_control_use_the_finite_engines(write_file):
    body = "loop await 30 A; emit BUG end || every V do if ?V > 0 then emit O(f(?V)) end end"
    model = cpsverify.load(write_file(make_module(body, DECLARATIONS)))
    result = cpsverify.prove(model)["never_BUG"]
    assert (result.verdict, result.engine, len(result.trace)) == ("unsafe", "enumerative", 31)
    assert "?O" in result.trace[-1].values
    assert cpsverify.prove(model, ctl=["AG EF BUG"]).verdict == "safe"
    assert cpsverify.prove(model, ltl=["G F BUG"]).verdict == "unsafe"
    assert cpsverify.prove(model, never=["O"])["never_O"].trace[-1].values["?V"] > 0


def test_generated_tests_treat_data_tests_as_inputs(write_file, tmp_path):
    def run_command(module, *arguments):
        return json.loads(
            CliRunner().invoke(module.command, [path, "--json", *arguments], catch_exceptions=False).stdout
        )

    path = str(
        write_file(
            make_module("every V do if ?V > 3 then emit O(?V) end end", "input V : integer; output O : integer;")
        )
    )
    machine = run_command(automaton)
    assert (machine["states"], machine["inputs"], machine["outputs"]) == (2, ["V", "if@3"], ["O"])
    report = run_command(testgen, "--cover", "transitions", "-o", str(tmp_path / "tests"))
    assert report["covered"] == report["total"] == 3
    for test in report["tests"]:
        expected = json.loads((tmp_path / "tests" / test["expected"]).read_text())
        assert run_command(simulate, "--inputs", str(tmp_path / "tests" / test["inputs"])) == expected


def test_run_finds_a_module_in_another_file(write_file, load_program):
    text = make_module("run Blink", "output X;")
    write_file("module Blink: output X; run Inner end module\nmodule Inner: output X; emit X end module", "tools.strl")
    program = load_program(text)
    assert program.notes == ("the module Blink is read from tools.strl",)
    write_file("module Blink: output X; nothing end module", "other.strl")
    with pytest.raises(InputError, match=r"both other\.strl and tools\.strl"):
        load_program(text)
    write_file("module Blink: output X; nothing end module", "blink.strl")
    assert load_program(text).digest != program.digest


HEATER_MODEL = """
name: heater
horizon: 8
automata:
  room:
    variables: [heat]
    start: warming
    initially: heat == 0
    modes:
      warming: {flow: heat' == 1}
      cooling: {flow: heat' == -1}
    jumps:
      - {from: warming, to: cooling, receive: stop}
controllers:
  thermostat:
    file: program.strl
    period: 1
    inputs: {Heat: BINDING}
    sends: {stop: Stop}
properties:
  bounded: {never: room.heat > 3}
  reported: {never: thermostat.Stop_value > 6}
"""


@pytest.mark.parametrize(
    ("direction", "binding", "verdict"),
    [
        ("sensor", "room.heat", "safe"),
        ("input", "{value: room.heat, error: 0.5}", "unsafe"),
        ("input", "{value: room.heat, present: room.heat >= 4}", "unsafe"),
    ],
)
def test_closed_loop_reads_real_values(write_file, direction, binding, verdict):
    delay = "tick" if direction == "sensor" else "Heat"
    body = f"trap T in every {delay} do if ?Heat >= 3.0f then emit Stop(2.0f * ?Heat); exit T end end end"
    write_file(make_module(body, f"{direction} Heat : float; output Stop : float;"))
    result = cpsverify.bmc(cpsverify.load(write_file(HEATER_MODEL.replace("BINDING", binding), "heater.yaml")))
    assert [result[name].verdict for name in ("bounded", "reported")] == [verdict, verdict]


def test_closed_loop_refuses_host_functions(write_file):
    declarations = "sensor Heat : float; output Stop : float; function gain(float) : float;"
    write_file(make_module("sustain Stop(gain(?Heat))", declarations))
    with pytest.raises(InputError, match="Stop_value depends on the host function gain"):
        cpsverify.load(write_file(HEATER_MODEL.replace("BINDING", "room.heat"), "heater.yaml"))
