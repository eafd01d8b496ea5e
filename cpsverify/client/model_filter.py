"""Decides by its model hash whether a decision may affect the plant.

With configured hashes, other models' decisions are ignored. Without, the hash of the first decision is pinned
(trust on first use), and changes only when a daemon reports that a reload replaced the pinned model.
"""

from collections import OrderedDict

from cpsverify.protocol.decision import Decision

_MAX_TRACKED_REQUESTS = 256


class ModelFilter:
    def __init__(self, configured_hashes: tuple[str, ...]) -> None:
        self._configured_hashes = configured_hashes
        self._hash_by_request: OrderedDict[str | None, str | None] = OrderedDict()
        self._pinning_decision: Decision | None = None
        self._pinned_hash: str | None = None
        self._permanent_conflict = ""

    def track_request(self, request_id: str) -> None:
        self._hash_by_request[request_id] = None
        if len(self._hash_by_request) > _MAX_TRACKED_REQUESTS:
            self._hash_by_request.popitem(last=False)

    def is_ignored(self, decision: Decision) -> bool:
        return bool(self._configured_hashes) and decision.model not in self._configured_hashes

    def find_conflict(self, decision: Decision, is_latest: bool) -> str:
        """Record the hash of `decision`, and return why it requires a fallback, or "" if it does not."""
        if self._configured_hashes or decision.id not in self._hash_by_request:
            return ""
        first_hash = self._hash_by_request[decision.id]
        if first_hash not in (None, decision.model):
            conflict = (
                f"the models {first_hash} and {decision.model} both answer this plant; "
                "start each daemon with --plant, and give the guard model=HASH"
            )
            # If the first request had two answers, their order says nothing of which model is the plant's.
            if self._pinning_decision is not None and self._pinning_decision.id == decision.id:
                self._permanent_conflict = conflict
            return conflict
        self._hash_by_request[decision.id] = decision.model
        if self._pinning_decision is None:
            self._pinning_decision, self._pinned_hash = decision, decision.model
        if not is_latest:
            return ""
        if self._pinned_hash in decision.replaces:
            self._pinned_hash = decision.model
        if self._permanent_conflict or decision.model == self._pinned_hash:
            return self._permanent_conflict
        return (
            f"the model {decision.model} answered, but this guard started with {self._pinned_hash}; "
            "to change models, reload the daemon with SIGHUP, or give the guard model=[OLD, NEW]"
        )
