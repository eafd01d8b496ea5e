"""Answers the `bounds` of a request from the stored proofs, and has the prover fill the gaps while there is time."""

import re
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from fractions import Fraction
from time import monotonic

from cpsverify.lowering.symbolic.query import ParameterValues
from cpsverify.model.errors import InputError, format_suggestion
from cpsverify.model.linear import Rational
from cpsverify.online.worker_pool import WorkerPool
from cpsverify.parametric.bounds.axis import Axis, to_rational
from cpsverify.parametric.bounds.search import IntervalSearch
from cpsverify.parametric.coverage.requests import get_shape_parameters
from cpsverify.parametric.failures import ProverFailure
from cpsverify.parametric.runtime.proof_cache import ObligationStatus, Outcome, ProofCache
from cpsverify.parametric.runtime.request_validation import copy_values
from cpsverify.protocol.decision import Bounds, Interval, Reason, round_toward
from cpsverify.readers.parameters import format_value
from cpsverify.util.budget import Budget

MAX_BOUNDS = 64
_MAX_SEARCH_SECONDS = 10.0
_MIN_LOADING_SECONDS = 0.04
_BACKOFF_SECONDS = 0.01, 2.0
_THREAD_COUNT = 4
_UNBOUNDED_END = Fraction(10**15)
_NAME_PATTERN = re.compile(r"(?P<name>[^\[\]]*?)(?:\[\s*(?P<element>[0-9]{1,9})\s*\])?")


