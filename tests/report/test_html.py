import shutil
from fractions import Fraction

import pytest

from cpsverify.report.html.report import write_report
from tests.report.sample_results import MARKUP, check_bundled_model, check_counter, make_result_with_markup_names

pytestmark = pytest.mark.chromium

OFFLINE_BROWSER_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]


@pytest.fixture(scope="module")
def page():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE_BROWSER_FLAGS)
        yield browser.new_page()
        browser.close()


@pytest.fixture
def open_report(page, tmp_path):
    """Opens a report, and asserts that it causes no error, no dialog and no request but its own."""
    path, events = tmp_path / "report.html", []
    event_types = ("pageerror", "console", "dialog", "request")

    def record_event(event):
        events.append(getattr(event, "url", event))

    def load_report(result, system, parameters=None):
        write_report(result, system, parameters or {}, "cpsverify bmc MODEL", path)
        page.goto(path.as_uri())

    for event_type in event_types:
        page.on(event_type, record_event)
    yield load_report
    for event_type in event_types:
        page.remove_listener(event_type, record_event)
    assert events == [path.as_uri()]


def read_state_table(page):
    return dict(row.split("\t") for row in page.locator(".state tr").all_inner_texts())


def test_report_shows_hash_command_horizon_and_parameters(page, open_report):
    result, network = check_bundled_model("trains")
    open_report(result, network, {"wind": Fraction(1, 10)})
    text = page.inner_text("body")
    for expected in (result.hash, "cpsverify bmc MODEL", "up to time 60", "never train[1].x > 2600", "wind\t0.1"):
        assert expected in text
    assert page.locator(".automaton[open] [data-mode]").count() == 7


def test_trace_controls_update_state_and_cursor(page, open_report):
    open_report(*check_bundled_model("tank", delay=2.5))
    initial_x = page.locator(".cursor").bounding_box()["x"]
    assert read_state_table(page) == {"time": "0", "tank (mode)": "on", "tank.level": "1", "tank.wait": "0"}
    page.get_by_role("slider").press("End")
    assert read_state_table(page) == {
        "time": "11.5",
        "tank (mode)": "going_off",
        "tank.level": "12.5",
        "tank.wait": "2.5",
    }
    assert page.locator(".cursor").bounding_box()["x"] > initial_x + 500
    page.get_by_role("button", name="Back").click()
    assert page.locator(".changed th").all_inner_texts() == ["tank (mode)", "tank.wait"]
    assert page.get_attribute(".current", "data-mode") == "going_off"
    assert page.eval_on_selector(".picture img", "image => image.naturalWidth") > 0


def test_controller_report_shows_signals_and_instants(page, open_report, tmp_path):
    open_report(*check_counter(tmp_path))
    for _ in range(3):
        page.get_by_role("button", name="Next").click()
    assert read_state_table(page) == {"up": "true", "n": "10", "ok": "false"}
    assert "Outputs\tn, ok" in page.inner_text("body")


def test_markup_in_names_is_escaped(page, open_report):
    open_report(*make_result_with_markup_names(), {MARKUP: MARKUP})
    assert page.title() == f"{MARKUP}: unsafe"
    assert read_state_table(page)[f"{MARKUP} (mode)"] == MARKUP
    assert page.get_attribute(".current", "data-mode") == MARKUP
    assert page.locator("img").count() == 1


def test_notebook_html_shows_escaped_verdicts_and_trace(page):
    result, _ = make_result_with_markup_names()
    page.set_content(result._repr_html_())
    assert page.locator("details tr").last.inner_text().split("\t") == [
        "3",
        "11.5",
        "going_off",
        "12.5",
        "2.5",
    ]
    assert MARKUP in page.inner_text("table") and page.locator("img, script").count() == 0
