import json
import subprocess
import sys
from urllib.parse import urlsplit
from urllib.request import urlopen

import pytest

from tests.paths import ROOT, SCENARIOS
from tests.web.clients import MARKUP, make_record, wait_until


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["absent.yaml"], "absent.yaml: cannot be read"), (["--log", "absent.jsonl"], "absent.jsonl: this is not a file")],
)
def test_serve_refuses_a_missing_file(cli, arguments, message):
    process = cli("serve", *arguments)
    assert (process.returncode, message in process.stderr) == (2, True)


def test_replay_draws_and_reports_the_counterexample(cli, tmp_path):
    log, plot, report = tmp_path / "log.jsonl", tmp_path / "plot.svg", tmp_path / "report.html"
    log.write_bytes(make_record(0, MARKUP, has_model=True) + make_record(1, MARKUP, delay=2.5))
    assert cli("replay", log, "--report", log).returncode == 2
    assert cli("replay", log, "--plot", plot, "--report", report).returncode == 0
    assert "bound 12; reaches 12.5" in plot.read_text("utf-8")
    html = report.read_text("utf-8")
    assert "2 records: 2 agree, 0 disagree" in html
    assert 'data-mode="going_off"' in html
    assert MARKUP not in html


@pytest.mark.realtime
def test_run_shows_its_plant_in_the_live_view():
    command = [sys.executable, "-m", "cpsverify", "run", SCENARIOS / "tank.yaml", "--web", "--quiet", "--speed", "1"]
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, text=True, **options) as process:
        try:
            url = urlsplit(process.stderr.readline().removeprefix("ready: ").strip())._replace(path="/api/v1/live")

            def get_states():
                with urlopen(url.geturl()) as response:
                    return [plant["state"] for plant in json.load(response)["plants"]]

            wait_until(lambda: get_states() == ["go"])
        finally:
            process.terminate()
