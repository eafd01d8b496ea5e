"""`prove`, `range` and `convert` on YAML models of two sizes: whole commands, in CPU seconds and peak megabytes.

python -m benchmarks.offline_growth
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from benchmarks.timing import CORPUS, CPSVERIFY, MODELS, print_table

SHARED = CORPUS.parent
COUNTER = """
name: counter
parameters: {limit: 200}
automata:
  counter:
    variables: [count]
    clocks: [t]
    start: counting
    initially: count == 0
    modes: {counting: {invariant: t <= 2}}
    jumps: [{from: counting, to: counting, when: t >= 1, set: {t: 0, count: count + 1}}]
properties:
  below_limit: {always: count < limit}
"""


def measure_command(*arguments):
    """Return the CPU seconds of the command with its workers, and the peak megabytes of the largest process."""
    command = [*CPSVERIFY, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1):
        raise SystemExit(f"no verdict from {command}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss // 1024


def write_train_parameters(path, count):
    positions = [2000 + 700 * (count - index) for index in range(count)]
    constants = {"speed": [20] * count, "slope": [0] * count, "silence": [0] * count}
    path.write_text(json.dumps({"n": count, "pos": positions, "ma": [x + 550 for x in positions], **constants}))


def generate_rows(directory):
    yield "`bmc tank.yaml`", *min(measure_command("bmc", MODELS / "tank.yaml") for _ in range(5))
    yield "`prove crossing.yaml`, n = 20", *measure_command("prove", MODELS / "crossing.yaml", "--set", "n=20")
    yield "`prove junction.yaml`, n = 12", *measure_command("prove", SHARED / "models/junction.yaml", "--set", "n=12")
    yield "`prove polygon.yaml`", *measure_command("prove", SHARED / "cases/polygon.yaml")
    (counter := directory / "counter.yaml").write_text(COUNTER)
    parameters, spaceex, trains = directory / "trains.json", directory / "trains.xml", MODELS / "trains.yaml"
    for size in (100, 1000):
        write_train_parameters(parameters, size)
        yield f"`range`, {size:,} trains", *measure_command("range", trains, "train[2].x", "--params", parameters)
        measure_command("convert", trains, spaceex, "--params", parameters, "--force")
        yield (
            f"`convert` from SpaceEx, {size:,} trains",
            *measure_command("convert", spaceex, directory / f"{size}.yaml"),
        )
        yield (
            f"`prove`, a trace of {2 * size:,} jumps",
            *measure_command("prove", counter, "--set", f"limit={2 * size}"),
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        print_table(["Command", "CPU, s", "Peak, MB"], generate_rows(Path(temporary_directory)))
