"""`--timeout` stops the exploring commands, and values of any length are printed."""

import json
import signal
from fractions import Fraction

import pytest

import cpsverify
from cpsverify.cli.common.state_space import run_with_deadline
from cpsverify.engines.finite.determinism import NondeterminismError
from cpsverify.solvers.smt.solver import Solver, format_value
from cpsverify.util.budget import Budget, BudgetExceededError
from cpsverify.util.digits import format_exact, parse_integer
from tests.paths import MODELS

SQUARING_NODE = """node main() returns (x: int; r: real; n: int);
let x = 1000000007 -> pre x * pre x; r = real(x) / 3.0; n = 0 -> pre n + 1; check n < 10 or x < 0; tel"""
LAST_VALUE = 1000000007**1024


def test_deadline_stops_code_that_handles_no_signal():
    def block_forever():
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        signal.pause()

    with pytest.raises(BudgetExceededError, match="out of time"):
        run_with_deadline(block_forever, Budget(0.05))


def test_deadline_propagates_exceptions():
    def raise_error():
        raise NondeterminismError("reason")

    with pytest.raises(NondeterminismError, match="reason"):
        run_with_deadline(raise_error, Budget(60))


def test_states_ends_at_timeout_within_a_bdd_operation(tmp_path, cli):
    rotation = " & ".join(f"next(slot[(head + {i}) mod 5]) = slot[(head + {i + 1}) mod 5]" for i in range(5))
    (path := tmp_path / "ring.smv").write_text(
        "MODULE main VAR slot : array 0..4 of 0..4; head : 0..4; ASSIGN init(head) := 0; next(head) := head; "
        f"INIT {' & '.join(f'slot[{i}] = {i}' for i in range(5))} TRANS {rotation}"
    )
    process = cli("states", path, "--timeout", 1, timeout=30)
    assert process.stdout in ("unknown: out of time\n", "ring: 5 reachable states\n")


@pytest.mark.parametrize("command", [["states"], ["automaton"], ["simulate"], ["testgen", "-o", "suite"]])
def test_unexpired_timeout_does_not_change_output(command, tmp_path, cli):
    (tmp_path / "latch.lus").write_text("node main(c: bool) returns (y: bool); let y = c or (false -> pre y); tel")
    expected, actual = (cli(*command, "latch.lus", *options, cwd=tmp_path) for options in ([], ["--timeout", 60]))
    assert (actual.returncode, actual.stdout) == (0, expected.stdout)


def test_range_timeout_includes_reading(cli):
    process = cli("range", MODELS / "trains.yaml", "time", "--timeout", 0)
    assert (process.returncode, "out of time while reading" in process.stdout) == (3, True)


def test_long_numbers_round_trip():
    assert format_exact(Fraction(-(10**5000), 3)) == f"-1{'0' * 5000}/3"
    assert parse_integer("9" * 5000) == 10**5000 - 1
    values, solver = [-LAST_VALUE, Fraction(3, LAST_VALUE)], Solver()
    assert solver.check_sat()
    assert solver.get_values(list(map(format_value, values))) == values


def test_long_values_in_every_output(tmp_path, cli):
    (path := tmp_path / "squaring.lus").write_text(SQUARING_NODE)
    digits = format_exact(LAST_VALUE)
    process = cli("prove", path, "--report", "report.html", "--junit", "junit.xml", cwd=tmp_path)
    assert (process.returncode, digits in process.stdout) == (1, True)
    assert all(digits in (tmp_path / name).read_text() for name in ("report.html", "junit.xml"))
    trace = json.loads(cli("bmc", path, "--jumps", 10, "--json").stdout)["properties"][0]["trace"]
    assert trace[-1]["values"]["r"] == f"{digits}/3"
    assert digits in cli("simulate", path, "--steps", 11, "--json").stdout
    assert digits in cpsverify.prove(path)._repr_html_()


def test_long_word_literal_is_bad_input(tmp_path):
    (path := tmp_path / "word.smv").write_text(f"MODULE main DEFINE w := 0ud8_{'9' * 5000};")
    with pytest.raises(cpsverify.InputError, match="is not a number"):
        cpsverify.load(path)
