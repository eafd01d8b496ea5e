"""What a broker and a decision log have in common as sources of decisions."""

import asyncio
from abc import ABC, abstractmethod
from typing import NamedTuple

from cpsverify.model.errors import InputError
lazy from cpsverify.daemon.monitor_config import MonitorConfig
lazy from cpsverify.protocol.decision import Decision
lazy from cpsverify.readers.parameters import compute_model_hash
lazy from cpsverify.web.live.store import MAX_PLANTS, DecisionStore

_BUDGET_WITHOUT_CYCLE_MS = 1000.0


class SourceStatus(NamedTuple):
    """problem is a message for a banner, or empty."""

    status: str
    is_healthy: bool
    problem: str


class DecisionSource(ABC):
    """Fills `store` while `run` runs. Every method must be called in the event loop's thread."""

    def __init__(self, name: str, capacity: int) -> None:
        self.name = name
        self.is_open = asyncio.Event()
        self._store = DecisionStore(capacity)
        self._model_configs: dict[str, MonitorConfig] = {}
        self._default_budgets_ms: dict[str, float] = {}

    @property
    def store(self) -> DecisionStore:
        return self._store

    def add_model(self, config: MonitorConfig) -> None:
        """Use config for the decisions that carry its hash. Raise InputError if its model does not load."""
        template = config.load_template()
        model_hash = compute_model_hash(template.digest, config.params, config.horizon, config.properties)
        self._model_configs[model_hash] = config
        self._default_budgets_ms[model_hash] = (
            float(500 * template.cycle) if template.cycle else _BUDGET_WITHOUT_CYCLE_MS
        )

    def get_model_config(self, model_hash: str) -> MonitorConfig:
        """Raise InputError if no known model has model_hash: another would give a wrong explanation."""
        if model_hash not in self._model_configs:
            raise InputError(
                f"The model that made this decision (hash {model_hash[:12]}) is not known. Start `serve` with "
                "the daemon's MODEL, --set, --params, --horizon and --property."
            )
        return self._model_configs[model_hash]

    def _describe_plant_limit(self) -> str:
        return f"Only the first {MAX_PLANTS} plants are shown." if self._store.has_ignored_plants else ""

    @abstractmethod
    async def run(self) -> None:
        """Receive decisions until cancelled."""

    @abstractmethod
    def get_status(self) -> SourceStatus: ...

    @abstractmethod
    def get_default_window(self, now: float, bucket_count: int) -> tuple[float, float]:
        """Return the start and end of the timelines while the view follows the source."""

    @abstractmethod
    def read_messages(self, index: int) -> tuple[bytes | None, Decision] | None:
        """Return the request and the decision at index, or None if they are no longer stored."""
