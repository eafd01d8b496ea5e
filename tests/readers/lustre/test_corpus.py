import pytest

from cpsverify.model.results import combine_verdicts
from cpsverify.readers.lustre import read_lustre
from tests.paths import CORPUS, read_corpus_rows

VERDICTS = {"valid": "safe", "falsifiable": "unsafe"}


@pytest.mark.corpus
@pytest.mark.parametrize("row", read_corpus_rows("lustre/expected.csv"), ids=lambda row: row.get("file"))
def test_verdicts_and_shortest_counterexamples(row, check_program):
    results = check_program(read_lustre(CORPUS / "lustre" / row["file"]))
    assert combine_verdicts(result.verdict for result in results.values()) == VERDICTS[row["verdict"]]
    if row["cex_steps"]:
        assert min(len(result.trace) for result in results.values() if result.trace) == int(row["cex_steps"])
    property_rows = [
        candidate for candidate in read_corpus_rows("lustre/properties.csv") if candidate["file"] == row["file"]
    ]
    if property_rows:
        actual = {name: (result.verdict, len(result.trace or ())) for name, result in results.items()}
        assert actual == {
            property_row["property"]: (VERDICTS[property_row["verdict"]], int(property_row["cex_steps"] or 0))
            for property_row in property_rows
        }
