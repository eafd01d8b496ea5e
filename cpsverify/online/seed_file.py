"""The `--proofs` file that a monitor writes: format 1.

It holds each proof's seed: the instance and the parameter values at which it was found. Loading proves each again
through the kernel, so nothing in the file is trusted, and a corrupt or foreign file costs only time.
"""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from cpsverify.kernel.parametric.checker import Seed
from cpsverify.lowering.symbolic.query import ParameterValues
from cpsverify.model.errors import InputError
from cpsverify.parametric.coverage.requests import build_values
from cpsverify.parametric.runtime.instances import to_index_tuples
from cpsverify.parametric.runtime.proof_cache import ProofCache
from cpsverify.readers.parameters import parse_number
from cpsverify.util.outputs import OutputKind, check_output

FORMAT_VERSION = 1
_MAX_BYTES = 64 * 2**20
_VERSION_PATTERN = re.compile(rb'\s*\{\s*"format":\s*(\d{1,9})')

type EncodedSeeds = list[tuple[int, tuple[int, ...], list[tuple[str, int | None, str]]]]


class _SeedFile(msgspec.Struct):
    format: int
    model: str
    proofs: EncodedSeeds


def read_format_version(path: Path) -> int:
    """Return 0 unless `path` is a regular file that starts with a format version."""
    if not path.is_file():
        return 0
    with path.open("rb") as file:
        return int(match[1]) if (match := _VERSION_PATTERN.match(file.read(1024))) else 0


def encode_seeds(seeds: Iterable[Seed]) -> EncodedSeeds:
    return [
        (seed.obligation, seed.instance, [(name, index, str(value)) for name, index, value in seed.inputs])
        for seed in seeds
    ]


def decode_seeds(encoded: EncodedSeeds) -> tuple[Seed, ...]:
    return tuple(
        Seed(obligation, instance, tuple([(name, index, parse_number(value)) for name, index, value in inputs]))
        for obligation, instance, inputs in encoded
    )


def load_seeds(path: Path, model_hash: str) -> tuple[Seed, ...]:
    """Return no seed if the file is missing, corrupt, or made for another model."""
    try:
        with path.open("rb") as file:
            document = msgspec.json.decode(file.read(_MAX_BYTES), type=_SeedFile)
        is_usable = document.format == FORMAT_VERSION and document.model == model_hash
        return decode_seeds(document.proofs) if is_usable else ()
    except OSError, ValueError, msgspec.DecodeError:
        return ()


def save_seeds(path: Path, model_hash: str, seeds: Iterable[Seed]) -> None:
    """A compiled file is left unchanged, even one that was written after this monitor started."""
    check_output(path, OutputKind.PROOFS)
    if read_format_version(path) <= FORMAT_VERSION:
        document = {"format": FORMAT_VERSION, "model": model_hash, "proofs": encode_seeds(dict.fromkeys(seeds))}
        replace_file(path, json.dumps(document).encode())


def replace_file(path: Path, content: bytes) -> None:
    """Replace the file atomically, so that a crash leaves the old one. A device is never replaced."""
    if path.exists() and not path.is_file():
        return
    path = path.resolve()
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def extend_seed(cache: ProofCache, seed: Seed) -> Seed:
    """A seed of format 1 has no index for an `any` inside a conjunction. Give it the first that is valid."""
    with suppress(InputError, LookupError, ValueError, TypeError):
        if len(seed.instance) < len(cache.obligations[seed.obligation].ranges):
            instances = cache.enumerators[seed.obligation].get_instances(build_values(cache.query, seed.inputs))
            extended = [index for index in to_index_tuples(instances) if index[: len(seed.instance)] == seed.instance]
            return seed._replace(instance=extended[0])
    return seed


def reconstruct_values(cache: ProofCache, seed: Seed) -> ParameterValues:
    """Valid values that have the seed's inputs and instance. Raises ValueError or LookupError if none do."""
    values = build_values(cache.query, seed.inputs)
    instances = cache.enumerators[range(len(cache.enumerators)).index(seed.obligation)].get_instances(values)
    if seed.instance not in to_index_tuples(instances):
        raise LookupError(seed.instance)
    return values
