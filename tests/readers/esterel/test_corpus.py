"""Public Esterel programs: reference traces, constructiveness, minimal machines and dead outputs."""

from dataclasses import replace

import pytest

from cpsverify.engines.finite.constructiveness import require_constructive
from cpsverify.engines.finite.determinism import get_output_signals
from cpsverify.engines.finite.mealy import MealyMachine
from cpsverify.engines.finite.testgen import generate_suite
from cpsverify.kernel.offline.discrete_trace import evaluate_run
from cpsverify.model.errors import InputError
from cpsverify.readers.esterel import read_esterel
from cpsverify.util.budget import Budget
from tests.paths import CORPUS, read_corpus_rows

pytestmark = pytest.mark.corpus

CORPUS_DIRECTORY = CORPUS / "esterel"
TRACE_ROWS = read_corpus_rows("esterel/expected.csv")
ALL_ROWS = TRACE_ROWS + read_corpus_rows("esterel/classic.csv")
ERROR_PATTERNS = {
    "non-constructive": r"not constructive: in instant \d+ \(inputs: .*\), \w+.* wait",
    "instantaneous-loop": "instantaneous loop",
}


def get_test_id(row):
    return row.get("file")


@pytest.mark.parametrize("row", TRACE_ROWS, ids=get_test_id)
def test_traces_are_reproduced(row):
    program = replace(read_esterel(CORPUS_DIRECTORY / row["file"]), constraints=())
    instant_count = int(row["instants"])
    lines = (
        (CORPUS_DIRECTORY / row["inputs"]).read_text().replace(" ", "").splitlines()
        if row["inputs"]
        else [""] * instant_count
    )
    input_trace = [
        {variable: bit == "1" for variable, bit in zip(program.inputs, line, strict=False)}
        for line in lines[:instant_count]
    ]
    instants = list(evaluate_run(program, input_trace, extra_terms=[program.terminated]))
    expected = [
        {token[:-2].removesuffix("_IO_O"): token[-1] == "1" for token in line.split()[1:]}
        for line in (CORPUS_DIRECTORY / row["outputs"]).read_text().splitlines()[:instant_count]
    ]
    outputs = get_output_signals(program)
    assert program.name == row["main_module"]
    assert [{name: values[outputs[name].term] for name in outputs} for values in instants] == expected
    assert [values[program.terminated] for values in instants] == [False] * (instant_count - 1) + [
        row["terminates"] == "yes"
    ]


@pytest.mark.parametrize("row", [row for row in ALL_ROWS if row.get("status") in ERROR_PATTERNS], ids=get_test_id)
def test_invalid_programs_are_rejected_with_their_cause(row):
    with pytest.raises(InputError, match=ERROR_PATTERNS[row["status"]]):
        require_constructive(read_esterel(CORPUS_DIRECTORY / row["file"]), Budget())


@pytest.mark.parametrize("row", [row for row in ALL_ROWS if row.get("min_states")], ids=get_test_id)
def test_minimal_machines_and_dead_outputs(row):
    program = read_esterel(CORPUS_DIRECTORY / row["file"])
    require_constructive(program, Budget())
    assert MealyMachine(program, Budget()).state_count == int(row["min_states"])
    assert (" ".join(sorted(generate_suite(program, "signals", Budget()).unreachable)) or "-") == row["never_emitted"]
