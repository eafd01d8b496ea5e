import subprocess
from pathlib import Path

import pytest


@pytest.mark.node
def test_page_logic():
    paths = sorted(Path(__file__).with_name("js").glob("*.test.mjs"))
    process = subprocess.run(["node", "--test", "--test-isolation=none", *paths], capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
