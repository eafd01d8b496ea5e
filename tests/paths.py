import csv
from pathlib import Path

ROOT = Path(__file__).parent.parent
MODELS = ROOT / "models"
SCENARIOS = ROOT / "scenarios"
CORPUS = ROOT.parent / "shared" / "corpus"


def read_corpus_rows(relative_path):
    """The rows of a corpus table. Without the corpus there is one empty row, whose test is skipped."""
    if not CORPUS.is_dir():
        return [{}]
    with open(CORPUS / relative_path, newline="") as file:
        return list(csv.DictReader(file))
