"""Finds the run behind an `unsafe` or `blocked` decision, with the offline engines."""

from collections.abc import Mapping
from typing import NamedTuple

from cpsverify import api
from cpsverify.api.query import build_query
from cpsverify.daemon.monitor_config import MonitorConfig
from cpsverify.daemon.request_parser import read_envelope, read_params
from cpsverify.model.network import Network
from cpsverify.model.results import KEEPS_RUNNING, PropertyResult
from cpsverify.model.settings import Settings
from cpsverify.model.template import Value
from cpsverify.protocol.decision import Decision
lazy from cpsverify.lowering.parameter_binding import bind_parameters


class Counterexample(NamedTuple):
    """`system` is the model at `params`, which has every parameter's value."""

    result: PropertyResult
    system: Network
    params: Mapping[str, Value]


def find_counterexample(
    config: MonitorConfig, request: bytes, decision: Decision, timeout: float
) -> Counterexample | None:
    """Return None if neither `bmc` nor `prove` reproduces the decision's reason within `timeout` seconds."""
    template = config.load_template()
    params = {**config.params, **read_params(read_envelope(request).payload)}
    property_names = tuple(name for name in decision.failed[:1] if name != KEEPS_RUNNING) or config.properties
    for verify in (api.bmc, api.prove):
        result = verify(template, params=params, horizon=config.horizon, properties=property_names, timeout=timeout)
        for property_result in result.properties:
            if property_result.verdict.value == decision.reason.value:
                query = build_query(template, Settings(params, config.horizon, property_names))
                return Counterexample(property_result, query.network, bind_parameters(template, params))
    return None
