import pytest

from cpsverify.api.query import run_engines
from cpsverify.engines.discrete import verify
from cpsverify.model.settings import Settings
from cpsverify.readers.lustre import read_lustre
from cpsverify.util.budget import Budget


@pytest.fixture
def read_program(tmp_path):
    def read_text(text, main=None):
        (path := tmp_path / "model.lus").write_text(text)
        return read_lustre(path, main)

    return read_text


@pytest.fixture
def check_program(read_program):
    """Return a function that checks a program's text or a system, and returns the results by property name."""

    def run_command(model, command="prove", **options):
        settings = Settings(**options)
        system = verify.select_specifications(read_program(model) if isinstance(model, str) else model, settings)
        messages = run_engines(system, settings, Budget(100), settings.jumps if command == "bmc" else None)
        return {message.name: message for message in messages if not isinstance(message, str)}

    return run_command


@pytest.fixture
def get_verdicts(check_program):
    return lambda *args, **options: {
        name: str(result.verdict) for name, result in check_program(*args, **options).items()
    }
