"""The tables of engines, and the kinds of system that they decide. Engines are imported on first use.

A new engine is a row in a table below. A new kind of system is an entry in SYSTEM_KINDS, under the `kind`
attribute of its class.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from cpsverify.engines.interface import Engine
from cpsverify.engines.scheduler import FORK_TIME
from cpsverify.model.errors import InputError, format_suggestion
lazy from cpsverify.engines.discrete.query import DiscreteQuery
lazy from cpsverify.engines.hybrid.query import ReachabilityQuery


class SystemKind(NamedTuple):
    """The references are for `import_function`.

    `verify(query, budget)` yields results and progress lines. `value_range(system, weights, constant, settings,
    budget)` yields tightening ranges. `checker(system, paths)` is the kernel's checker: every result passes through
    its `confirm_result`, which lets only a proved `safe` stand.
    """

    verify: str
    value_range: str = ""
    checker: str = ""


SYSTEM_KINDS = {
    "automata": SystemKind(
        "hybrid.verify:verify_network",
        "hybrid.range.bound_search:iter_value_ranges",
        "cpsverify.kernel.offline.proof:ProofChecker",
    ),
    "ode": SystemKind(
        "ode.verification:verify_network",
        "ode.value_ranges:iter_value_ranges",
        "cpsverify.kernel.ode.checker:FlowpipeChecker",
    ),
    "controller": SystemKind("discrete.verify:verify_controller"),
}

type Strategies[Problem] = Mapping[str, Sequence[Engine[Problem]]]
"""The engines that each value of `--engine` runs, in order."""


def _by_size(single_automaton_work: float, network_work: float) -> Callable[[ReachabilityQuery], float]:
    return lambda query: single_automaton_work if len(query.network.automata) == 1 else network_work


def _get_backward_start(query: ReachabilityQuery) -> float:
    """It decides most queries whose bad states test few automata, so it gets a head start on those."""
    return -2 if query.width <= _MAX_NARROW_WIDTH and not query.is_time_limit else 0


def _get_local_time_work(query: ReachabilityQuery) -> float:
    """In a long run every automaton jumps, which costs the other engines all interleavings."""
    return 100 if len(query.network.automata) == 1 else 6000 if query.is_time_limit else 350


_MAX_NARROW_WIDTH = 4
_AUTOMATA_ENGINES: Sequence[Engine[ReachabilityQuery]] = [
    Engine("houdini", "hybrid.invariants.houdini:run_houdini", _by_size(40, 20), start=-2),
    Engine("backward", "hybrid.backward.engine:run_backward", 350, _get_backward_start),
    Engine("paths", "hybrid.forward.engine:run_path_search", _by_size(150, 220), worker=1),
    Engine("forward", "hybrid.forward.engine:run_forward", _by_size(400, 120), worker=1),
    Engine("cegar", "hybrid.cegar:run_cegar", _by_size(0, 350), worker=1),
    Engine("envelopes", "hybrid.invariants.houdini:run_template_polyhedra", _by_size(100, 60), start=1),
    Engine("local-time", "hybrid.bmc.local_time:run_local_time", _get_local_time_work, start=1),
    Engine("k-induction", "hybrid.invariants.induction:run_k_induction", _by_size(60, 40), start=7, worker=1),
    Engine("pdr", "hybrid.invariants.induction:run_pdr", _by_size(120, 80), start=7),
    # The mutex analysis is part of `backward`, and runs alone only when it is selected by name.
    Engine("pairs", "hybrid.backward.engine:run_mutex_analysis", 0),
]
AUTOMATA_STRATEGIES: Strategies[ReachabilityQuery] = {
    "auto": _AUTOMATA_ENGINES,
    **{engine.name: [engine._replace(work=1000, start=0)] for engine in _AUTOMATA_ENGINES},
}

type _Engines = list[Engine[DiscreteQuery]]


def _restrict_engines(engines: _Engines, condition: Callable[[DiscreteQuery], object]) -> _Engines:
    def is_needed(engine: Engine[DiscreteQuery], query: DiscreteQuery) -> object:
        return condition(query) and engine.is_needed(query)

    return [engine._replace(is_needed=partial(is_needed, engine)) for engine in engines]


def _assign_workers(*sequences: _Engines) -> _Engines:
    """Run each sequence in its own process: its last engine has no work limit and cannot be resumed."""
    return [
        engine._replace(start=FORK_TIME, worker=worker)
        for worker, engines in enumerate(sequences)
        for engine in engines
    ]


def _make_smt_engine(name: str, function: str, work: float = math.inf, **options: object) -> Engine[DiscreteQuery]:
    return Engine(name, function, work, is_needed=lambda query: query.open_invariants, options=options)


_run_k_induction = partial(_make_smt_engine, "k-induction", "smt.kinduction:run_k_induction")
_run_bmc = partial(_make_smt_engine, "bmc", "smt.bmc:run_bmc")
_run_pdr = partial(_make_smt_engine, "pdr", "smt.pdr:run_pdr")
_confirm_hints = partial(_make_smt_engine, "houdini", "discrete.sat:SatEngines.confirm_hints")
_generate_invariants = partial(_make_smt_engine, "invariants", "discrete.sat:SatEngines.generate_lemmas")
_check_bound = partial(_make_smt_engine, "bmc", "discrete.sat:SatEngines.run_bounded")

# Generated invariants speed PDR up on some models and slow it down on others, so it runs both ways.
_QUICK_PASSES = [
    _confirm_hints(300_000),
    _run_k_induction(100_000, max_depth=1),
    _run_bmc(10_000),
    _run_pdr(30_000),
    _run_k_induction(50_000, max_depth=2),
    _run_bmc(60_000),
    _generate_invariants(400_000),
    _run_k_induction(80_000, max_depth=3),
    _run_pdr(150_000),
    _run_pdr(200_000, use_lemmas=False),
]
_LEMMAS = [_confirm_hints(5_000_000), _generate_invariants(5_000_000)]
_SMT: dict[str, _Engines] = {
    "bmc": [_check_bound()],
    "k-induction": [*_LEMMAS, _run_k_induction()],
    "pdr": [_run_pdr(use_lemmas=False)],
}
_PDR_WITH_LEMMAS = [*_LEMMAS, _run_pdr()]
_FINITE: dict[str, Engine[DiscreteQuery]] = {
    name: Engine(name, f"finite.{function}", math.inf)
    for name, function in {
        "bdd": "bdd.bdd_engine:check_specifications",
        "explicit": "explicit.explicit_engine:check_specifications",
        "enumerative": "explicit.enumerative:check_specifications",
        "abstraction": "bdd.abstraction:check_specifications",
        "ternary": "bdd.abstraction:check_ternary",
    }.items()
}


def _make_sat_first(*more_workers: _Engines) -> _Engines:
    return [
        *_restrict_engines([_check_bound(300_000)], lambda query: query.bound is not None),
        *_QUICK_PASSES,
        *_assign_workers(*_SMT.values(), _PDR_WITH_LEMMAS, *more_workers),
    ]


def _for_circuits(engine: Engine[DiscreteQuery]) -> _Engines:
    return _restrict_engines([engine], lambda query: query.system.has_presence_signals and query.open_invariants)


_SAT_FIRST = [
    _FINITE["bdd"]._replace(options={"temporal_only": True}),
    # Only a proof by induction has a certificate.
    *_make_sat_first(_restrict_engines([_FINITE["bdd"]], lambda query: not query.certify and query.has_finite_cone)),
]
_FINITE_FIRST = [
    *_for_circuits(_FINITE["enumerative"]._replace(work=50_000)),
    *_restrict_engines([_FINITE["bdd"]._replace(work=300_000)], lambda query: query.open_invariants),
    *_assign_workers(
        [_FINITE["bdd"]],
        _for_circuits(_FINITE["abstraction"]),
        _for_circuits(_FINITE["enumerative"]),
        [
            *_QUICK_PASSES,
            *_restrict_engines(_PDR_WITH_LEMMAS, lambda query: query.bound is None),
            *_restrict_engines(_SMT["bmc"], lambda query: query.bound is not None),
        ],
    ),
]
CONTROLLER_STRATEGIES: Strategies[DiscreteQuery] = {
    "auto": [
        *_restrict_engines(_FINITE_FIRST, lambda query: query.prefers_finite_engines),
        *_restrict_engines(_SAT_FIRST, lambda query: not query.prefers_finite_engines),
    ],
    "sat": _make_sat_first(),
    **_SMT,
    **{name: [engine] for name, engine in _FINITE.items()},
}


def select_engines(strategies: Strategies[Any], name: str | None, error_format: str) -> Sequence[Engine[Any]]:
    """Return the engines of the strategy `name`. If there is none, `error_format` gets the name."""
    if name is not None and name not in strategies:
        raise InputError(error_format.format(name) + format_suggestion(name, strategies))
    return strategies[name or "auto"]
