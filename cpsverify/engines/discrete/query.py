"""The state that the engines for a controller share: its undecided specifications, and the lemmas so far."""

from dataclasses import replace
from functools import cached_property

from cpsverify.engines.interface import Query
from cpsverify.model.system import TransitionSystem
from cpsverify.model.terms import Term
from cpsverify.semantics.cone_of_influence import reduce_to_cone
from cpsverify.util.budget import Budget
lazy from cpsverify.engines.discrete.domain_inference import infer_domains
lazy from cpsverify.engines.discrete.sat import SatEngines

_DOMAIN_INFERENCE_WORK = 300_000


class DiscreteQuery:
    """`budget` is that of the whole query. `undecided` has the specifications by name."""

    def __init__(self, query: Query[TransitionSystem, None], budget: Budget) -> None:
        self.system, self.bound, self.certify = query.system, query.bound, query.settings.certificate
        self.budget = budget
        self.undecided = {specification.name: specification for specification in self.system.specifications}
        system = self.system
        self.prefers_finite_engines = not self.certify and (
            system.is_relational
            or ((system.has_presence_signals or system.has_bitwise_operations) and system.is_finite)
        )

    @property
    def open_invariants(self) -> list[Term]:
        specifications = self.undecided.values()
        return [spec.formula for spec in specifications if spec.logic == "Invariant" and isinstance(spec.formula, Term)]

    @cached_property
    def has_finite_cone(self) -> bool:
        """Whether some invariants are open and depend only on variables with finite domains."""
        if not self.open_invariants:
            return False
        system = reduce_to_cone(self.system, self.open_invariants)
        if not system.is_finite and replace(system, state=()).is_finite:
            system = infer_domains(system, self.budget, _DOMAIN_INFERENCE_WORK)
        return system.is_finite

    @cached_property
    def sat_engines(self) -> SatEngines:
        return SatEngines(self)
