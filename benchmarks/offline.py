"""`cpsverify prove` against PHAVerLite 0.8: whole commands, rechecks included, in CPU seconds.

python -m benchmarks.offline [--peer PHAVERLITE] [--tuned DIR] [--arch-comp DIR] [--csv FILE]
"""

import argparse
import csv
import json
import os
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.phaver import to_phaver, to_spaceex
from benchmarks.timing import CORPUS, CPSVERIFY, measure_best_run, print_table, run_command
from cpsverify.readers.spaceex import read_spaceex

SIZE_20_MODELS = (
    "rod_20",
    "fisher_star_20",
    "FDDI_20",
    "motorcycle_20",
    "ring20",
    "ETCS20",
    "multifrequency20",
)


class BenchmarkInstance(NamedTuple):
    """`peer_arguments` is empty unless PHAVerLite is known to finish within a minute."""

    name: str
    model: Path
    expected_verdict: str = ""
    peer_arguments: tuple = ()


class InstanceResult(NamedTuple):
    name: str
    verdict: str
    engine: str
    cpu_seconds: float
    wall_seconds: float
    peer_cpu_seconds: float | None


def generate_corpus_instances(directory):
    with open(CORPUS / "spaceex" / "expected.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        model, peer_arguments = CORPUS / "spaceex" / row["xml"], ()
        is_solved = row["phaverlite_cpu_s"][:1].isdigit()
        if (
            is_solved
            and row["phaverlite_input"] == "converted"
            and (script := to_phaver(read_spaceex(model).build_network()))
        ):
            peer_arguments = (directory / f"{row['name']}.pha",)
            peer_arguments[0].write_text(script)
        yield BenchmarkInstance(row["name"], model, row["truth"], peer_arguments)


def generate_tuned_instances(tuned_directory, directory):
    """The runs of the authors' own script, with the options that it gives."""
    for script in sorted(tuned_directory.glob("*/*.cfg")):
        stem, property_name = script.stem.split("-")
        variant = (
            {"UB01": "-UB-approx", "UB02": "-UB", "UB03": "-UB"}.get(property_name, "") if stem == "DRNW03" else ""
        )
        model = script.with_name(f"{stem}{variant}.pha")
        xml, cfg = to_spaceex(model.read_text(), script.read_text())
        (directory / f"{script.stem}.xml").write_text(xml)
        (directory / f"{script.stem}.cfg").write_text(cfg)
        kind = "F_Poly" if script.parent.name in ("DISC", "TTE") else "Poly"
        yield BenchmarkInstance(script.stem, directory / f"{script.stem}.xml", "", (f"-p={kind}", model, script))


def generate_large_instances(arch_comp):
    for stem in SIZE_20_MODELS:
        for model in sorted(arch_comp.glob(f"2017/HBMC/bach/*/*/{stem}.xml")):
            yield BenchmarkInstance(f"{stem} {model.parent.name}", model)


def measure_instance(instance, options):
    measurement = measure_best_run(
        [*CPSVERIFY, "prove", instance.model, "--json", "--timeout", options.timeout], options.timeout + 10
    )
    (result,) = json.loads(measurement.output)["properties"]
    verdict = result["verdict"]
    if verdict in ("safe", "unsafe") and instance.expected_verdict not in ("", verdict):
        raise SystemExit(f"{instance.name}: the verdict {verdict} is wrong")
    peer_seconds = None
    if options.peer and instance.peer_arguments:
        peer_measurement = run_command([options.peer, "-v0", *instance.peer_arguments], options.timeout)
        if peer_measurement.status == 0 and (
            peer_verdicts := re.findall(r"^(not )?empty", peer_measurement.output, re.M)
        ):
            peer_seconds = peer_measurement.cpu
            verdict += "" if bool(peer_verdicts[-1]) == (verdict == "unsafe") else " (PHAVerLite differs)"
    return InstanceResult(
        instance.name, verdict, result.get("engine", ""), measurement.cpu, measurement.wall, peer_seconds
    )


def report_instances(set_name, instances, options, writer):
    """Print a table, write each row with the CSV `writer`, and return the results that both tools have."""
    print(f"\n### {set_name}")
    solved_by_both = []

    def generate_rows():
        for instance in instances:
            if re.search(options.only, f"{set_name}/{instance.name}"):
                *cells, peer_seconds = result = measure_instance(instance, options)
                solved_by_both.extend([result] * (peer_seconds is not None))
                writer.writerow([set_name, *(f"{cell:.3f}" if isinstance(cell, float) else cell for cell in result)])
                yield *cells, *(("", "") if peer_seconds is None else (peer_seconds, peer_seconds / result.cpu_seconds))

    print_table(["Instance", "Verdict", "Engine", "cpsverify, s", "wall, s", "PHAVerLite, s", "Ratio"], generate_rows())
    print_totals(solved_by_both)
    return solved_by_both


def print_totals(solved_by_both):
    if solved_by_both:
        cpu_seconds, peer_seconds = (
            sum(result.cpu_seconds for result in solved_by_both),
            sum(result.peer_cpu_seconds for result in solved_by_both),
        )
        print(
            f"\nAll {len(solved_by_both)} of both: {cpu_seconds:.1f} s against {peer_seconds:.1f} s, "
            f"{peer_seconds / cpu_seconds:.1f} times."
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, help="PHAVerLite's executable")
    parser.add_argument("--tuned", type=Path, help="its authors' ARCH-COMP 2022 inputs, unpacked")
    parser.add_argument("--arch-comp", type=Path, help="a checkout of the ARCH-COMP repository")
    parser.add_argument("--timeout", type=float, default=60)
    parser.add_argument("--only", default="", help="a pattern for SET/INSTANCE")
    parser.add_argument("--csv", default=os.devnull, help="a file for the per-instance rows")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, open(options.csv, "w", buffering=1, newline="") as file:
        writer, solved_by_both = csv.writer(file, lineterminator="\n"), []
        writer.writerow(["set", *InstanceResult._fields])
        if options.tuned:
            instances = generate_tuned_instances(options.tuned, Path(directory))
            solved_by_both += report_instances("tuned", instances, options, writer)
        if options.arch_comp:
            report_instances("size-20", generate_large_instances(options.arch_comp), options, writer)
        solved_by_both += report_instances("corpus", generate_corpus_instances(Path(directory)), options, writer)
        print("\n### All sets")
        print_totals(solved_by_both)


if __name__ == "__main__":
    main()
