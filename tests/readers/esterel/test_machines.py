"""Minimal Mealy machines and generated test suites, checked through their output files and JSON."""

import json
import random
import re
from itertools import combinations, product

import pytest

import cpsverify
from cpsverify.engines.finite.mealy import MealyMachine
from cpsverify.engines.finite.simulation import simulate_system
from cpsverify.engines.finite.testgen import generate_suite
from cpsverify.model.errors import InputError
from cpsverify.readers.esterel import read_esterel
from cpsverify.readers.simulation_inputs import read_inputs
from cpsverify.report.generated_tests import write_suite
from cpsverify.report.mealy import serialize_machine
from cpsverify.report.simulation import serialize_simulation
from cpsverify.util.budget import Budget
from tests.paths import MODELS
from tests.readers.esterel.interpreter import compute_reaction, to_kernel
from tests.readers.esterel.random_programs import EVENTS, OUTPUTS, format_modules, generate_random_statement

DIAL_PROGRAM = """type colour = enum { red, green };
node dial(turn: bool; by: subrange [1, 3] of int) returns (light: colour; top: bool);
var at: int;
let
  at = 0 -> if turn then (pre at + by) mod 8 else pre at;
  light = if at mod 4 < 2 then red else green;
  top = at mod 4 = 3;
tel"""


def find_transition_index(machine, state, event):
    """Return the index of the unique transition from `state` that matches `event`."""

    def matches_event(cube):
        return all(
            event[name] == expected if isinstance(expected, bool) else str(event[name]) in expected
            for name, expected in cube.items()
        )

    (transition_index,) = [
        n
        for n, transition in enumerate(machine["transitions"])
        if transition["from"] == state and any(map(matches_event, transition["inputs"]))
    ]
    return transition_index


def generate_random_machines(write_file, seeds):
    for seed in seeds:
        statement = generate_random_statement(seed, 12)
        program = read_esterel(write_file(format_modules(statement)))
        if not program.error_conditions:
            yield statement, program, serialize_machine(MealyMachine(program, Budget()))


def test_machines_match_the_interpreter_and_are_minimal(write_file):
    sizes = set()
    for statement, _, machine in generate_random_machines(write_file, range(80)):
        table = [
            [machine["transitions"][find_transition_index(machine, source, event)] for event in EVENTS]
            for source in range(machine["states"])
        ]
        generator, state, machine_state = random.Random(0), (to_kernel(statement), frozenset()), 0
        for event_index in generator.choices(range(len(EVENTS)), k=12):
            outputs, terminated, state = compute_reaction(state, EVENTS[event_index], OUTPUTS)
            assert table[machine_state][event_index]["outputs"] == outputs
            machine_state = table[machine_state][event_index]["to"]
            if terminated:
                break
        equivalent_pairs, previous_pairs = set(map(frozenset, combinations(range(len(table)), 2))), None
        while equivalent_pairs != previous_pairs:
            previous_pairs = equivalent_pairs
            equivalent_pairs = {
                pair
                for pair in previous_pairs
                if all(
                    left["outputs"] == right["outputs"]
                    and (left["to"] == right["to"] or {left["to"], right["to"]} in previous_pairs)
                    for left, right in zip(*[table[state] for state in pair], strict=True)
                )
            }
        assert not equivalent_pairs
        sizes.add(len(table))
    assert len(sizes) > 6


def simulate_file(system, path):
    """Return the inputs in `path`, and the outputs that `simulate` reports for them."""
    input_trace = [line.values for line in read_inputs(path, system).lines]
    return input_trace, [
        step["outputs"] for step in serialize_simulation(system, simulate_system(system, input_trace))["steps"]
    ]


def measure_coverage(system, machine, output_directory, report):
    covered = {"states": {0}, "transitions": set(), "signals": set()}
    for test in report["tests"]:
        input_trace, outputs = simulate_file(system, output_directory / test["inputs"])
        assert len(outputs) == len(input_trace) == test["instants"]
        state = 0
        for step, step_outputs in zip(input_trace, outputs, strict=True):
            transition_index = find_transition_index(
                machine, state, {variable.value: value for variable, value in step.items()}
            )
            state = machine["transitions"][transition_index]["to"]
            covered["states"].add(state)
            covered["transitions"].add(transition_index)
            covered["signals"].update(name for name, value in step_outputs.items() if value is True)
    return covered[report["cover"]]


@pytest.mark.parametrize("cover", ["states", "transitions", "signals"])
def test_generated_suites_achieve_their_reported_coverage(write_file, tmp_path, cover):
    systems = [cpsverify.load(path) for path in (MODELS / "lift_door.strl", write_file(DIAL_PROGRAM, "dial.lus"))]
    cases = [(system, serialize_machine(MealyMachine(system, Budget()))) for system in systems]
    for system, machine in cases + [case[1:] for case in generate_random_machines(write_file, range(100, 130))]:
        report = write_suite(system, generate_suite(system, cover, Budget()), cover, tmp_path / "tests")
        transitions = machine["transitions"]
        emitted = {name for step in transitions for name, value in step["outputs"].items() if value is True}
        expected = {
            "states": range(machine["states"]),
            "transitions": range(len(transitions)),
            "signals": emitted,
        }
        missed = set(expected[cover]) - measure_coverage(system, machine, tmp_path / "tests", report)
        assert report["covered"] == len(expected[cover]) - len(missed)
        assert emitted.isdisjoint(report["never_emitted"])
        if missed:
            (terminal_loop,) = (transitions[transition_index] for transition_index in missed)
            assert (terminal_loop["to"], terminal_loop["when"]) == (terminal_loop["from"], "true")
            assert report["unreachable"] == list(missed)


