from dataclasses import replace

import pytest

from cpsverify.engines.finite.constructiveness import require_constructive
from cpsverify.readers.esterel import read_esterel
from cpsverify.util.budget import Budget


@pytest.fixture
def write_file(tmp_path):
    def write_file(text, name="program.strl"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write_file


@pytest.fixture
def load_program(write_file):
    """Return a function that compiles a program, checks constructiveness and selects its default properties."""

    def load_program(text, observer=None, main=None):
        program = read_esterel(write_file(text), observer and write_file(observer, "observer.strl"), main)
        require_constructive(program, Budget())
        return replace(program, specifications=program.default_specifications)

    return load_program
