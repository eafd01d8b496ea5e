import pytest
from playwright.sync_api import expect

from tests.paths import MODELS
from tests.web.clients import MARKUP, SLOW_MODEL, TANK, Server, wait_until
from tests.web.test_documents import SPACEEX, SPACEEX_FILES

pytestmark = pytest.mark.chromium


@pytest.fixture
def workbench(page, server):
    page.goto(f"{server.url}#workbench")
    expect(page.locator("#document-name")).to_have_text("tank.yaml")
    return page


def upload_files(page, texts):
    files = [{"name": name, "mimeType": "text/plain", "buffer": text.encode()} for name, text in texts.items()]
    page.set_input_files("#open-input", files)
    expect(page.locator("#file-tabs [role=tab]")).to_have_count(len(texts))
    expect(page.locator("#document-name")).not_to_have_text("tank.yaml")


def test_slider_drives_verdict_region_and_counterexample_by_keyboard(workbench):
    slider, verdict = workbench.get_by_label("delay slider"), workbench.locator("#verdict .badge")
    fill_region = workbench.locator(".parameter:has([aria-label=fill]) .region-caption")
    expect(fill_region).to_have_text("safe: 0.1 to 1")
    slider.press("ArrowRight")
    expect(verdict).to_have_text("✕unsafe")
    expect(fill_region).to_have_text("no safe value found")

    trace = workbench.locator("#properties .trace")
    expect(trace.locator("tr:has-text('tank.level') td")).to_have_text("12.1")
    expect(trace.locator(".current")).to_have_attribute("data-mode", "going_off")
    expect(trace.locator(".plot")).to_have_attribute("aria-busy", "false")
    last_cursor = trace.locator(".cursor").bounding_box()["x"]
    trace.get_by_label("Step", exact=True).press("Home")
    expect(trace.locator(".current")).to_have_attribute("data-mode", "on")
    assert trace.locator(".cursor").bounding_box()["x"] < last_cursor

    slider.press("ArrowLeft")
    expect(verdict).to_have_text("✓safe")
    workbench.get_by_label("Model source").press("#")
    expect(verdict).to_contain_text("no verdict")


def test_error_is_marked_and_edit_survives_reload_until_saved(workbench, server_directory):
    editor, path = workbench.get_by_label("Model source"), server_directory / "tank.yaml"
    expect(workbench.locator(".token-key").first).to_have_text("name")
    editor.fill(edited_text := TANK.replace("level <= off", "levle <= off"))
    workbench.reload()
    expect(editor).to_have_value(edited_text)
    workbench.get_by_role("button", name="tank.yaml:19").click()
    expect(workbench.locator(".code .error u")).to_have_text("levle")
    with workbench.expect_download() as download:
        workbench.click("#download")
    assert download.value.path().read_text() == edited_text
    assert path.read_text() == TANK

    try:
        editor.press("Control+s")
        expect(workbench.locator("#document-status")).to_have_text("saved")
        assert path.read_text() == edited_text
    finally:
        path.write_text(TANK)
    editor.fill("# a later edit")
    workbench.click("#save")
    expect(workbench.get_by_role("alert")).to_contain_text("has changed on disk")
    assert path.read_text() == TANK


def test_structure_and_simulator(workbench):
    workbench.get_by_role("tab", name="Properties").press("ArrowRight")
    expect(workbench.locator("#structure [data-mode]")).to_have_count(4)
    workbench.keyboard.press("ArrowRight")
    caption = workbench.locator("#simulator output")
    workbench.get_by_label("Delay", exact=True).fill("4")
    workbench.keyboard.press("Enter")
    expect(caption).to_have_text("Step 1 of 1: wait 4")
    workbench.get_by_role("button", name="on → going_off after waiting 5").click()
    expect(caption).to_have_text("Step 3 of 3: tank -> going_off")
    workbench.get_by_role("button", name="Step back").click()
    expect(caption).to_have_text("Step 2 of 2: wait 5")


def test_examples_and_uploads_in_the_other_languages(workbench):
    verdict = workbench.locator("#verdict .badge")
    for name in ("mutex.smv", "abro.strl"):
        workbench.click("#open")
        workbench.get_by_role("button", name=name).click()
        expect(workbench.locator("#document-name")).to_have_text(name)
        workbench.keyboard.press("Control+Enter")
        expect(verdict).to_contain_text("safe")
    upload_files(workbench, {"from.lus": (MODELS / "counter_from.lus").read_text()})
    workbench.get_by_role("tab", name="Simulator").click()
    workbench.locator("#simulator").get_by_label("start").fill("-1")
    workbench.keyboard.press("Enter")
    expect(workbench.locator("#simulator .error")).to_have_text("This run violates non_negative.")

    escaped_name = MARKUP.replace("<", "&lt;")
    upload_files(workbench, SPACEEX_FILES | {"a.xml": SPACEEX.replace("füllen", escaped_name)})
    workbench.get_by_role("tab", name="Properties").click()
    workbench.click("#verify")
    expect(workbench.locator("#properties .current")).to_have_attribute("data-mode", MARKUP)
    expect(workbench.locator("img[src=x]")).to_have_count(0)


def test_cancelled_and_crashed_jobs(workbench, server):
    upload_files(workbench, {"slow.lus": SLOW_MODEL})
    expect(workbench.locator("#problems")).to_contain_text("No problems")
    workbench.click("#verify")
    expect(workbench.locator("#verdict .detail")).not_to_be_empty()
    workbench.get_by_role("button", name="Cancel").click()
    expect(workbench.locator("#verdict")).to_contain_text("Cancelled")
    wait_until(lambda: not server.list_jobs())

    workbench.click("#verify")
    expect(workbench.locator("#verdict .detail")).not_to_be_empty()
    server.list_jobs()[0].kill()
    expect(workbench.locator("#verdict")).to_contain_text("crashed")
    expect(workbench.get_by_label("Model source")).to_have_value(SLOW_MODEL)


def test_restarted_server_is_reported_and_no_edit_is_lost(page):
    editor = page.get_by_label("Model source")
    with Server() as first_server:
        page.goto(f"{first_server.url}#live")
        expect(page.locator("#live-empty")).to_be_visible()
        page.get_by_role("link", name="Workbench").click()
        expect(editor).to_have_value(TANK)
    editor.fill("# edited offline")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    with Server(port=first_server.port) as second_server:
        expect(page.get_by_role("alert")).to_contain_text("restarted")
        page.goto(second_server.url)
        expect(editor).to_have_value("# edited offline")
