"""The requests that a scenario's plant sends when every command is applied immediately."""

from collections.abc import Iterator, Mapping
from os import PathLike

from cpsverify.model.errors import InputError
from cpsverify.sim.plant import Plant
from cpsverify.sim.reader import read_scenario


def requests(
    path: str | PathLike[str],
    count: int,
    *,
    seed: int = 0,
    constants: Mapping[str, object] | None = None,
    upset: float = 0.0,
    arrays: bool = False,
) -> Iterator[dict[str, object]]:
    """Yield the live parameters of `count` cycles, as lists or, with `arrays`, as NumPy arrays.

    The scenario's `upset` perturbs the fraction `upset` of them.
    """
    return generate_requests(Plant(read_scenario(path, constants), seed), count, upset, arrays)


def generate_requests(
    plant: Plant, count: int, upset: float = 0.0, arrays: bool = False
) -> Iterator[dict[str, object]]:
    if upset and not plant.scenario.upset.assignments:
        raise InputError(f"{plant.scenario.name} has no `upset`; add one that perturbs a request")
    perturbed_cycles = set(plant.state.rng.choice(count, round(upset * count), replace=False).tolist())
    for cycle in range(count):
        for _ in range(plant.scenario.timing.steps_per_cycle if cycle else 0):
            plant.advance_step()
            plant.run_rules()
        proposal = plant.propose_command(cycle in perturbed_cycles, arrays)
        yield proposal.params
        plant.apply_command(proposal.command)
        plant.run_rules()
