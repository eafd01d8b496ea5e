"""Imported by the fork server. It runs each task once, so that every job starts with warm imports."""

import gc
from contextlib import suppress

from cpsverify.api import bmc, prove
from cpsverify.util.examples import get_examples_directory
from cpsverify.web.schemas import RegionRequest, SimulationRequest
from cpsverify.web.tasks import document, explanation  # noqa: F401
from cpsverify.web.tasks.description import describe_model
from cpsverify.web.tasks.query import load_model
from cpsverify.web.tasks.safe_region import compute_regions
from cpsverify.web.tasks.simulation import simulate_step
from cpsverify.web.tasks.verification import run_prove  # noqa: F401


def _discard_event(_event: str, _data: object) -> None:
    pass


def _run_tasks() -> None:
    filename, text = "tank.yaml", (get_examples_directory() / "models" / "tank.yaml").read_text("utf-8")
    request = SimulationRequest(filename=filename, text=text)
    describe_model(request, _discard_event)
    simulate_step(request, _discard_event)
    compute_regions(RegionRequest(filename=filename, text=text, names=["delay"]), _discard_event)
    # Without a timeout the engines run in this process, which therefore imports them.
    prove(load_model(request))
    prove(load_model(request), params={"delay": 3})
    bmc(load_model(request))


# A failure here must not stop the fork server; the job that meets the same fault reports it.
with suppress(Exception):
    _run_tasks()
# Collections would copy the shared pages in every job.
gc.collect()
gc.freeze()
gc.set_threshold(100_000, 20, 100)