def generate_mutants(text):
    """Yield variants of `text`, each with one signal, count or delay kind changed."""
    head, body = text.split("signal Depart in")
    signals = ["Second", "Closed", "Obstacle", "Arrived", "Open", "Close", "Motor"]
    replacements = {"3": ["2", "4"], "weak ": [""], "not ": [""], " and ": [" or "], "sustain": ["emit"]}
    replacements |= {"when ": ["when immediate "], **dict.fromkeys(signals, signals)}
    for match in re.finditer("|".join(replacements), body):
        for replacement in replacements[match[0]]:
            yield f"{head}signal Depart in{body[: match.start()]}{replacement}{body[match.end() :]}"


def test_transition_coverage_kills_mutants(load_program, tmp_path):
    text = (MODELS / "lift_door.strl").read_text()
    program = load_program(text)
    machine = serialize_machine(MealyMachine(program, Budget()))
    report = write_suite(program, generate_suite(program, "transitions", Budget()), "transitions", tmp_path / "t")
    files = [tmp_path / "t" / test["inputs"] for test in report["tests"]]
    expected = [simulate_file(program, file) for file in files]
    killed = []
    for mutant_text in random.Random(0).sample(list(generate_mutants(text)), 70):
        try:
            mutant = load_program(mutant_text)
        except InputError:
            continue
        if compute_canonical_table(serialize_machine(MealyMachine(mutant, Budget()))) != compute_canonical_table(
            machine
        ):
            killed.append([simulate_file(mutant, file) for file in files] != expected)
    assert len(killed) > 40
    assert sum(killed) >= 0.95 * len(killed)


def compute_canonical_table(machine):
    """Return a table that is equal for two minimal machines if and only if they are equivalent."""
    events = [dict(zip(machine["inputs"], bits, strict=True)) for bits in product([False, True], repeat=4)]
    order, table = [0], []
    for state in order:
        for event in events:
            if not (event["Closed"] and event["Arrived"]):
                step = machine["transitions"][find_transition_index(machine, state, event)]
                if step["to"] not in order:
                    order.append(step["to"])
                table.append((step["outputs"], order.index(step["to"])))
    return table


def test_automaton_command(cli, tmp_path):
    process = cli("automaton", MODELS / "abro.strl", "--json", "-o", tmp_path / "abro.dot")
    machine = json.loads(process.stdout)
    assert (machine["states"], len(machine["transitions"])) == (5, 13)
    dot_text = (tmp_path / "abro.dot").read_text()
    assert dot_text.startswith('digraph "ABRO" {')
    assert '[label="A and B and not R / O"]' in dot_text


def test_lustre_counter_is_minimized_to_observable_states(write_file):
    machine = serialize_machine(MealyMachine(cpsverify.load(write_file(DIAL_PROGRAM, "dial.lus")), Budget()))
    assert machine["states"] == 1 + 4
    assert {step["outputs"]["light"] for step in machine["transitions"]} == {"red", "green"}


@pytest.mark.parametrize("model", ["door.strl", "dial.lus"])
def test_expected_files_equal_simulate_output(cli, write_file, tmp_path, model):
    path = write_file(
        DIAL_PROGRAM if model == "dial.lus" else "module M: input A; output O; await 2 A; emit O end", model
    )
    output_directory = tmp_path / "tests"
    report = json.loads(cli("testgen", path, "--cover", "states", "-o", output_directory, "--json").stdout)
    assert report == json.loads((output_directory / "coverage.json").read_text())
    test = report["tests"][0]
    assert (
        cli("simulate", path, "--inputs", output_directory / test["inputs"], "--json").stdout
        == (output_directory / test["expected"]).read_text()
    )


def test_regeneration_replaces_only_generated_files(load_program, tmp_path):
    output_directory = tmp_path / "tests"
    for body in ("present A then emit X else emit Y end", "emit X"):
        program = load_program(f"module M: input A; output X, Y; {body} end")
        write_suite(program, generate_suite(program, "signals", Budget()), "signals", output_directory)
        (output_directory / "test009.in").write_text("A\n")
    assert sorted(file.name for file in output_directory.iterdir()) == [
        "coverage.json",
        "test001.expected.json",
        "test001.in",
        "test009.in",
    ]


@pytest.mark.parametrize(
    ("text", "status", "message"),
    [
        ("node n(x: int) returns (y: bool); let y = x > 0; tel", 2, "the input x has more than 4096 values"),
        (
            "node n(x: bool) returns (y: bool); let y = pre x; tel",
            2,
            "uses a variable before that has a value",
        ),
        ("node n(x: bool) returns (y: int); let y = 0 -> pre y + 1; tel", 3, "unknown: out of time"),
    ],
)
def test_programs_without_a_finite_machine_are_rejected(cli, write_file, text, status, message):
    process = cli("automaton", write_file(text, "n.lus"), "--timeout", 0.5 if status == 3 else 60)
    assert process.returncode == status
    assert message in process.stdout + process.stderr


def test_single_test_covers_all_states_of_a_resettable_sequence(load_program):
    steps = "; ".join(["await A; emit O", "await B"] * 20)
    suite = generate_suite(
        load_program(f"module M: input A, B, R; output O; loop {steps} each R end module"), "states", Budget()
    )
    (test_case,) = suite.tests
    assert suite.unreachable == [] and 40 <= suite.covered_count <= len(test_case.inputs) <= 55
