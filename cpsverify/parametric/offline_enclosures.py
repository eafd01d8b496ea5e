"""Lets `prove` and `bmc` use the monitor's provers for differential equations."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from time import monotonic

from cpsverify.engines.interface import Messages
from cpsverify.kernel.parametric.obligations import ObligationKind
from cpsverify.lowering.symbolic.query import ParametricQuery
from cpsverify.model.errors import InputError
from cpsverify.model.expressions import format_instance_name
from cpsverify.model.network import Network
from cpsverify.model.results import KEEPS_RUNNING, PropertyResult, Verdict
from cpsverify.model.settings import Settings
from cpsverify.model.template import Template
from cpsverify.parametric.runtime.instances import to_index_tuples
from cpsverify.parametric.runtime.proof_cache import ProofCache
from cpsverify.parametric.search.learner import Learner
from cpsverify.util.budget import Budget

ENGINE = "enclosures"
_MAX_SECONDS = 10


def prove_by_enclosures(template: Template, settings: Settings, names: Sequence[str], budget: Budget) -> Messages:
    """Yield a `safe` for each of `names` that stored proofs and compiled enclosures show to hold."""
    with suppress(InputError):
        query = ParametricQuery(template, (), settings.params, settings.horizon, settings.properties)
        cache, values = ProofCache(query), query.encode_initial_values()
        status = cache.evaluate_obligations(values)
        for _ in Learner(cache).prove_open_instances(status, values, budget.create_child(_MAX_SECONDS)):
            pass
        if (status := cache.evaluate_obligations(values)).open:
            _ = cache.enclosures
        cache.enclose_open_instances(status, values, monotonic() + min(_MAX_SECONDS, budget.get_remaining_seconds()))
        unproved = [(index, instance) for index, instance, _ in status.failures]
        unproved += [(index, instance) for index, items in status.open.items() for instance in to_index_tuples(items)]
        excluded = set()
        for index, instance in unproved:
            if (obligation := cache.obligations[index]).kind is ObligationKind.DEFINED:
                return
            if obligation.kind is ObligationKind.PROPERTY:
                excluded.add(format_instance_name(obligation.names[0], instance[: obligation.name_index_count]))
            else:
                excluded.add(KEEPS_RUNNING)
        yield from (PropertyResult(name, Verdict.SAFE, engine=ENGINE) for name in names if name not in excluded)


def run_enclosures_first(
    template: Template,
    network: Network,
    settings: Settings,
    run_flowpipes: Callable[[Network], Messages],
    budget: Budget,
) -> Messages:
    """One proof serves all instances of an `each`, so the flowpipes get only the properties that it leaves."""
    names, proved = [*(checked.name for checked in network.properties), KEEPS_RUNNING], set()
    for result in prove_by_enclosures(template, settings, names, budget):
        if isinstance(result, PropertyResult):
            proved.add(result.name)
        yield result
    if len(proved) < len(names):
        remaining = tuple([checked for checked in network.properties if checked.name not in proved])
        messages = run_flowpipes(replace(network, properties=remaining))
        yield from (message for message in messages if isinstance(message, str) or message.name not in proved)
