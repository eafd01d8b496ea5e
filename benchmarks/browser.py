"""A headless Chromium that makes no requests of its own, for benchmarks and tests."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

lazy from playwright.sync_api import Browser, sync_playwright

_OFFLINE_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]


@contextmanager
def open_browser() -> Iterator[Browser]:
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_OFFLINE_FLAGS) as browser,
    ):
        yield browser
