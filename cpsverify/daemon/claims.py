"""Mutual exclusion among the daemons of one broker: only one model may serve a plant.

Each daemon publishes a claim on CLAIM_TOPIC. Two claims conflict if they have different model hashes and a
plant in common. The daemon with the higher priority repeats its claim, and the other one exits.

A daemon answers only the requests that it receives after the echo of its own `serving` claim, and it waits
for a new echo whenever it receives a conflicting `serving` claim. A broker that forwards messages in one
order therefore never has two models answer one request, however slow a daemon is. The listening periods only
give a daemon that was there first the time to object.
"""

import asyncio
import os
import time
from collections.abc import Callable
from enum import StrEnum

import msgspec

from cpsverify.client.mqtt_client import MAX_BACKOFF_SECONDS
from cpsverify.model.errors import InputError

# After a broker restart, the daemon that was serving must be able to reconnect within this period.
START_LISTEN_SECONDS = 2 * MAX_BACKOFF_SECONDS
RESUME_LISTEN_SECONDS = 0.1
ECHO_TIMEOUT_SECONDS = 3.0
_ECHO_ATTEMPTS = 6


class ClaimState(StrEnum):
    """In order of decreasing priority."""

    SERVING = "serving"
    RESUMING = "resuming"
    STARTING = "starting"
    RELOADING = "reloading"


class Claim(msgspec.Struct, frozen=True):
    """An empty `plants` means every plant. `since` is a Unix time, which only breaks ties of `state`."""

    daemon: str
    instance: str
    model: str
    plants: frozenset[str]
    state: ClaimState
    since: float
    sequence: int = 0

    @property
    def rank(self) -> tuple[int, float, str]:
        """The lower rank has priority."""
        return list(ClaimState).index(self.state), self.since, self.instance

    def conflicts_with(self, other: Claim) -> bool:
        shares_plant = not self.plants or not other.plants or not self.plants.isdisjoint(other.plants)
        return shares_plant and self.model != other.model

    def describe_conflict(self, other: Claim) -> str:
        shared_plants = sorted((self.plants & other.plants) or self.plants or other.plants)
        plants = f"plant {shared_plants[0]!r}" if shared_plants else "every plant"
        return f"daemon {other.daemon!r} already serves {plants} with another model, of hash {other.model}"


class ClaimArbiter:
    """Holds one daemon's claim. Call it on the event loop only.

    publish sends a payload to CLAIM_TOPIC. on_conflict is called once if this daemon must exit.
    """

    def __init__(
        self,
        name: str,
        model_hash: str,
        plants: frozenset[str],
        publish: Callable[[bytes], None],
        on_conflict: Callable[[InputError], None],
    ) -> None:
        self._claim = Claim(name, os.urandom(8).hex(), model_hash, plants, ClaimState.STARTING, time.time())
        self._publish, self._on_conflict = publish, on_conflict
        self._echoed = asyncio.Event()
        self._proposal: Claim | None = None
        self._conflicting_claim: Claim | None = None
        self.is_evicted = False

    @property
    def may_answer(self) -> bool:
        return self._claim.state is ClaimState.SERVING and self._echoed.is_set() and not self.is_evicted

    async def acquire_claim(self, start_listen_seconds: float) -> bool:
        """Claim the plants on a new connection. Return False if the broker does not echo the claim."""
        is_resuming = self._claim.state is not ClaimState.STARTING
        if not await self._update_and_await_echo():
            return False
        await asyncio.sleep(RESUME_LISTEN_SECONDS if is_resuming else start_listen_seconds)
        return await self._update_and_await_echo(state=ClaimState.SERVING, since=time.time())

    def release_claim(self) -> None:
        """Stop answering, because the connection is lost."""
        self._echoed.clear()
        if self._claim.state is ClaimState.SERVING:
            self._claim = msgspec.structs.replace(self._claim, state=ClaimState.RESUMING)

    def publish_claim(self) -> None:
        """Publish the claim again. QoS 0 may lose any one message."""
        if not self.is_evicted:
            self._publish(msgspec.json.encode(self._claim))

    async def change_model(self, model_hash: str) -> None:
        """Claim the plants for model_hash. Raises InputError if another daemon serves one with another hash.

        The old model answers meanwhile. If the connection is lost, this waits for the next one.
        """
        while model_hash != self._claim.model:
            claim, could_answer = self._claim, self.may_answer
            proposal = msgspec.structs.replace(claim, model=model_hash, state=ClaimState.RELOADING)
            self._proposal, self._conflicting_claim = proposal, None
            # The second publication reaches a daemon that was reconnecting during the first.
            for _ in range(2):
                self._publish(msgspec.json.encode(proposal))
                await asyncio.sleep(START_LISTEN_SECONDS / 2)
            self._proposal = None
            if self._conflicting_claim:
                hint = "stop the other daemons of these plants, reload this one, then start them again"
                raise InputError(f"{proposal.describe_conflict(self._conflicting_claim)}; {hint}")
            if could_answer and self._claim is claim:
                self._claim = msgspec.structs.replace(claim, model=model_hash, since=time.time())
                self.publish_claim()

    def handle_claim(self, payload: bytes) -> None:
        try:
            peer_claim = msgspec.json.decode(payload, type=Claim)
        except msgspec.DecodeError, ValueError, RecursionError:
            return
        local_claim = self._claim
        if peer_claim.instance == local_claim.instance:
            if peer_claim == local_claim:
                self._echoed.set()
            return
        if self._proposal and self._proposal.conflicts_with(peer_claim):
            self._conflicting_claim = peer_claim
        if self.is_evicted or not local_claim.conflicts_with(peer_claim):
            return
        if peer_claim.rank < local_claim.rank:
            self.is_evicted = True
            hint = "stop it, or give each daemon its own plants with --plant"
            self._on_conflict(InputError(f"{local_claim.describe_conflict(peer_claim)}; {hint}"))
        elif peer_claim.state is ClaimState.SERVING:
            self._update_claim()
        else:
            self.publish_claim()

    def _update_claim(self, **changes: object) -> None:
        self._claim = msgspec.structs.replace(self._claim, sequence=self._claim.sequence + 1, **changes)
        self._echoed.clear()
        self.publish_claim()

    async def _update_and_await_echo(self, **changes: object) -> bool:
        self._update_claim(**changes)
        for _ in range(_ECHO_ATTEMPTS):
            try:
                await asyncio.wait_for(self._echoed.wait(), ECHO_TIMEOUT_SECONDS / _ECHO_ATTEMPTS)
            except TimeoutError:
                self.publish_claim()
            else:
                return True
        return False
