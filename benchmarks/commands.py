"""Every command and API call, on a typical input and on one ten times as large."""

import json
import re
import sys
import tempfile
from pathlib import Path

import click

import cpsverify
from benchmarks.esterel_programs import generate_sequencer
from benchmarks.timing import CPSVERIFY, MODELS, ROOT, measure_best_run, measure_call, print_table
from cpsverify.client import Guard
from cpsverify.daemon.process import DaemonProcess
from cpsverify.sim.stream import requests

TRAINS, SCENARIO = MODELS / "trains.yaml", ROOT / "scenarios" / "trains.yaml"
SEED = 11
SCALES = (1, 10)


class Workload:
    """Writes the files for one scale."""

    def __init__(self, directory, scale):
        self.directory, self.scale = directory, scale
        (self.train_params,) = requests(SCENARIO, 1, seed=SEED, constants={"n": 20 * scale})
        self.params_path = self.write_file("line.json", json.dumps(self.train_params))
        self.program_path = self.write_file("sequencer.strl", generate_sequencer(50 * scale))
        self.ticks_path = self.write_file("ticks.csv", "tick,reset\n" + "true,false\n" * 2000 * scale)
        self.cycles = list(requests(SCENARIO, 200 * scale, seed=SEED))
        self.tank_path = ["on", "going_off", "off", "going_on"] * 5 * scale

    def write_file(self, name, text):
        (path := self.directory / name).write_text(text)
        return path

    def record_decision_log(self):
        path = self.directory / "decisions.jsonl"
        with (
            DaemonProcess(TRAINS, options=["--log", path]) as daemon,
            Guard(daemon.url, "line", period=10, lease=15, reaction=0, fallback=lambda _: None) as guard,
        ):
            for params in self.cycles:
                guard.discard_estimate()  # The requests are not sent at their times.
                guard.check(params)
        return path

    def generate_commands(self):
        scale, train_arguments = self.scale, [TRAINS, "--params", self.params_path]
        unsafe_arguments = [
            MODELS / "fischer.yaml",
            "--set",
            "write=4",
            "--set",
            f"n={3 * scale}",
            "--property",
            "mutex[1,2]",
        ]
        yield "check", "20 trains", ["check", *train_arguments]
        yield "bmc", "20 trains", ["bmc", *train_arguments]
        yield "prove", "20 trains", ["prove", *train_arguments]
        yield "range", "20 trains", ["range", *train_arguments, "train[2].x"]
        yield "bmc --report", "20 trains", ["bmc", *train_arguments, "--report", "report.html"]
        yield "convert", "20 trains", ["convert", *train_arguments, "line.xml", "--force"]
        yield "bmc --plot", "Fischer, 3 processes", ["bmc", *unsafe_arguments, "--plot", "trace.png"]
        yield "path", "20 modes", ["path", MODELS / "tank.yaml", "--path", f"tank={','.join(self.tank_path)}"]
        axes = ["--over", f"delay=0:10:{100 * scale}", "--over", "fill=0.1:5:100"]
        yield "sweep", "10,000 points", ["sweep", MODELS / "tank.yaml", *axes]
        yield "replay", "200 records", ["replay", self.record_decision_log]
        yield "run --fast", "10 trains", ["run", SCENARIO, "--fast", "--quiet", "--set", f"n={10 * scale}"]
        yield "bench", "100 cycles", ["bench", SCENARIO, "--cycles", 100 * scale]
        yield "simulate", "2,000 instants", ["simulate", MODELS / "counter.lus", "--inputs", self.ticks_path]
        yield "states", "50 steps in sequence", ["states", self.program_path]
        yield "automaton", "50 steps in sequence", ["automaton", self.program_path]
        yield "testgen", "50 steps in sequence", ["testgen", self.program_path, "--cover", "states", "-o", "tests"]
        yield (
            "ltl",
            "3 nested untils",
            ["ltl", " U ".join(f"(p{i}" for i in range(3 * scale + 1)) + ")" * (3 * scale + 1)],
        )

    def generate_calls(self):
        trains, tank = cpsverify.load(TRAINS), cpsverify.load(MODELS / "tank.yaml")
        yield "load", "50 steps in sequence", lambda: cpsverify.load(self.program_path)
        yield "bmc", "20 trains", lambda: cpsverify.bmc(trains, params=self.train_params)
        yield "prove", "20 trains", lambda: cpsverify.prove(trains, params=self.train_params)
        yield (
            "value_range",
            "20 trains",
            lambda: cpsverify.value_range(trains, "train[2].x", params=self.train_params),
        )
        yield "check_path", "20 modes", lambda: cpsverify.check_path(tank, {"tank": self.tank_path})


def measure_command(arguments, directory):
    measurement = measure_best_run(
        [*CPSVERIFY, *(argument() if callable(argument) else argument for argument in arguments)], cwd=directory
    )
    if measurement.status not in (0, 1):
        raise click.ClickException(f"{arguments[0]} ended with the status {measurement.status}")
    return measurement.wall


@click.command()
@click.argument("pattern", default="")
def main(pattern):
    """PATTERN selects commands and calls by name."""
    with tempfile.TemporaryDirectory() as small_directory, tempfile.TemporaryDirectory() as large_directory:
        small, large = map(Workload, map(Path, (small_directory, large_directory)), SCALES, strict=True)
        startup_seconds = measure_best_run([sys.executable, "-c", "pass"]).wall
        fixed_commands = {
            "--help": ["--help"],
            "schema": ["schema"],
            "examples": ["examples", "copy"],
            "bmc tank.yaml": ["bmc", MODELS / "tank.yaml"],
            "prove tank.yaml": ["prove", MODELS / "tank.yaml"],
        }
        timings = ((name, measure_command(arguments, small_directory)) for name, arguments in fixed_commands.items())
        print_table(
            ["Command", "Seconds", "Times Python's start-up"],
            ((f"`{name}`", duration, duration / startup_seconds) for name, duration in timings),
        )

        def generate_rows(generate_jobs, measure):
            for (name, size, small_job), (_, _, large_job) in zip(
                generate_jobs(small), generate_jobs(large), strict=True
            ):
                if re.search(pattern, name):
                    small_seconds, large_seconds = (
                        measure(small_job, small.directory),
                        measure(large_job, large.directory),
                    )
                    yield f"`{name}`", size, small_seconds, large_seconds, large_seconds / small_seconds

        header = ["Usual input", "Usual, s", "Tenfold, s", "Growth"]
        print_table(["Command", *header], generate_rows(Workload.generate_commands, measure_command))
        print_table(
            ["Call", *header],
            generate_rows(Workload.generate_calls, lambda call, _: min(measure_call(call), measure_call(call))),
        )


if __name__ == "__main__":
    main()
