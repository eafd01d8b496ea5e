import json
import random
from contextlib import suppress
from fractions import Fraction

import pytest

from cpsverify.engines.finite.simulation import InfeasibleInputError, simulate_system
from cpsverify.model.errors import InputError
from cpsverify.readers.esterel import read_esterel
from cpsverify.readers.lustre import read_lustre
from cpsverify.readers.simulation_inputs import read_inputs
from tests.paths import MODELS

LUSTRE = """type gear = enum {Low, High};
node sum(on: bool; x: real; g: gear) returns (total: real);
let total = (0.0 -> pre total) + if on then (if g = High then 2.0 * x else x) else 0.0; assert x < 9.0; tel"""


@pytest.fixture
def simulate_file(tmp_path):
    def get_signal_values(system, data, name, signal):
        (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        input_values = [line.values for line in read_inputs(tmp_path / name, system).lines]
        return [instant.values[signal] for instant in simulate_system(system, input_values).instants]

    return get_signal_values


@pytest.fixture
def lustre_node(tmp_path):
    (tmp_path / "sum.lus").write_text(LUSTRE)
    return read_lustre(tmp_path / "sum.lus", None)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.in", "\nA\nB\nR A\n"),
        ("a.txt", "\r\nA; % first\r\n# then\r\nB;\r\nR, A".encode("utf-8-sig")),
        ("a.tv", "000\n100\n0 1 0 \n101\n\n"),
        ("a.csv", "R,B,A\n0,0,0\n0,0,1\n0,1,0\n1,0,1\n"),
    ],
)
def test_esterel_input_formats(name, data, simulate_file):
    assert simulate_file(read_esterel(MODELS / "abro.strl"), data, name, "O") == [False, False, True, False]


@pytest.mark.parametrize(
    "data",
    [
        "on,x,g\ntrue,0.1,Low\nfalse,5,Low\ntrue,1/2,High\n",
        "ON,Remark,X,G\ntrue,first,0.1,Low\nfalse,,5,Low\ntrue,,1/2,High\n",
        "true, 0.1, Low\n0, 5, Low\n1, .5, High",
        "sep=;\r\ng;x;on;\r\nLow;0,1;TRUE;\r\n;;;\r\nLow;5;FALSE;\r\nHigh;5E-01;TRUE;\r\n".encode("utf-8-sig"),
        'step\t"on"\tx\tg\ttotal\n0\tTrue\t0.1\tLow\t\n1\tFalse\t5\tLow\t\n2\tTrue\t0.5\tHigh\t\n'.encode("utf-16"),
    ],
)
def test_csv_dialects_and_encodings(data, lustre_node, simulate_file):
    assert simulate_file(lustre_node, data, "a.csv", "total") == [Fraction(1, 10), Fraction(1, 10), Fraction(11, 10)]


@pytest.mark.parametrize(
    ("data", "line", "message"),
    [
        ("on,x\n1,1\n", 1, "no column for the input 'g'"),
        ("on,xx,g\n", 1, "did you mean 'x'"),
        ("on,x,x,g\n", 1, "two columns"),
        ("on,x,g\n1,0,5,Low\n", 2, "decimal comma"),
        ("on,x,g\n\n1,,Low\n", 3, "'x' has no value"),
        ("on,x,g\n2,1,Low\n", 2, "is Boolean"),
        ("on,x,g\n1,1,Hihg\n", 2, "did you mean 'High'"),
        ("on,x,g\n1,1,0\n", 2, "use one of Low, High"),
    ],
)
def test_invalid_csv_reports_line_and_cause(data, line, message, lustre_node, simulate_file):
    with pytest.raises(InputError, match=message) as raised:
        simulate_file(lustre_node, data, "a.csv", "total")
    assert raised.value.place.line == line


def test_fuzzed_inputs_raise_only_input_errors(lustre_node, simulate_file):
    rng, program, instant_count = random.Random(0), read_esterel(MODELS / "abro.strl"), 0
    tokens = [
        "on,x,g\n",
        "1",
        "0",
        ",",
        ";",
        "\n",
        '"',
        "Low",
        "A",
        " ",
        "\0",
        "1e999",
        "#",
        "\t",
        "1,1,Low\n",
    ]
    for _ in range(600):
        system, signal = rng.choice([(lustre_node, "total"), (program, "O")])
        with suppress(InputError, InfeasibleInputError):
            text = "".join(rng.choices(tokens, k=rng.randint(0, 8)))
            instant_count += len(simulate_file(system, text, rng.choice(["a.csv", "a.tv", "a.in"]), signal))
    assert instant_count


def test_smv_simulation_follows_given_values(parse_smv, simulate_file):
    model = parse_smv(
        "IVAR up : boolean; VAR x : 0..3; free : {lo, hi}; ASSIGN init(x) := 0;"
        "next(x) := case up & free = hi & x < 3 : x + 1; TRUE : x; esac; TRANS x < 2"
    )
    assert simulate_file(model, "up,free\n1,hi\n1,lo\n,hi\n1,hi\n1,hi\n1,hi\n", "a.csv", "x") == [0, 1, 1, 1, 2]
    with pytest.raises(InfeasibleInputError, match="no step leads") as raised:
        simulate_file(model, "x\n0\n2\n", "a.csv", "x")
    assert raised.value.instant == 1


def test_simulate_command_enforces_assertions_unless_ignored(cli, lustre_node, tmp_path):
    (tmp_path / "a.csv").write_text("on,x,g\n1,0.5,High\n1,9,Low\n")
    arguments = ["simulate", tmp_path / "sum.lus", "--inputs", tmp_path / "a.csv", "--json"]
    rejected = cli(*arguments)
    assert (rejected.returncode, "a.csv:3: in instant 1, the inputs break" in rejected.stderr) == (2, True)
    steps = [{"outputs": {"total": total}} for total in ("1", "10", "10")]
    process = cli(*arguments, "--ignore-relations", "--steps", 3)
    assert json.loads(process.stdout) == {"steps": steps, "terminated": False}


def test_states_command_reports_deadlocks(cli, tmp_path):
    (tmp_path / "a.smv").write_text("MODULE main VAR x : 0..5; INIT x = 0 TRANS next(x) = x + 2")
    assert json.loads(cli("states", tmp_path / "a.smv", "--json").stdout) == {"states": 3, "dead_ends": 1}
