"""The tuned z3 baseline for models/trains.yaml, which solves from scratch in each cycle.

It has one formula for a train and one for a pair, built once. Each covers a train's eight paths, and a pair's
paths are joined only at the final time. A cycle substitutes the live numbers and checks under push and pop.
It does not check `keeps_running`.
"""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import z3

TRAIN_LENGTH, POSITION_ERROR = 120, 2
SYMBOL_NAMES = ("pos", "ma", "silence", "top", "low", "low1", "low2", "half", "stage", "quick", "brake_point")


def derive_parameters(params: Mapping[str, Any], train_index: int) -> list[Fraction]:
    pos, speed, ma, slope, silence = (
        Fraction(str(params[name][train_index])) for name in ("pos", "speed", "ma", "slope", "silence")
    )
    external_deceleration = Fraction("9.81") * slope - Fraction("0.00005") * max(Fraction(str(params["wind"])), 0) ** 2
    max_speed, min_speed = speed + Fraction(1, 2), max(speed - Fraction(1, 2), 0)
    service_stage_time, emergency_stage_time = (
        max_speed / (3 * (Fraction("0.9") + external_deceleration)),
        max_speed / (2 * (Fraction("1.3") + external_deceleration)),
    )
    stage_min_speeds = [
        max(min_speed - fraction * max_speed, 0) for fraction in (Fraction(1, 3), Fraction(2, 3), Fraction(1, 2))
    ]
    return [
        pos,
        ma,
        silence,
        max_speed,
        min_speed,
        *stage_min_speeds,
        service_stage_time,
        emergency_stage_time,
        max(ma - 10 - 2 * max_speed * service_stage_time, pos + POSITION_ERROR),
    ]


def encode_reachable_positions(tag: str, time: Any) -> tuple[Any, Any, list[Any]]:
    """A formula for where the train may be at the time, that position, and the symbols to substitute."""
    symbols = [z3.Real(f"{name}_{tag}") for name in SYMBOL_NAMES]
    pos, _, silence, max_speed, min_speed, low1, low2, half, stage, quick, brake_point = symbols
    x, start, end, cruise_time = z3.Reals(f"x_{tag} start_{tag} end_{tag} stay_{tag}")
    cruise = [
        pos - POSITION_ERROR <= start,
        start <= pos + POSITION_ERROR,
        cruise_time >= 0,
        silence + cruise_time <= 5,
        end <= brake_point,
    ]
    cruise += [min_speed * cruise_time <= end - start, end - start <= max_speed * cruise_time]
    service, emergency = (
        [(low1, max_speed), (low2, 2 * max_speed / 3), (0, max_speed / 3)],
        [(half, max_speed), (0, max_speed / 2)],
    )
    paths = []
    for name, guard, bands, stage_time in (
        ("service", end >= brake_point, service, stage),
        ("emergency", silence + cruise_time >= 5, emergency, quick),
    ):
        *delays, standstill_time = (z3.Real(f"{name}{index}_{tag}") for index in range(len(bands) + 1))
        min_distance, max_distance = (
            z3.Sum([band[side] * delay for band, delay in zip(bands, delays, strict=True)]) for side in (0, 1)
        )
        constraints = [z3.And(delay >= 0, delay <= stage_time) for delay in delays]
        constraints += [
            standstill_time >= 0,
            min_distance <= x - end,
            x - end <= max_distance,
            time == cruise_time + z3.Sum(delays) + standstill_time,
        ]
        # A mode takes time only after the previous one has completed, so one chain encodes all its prefixes.
        stage_completed = [guard, *(delay >= stage_time for delay in delays)]
        constraints += [
            z3.Or(delay <= 0, z3.And(stage_completed[: index + 1]))
            for index, delay in enumerate([*delays, standstill_time])
        ]
        paths.append(z3.And(constraints))
    return z3.And(*cruise, z3.Or(paths)), x, symbols


class TunedZ3:
    def __init__(self) -> None:
        time = z3.Real("time")
        (leader_formula, leader_x, leader_symbols), (train_formula, x, symbols) = (
            encode_reachable_positions("front", time),
            encode_reachable_positions("own", time),
        )
        self._overrun = z3.And(train_formula, time <= 60, x > symbols[SYMBOL_NAMES.index("ma")]), symbols
        self._collision = (
            z3.And(leader_formula, train_formula, time <= 60, x >= leader_x - TRAIN_LENGTH),
            leader_symbols + symbols,
        )
        self._solver = z3.SimpleSolver()
        self._solver.set("arith.solver", 2, "relevancy", 0)

    def _is_satisfiable(self, query: tuple[Any, list[Any]], values: list[Any]) -> bool:
        """Through z3's C interface, since its Python operators would cost more than the solving."""
        formula, symbols = query
        context, solver, array = formula.ctx_ref(), self._solver.solver, z3.Ast * len(symbols)
        old, new = (array(*(term.ast for term in terms)) for terms in (symbols, values))
        z3.Z3_solver_push(context, solver)
        z3.Z3_solver_assert(context, solver, z3.Z3_substitute(context, formula.ast, len(symbols), old, new))
        status = z3.Z3_solver_check(context, solver)
        z3.Z3_solver_pop(context, solver, 1)
        return status != z3.Z3_L_FALSE

    def is_safe(self, params: Mapping[str, Any]) -> bool:
        leader_values = None
        for train_index in range(params["n"]):
            train_values = [z3.RealVal(str(value)) for value in derive_parameters(params, train_index)]
            if self._is_satisfiable(self._overrun, train_values) or (
                leader_values and self._is_satisfiable(self._collision, leader_values + train_values)
            ):
                return False
            leader_values = train_values
        return True
