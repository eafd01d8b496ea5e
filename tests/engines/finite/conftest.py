import pytest

from cpsverify.engines.finite.bdd import bdd_engine
from cpsverify.readers.smv import read_smv
from cpsverify.util.budget import Budget


@pytest.fixture
def parse_smv(tmp_path):
    """A model from its text. `MODULE main` may be left out if it is the only one."""

    def read_model(text):
        (tmp_path / "model.smv").write_text(text if "MODULE" in text else f"MODULE main\n{text}", "utf-8")
        return read_smv(tmp_path / "model.smv")

    return read_model


@pytest.fixture
def check_model():
    """Returns an engine's results, in the order of the specifications."""

    def run_engine(model, engine=bdd_engine, bound=None):
        results_by_name = {
            result.name: result for result in engine.check_specifications(model, Budget(work=3e7), bound)
        }
        return [results_by_name[specification.name] for specification in model.specifications]

    return run_engine


@pytest.fixture
def get_verdicts(parse_smv, check_model):
    return lambda text, *options: [result.verdict for result in check_model(parse_smv(text), *options)]
