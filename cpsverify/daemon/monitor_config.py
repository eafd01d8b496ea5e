"""The model and the options from which an identical monitor can be built again."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction

from cpsverify.api.loading import load
from cpsverify.model.errors import InputError, SourceLocation
from cpsverify.model.template import Template
from cpsverify.online.monitor import DEFAULT_MEMORY_MB, Monitor
from cpsverify.readers.source import cache_sources


@dataclass(frozen=True)
class MonitorConfig:
    """`texts` caches the model's files by absolute path, so each is read from disk once at most."""

    path: str
    params: Mapping[str, object] = field(default_factory=dict)
    horizon: Fraction | None = None
    properties: tuple[str, ...] = ()
    texts: dict[str, str] = field(default_factory=dict)

    def load_template(self) -> Template:
        with cache_sources(self.texts):
            model = load(self.path)
        if not isinstance(model, Template):
            raise InputError("this needs a model with parameters; give a .yaml file", SourceLocation(self.path))
        return model

    def create_monitor(self, proofs: str | None = None, memory_mb: int = DEFAULT_MEMORY_MB) -> Monitor:
        return Monitor(
            self.load_template(),
            params=self.params,
            horizon=self.horizon,
            properties=self.properties,
            proofs=proofs,
            memory_mb=memory_mb,
        )
