"""Extends a `safe` that was proved at rational approximations to the irrational values themselves.

These are symbols in a parametric proof, whose conditions are checked over their entire enclosures.
"""

from collections.abc import Mapping, Sequence
from fractions import Fraction

from cpsverify.kernel.parametric.obligations import ObligationKind
from cpsverify.lowering.symbolic.query import InstanceIndex, ParametricQuery
from cpsverify.model.expressions import format_instance_name
from cpsverify.model.results import KEEPS_RUNNING
from cpsverify.model.template import Template
from cpsverify.parametric.runtime.instances import to_index_tuples
from cpsverify.parametric.runtime.proof_cache import ProofCache
from cpsverify.parametric.search.learner import Learner
from cpsverify.util.budget import Budget

_WORK_PER_PROOF = 100_000


def confirm_properties(
    template: Template,
    params: Mapping[str, object],
    horizon: Fraction | None,
    property_names: Sequence[str],
    budget: Budget,
) -> set[str]:
    """Return those of `property_names`, which may include `keeps_running`, that are proved within `budget`."""
    query = ParametricQuery(template, (), params, horizon, property_names)
    cache, values = ProofCache(query), query.encode_initial_values()
    learner, status = Learner(cache), cache.evaluate_obligations(values)

    def get_property_name(obligation_index: int, index: InstanceIndex) -> str:
        obligation = cache.obligations[obligation_index]
        is_property = obligation.kind is ObligationKind.PROPERTY
        return (
            format_instance_name(obligation.names[0], index[: obligation.name_index_count])
            if is_property
            else KEEPS_RUNNING
        )

    unproved_names: set[str] = set()
    for obligation_index in sorted(status.open):
        while obligation_index in status.open:
            instance, *remaining = to_index_tuples(status.open[obligation_index])
            name = get_property_name(obligation_index, instance)
            is_requested = name in property_names and name not in unproved_names
            if is_requested and (
                proof := learner.learn_proof(
                    obligation_index, values, instance, budget.create_child(work=_WORK_PER_PROOF)
                )
            ):
                cache.apply_proof(status, proof, values)
            if instance in to_index_tuples(status.open.get(obligation_index, [])[:1]):
                unproved_names.add(name)
                status.open[obligation_index] = remaining
                if not remaining:
                    del status.open[obligation_index]
    return (
        set(property_names)
        - unproved_names
        - {get_property_name(obligation_index, index) for obligation_index, index, _ in status.failures}
    )
