"""Runs the examples of each page of the manual, in a temporary directory with the bundled models.

In a `console` block each `$ ` line is run, and must print what follows it, where `...` matches anything;
`# exit N` gives its status. A `python` block is run unless `<!-- not run -->` precedes it, and
`<!-- file: NAME -->` saves the block that follows.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.paths import MODELS, ROOT, SCENARIOS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^(?:<!-- ([^\n]*?) -->\n+)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:[^\n]*\\\n)*[^\n]*)\n(.*?)(?=^\$ |\Z)", re.MULTILINE | re.DOTALL)
ENVIRONMENT = os.environ | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "PYTHONUNBUFFERED": "1",
}


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


def collect_runnable_pages():
    for page in PAGES:
        blocks = BLOCK.findall(page.read_text("utf-8"))
        code = "".join(
            text for directive, language, text in blocks if language in ("console", "python") and not directive
        )
        has_deadlines = re.search(r"cpsverify (run|bench|daemon|monitor)|Monitor\(|Guard\(", code)
        if code:
            yield pytest.param(blocks, id=get_page_id(page), marks=[pytest.mark.realtime] * bool(has_deadlines))


def run_command(command, directory):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
    return subprocess.run(command, cwd=directory, env=ENVIRONMENT, text=True, timeout=100, **options)


def matches_output(expected, actual):
    """Spaces only align columns, so their number does not matter."""
    parts = [re.escape(" ".join(part.split())) for part in expected.split("...")]
    return re.fullmatch(".*?".join(parts), " ".join(actual.split())) is not None


def test_output_matching_rejects_differences():
    assert matches_output("tank: safe (... s)", "tank:  safe (0.1 s)\n")
    assert not matches_output("tank: safe (... s)", "tank: unsafe (0.1 s)\n")
    assert not matches_output("safe in_range\n...", "unsafe in_range\n")


@pytest.mark.parametrize("blocks", list(collect_runnable_pages()))
def test_page_examples_give_documented_output(blocks, tmp_path):
    for directory in (MODELS, SCENARIOS):
        shutil.copytree(directory, tmp_path / directory.name)
    script = []
    for directive, language, text in blocks:
        if directive.startswith("file: "):
            (tmp_path / directive.removeprefix("file: ")).write_text(text, "utf-8")
        elif language == "python" and directive != "not run":
            script.append(text)
        elif language == "console":
            for command, expected in COMMAND.findall(text):
                status = re.search(r"# exit (\d+)", command + expected)
                process = run_command(["bash", "-c", command], tmp_path)
                assert process.returncode == (int(status[1]) if status else 0), (command, process.stdout)
                assert matches_output(re.sub(r"# exit \d+", "", expected), process.stdout), (command, process.stdout)
    if script:
        (tmp_path / "page.py").write_text("\n".join(script), "utf-8")
        process = run_command([sys.executable, "page.py"], tmp_path)
        assert process.returncode == 0, process.stdout


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_relative_link_targets_exist(page):
    prose = BLOCK.sub("", page.read_text("utf-8"))
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", re.sub(r"`[^`]*`", "", prose))
    assert [target for target in targets if not (page.parent / target).exists()] == []
