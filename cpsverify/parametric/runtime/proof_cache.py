"""The cached proofs of one query, and the outcome that they give for a set of values.

The outcome is a conjunction over the instances of every obligation, of a disjunction over that obligation's proofs.
Invariant: it is `safe` only if each instance has a proof whose verdict is HOLDS, or a path table or an enclosure
shows that it holds.
"""

from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from time import monotonic
from typing import NamedTuple, Protocol

import numpy as np

from cpsverify.kernel.parametric.checker import Certificate, LoweringCache, check_certificate
from cpsverify.kernel.parametric.farkas import require
from cpsverify.kernel.parametric.obligations import Obligation, ObligationKind, ObligationVerdict, build_obligations
from cpsverify.lowering.symbolic.query import InstanceIndex, ParameterValues, ParametricQuery
from cpsverify.model.expressions import format_instance_name
from cpsverify.model.results import KEEPS_RUNNING, URGENT_START_HINT
from cpsverify.parametric.runtime.compiled_proof import FILTER_ERRORS, CompiledProof
from cpsverify.parametric.runtime.instances import InstanceBatch, InstanceEnumerator, Instances, to_index_tuples
from cpsverify.parametric.runtime.proof_index import MIN_VECTOR_SIZE, ProofIndex, evaluate_batch, find_applicable_proof
from cpsverify.protocol.decision import Reason
lazy from cpsverify.parametric.runtime.enclosures import EnclosureProver


class Outcome(NamedTuple):
    """The verdict for one set of values. `decided_by` is "proof", "table", "enclosure" or "engines" for a go."""

    reason: Reason
    failed: tuple[str, ...] = ()
    detail: str = ""
    decided_by: str | None = None


SAFE = Outcome(Reason.SAFE, decided_by="proof")
_SAFE_BY_ENCLOSURE = Outcome(Reason.SAFE, decided_by="enclosure")
_SAFE_BY_TABLE = Outcome(Reason.SAFE, decided_by="table")
_MAX_LISTED_INSTANCES = 200
MAX_SMALL_HUB_INSTANCES = 6
START_KINDS = (ObligationKind.DEFINED, ObligationKind.INITIAL_STATES)
"""The obligations whose proofs need no reachability analysis."""


class InstanceDecider(Protocol):
    obligation_index: int

    def decide_instance(self, values: ParameterValues, instance: InstanceIndex, deadline: float) -> ObligationVerdict:
        """Return OPEN if it has no verdict by `deadline`."""


def decide_by_tables(
    tables: Iterable[InstanceDecider],
    values: ParameterValues,
    instance: InstanceIndex,
    inconclusive: Container[ObligationVerdict],
    deadline: float,
) -> ObligationVerdict:
    """Return the first verdict of `tables` that is not `inconclusive`, or else OPEN."""
    for table in tables:
        if (verdict := table.decide_instance(values, instance, deadline)) and verdict not in inconclusive:
            return verdict
    return ObligationVerdict.OPEN


