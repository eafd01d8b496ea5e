"""`prove` against JKind, in CPU seconds of whole processes: on the corpus and other FMCAD08 models."""

import argparse
import csv
import json
import random
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.timing import CORPUS, CPSVERIFY, MODELS, measure_best_run, print_table, run_command

TIMEOUT_SECONDS = 20
CONCLUSIVE_VERDICTS = ("safe", "unsafe")


class ToolResult(NamedTuple):
    verdict: str
    cpu: float


def run_cpsverify(model: Path) -> ToolResult:
    measurement = run_command(
        [*CPSVERIFY, "prove", model, "--json", "--timeout", TIMEOUT_SECONDS], TIMEOUT_SECONDS + 10
    )
    verdicts = {result["verdict"] for result in json.loads(measurement.output or "{}").get("properties", ())}
    is_decided = verdicts and verdicts.issubset(CONCLUSIVE_VERDICTS)
    return ToolResult(max(verdicts) if is_decided else "unknown", measurement.cpu)


def run_jkind(command: Sequence[str], model: Path) -> ToolResult:
    measurement = run_command([*command, "-solver", "z3", "-timeout", TIMEOUT_SECONDS, model], TIMEOUT_SECONDS + 10)
    statuses = set(re.findall(r"^(\w+) PROPERTIES", measurement.output, re.MULTILINE))
    verdict = "unknown" if "UNKNOWN" in statuses or not statuses else "unsafe" if "INVALID" in statuses else "safe"
    return ToolResult(verdict, measurement.cpu)


def compare_tools(title: str, models: Sequence[Path], command: Sequence[str]) -> Iterator[list[object]]:
    """Run the tools alternately on each model, so that both see the same machine load."""
    pairs = [(run_cpsverify(model), run_jkind(command, model) if command else None) for model in models]
    cpsverify_results = [result for result, _ in pairs]
    yield [title, "cpsverify", *summarize_results(cpsverify_results), "", ""]
    if command:
        peer_results = [result for _, result in pairs if result]
        solved_by_both = [
            (a, b)
            for a, b in zip(cpsverify_results, peer_results, strict=True)
            if a.verdict in CONCLUSIVE_VERDICTS and b.verdict in CONCLUSIVE_VERDICTS
        ]
        ratio = sum(result.cpu for result in peer_results) / sum(result.cpu for result in cpsverify_results)
        yield [
            title,
            "JKind",
            *summarize_results(peer_results),
            ratio,
            sum(a.verdict != b.verdict for a, b in solved_by_both),
        ]


def summarize_results(results: Sequence[ToolResult]) -> list[object]:
    times = [result.cpu for result in results]
    solved_count = sum(result.verdict in CONCLUSIVE_VERDICTS for result in results)
    return [f"{solved_count} of {len(results)}", sum(times), median(times), max(times)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jkind", type=shlex.split, default=[], help="the command that starts JKind")
    parser.add_argument("--fmcad", type=Path, help="the FMCAD08 directory of kind2-benchmarks")
    parser.add_argument("--sample", type=int, default=100, help="how many of its models to draw")
    parser.add_argument("--seed", type=int, default=2008)
    options = parser.parse_args()

    examples = [MODELS / f"{name}.lus" for name in ("counter", "counters", "two_bits")]
    timings = [(model.name, measure_best_run([*CPSVERIFY, "prove", model])) for model in examples]
    print_table(
        ["Example", "CPU s", "Wall s"], [(name, measurement.cpu, measurement.wall) for name, measurement in timings]
    )

    with open(CORPUS / "lustre" / "expected.csv", newline="") as file:
        corpus = [CORPUS / "lustre" / row["file"] for row in csv.DictReader(file)]
    model_sets = {"Corpus": corpus}
    if options.fmcad:
        corpus_names = {model.name for model in corpus}
        models = [path for kind in ("Bool", "Int", "Real_Int") for path in (options.fmcad / kind).rglob("*.lus")]
        other_models = sorted(model for model in models if model.name not in corpus_names)
        model_sets["Other FMCAD08"] = random.Random(options.seed).sample(other_models, options.sample)
    print_table(
        [
            "Models",
            "Tool",
            f"Solved in {TIMEOUT_SECONDS} s",
            "CPU s",
            "Median",
            "Slowest",
            "Times ours",
            "Other verdict",
        ],
        (row for title, models in model_sets.items() for row in compare_tools(title, models, options.jkind)),
    )


if __name__ == "__main__":
    main()
