import shutil

import pytest

from benchmarks.browser import open_browser
from tests.paths import MODELS
from tests.web.clients import Server, write_log


@pytest.fixture(scope="session")
def server_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("served")
    shutil.copy(MODELS / "tank.yaml", directory)
    write_log(directory / "decisions.jsonl")
    return directory


@pytest.fixture(scope="session")
def server(server_directory):
    """One server for most tests, since its fork server takes seconds to warm up."""
    with Server(server_directory / "tank.yaml", "--log", server_directory / "decisions.jsonl") as running_server:
        yield running_server


@pytest.fixture(scope="module")
def browser():
    with open_browser() as chromium:
        yield chromium


@pytest.fixture
def page(browser):
    """A page with empty storage. It must raise no script error and request nothing but loopback."""
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        new_page, errors, urls = context.new_page(), [], []
        new_page.on("pageerror", lambda error: errors.append(error))
        new_page.on("request", lambda request: urls.append(request.url))
        yield new_page
    assert errors == []
    assert [url for url in urls if not url.startswith(("http://127.0.0.1:", "data:", "blob:"))] == []