class ObligationStatus:
    """The `open` (unproved) instances and the `failures`, by obligation index. All other instances hold.

    With `has_large_hub`, one confirmed instance of each violated property makes the outcome final: whether another one
    is violated too can depend on any number of other instances.
    """

    __slots__ = ("_obligations", "failures", "has_large_hub", "is_enclosed", "open", "table_verdict_count")

    def __init__(self, obligations: Sequence[Obligation]) -> None:
        self._obligations = obligations
        self.open: dict[int, Instances] = {}
        self.failures: list[tuple[int, InstanceIndex, ObligationVerdict]] = []
        self.is_enclosed = False
        self.table_verdict_count = 0
        self.has_large_hub = False

    def compute_outcome(self) -> tuple[Outcome | None, bool]:
        """Return (outcome, is_final). The outcome is None while it depends on an open obligation."""
        if not self.open and not self.failures:
            return (
                _SAFE_BY_ENCLOSURE if self.is_enclosed else _SAFE_BY_TABLE if self.table_verdict_count else SAFE,
                True,
            )
        open_kinds = {self._obligations[obligation_index].kind for obligation_index in self.open}
        if ObligationKind.DEFINED in open_kinds:
            return None, False
        for failure in self.failures:
            if failure[2] is ObligationVerdict.NO_INITIAL_STATE:
                return self._explain_blocked(*failure), True
        violations = [entry for entry in self.failures if self._obligations[entry[0]].kind is ObligationKind.PROPERTY]
        may_block = bool(open_kinds - {ObligationKind.PROPERTY})
        is_progress_proved = not may_block and len(violations) == len(self.failures)
        failed_kinds = {self._obligations[entry[0]].kind for entry in self.failures}
        extensible = [ObligationVerdict.FAILS]
        if ObligationKind.INITIAL_STATES not in open_kinds | failed_kinds:
            extensible.append(ObligationVerdict.FAILS_IF_INITIALIZED)
        confirmed = [entry for entry in violations if is_progress_proved or entry[2] in extensible]
        if confirmed:
            is_final = ObligationKind.PROPERTY not in open_kinds and len(confirmed) == len(violations)
            if self.has_large_hub and not is_final:
                undecided = [self._obligations[index] for index in {*self.open, *(entry[0] for entry in violations)}]
                names = {self._obligations[entry[0]].names for entry in confirmed}
                is_final = all(
                    obligation.names in names for obligation in undecided if obligation.kind is ObligationKind.PROPERTY
                )
            return Outcome(Reason.UNSAFE, self._get_property_names(confirmed)), is_final
        if violations or ObligationKind.PROPERTY in open_kinds or (may_block and not self._is_blocked()):
            return None, False
        return self._explain_blocked(*min(self.failures)), True

    def _explain_blocked(self, obligation_index: int, index: InstanceIndex, verdict: ObligationVerdict) -> Outcome:
        obligation = self._obligations[obligation_index]
        assert obligation.cluster is not None
        automata = ", ".join(format_instance_name(name, index) for name in obligation.cluster.members)
        if verdict is ObligationVerdict.NO_INITIAL_STATE:
            cause = f"there is no initial state of {automata}"
        elif obligation.kind is ObligationKind.INITIAL_STATES:
            cause = f"`initially` allows a state that breaks an invariant of {automata}; {URGENT_START_HINT}"
        elif verdict in (ObligationVerdict.EMPTY_STEP, ObligationVerdict.EMPTY_STEP_IN_SUBNETWORK):
            cause = f"a run of {automata} reaches a flow that no rates satisfy, or a `set` with LO > HI"
        else:
            cause = f"time stops in a run of {automata}"
        return Outcome(Reason.BLOCKED, (KEEPS_RUNNING,), cause)

    def get_inconclusive_verdicts(self) -> tuple[ObligationVerdict, ...]:
        """Return the verdicts on a property that say nothing about the network, given the failures that block it."""
        kinds = {self._obligations[obligation_index].kind for obligation_index, _, _ in self.failures}
        if ObligationKind.INITIAL_STATES in kinds:
            return ObligationVerdict.FAILS_IN_SUBNETWORK, ObligationVerdict.FAILS_IF_INITIALIZED
        return (ObligationVerdict.FAILS_IN_SUBNETWORK,) if ObligationKind.TIME_PROGRESS in kinds else ()

    def reopen_inconclusive_instances(self) -> set[int]:
        """Undo the verdicts that a later failure of time progress has made inconclusive. Return their obligations."""
        inconclusive, reopened = self.get_inconclusive_verdicts(), set[int]()
        for entry in [*self.failures]:
            obligation_index, index, verdict = entry
            if verdict in inconclusive and self._obligations[obligation_index].kind is ObligationKind.PROPERTY:
                self.failures.remove(entry)
                self.open[obligation_index] = [*to_index_tuples(self.open.get(obligation_index, [])), index]
                reopened.add(obligation_index)
        return reopened

    def _is_blocked(self) -> bool:
        """A network that never reaches a subnetwork's timelock is blocked earlier."""
        confirmed_verdicts = (
            ObligationVerdict.FAILS,
            ObligationVerdict.FAILS_IN_SUBNETWORK,
            ObligationVerdict.EMPTY_STEP,
        )
        kinds = (
            self._obligations[obligation_index].kind
            for obligation_index, _, verdict in self.failures
            if verdict in confirmed_verdicts
        )
        return any(kind is not ObligationKind.PROPERTY for kind in kinds)

    def get_required_obligations(self) -> list[int]:
        """The open obligations that the outcome may still depend on, in the order in which to prove them."""
        skipped_kinds = (ObligationKind.INITIAL_STATES, ObligationKind.TIME_PROGRESS) if self._is_blocked() else ()
        return [
            obligation_index
            for obligation_index in sorted(self.open)
            if self._obligations[obligation_index].kind not in skipped_kinds
        ]

    def needs_reachability(self) -> bool:
        """Return whether an open obligation is not of START_KINDS."""
        return any(self._obligations[obligation_index].kind not in START_KINDS for obligation_index in self.open)

    def get_unproved_properties(self) -> tuple[str, ...] | None:
        """Return the names of the unproved property instances, or None if there are over _MAX_LISTED_INSTANCES."""
        if sum(map(len, self.open.values())) + len(self.failures) > _MAX_LISTED_INSTANCES:
            return None
        unproved = [
            (obligation_index, index, ObligationVerdict.OPEN)
            for obligation_index, instances in self.open.items()
            for index in to_index_tuples(instances)
        ]
        property_entries = [
            entry for entry in unproved + self.failures if self._obligations[entry[0]].kind is ObligationKind.PROPERTY
        ]
        return (*self._get_property_names(property_entries), KEEPS_RUNNING)

    def format_unproved(self) -> str:
        """Name the first obligation that keeps the outcome from being final."""
        if required := self.get_required_obligations():
            return self._obligations[required[0]].format_description()
        return "whether a violation occurs before the model blocks"

    def _get_property_names(self, violations: list[tuple[int, InstanceIndex, ObligationVerdict]]) -> tuple[str, ...]:
        """Return the instance names of `violations`, in the model's order."""
        indices_by_property: dict[str, set[InstanceIndex]] = {}
        for obligation_index, index, _ in sorted(violations):
            obligation = self._obligations[obligation_index]
            indices_by_property.setdefault(obligation.names[0], set()).add(index[: obligation.name_index_count])
        return tuple(
            [
                format_instance_name(name, index)
                for name, indices in indices_by_property.items()
                for index in sorted(indices)
            ]
        )


