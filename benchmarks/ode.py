"""Times `prove` on the reference problems with differential equations, whole commands, beside Flow*."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.timing import measure_best_run, print_table

MODELS = Path(__file__).parent / "ode_models"
PROVE = [sys.executable, "-m", "cpsverify", "prove"]

# Name, model, and the parameters for which it is safe and unsafe.
PROBLEMS = [
    ("van_der_pol", "van_der_pol", [], ["limit=2.67"]),
    ("coupled_van_der_pol", "coupled_van_der_pol", [], ["limit=2.68"]),
    ("laub_loomis_0.01", "laub_loomis", [], None),
    ("laub_loomis_0.05", "laub_loomis", ["radius=0.05"], None),
    ("laub_loomis_0.1", "laub_loomis", ["radius=0.1", "limit=5"], ["radius=0.1"]),
    ("quadrotor", "quadrotor", [], ["limit=1.35"]),
    ("platoon_42", "platoon", [], None),
    ("platoon_30", "platoon", ["limit=30"], ["limit=26"]),
    ("rendezvous", "rendezvous", [], ["limit=3"]),
    ("gearbox", "gearbox", [], ["limit=16.5"]),
    ("bouncing_ball", "bouncing_ball", [], ["limit=10.2"]),
    ("rod_reactor", "rod_reactor", [], None),
]


def measure_verdict(model, assignments, expected_verdict):
    options = [part for assignment in assignments for part in ("--set", assignment)]
    measurement = measure_best_run([*PROVE, MODELS / f"{model}.yaml", "--json", *options])
    if (verdict := json.loads(measurement.output)["verdict"]) != expected_verdict:
        raise SystemExit(f"{model} with {assignments} is {verdict}, not {expected_verdict}")
    return measurement.cpu


def generate_rows(peer_directory):
    own_total = peer_total = 0.0
    for name, model, safe_assignments, unsafe_assignments in PROBLEMS:
        measurement = measure_verdict(model, safe_assignments, "safe")
        comparison = ["", ""]
        if peer_directory and (peer_directory / name).exists():
            peer = measure_best_run([peer_directory / name], timeout=300)
            if "safe" not in peer.output.lower().split():
                raise SystemExit(f"Flow* did not prove {name}")
            own_total, peer_total = own_total + measurement, peer_total + peer.cpu
            comparison = [peer.cpu, peer.cpu / measurement]
        yield (
            name,
            measurement,
            *comparison,
            measure_verdict(model, unsafe_assignments, "unsafe") if unsafe_assignments else "",
        )
    if own_total:
        yield "Total, where both ran", own_total, peer_total, peer_total / own_total, ""


def measure_building(path):
    """Return the exit status, the CPU seconds and the peak memory in MB."""
    process = subprocess.Popen([*PROVE, path, "--horizon", "20"], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    return os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flowstar", type=Path, help="a directory with a program for each problem that prints `safe`")
    parser.add_argument("--building", type=Path, help="ARCH-COMP's Building.xml, with its .cfg beside it")
    arguments = parser.parse_args()
    print_table(["Problem", "Proof (s)", "Flow* (s)", "Ratio", "Counterexample (s)"], generate_rows(arguments.flowstar))
    if arguments.building:
        print_table(["Exit status", "CPU (s)", "Memory (MB)"], [measure_building(arguments.building)])


if __name__ == "__main__":
    main()
