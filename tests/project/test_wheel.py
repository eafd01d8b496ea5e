"""The wheel works outside the checkout."""

import os
import subprocess
import sys

import pytest

from tests.paths import ROOT


def run_python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)


@pytest.mark.realtime
def test_installed_wheel_has_examples_and_templates(tmp_path):
    build_process = run_python("-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=ROOT)
    assert build_process.returncode == 0, build_process.stderr
    (wheel,) = tmp_path.glob("*.whl")
    site, working_directory = tmp_path / "site", tmp_path / "work"
    assert run_python("-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel).returncode == 0
    working_directory.mkdir()
    run_options = {"cwd": working_directory, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert run_python("-c", "import cpsverify; print(cpsverify.__file__)", **run_options).stdout.startswith(str(site))
    for arguments in (
        ["examples", "."],
        ["bmc", "models/tank.yaml", "--report", "tank.html"],
        ["run", "scenarios/tank_hazard.yaml", "--fast"],
        ["schema"],
    ):
        process = run_python(site / "bin" / "cpsverify", *arguments, **run_options)
        assert process.returncode == 0, (arguments, process.stdout, process.stderr)
    assert "in_range" in (working_directory / "tank.html").read_text("utf-8")
