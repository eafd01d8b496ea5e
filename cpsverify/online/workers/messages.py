"""The messages between a monitor and its own worker processes, as length-prefixed pickles."""

import pickle
import struct
from enum import Enum, auto
from typing import NamedTuple

from cpsverify.kernel.parametric.checker import Seed
from cpsverify.lowering.symbolic.query import ParameterValues, ParametricQuery
from cpsverify.parametric.runtime.compiled_proof import CompiledProof
from cpsverify.parametric.runtime.proof_cache import Outcome

HEADER = struct.Struct("!Q")
HEARTBEAT_SECONDS = 0.25
PAUSE_SECONDS = 1.0


class WorkerConfig(NamedTuple):
    """If `is_prover`, the worker searches for proofs, at the `seeds` first; otherwise it runs the offline engines."""

    query: ParametricQuery
    is_prover: bool
    memory_mb: int | None
    warmup_seconds: float = 0.0
    proofs: tuple[CompiledProof, ...] = ()
    seeds: tuple[Seed, ...] = ()


class Job(NamedTuple):
    """With `uses_tables`, the prover skips what path tables decide."""

    values: ParameterValues
    timeout_seconds: float
    unproved_properties: tuple[str, ...] | None = None
    uses_tables: bool = False


class JobResult(NamedTuple):
    """Unless `is_final`, the job continues, and may find more violated properties."""

    outcome: Outcome | None
    is_final: bool = True


class TableMessage(NamedTuple):
    """A pickled path table. Unpickling the first loads compiled code, which would delay a worker's heartbeat."""

    pickled: bytes


class Signal(Enum):
    READY = auto()
    HEARTBEAT = auto()
    CANCEL = auto()
    BUILD_TABLES = auto()
    """From the prover, by way of the monitor, to the offline worker: proofs alone will not soon cover the model."""
    PAUSE = auto()


def encode_frame(message: object) -> bytes:
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return HEADER.pack(len(body)) + body
