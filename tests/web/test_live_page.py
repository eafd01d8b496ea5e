import subprocess

import pytest
from playwright.sync_api import expect

from benchmarks.mosquitto import Mosquitto
from tests.web.clients import MARKUP, Server, make_messages

pytestmark = pytest.mark.chromium


def test_click_on_a_logged_no_go_explains_it(page, server):
    page.goto(server.url)
    expect(page.get_by_role("alert")).to_contain_text("The log is damaged")
    expect(page.locator(".plant-name")).to_have_text([MARKUP, "tank1"])
    row, inspector = page.locator(".plant-row:has-text('tank1')"), page.locator("#inspector")
    expect(row.locator(".latency")).to_have_text("1.5 ms / 250 ms")
    expect(row.locator(".badge")).to_contain_text("silent")

    canvas = row.locator("canvas")
    canvas.click(position={"x": canvas.bounding_box()["width"] * 5.5 / 20, "y": 36})
    expect(inspector).to_contain_text("request r5")
    expect(inspector.locator(".cause")).to_contain_text("unsafe: in_range")
    expect(inspector.locator(".plot img")).to_be_visible()
    expect(inspector.locator("tr:has-text('0 to 2') td")).to_have_text(["delay", "2.5 s", "2 s", "0 to 2"])
    page.get_by_role("button", name="Next no-go").press("Enter")
    expect(inspector).to_contain_text("request r15")
    page.keyboard.press("Escape")
    expect(inspector).to_be_hidden()

    page.get_by_label("Zoom in").click()
    page.get_by_label("Later").click()
    expect(row.locator(".no-gos")).to_have_text("1")
    page.get_by_label("Filter plants").fill("tank")
    expect(page.locator(".plant-name")).to_have_count(1)


@pytest.mark.parametrize("view", ["live", "workbench"])
def test_phone_width_needs_no_horizontal_scrolling(page, server, view):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{server.url}#{view}")
    expect(page.locator("canvas, .parameter").first).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360


@pytest.mark.mosquitto
def test_broker_is_only_listened_to_and_its_loss_is_reported(page, tmp_path):
    broker_log = tmp_path / "broker.log"
    settings = f"allow_anonymous true\nlog_type all\nlog_dest stderr\nlog_dest file {broker_log}"
    with Mosquitto(settings) as broker, Server("--broker", broker.url) as server:
        page.goto(server.url)
        expect(page.locator("#source")).to_contain_text("listening only")
        expect(page.locator("#no-plants")).to_contain_text("No decisions yet")
        request, decision = make_messages("a", 2.5)
        for topic, payload in (("request", request), ("decision", decision.to_json())):
            command = ["mosquitto_pub", "-p", str(broker.port), "-i", "plant", "-t", f"cpsverify/v1/tank1/{topic}"]
            subprocess.run([*command, "-h", "127.0.0.1", "-m", payload], check=True)
        page.get_by_label("Last of 1 no-gos of tank1").press("Enter")
        expect(page.locator("#inspector .error")).to_contain_text("is not known")
        expect(page.locator("#inspector tr:has-text('delay') td").last).to_have_text("2.5")

        publishers = [line.split()[4] for line in broker_log.read_text().splitlines() if "Received PUBLISH" in line]
        assert publishers == ["plant", "plant"]
        broker.kill()
        expect(page.get_by_role("alert")).to_contain_text("no connection to the broker")
        broker.start()
        expect(page.get_by_role("alert")).to_have_count(0)
    expect(page.locator(".plant-row .badge")).to_contain_text("unknown")
