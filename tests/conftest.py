import os
import shutil
import subprocess
import sys

import pytest
from hypothesis import settings

from tests.paths import CORPUS, ROOT

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

# Debian keeps the broker in sbin, which is not on an ordinary user's path.
os.environ["PATH"] += os.pathsep + "/usr/sbin"

AVAILABLE_BY_MARKER = {
    "corpus": CORPUS.is_dir(),
    "mosquitto": bool(shutil.which("mosquitto") and shutil.which("mosquitto_pub")),
    "chromium": bool(shutil.which("chromium")),
    "c_compilers": bool(shutil.which("gcc") and shutil.which("clang")),
    "cortex_m": bool(shutil.which("arm-none-eabi-gcc") and shutil.which("qemu-system-arm")),
    "node": bool(shutil.which("node")),
    "systemd": bool(shutil.which("systemd-analyze")),
}


def pytest_runtest_setup(item):
    for marker, is_available in AVAILABLE_BY_MARKER.items():
        if item.get_closest_marker(marker) and not is_available:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{item.name} needs {marker}")


@pytest.fixture
def cli():
    """Runs the real command in a subprocess."""

    def run_command(*args, stdin=None, cwd=ROOT, timeout=100):
        command = [sys.executable, "-m", "cpsverify", *map(str, args)]
        return subprocess.run(command, input=stdin, cwd=cwd, timeout=timeout, capture_output=True, text=True)

    return run_command


def pytest_xdist_auto_num_workers(config):
    """Many tests wait for a broker, a daemon or a browser, so one more worker than cores keeps those busy."""
    return os.process_cpu_count() + 1
