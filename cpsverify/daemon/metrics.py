"""The daemon's Prometheus metrics."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import accumulate

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.metrics_core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    InfoMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from cpsverify.client.endpoint import format_address
from cpsverify.model.errors import InputError
from cpsverify.protocol.decision import Decision, Reason

_BUCKETS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, math.inf)

_COUNTERS = {
    "proof_hits": "Requests that stored proofs decided.",
    "proof_misses": "Requests that needed a solver.",
    "worker_restarts": "Solver processes that were replaced.",
    "prover_errors": "Exceptions in the prover.",
    "rejected_proofs": "Proofs that the checker rejected.",
    "ignored_requests": "Requests that got no decision: the plant name was too long or not yet claimed, or a flood.",
    "connections": "Connections made to the broker.",
    "reloads": "Models loaded on SIGHUP.",
    "reload_failures": "Models that SIGHUP failed to load.",
    "log_records": "Records written to the decision log.",
    "log_dropped": "Records dropped from the decision log.",
}
_GAUGES = {
    "proofs": "Proofs in the store.",
    "open_requests": "Requests that wait or are being decided.",
    "connected": "1 while subscribed at the broker.",
}


class Metrics(Collector):
    """Counts decisions as they are sent, on one thread and so without the library's locks.

    `get_stats` and `get_model_hash` are called at each scrape.
    """

    def __init__(self, get_stats: Callable[[], Mapping[str, int]], get_model_hash: Callable[[], str]) -> None:
        self._get_stats, self._get_model_hash = get_stats, get_model_hash
        self._registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        self._reason_counts = dict.fromkeys(Reason, 0)
        self._bucket_counts = [0] * len(_BUCKETS)
        self._total_seconds = 0.0

    def count_decision(self, decision: Decision) -> None:
        seconds = decision.ms / 1000
        self._reason_counts[decision.reason] += 1
        self._bucket_counts[bisect_left(_BUCKETS, seconds)] += 1
        self._total_seconds += seconds

    def collect(self) -> Iterator[Metric]:
        decisions = CounterMetricFamily("cpsverify_decisions", "Decisions, by reason.", labels=["reason"])
        for reason in Reason:
            decisions.add_metric([reason.value], self._reason_counts[reason])
        yield decisions
        buckets = list(zip(map(floatToGoString, _BUCKETS), accumulate(self._bucket_counts), strict=True))
        yield HistogramMetricFamily(
            "cpsverify_decision_seconds", "From arrival to decision.", buckets, self._total_seconds
        )
        stats = self._get_stats()
        for name, description in _COUNTERS.items():
            yield CounterMetricFamily(f"cpsverify_{name}", description, stats[name])
        for name, description in _GAUGES.items():
            yield GaugeMetricFamily(f"cpsverify_{name}", description, stats[name])
        yield InfoMetricFamily("cpsverify_model", "The model that is running.", {"hash": self._get_model_hash()})

    @contextmanager
    def serve_http(self, host: str, port: int) -> Iterator[str]:
        """Serve the metrics over HTTP, and yield their URL."""
        try:
            server, _ = start_http_server(port, host, self._registry)
        except OSError as error:
            address = format_address(host, port)
            raise InputError(f"cannot serve metrics on {address} ({error.strerror}); pick another port") from None
        try:
            yield f"http://{format_address(host, server.server_port)}/metrics"
        finally:
            server.shutdown()
            server.server_close()
