import pytest

from benchmarks.mosquitto import Mosquitto


@pytest.fixture
def broker():
    with Mosquitto() as mosquitto:
        yield mosquitto