class BoundsFinder:
    """A search takes at most half of the time that is left until the request's deadline."""

    def __init__(self, cache: ProofCache, pool: WorkerPool) -> None:
        self._cache = cache
        self._pool = pool
        self._shape_parameters = get_shape_parameters(cache)
        self._executor = ThreadPoolExecutor(_THREAD_COUNT, "cpsverify-bounds")
        self._search = IntervalSearch(cache)
        self._backoffs: dict[str, tuple[float, float]] = {}
        self._loading: Future[None] | None = None
        cycle = cache.query.template.cycle
        if not cache.query.template.is_linear or (cycle and cycle < 2 * _MIN_LOADING_SECONDS):
            self._loading = self._executor.submit(self._load_sweep)
            self._loading.result()

    def _load_sweep(self) -> None:
        try:
            self._search.load_sweep()
        except Exception as error:
            self._pool.failures.record_failure(ProverFailure.from_exception(error, "loading the sweep for bounds"))

    def _await_sweep(self, budget: Budget) -> None:
        """LLVM takes 50 MB, so it is loaded on demand. That holds the GIL at times, so the request must have time."""
        if not self._loading and 2 * budget.get_remaining_seconds() >= _MIN_LOADING_SECONDS:
            self._loading = self._executor.submit(self._load_sweep)
            wait([self._loading], budget.get_remaining_seconds() / 2)

    def read_axes(self, names: object, values: ParameterValues) -> dict[str, Axis]:
        """Raises InputError unless `names` lists numeric live parameters, or elements of them."""
        if isinstance(names, str):
            names = [names]
        if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
            raise InputError(f'bounds is {format_value(names)}; give a list of names, such as ["speed[2]"]')
        if len(names) > MAX_BOUNDS:
            raise InputError(f"bounds has {len(names):,} names; give at most {MAX_BOUNDS}")
        return {name: self._read_axis(name, values) for name in names}

    def _read_axis(self, text: str, values: ParameterValues) -> Axis:
        query, match = self._cache.query, _NAME_PATTERN.fullmatch(text)
        if not match or (name := match["name"]) not in query.open:
            hint = format_suggestion(match["name"] if match else text, query.open)
            raise InputError(f"bounds names {format_value(text)}, which is not a live parameter{hint}")
        declaration, element = query.template.parameters[name], match["element"] and int(match["element"])
        if declaration.type not in ("real", "int"):
            raise InputError(f"bounds names {name}, which is not a number; send one request for each of its values")
        if name in self._shape_parameters:
            raise InputError(f"bounds names {name}, which sets a size; send one request for each size")
        if declaration.size is None and element is not None:
            raise InputError(f"bounds names {text}, but {name} is not an array; leave out the index")
        if declaration.size is not None and not 1 <= (element or 0) <= len(values.floats[name]):
            length = len(values.floats[name])
            raise InputError(f"bounds names {text}; give an element from {name}[1] to {name}[{length}]")
        end = max(_UNBOUNDED_END, abs(Fraction(values.get_rational(name, element or None))))
        low = -end if declaration.low is None else max(declaration.low, -end)
        high = end if declaration.high is None else min(declaration.high, end)
        return Axis(name, element or None, low, high, declaration.type == "int")

    def find_bounds(
        self,
        axes: dict[str, Axis],
        values: ParameterValues,
        status: ObligationStatus | None,
        outcome: Outcome,
        deadline: float,
    ) -> Bounds:
        """`status` is that of `values`, if known. The stored proofs answer every axis before any gap is proved."""
        return self._search_axes(axes, values, status, outcome, _create_budget(deadline))

    def submit_search(
        self,
        axes: dict[str, Axis],
        values: ParameterValues,
        status: ObligationStatus | None,
        outcome: Outcome,
        deadline: float,
        on_bounds: Callable[[Bounds], None],
    ) -> None:
        """As `find_bounds`, on another thread. A timer calls `on_bounds` too, in case every thread is busy."""
        budget = _create_budget(deadline)
        self._executor.submit(lambda: on_bounds(self._search_axes(axes, values, status, outcome, budget)))
        timer_deadline = budget.deadline + budget.get_remaining_seconds() / 2
        self._pool.call_at(
            timer_deadline, lambda: on_bounds(_add_sent_values(dict.fromkeys(axes), axes, values, outcome))
        )

    def _search_axes(
        self,
        axes: dict[str, Axis],
        values: ParameterValues,
        status: ObligationStatus | None,
        outcome: Outcome,
        budget: Budget,
    ) -> Bounds:
        bounds: Bounds = dict.fromkeys(axes)
        pending, proof_count = axes, -1
        try:
            self._await_sweep(budget)
            while pending and len(self._cache) != proof_count and budget.get_remaining_seconds():
                proof_count = len(self._cache)
                gaps: dict[str, Sequence[ParameterValues]] = {}
                status = status or self._cache.evaluate_obligations(values)
                for position, (name, axis) in enumerate(pending.items()):
                    share = budget.create_child(budget.get_remaining_seconds() / (len(pending) - position))
                    interval, probes = self._search.find_interval(values, status, axis, share)
                    bounds[name] = interval or bounds[name]
                    gaps |= {name: probes} if probes else {}
                for name, probes in gaps.items():
                    self._prove_gap(axes[name].name, probes, budget)
                pending, status = {name: axes[name] for name in gaps}, None
        except Exception as error:
            self._pool.failures.record_failure(ProverFailure.from_exception(error, "finding bounds"))
        return _add_sent_values(bounds, axes, values, outcome)

    def _prove_gap(self, name: str, gaps: Sequence[ParameterValues], budget: Budget) -> None:
        """Wait for the prover on the first of `gaps` that may be safe, along the parameter `name`.

        While that gives no proof, ask less and less often.
        """
        retry_time, delay = self._backoffs.get(name, (0.0, 0.0))
        if monotonic() < retry_time:
            return
        if gap := next(
            (gap for gap in gaps if not self._cache.decide_obligations(gap, budget.deadline).failures), None
        ):
            self._pool.prove_request(copy_values(gap), budget.deadline)
            if not (status := self._cache.evaluate_obligations(gap)).open or status.failures:
                self._backoffs.pop(name, None)
                return
        else:  # A stored counterexample spares later requests the tables.
            self._pool.prove_request(copy_values(gaps[0]))
            return
        delay = min(max(2 * delay, _BACKOFF_SECONDS[0]), _BACKOFF_SECONDS[1])
        self._backoffs[name] = monotonic() + delay, delay


def _create_budget(deadline: float) -> Budget:
    return Budget(min((deadline - monotonic()) / 2, _MAX_SEARCH_SECONDS))


def _add_sent_values(bounds: Bounds, axes: dict[str, Axis], values: ParameterValues, outcome: Outcome) -> Bounds:
    """After a go, the value sent stands in for an interval that does not contain it, if a float prints as it."""
    for name, axis in axes.items() if outcome.reason is Reason.SAFE else ():
        sent, interval = values.get_rational(axis.name, axis.element), bounds[name]
        if not interval or not (interval[0] < float(sent) < interval[1] or _contains_exactly(interval, sent)):
            low, high = round_toward(Fraction(sent), 1), round_toward(Fraction(sent), -1)
            bounds[name] = (low, high) if low <= high else None
    return bounds


def _contains_exactly(interval: Interval, value: Rational) -> bool:
    return to_rational(interval[0]) <= value <= to_rational(interval[1])
