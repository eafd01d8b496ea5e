"""`bmc` on the public SpaceEx models."""

import pytest

import cpsverify
from tests.paths import CORPUS, read_corpus_rows

pytestmark = pytest.mark.corpus

ROWS = {row.get("name"): row for row in read_corpus_rows("spaceex/expected.csv")}
SHALLOW = [name for name, row in ROWS.items() if not row or int(row["min_jumps"] or 99) <= 12]


def run_bmc(name, jumps):
    row = ROWS[name]
    model = cpsverify.load(CORPUS / "spaceex" / row["xml"], config=CORPUS / "spaceex" / row["cfg"])
    return cpsverify.bmc(model, jumps)["forbidden"]


@pytest.mark.parametrize("name", SHALLOW)
def test_each_violation_within_twelve_jumps_is_found(name):
    assert run_bmc(name, 12).verdict == "unsafe"


@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("TTEthernet_Simplified_5K", "trivially: the forbidden set is empty"),
        ("rod_5_unreachable", "trivially: time stops after 1 jump"),
        ("FDDI_5_unreachable", ""),
        ("DRNW01-BDS01", ""),
    ],
)
def test_vacuous_safe_verdict_has_note(name, note):
    result = run_bmc(name, 100)
    assert (result.verdict, result.note) == ("safe", note)
