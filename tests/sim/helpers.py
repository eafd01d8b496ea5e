from pathlib import Path

from cpsverify.sim.plant import Plant
from cpsverify.sim.reader import read_scenario

STORED_DIRECTORY = Path(__file__).parent / "stored"
SYSTEMS = ["trains", "tank", "laser", "platoon", "barrier", "cascade", "infusion"]


def write_scenario(directory, body):
    """Write a scenario for the stored oven model. `body` starts on line 4."""
    path = directory / "scenario.yaml"
    path.write_text(f"model: {STORED_DIRECTORY / 'oven.yaml'}\nduration: 10\nrequest: {{now: 20, power: 1}}\n{body}\n")
    return path


def make_plant(directory, body, **settings):
    return Plant(read_scenario(write_scenario(directory, body), settings))


def advance_plant(plant, seconds):
    end = plant.time + seconds
    while plant.time < end:
        plant.advance_step()
        plant.run_rules()
