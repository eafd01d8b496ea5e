"""The choices that the kernel leaves open, at one level of precision. Each level costs a few times more."""

import math
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from cpsverify.arithmetic.validated.intervals import EnclosureError, FloatInterval
from cpsverify.arithmetic.validated.matrices import Array, Indices, sum_magnitudes
from cpsverify.engines.ode import geometry
from cpsverify.engines.ode.step_control import AdaptiveSteps, Ranges, StepSettings
from cpsverify.kernel.ode.advice import Frame
from cpsverify.kernel.ode.conditions import Case
from cpsverify.kernel.ode.flows.vector_fields import VectorField
from cpsverify.kernel.ode.reachability import Node, Reachability
from cpsverify.kernel.ode.regions import Region
from cpsverify.kernel.ode.state_sets import StateSet
from cpsverify.kernel.ode.systems import HybridSystem

_MAX_DEGREE = 6
_MAX_NONLINEAR_SYMBOLS = 30
_PRODUCT_SIZES = (1300, 3100, 7000)
"""By level, the most pairs of monomials in one product of Taylor models."""
_MAX_WIDENINGS = 40
_ZENO_VISITS = 6


class LevelAdvisor:
    """Serves one search. It stops that search once all of `goals`, which are predicates, have an overlap."""

    def __init__(
        self, system: HybridSystem, level: int, goals: Collection[int] | None = None, is_linearizing: bool = False
    ) -> None:
        self._system, self.level, self._goals = system, level, goals
        self.bisection_depth = 3 + level
        self._ranges = Ranges(len(system.variables))
        self._settings = StepSettings(
            interpolation_tolerance=4e-3 / 4**level,
            event_tolerance=5e-4 / 4**level,
            truncation_tolerance=4e-7 / 4**level,
            defect_tolerance=(3e-4 if is_linearizing else 3e-5) / 4**level,
            is_linearizing=is_linearizing,
            min_step_count=16 * 2**level,
            max_step_count=20_000 * 2**level,
            restart_factor=4.0 * 2**level,
        )
        self._visits: dict[object, list[tuple[int, float]]] = {}
        self._widened: dict[object, Array] = {}
        self._widening_counts: Counter[object] = Counter()
        self.has_nonlinear_flow = self.may_gain_by_linearizing = False

    def create_controller(self, field: VectorField, states: StateSet, limits: Case) -> AdaptiveSteps:
        self._ranges.include_box(np.array(states.box))
        self.has_nonlinear_flow |= not field.is_affine
        if not field.is_affine:
            is_rough = any(step.operator in ("abs", "ramp", "sqrt") for step in field.program.instructions)
            is_wide = (sum_magnitudes(states.generators) > 0.02 * self._ranges.get_widths(len(states.matrix))).any()
            self.may_gain_by_linearizing |= is_rough or bool(field.inputs) or bool(is_wide)
        return AdaptiveSteps(field, states, limits, self._ranges, self._settings)

    def choose_symbols(self, states: StateSet, field: VectorField) -> tuple[Indices, int]:
        """The columns that account for most of some variable's width become the symbols."""
        basis, count = states.basis, len(states.matrix)
        is_affine = field.is_affine or self._settings.is_linearizing
        if is_affine and basis.degree > 1:
            return np.arange(1, basis.symbol_count + 1), basis.degree
        columns = np.r_[1 : basis.symbol_count + 1, basis.size : states.matrix.shape[1]]
        widths = sum_magnitudes(states.matrix[:, 1:]) + 1e-7 * np.abs(states.matrix[:, 0]) + 1e-12
        shares = (np.abs(states.matrix[:, columns]) / widths[:, None]).max(axis=0, initial=0)
        limit = 2 * count if is_affine else min(count + 1, _MAX_NONLINEAR_SYMBOLS)
        best = np.argsort(-shares)[:limit]
        chosen = columns[np.sort(best[shares[best] > 0.01])]
        if is_affine:
            return chosen, 1
        size = _PRODUCT_SIZES[min(self.level, len(_PRODUCT_SIZES) - 1)]
        degrees = [
            degree for degree in range(2, _MAX_DEGREE + 1) if math.comb(2 * len(chosen) + degree, degree) <= size
        ]
        return chosen, max(degrees, default=1) if len(chosen) else 1

    def choose_reduction(self, generators: Array, is_nonlinear: bool) -> tuple[Indices, Indices, Array] | None:
        count = len(generators)
        limit = (16 * count + 32 if is_nonlinear else max(400, 16 * count)) * 2 ** min(self.level, 2)
        return geometry.choose_reduction(generators, sum_magnitudes(generators) + 1e-100, limit)

    def find_multipliers(self, objectives: Array, constraints: Array, is_allowed: Array | None) -> Array:
        return geometry.find_multipliers(objectives, constraints, is_allowed)

    def choose_projection(self, matrix: Array, constraints: Array) -> Array:
        return geometry.choose_projection(matrix, constraints)

    def propose_frames(self, regions: Sequence[Region]) -> list[Frame]:
        return geometry.propose_frames(regions)

    def choose_hull(self, hulls: Sequence[StateSet]) -> int:
        return geometry.choose_smallest([hull.matrix for hull in hulls])

    def partition_window(self, regions: Sequence[Region]) -> tuple[int, int]:
        """A window in which the states move far is cut finely, and from level 2 gives several successors."""
        count = len(self._system.variables)
        motion = sum(np.abs(region.states.matrix[:count, region.states.basis.size]) for region in regions)
        distance = 2 * float((motion / self._ranges.get_widths(count)).max()) * 2**self.level
        if distance < 0.05:
            return 1, 1
        part_count = math.ceil(min(distance * 40, 8 * 2**self.level) / len(regions))
        return part_count, min(math.ceil(distance * 4), 2 ** max(self.level - 1, 0))

    def _get_discrete_state(self, node: Node) -> object:
        discrete = self._system.network.discrete
        return node.location.modes, frozenset(
            [
                (term, bounds.point)
                for term, bounds in node.facts.items()
                if term.text in discrete and bounds.point is not None
            ]
        )

    def choose_merge(self, node: Node, pending: Sequence[Node]) -> list[int]:
        """Merge with the nearest simultaneous nodes if there are too many, and with any that nearly coincides."""
        end = node.states.box[-1][1]
        indices = [index for index, other in enumerate(pending) if other.states.box[-1][0] <= end]
        limit = 2 * 3**self.level
        if 0 < len(indices) < 8 * limit:
            state = self._get_discrete_state(node)
            indices = [index for index in indices if self._get_discrete_state(pending[index]) == state]
        if not indices:
            return []
        box, boxes = np.array(node.states.box), np.array([pending[index].states.box for index in indices])
        self._ranges.include_box(box)
        distances = (np.abs(boxes - box).max(axis=2) / self._ranges.get_widths(len(box))).max(axis=1)
        count = max(math.ceil((len(indices) + 1) / limit) - 1, int((distances < 1e-6).sum()))
        return [indices[rank] for rank in np.argsort(distances)[:count].tolist()]

    def choose_widening(self, node: Node, box: Sequence[FloatInterval]) -> Sequence[FloatInterval] | None:
        """Widen in a location that recurs without a horizon, or that recurs while time stands nearly still."""
        key, horizon = self._get_discrete_state(node), self._system.network.horizon
        visits = self._visits.setdefault(key, [])
        if not visits or node.depth > visits[-1][0]:
            visits.append((node.depth, box[-1][0]))
        lag = _ZENO_VISITS * (self.level + 1)
        if horizon is None:
            if len(visits) <= 2**self.level:
                return None
        elif key not in self._widened and (len(visits) <= lag or visits[-1][1] - visits[-lag][1] > 1e-4 * horizon):
            return None
        self._widening_counts[key] += 1
        if self._widening_counts[key] > _MAX_WIDENINGS:
            raise EnclosureError(
                "no fixed point was found" + ("; give a horizon" if horizon is None else " for jumps that accumulate")
            )
        ends = np.array(box)
        previous = self._widened.get(key, ends)
        hull = np.column_stack([np.minimum(ends[:, 0], previous[:, 0]), np.maximum(ends[:, 1], previous[:, 1])])
        growth = hull - previous
        hull += growth * self._widening_counts[key] / 2 ** (self.level + 1) + np.sign(growth) * 1e-6 * np.abs(hull)
        if horizon is not None:
            hull[-1, 1] = float(horizon) * (1 + 1e-9)
        self._widened[key] = hull
        return [(low, high) for low, high in hull.tolist()]

    def should_stop(self, reachability: Reachability) -> bool:
        horizon = self._system.network.horizon
        progress = min(max(reachability.time[0], 0) / horizon, 1) if horizon else 0
        if reachability.node_count > 300 * 2**self.level * (1 + 300 * progress):
            raise EnclosureError("there are too many jumps")
        return self._goals is not None and all(goal in reachability.overlaps for goal in self._goals)


class WitnessAdvisor(LevelAdvisor):
    """For the enclosure of one run, which needs no symbols and small errors at each jump."""

    def __init__(self, system: HybridSystem, level: int) -> None:
        super().__init__(system, level)
        self.bisection_depth = 8
        self._settings = self._settings._replace(
            event_tolerance=1e-7 / 100**level,
            defect_tolerance=1e-7 / 100**level,
            truncation_tolerance=1e-6 / 100**level,
            restart_factor=1e3,
        )

    def choose_symbols(self, states: StateSet, field: VectorField) -> tuple[Indices, int]:
        return np.arange(0), 1

    def partition_window(self, regions: Sequence[Region]) -> tuple[int, int]:
        return 1, 1
