"""SMV: whole-process CPU time on the corpus, and against NuSMV on arbiters and rings of growing size."""

import json
import re
import tempfile
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

import click

from benchmarks.timing import CORPUS, CPSVERIFY, measure_best_run, print_table, run_command

EXAMPLES = CORPUS / "smv" / "nusmv"
PEER = Path(__file__).with_name("nusmv_peer.py")


def _read_modules(example: str) -> str:
    """The modules of one of NuSMV's examples, without its `main`."""
    return re.sub(r"(?s)MODULE main.*?(?=MODULE|\Z)", "", (EXAMPLES / f"{example}.smv").read_text())


def _format_mutex_spec(signals: list[str]) -> str:
    return "SPEC AG (" + " & ".join(f"!({a} & {b})" for a, b in combinations(signals, 2)) + ")\n"


def generate_arbiter(n: int) -> str:
    """The synchronous bus arbiter, with a liveness property for each cell."""
    names = ["self", *(f"e{i}" for i in range(1, n + 1)), "self"]
    cells = (f"e{i} : arbiter-element({names[i + 1]}, {names[i - 1]}, {i} = 1);\n" for i in range(n, 0, -1))
    wires = "DEFINE e1.token-in := token-in; override-out := FALSE; grant-out := !e1.override-out;\n"
    acknowledged = [f"{name}.ack-out" for name in names[1:-1]]
    return f"{_read_modules('syncarb5')}MODULE main VAR\n{''.join(cells)}{wires}" + _format_mutex_spec(acknowledged)


def generate_inverter_ring(n: int) -> str:
    """Processes under fairness; a ring of odd length oscillates."""
    gates = "".join(f"g{i} : process inverter(g{i - 1 or n}.output);\n" for i in range(1, n + 1))
    return f"{_read_modules('ring')}MODULE main VAR\n{gates}SPEC AG AF g1.output & AG AF !g1.output\n"


def generate_token_ring(n: int) -> str:
    """The asynchronous circuit for distributed mutual exclusion, of 18 gates a cell."""
    cells = "".join(f"c{i} : cell(c{i % n + 1}, c{i - 1 or n}, {i} = {n});\n" for i in range(n, 0, -1))
    return f"{_read_modules('dme1')}MODULE main VAR\n{cells}" + _format_mutex_spec(
        [f"c{i + 1}.u.ack" for i in range(n)]
    )


FAMILIES = [
    (generate_arbiter, (20, 60, 100)),
    (generate_inverter_ring, (21, 31, 51)),
    (generate_token_ring, (4, 6, 10)),
]


def _measure_model(name: str, path: Path, python: Path | None, timeout: float) -> list[object]:
    measurement = measure_best_run([*CPSVERIFY, "prove", path, "--json"], timeout)
    if measurement.status is None:
        return [name, f"> {timeout:g}", "", ""]
    if python is None:
        return [name, measurement.cpu, "", ""]
    peer_measurement = run_command([python, PEER, path], timeout)
    if peer_measurement.status is None:
        return [
            name,
            measurement.cpu,
            f"> {peer_measurement.cpu:.0f}",
            f"> {peer_measurement.cpu / measurement.cpu:.0f}",
        ]
    peer_verdicts = re.findall(r"(?ms)^-- (?:specification|invariant) .*? is (true|false)$", peer_measurement.output)
    verdicts = [result["verdict"] for result in json.loads(measurement.output)["properties"]]
    if verdicts != [{"true": "safe", "false": "unsafe"}[peer_verdict] for peer_verdict in peer_verdicts]:
        raise click.ClickException(f"the verdicts on {name} differ: {verdicts} and {peer_verdicts}")
    peer_seconds = float(peer_measurement.output.split()[-1])
    return [name, measurement.cpu, peer_seconds, peer_seconds / measurement.cpu]


def _generate_scaled_models(directory: Path) -> Iterator[tuple[str, Path]]:
    for generate_model, sizes in FAMILIES:
        for size in sizes:
            path = directory / f"{generate_model.__name__.removeprefix('generate_')}{size}.smv"
            path.write_text(generate_model(size))
            yield f"{generate_model.__name__.removeprefix('generate_').replace('_', ' ')}, {size} cells", path


@click.command()
@click.option("--pynusmv", "python", type=click.Path(exists=True, path_type=Path), help="A Python that has pynusmv.")
@click.option("--timeout", default=30.0, show_default=True, help="Seconds for each run.")
@click.argument("more", nargs=-1, type=click.Path(exists=True, path_type=Path))
def main(python: Path | None, timeout: float, more: tuple[Path, ...]) -> None:
    """MORE are further SMV files to time."""
    header = ["Model", "cpsverify (s)", "NuSMV (s)", "Speed-up"]
    files = [*sorted(EXAMPLES.glob("*.smv")), *more]
    print_table(header, (_measure_model(path.stem, path, python, timeout) for path in files))
    with tempfile.TemporaryDirectory() as directory:
        print_table(
            header,
            (_measure_model(name, path, python, timeout) for name, path in _generate_scaled_models(Path(directory))),
        )


if __name__ == "__main__":
    main()
