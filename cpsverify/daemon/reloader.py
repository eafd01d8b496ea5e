"""The lifetimes of the daemon's monitors: loads a new one on request, and closes each once no request uses it."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from cpsverify.daemon.diagnostics import make_event
from cpsverify.daemon.log.records import StoredMonitorConfig
from cpsverify.daemon.log.writer import DecisionLogWriter
from cpsverify.daemon.scheduler import RequestScheduler
from cpsverify.model.errors import InputError
from cpsverify.online.monitor import Monitor

log = logging.getLogger(__name__)

_MAX_REPLACED_HASHES = 4


@dataclass(frozen=True)
class LoadedModel:
    """A warmed-up monitor, its configuration for the log, and the names of the properties that it checks."""

    monitor: Monitor
    config: StoredMonitorConfig
    properties: tuple[str, ...]


class ModelReloader:
    """Sets the monitor of `scheduler`. `replaced_hashes` has the hashes that were served before, the latest first."""

    def __init__(
        self, initial_model: LoadedModel, scheduler: RequestScheduler, log_writer: DecisionLogWriter | None
    ) -> None:
        self._scheduler, self._log_writer = scheduler, log_writer
        self._monitors: list[Monitor] = []
        self._counts: Counter[str] = Counter()
        self.replaced_hashes: tuple[str, ...] = ()
        self._activate_model(initial_model)

    def get_counts(self) -> Counter[str]:
        """Return the counters of the reloads and of all monitors so far. Any thread may call it."""
        return sum(map(_get_monitor_counts, list(self._monitors)), self._counts.copy())

    async def reload_model(
        self, load_model: Callable[[], LoadedModel], claim_hash: Callable[[str], Awaitable[None]]
    ) -> bool:
        """Return False, and keep the old model, if `load_model` or `claim_hash` raises."""
        try:
            loaded = await asyncio.to_thread(load_model)
            try:
                await claim_hash(loaded.monitor.hash)
            except BaseException:
                await asyncio.to_thread(_close_monitor, loaded.monitor)
                raise
        except Exception as error:
            self._counts["reload_failures"] += 1
            cause = error if isinstance(error, InputError) else repr(error)
            log.error("reload failed, the old model stays: %s", cause, extra=make_event("reload_failed"))
            return False
        added = [name for name in loaded.properties if name not in self._properties]
        dropped = [name for name in self._properties if name not in loaded.properties]
        self._activate_model(loaded)
        self._counts["reloads"] += 1
        log.log(
            logging.WARNING if dropped else logging.INFO,
            "reloaded: the model's hash is %s; properties added: %s; dropped: %s",
            loaded.monitor.hash,
            ", ".join(added) or "none",
            ", ".join(dropped) or "none",
            extra=make_event("reloaded", model=loaded.monitor.hash, added=added, dropped=dropped),
        )
        return True

    def _activate_model(self, loaded: LoadedModel) -> None:
        self._properties = loaded.properties
        if self._log_writer:
            self._log_writer.register_model(loaded.monitor.hash, loaded.config)
        if (old_hash := self._scheduler.monitor.hash) != loaded.monitor.hash:
            self.replaced_hashes = (old_hash, *self.replaced_hashes)[:_MAX_REPLACED_HASHES]
        self._monitors.append(loaded.monitor)
        self._scheduler.monitor = loaded.monitor

    async def close_unused_monitors(self) -> None:
        for monitor in [old for old in self._monitors[:-1] if not self._scheduler.is_using_monitor(old)]:
            self._monitors.remove(monitor)
            self._counts.update(_get_monitor_counts(monitor))
            await asyncio.to_thread(_close_monitor, monitor)

    def close_all_monitors(self) -> None:
        for monitor in self._monitors:
            _close_monitor(monitor)


def _close_monitor(monitor: Monitor) -> None:
    """Saved proofs only shorten the next start, so a failure to save them must not end the daemon."""
    try:
        monitor.close()
    except (OSError, InputError) as error:
        log.warning("the proofs were not saved: %s", error, extra=make_event("proofs_not_saved"))


def _get_monitor_counts(monitor: Monitor) -> Counter[str]:
    stats = monitor.stats
    return Counter(
        proof_hits=stats.hits,
        proof_misses=stats.misses,
        worker_restarts=stats.restarts,
        prover_errors=stats.prover_errors,
        rejected_proofs=stats.rejected_proofs,
    )
