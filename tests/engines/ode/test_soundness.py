"""No simulated run leaves an enclosure, whatever the search advises, and no verdict is contradicted."""

import numpy as np
import pytest

from cpsverify import Verdict, prove
from cpsverify.engines.ode.advisor import LevelAdvisor
from cpsverify.kernel.ode.advice import Frame
from cpsverify.kernel.ode.decomposition import Decomposition
from cpsverify.kernel.ode.proofs import create_covers
from cpsverify.kernel.ode.tubes import enclose_joint_term
from cpsverify.lowering.network import instantiate_template
from cpsverify.model.real_terms import to_term
from cpsverify.readers.yaml_model import parse_model
from cpsverify.util.budget import Budget
from tests.engines.ode.random_systems import RandomSystem


class CorruptedAdvisor(LevelAdvisor):
    """Perturbs every numerical proposal."""

    def __init__(self, system, is_linearizing):
        super().__init__(system, 0, None, is_linearizing)
        self.generator = np.random.default_rng(0)

    def perturb(self, values, size=0.3):
        return values * (1 + size * self.generator.uniform(-1, 1, values.shape))

    def create_controller(self, field, states, limits):
        controller = super().create_controller(field, states, limits)
        propose_solution = controller.propose_solution
        controller.propose_solution = lambda *arguments: self.perturb(propose_solution(*arguments), 1e-3)
        return controller

    def choose_reduction(self, generators, is_nonlinear):
        count = generators.shape[1]
        if count < 12:
            return None
        kept = np.argsort(-np.abs(generators).sum(axis=0))[:6]
        targets, factors = self.generator.integers(0, 6, count), self.generator.uniform(-1e-4, 1e-4, count)
        targets[kept], factors[kept] = np.arange(6), self.perturb(np.ones(6), 1e-3)
        return kept, targets, factors

    def find_multipliers(self, objectives, constraints, is_allowed):
        return self.perturb(super().find_multipliers(objectives, constraints, is_allowed))

    def choose_projection(self, matrix, constraints):
        return self.perturb(super().choose_projection(matrix, constraints))

    def propose_frames(self, regions):
        return [
            Frame(self.perturb(polynomial, 0.01), self.perturb(normals))
            for polynomial, normals in super().propose_frames(regions)
        ]

    def choose_hull(self, hulls):
        return self.generator.integers(len(hulls))


def count_enclosed_states(system, create_advisor, run_count=3):
    """Assert that the enclosure contains each simulated state. Return how many there were: 0 without one."""
    decomposition = Decomposition(instantiate_template(parse_model(system.format_yaml())))
    weights = np.vstack([np.eye(len(system.names)), [1, -1, 1][: len(system.names)]])
    terms = [
        sum(
            [to_term(f"plant.{name}") * int(weight) for name, weight in zip(system.names, row, strict=True)], to_term(0)
        )
        for row in weights
    ]
    observed = list(map(decomposition.register_term, terms))
    (cover,) = create_covers(decomposition, False, 6)
    with np.errstate(all="ignore"):
        search = cover.explore_cell(cover.cells[0], create_advisor(cover.system), Budget())
    if cover.get_tube() is None or search.is_truncated:
        return 0
    count = 0
    for _ in range(run_count):
        for time, state in system.simulate_run():
            count += 1
            for term, value in zip(observed, weights @ state, strict=True):
                low, high = enclose_joint_term(term, lambda _: cover.get_tube()[0], time - 1e-9, time + 1e-9)
                assert low - 1e-7 <= value <= high + 1e-7, (time, state, system.format_yaml())
    return count


@pytest.mark.parametrize("is_linearizing", [False, True])
def test_enclosures_contain_simulated_runs(is_linearizing):
    seeds = [1, 3, 7, 9, 15, 19] if is_linearizing else [*range(5), *range(6, 11), 12, 14]
    counts = [
        count_enclosed_states(RandomSystem(seed), lambda system: LevelAdvisor(system, 0, None, is_linearizing))
        for seed in seeds
    ]
    assert np.count_nonzero(counts) >= 0.7 * len(seeds)


def test_corrupted_advice_gives_valid_enclosures():
    counts = [
        count_enclosed_states(RandomSystem(seed), lambda system, seed=seed: CorruptedAdvisor(system, seed % 4 == 1))
        for seed in (1, 2, 3, 4, 8, 9, 10, 14)
    ]
    assert np.count_nonzero(counts) >= 6


@pytest.mark.parametrize("seed", [2, 3, 4, 6])
def test_verdicts_bracket_the_simulated_maximum(seed):
    system = RandomSystem(seed)
    values = [state[0] for _ in range(20) for _, state in system.simulate_run()]
    maximum, travel = max(values), max(values) - min(values)
    properties = (
        f"{{low: {{always: x <= {maximum - 0.01 * travel:.9f}}}, high: {{always: x <= {maximum + 0.1 * travel:.9f}}}}}"
    )
    result = prove(parse_model(system.format_yaml(properties)), properties=["low", "high"])
    assert (result["low"].verdict, result["high"].verdict) == (Verdict.UNSAFE, Verdict.SAFE)