class ProofCache:
    """A pinned proof is never evicted. With `pin_all`, every proof is pinned.

    `path_tables` are by obligation index, in the order in which to try them.
    """

    def __init__(self, query: ParametricQuery, pin_all: bool = False) -> None:
        self._pin_all = pin_all
        self.query = query
        self.obligations = build_obligations(query)
        self._has_hub = self.obligations[0].dependencies.has_hub
        self._lowerings = LoweringCache()
        self.proof_indexes = [ProofIndex() for _ in self.obligations]
        self.path_tables: dict[int, Sequence[InstanceDecider]] = {}
        self.enumerators = [InstanceEnumerator(query, obligation) for obligation in self.obligations]

    def __len__(self) -> int:
        return sum(proof_index.count for proof_index in self.proof_indexes)

    def __iter__(self) -> Iterator[CompiledProof]:
        return (proof for proof_index in self.proof_indexes for proof in proof_index)

    def check_certificate(self, certificate: Certificate) -> CompiledProof:
        """Return the proof for `add_proof`. Raises CertificateError if the kernel rejects `certificate`."""
        index = certificate.seed.obligation
        require(index in range(len(self.obligations)), f"the model has no obligation {index}")
        return CompiledProof(check_certificate(self.obligations[index], certificate, self._lowerings))

    def add_proof(self, proof: CompiledProof, is_pinned: bool = False) -> None:
        self.proof_indexes[proof.seed.obligation].add_proof(proof, is_pinned or self._pin_all)

    def evaluate_obligations(self, values: ParameterValues, skips_properties: bool = False) -> ObligationStatus:
        """Raises InputError if `values` give a range bound that is not an integer, or too many instances."""
        status = ObligationStatus(self.obligations)
        with np.errstate(all="ignore"):
            for obligation_index, proof_index in enumerate(self.proof_indexes):
                if skips_properties and self.obligations[obligation_index].kind is ObligationKind.PROPERTY:
                    break
                instances = self.enumerators[obligation_index].get_instances(values)
                if self._has_hub and len(instances) > MAX_SMALL_HUB_INSTANCES:
                    status.has_large_hub = True
                if not proof_index.always_holds:
                    self._evaluate_instances(
                        status, obligation_index, proof_index.get_candidates(values.floats), values, instances
                    )
        return status

    def decide_obligations(self, values: ParameterValues, deadline: float) -> ObligationStatus:
        """As `evaluate_obligations`, and then by the path tables or `enclose_open_instances`."""
        status = self.evaluate_obligations(values)
        if status.open:
            self.consult_tables(status, values, deadline)
            self.enclose_open_instances(status, values, deadline)
        return status

    def add_table(self, table: InstanceDecider) -> None:
        index = table.obligation_index
        self.path_tables = {**self.path_tables, index: [*self.path_tables.get(index, ()), table]}

    def consult_tables(self, status: ObligationStatus, values: ParameterValues, deadline: float) -> None:
        """Decide open instances by the path tables, until `deadline`.

        Properties come first, since a confirmed violation needs no verdict on time progress.
        """
        pending = sorted(self.path_tables)
        while pending and not (status.failures and status.compute_outcome()[1]):
            if (index := pending.pop()) in status.open and index in status.get_required_obligations():
                self._search_tables(status, index, values, deadline)
                if status.failures and self.obligations[index].kind is not ObligationKind.PROPERTY:
                    pending += status.reopen_inconclusive_instances() & self.path_tables.keys()

    def _search_tables(
        self, status: ObligationStatus, obligation_index: int, values: ParameterValues, deadline: float
    ) -> None:
        instances, undecided = to_index_tuples(status.open.pop(obligation_index)), list[InstanceIndex]()
        is_property = self.obligations[obligation_index].kind is ObligationKind.PROPERTY
        tables, inconclusive = self.path_tables[obligation_index], status.get_inconclusive_verdicts() * is_property
        for position, instance in enumerate(instances):
            # After one undecided instance, the request needs a solver unless it is in a large hub.
            if monotonic() > deadline or (undecided and not status.has_large_hub):
                undecided += instances[position:]
                break
            if not (verdict := decide_by_tables(tables, values, instance, inconclusive, deadline)):
                undecided.append(instance)
            elif verdict is not ObligationVerdict.HOLDS:
                status.failures.append((obligation_index, instance, verdict))
        status.table_verdict_count += len(instances) - len(undecided)
        if undecided:
            status.open[obligation_index] = undecided

    def enclose_open_instances(self, status: ObligationStatus, values: ParameterValues, deadline: float) -> None:
        """For a model with differential equations, decide open instances by enclosures until `deadline`."""
        if not status.open or self.query.template.is_linear:
            return
        remaining = {index: dict.fromkeys(to_index_tuples(instances)) for index, instances in status.open.items()}
        # Stored proofs are nearly exact, so a property that has some and is still open is likely violated.
        suspected = [
            index
            for index in remaining
            if self.proof_indexes[index].count and self.obligations[index].kind is ObligationKind.PROPERTY
        ]
        status.failures += self.enclosures.decide_instances(remaining, values, deadline, suspected=suspected)
        status.open = {index: list(instances) for index, instances in remaining.items() if instances}
        status.is_enclosed = True

    @cached_property
    def enclosures(self) -> EnclosureProver:
        return EnclosureProver(self.obligations)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "enclosures"}

    def apply_proof(self, status: ObligationStatus, proof: CompiledProof, values: ParameterValues) -> None:
        """Apply `proof`, which was found at `values`, to the open instances of its obligation."""
        obligation_index, inconclusive = proof.seed.obligation, status.get_inconclusive_verdicts()
        with np.errstate(all="ignore"):
            self._evaluate_instances(status, obligation_index, [proof], values, status.open.pop(obligation_index))
        if status.get_inconclusive_verdicts() != inconclusive:
            current = self.evaluate_obligations(values)
            status.open, status.failures = current.open, current.failures

    def _evaluate_instances(
        self,
        status: ObligationStatus,
        obligation_index: int,
        proofs: Sequence[CompiledProof],
        values: ParameterValues,
        instances: Instances,
    ) -> None:
        proof_index = self.proof_indexes[obligation_index]
        if status.failures and self.obligations[obligation_index].kind is ObligationKind.PROPERTY:
            inconclusive = status.get_inconclusive_verdicts()
            proofs = [proof for proof in proofs if proof.verdict not in inconclusive]
        if not isinstance(instances, list):
            verdicts = evaluate_batch(proof_index, proofs, InstanceBatch(values, instances), np.arange(len(instances)))
            failing = verdicts > ObligationVerdict.HOLDS
            for index, verdict in zip(to_index_tuples(instances[failing]), verdicts[failing].tolist(), strict=True):
                status.failures.append((obligation_index, index, ObligationVerdict(verdict)))
            if len(remaining := instances[verdicts == ObligationVerdict.OPEN]):
                status.open[obligation_index] = (
                    remaining if len(remaining) >= MIN_VECTOR_SIZE else to_index_tuples(remaining)
                )
            return
        if len(instances) > 1 and proofs and proofs[0].verdict is ObligationVerdict.HOLDS:
            run_filter, floats = proofs[0].scalar_filter, values.floats
            with suppress(*FILTER_ERRORS):  # The most used proof decides most instances, in one pass.
                instances = [index for index in instances if run_filter(floats, *index)]
        unproved = []
        for index in instances:
            if (proof := find_applicable_proof(proofs, values, index)) is None:
                unproved.append(index)
                continue
            if proof.verdict is not ObligationVerdict.HOLDS:
                status.failures.append((obligation_index, index, proof.verdict))
            if proof is not proofs[0]:
                proof_index.promote_proof(proof)
        if unproved:
            status.open[obligation_index] = unproved
