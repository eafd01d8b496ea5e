"""Esterel: whole commands against their time targets, and each engine against BDD reachability."""

import json
import resource
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from benchmarks.esterel_programs import generate_arbiter, generate_sequencer, generate_workshop
from benchmarks.timing import CORPUS, CPSVERIFY, measure_best_run, print_table
from cpsverify.engines.finite.bdd import abstraction, bdd_engine
from cpsverify.engines.finite.explicit import enumerative, explicit_engine
from cpsverify.model.esterel import make_never_specification
from cpsverify.model.terms import and_
from cpsverify.readers.esterel import read_esterel
from cpsverify.util.budget import Budget, BudgetExceededError

CORPUS_PROGRAMS = CORPUS / "esterel" / "cec"
GENERATED_PROGRAMS = {
    "arbiter100": generate_arbiter(100),
    "arbiter300": generate_arbiter(300),
    "sequencer243": generate_sequencer(243),
    "sequencer2430": generate_sequencer(2430),
    "workshop8": generate_workshop(8),
    "workshop20": generate_workshop(20),
    "workshop30": generate_workshop(30),
}
# The program, the command, and the seconds that it should stay under.
COMMANDS = [
    ("tcint", "states", 1),
    ("arbiter100", "prove", 10),
    ("arbiter300", "prove", None),
    ("sequencer243", "states", 1),
    ("sequencer243", "prove --never Done", 1),
    ("sequencer2430", "states", None),
    ("workshop8", "states", 60),
    ("workshop20", "states", None),
    ("workshop30", "prove", None),
    ("tcint", "automaton", None),
    ("multi10", "automaton", None),
    ("tcint", "testgen --cover transitions -o tests", None),
    ("workshop20", "testgen --cover signals -o tests", None),
]
# The program, and the signals that should never be present together.
QUERIES = [
    ("arbiter100", "BUG"),
    ("sequencer243", "Done"),
    ("sequencer243", "BUG"),
    ("workshop8", "BUG"),
    ("workshop20", "BUG"),
    ("workshop30", "BUG"),
    ("tcint", "RREQ WREQ"),
    ("tcint", "RomOE LcaOE"),
    ("atds-100-noint", "ld1 ld2"),
]
ENGINES = {
    "bdd": bdd_engine.check_specifications,
    "abstraction": abstraction.check_specifications,
    "ternary": abstraction.check_ternary,
    "enumerative": enumerative.check_specifications,
    "explicit": explicit_engine.check_specifications,
}
ENGINE_TIMEOUT_SECONDS = 5


def measure_commands(paths, directory):
    for name, command, target in COMMANDS:
        if name in paths:
            subcommand, *options = command.split()
            measurement = measure_best_run([*CPSVERIFY, subcommand, paths[name], *options, "--json"], cwd=directory)
            output = json.loads(measurement.output or "{}")
            counts = [f"{output[key]} {key}" for key in ("states", "covered") if key in output]
            yield name, f"`{command}`", output.get("verdict", "".join(counts)), measurement.cpu, target or ""


def measure_engine(check, system):
    """Return (CPU seconds, verdict), with None for the verdict at a timeout or memory limit."""
    start, verdict = time.process_time(), None
    with suppress(BudgetExceededError, MemoryError):
        (verdict,) = (result.verdict for result in check(system, Budget(ENGINE_TIMEOUT_SECONDS)))
    return time.process_time() - start, verdict


def measure_engines(paths):
    for name, signals in QUERIES:
        if name in paths:
            program = read_esterel(paths[name])
            bad_condition = and_(*(program.signals[signal].term for signal in signals.split()))
            system = replace(program, specifications=(make_never_specification("it", bad_condition),))
            measurements = {engine: measure_engine(check, system) for engine, check in ENGINES.items()}
            (common_verdict,) = {verdict for _, verdict in measurements.values() if verdict}
            cells = [seconds if verdict else f"> {seconds:.1f}" for seconds, verdict in measurements.values()]
            yield name, signals.replace(" ", " and "), common_verdict, *cells, compute_speedup(measurements)


def compute_speedup(measurements):
    baseline_seconds, baseline_verdict = measurements["bdd"]
    abstraction_seconds = [
        seconds for seconds, verdict in (measurements["abstraction"], measurements["ternary"]) if verdict
    ]
    if not abstraction_seconds:
        return "none"
    return (
        baseline_seconds / min(abstraction_seconds)
        if baseline_verdict
        else f"> {baseline_seconds / min(abstraction_seconds):.0f}"
    )


def main():
    with tempfile.TemporaryDirectory() as directory:
        paths = {path.stem.removeprefix("test-"): path for path in CORPUS_PROGRAMS.glob("*.strl")}
        for name, text in GENERATED_PROGRAMS.items():
            paths[name] = Path(directory, f"{name}.strl")
            paths[name].write_text(text)
        print_table(["Program", "Command", "Answer", "CPU seconds", "Target"], measure_commands(paths, Path(directory)))
        peak_mb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024
        print(f"\nThe largest of these processes took {peak_mb} MB.")
        print_table(["Program", "Never", "Verdict", *ENGINES, "Gain by abstraction"], measure_engines(paths))


if __name__ == "__main__":
    main()
