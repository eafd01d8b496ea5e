"""The file that `compile` writes: format 2 of `--proofs`.

It adds a certificate to each seed of format 1, and the plans of path tables. Loading checks each certificate in the
kernel and builds each table from the model, so nothing in the file is trusted. A proof whose certificate is rejected,
as one of another release may be, is found again from its seed.
"""

import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from cpsverify.kernel.errors import CertificateError
from cpsverify.kernel.parametric.checker import Seed
from cpsverify.model.errors import InputError, SourceLocation
from cpsverify.online import seed_file
from cpsverify.parametric.certificate_codec import decode_certificates, encode_certificates
from cpsverify.parametric.failures import FailureLog, ProverFailure
from cpsverify.parametric.runtime.compiled_proof import CompiledProof
from cpsverify.parametric.runtime.proof_cache import ProofCache
from cpsverify.parametric.runtime.proof_index import find_applicable_proof
from cpsverify.util.budget import BudgetExceededError
from cpsverify.util.outputs import OutputKind, check_output
lazy from cpsverify.parametric.coverage.table_strategies import advise_progress
lazy from cpsverify.parametric.runtime.path_tables import CompiledTable, TablePlan

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
_MAX_BYTES = 512 * 2**20
_MAX_TABLES = 1000


class _TableSection(msgspec.Struct):
    """`slices` has the rest of the plan of each seed. `complete` and `coverage` count the tables' verdicts.

    The spare proofs decide nothing that the tables do not, so a monitor does not load them.
    """

    seeds: seed_file.EncodedSeeds
    slices: list[tuple[int, bool, bool]]
    complete: bool
    coverage: float | None
    spare_proofs: seed_file.EncodedSeeds
    spare_certificates: msgspec.Raw


class _CompiledFile(msgspec.Struct, omit_defaults=True):
    """The first items of `proofs` are the seeds of the `certificates`, in their order."""

    format: int
    model: str
    proofs: seed_file.EncodedSeeds
    complete: bool
    coverage: float | None
    certificates: msgspec.Raw
    tables: _TableSection | None = None


class SavedProofs(NamedTuple):
    """`seeds` remain to be proved. `is_complete` and `coverage` repeat the file, and no decision depends on them."""

    seeds: tuple[Seed, ...] = ()
    is_compiled: bool = False
    is_complete: bool = False
    coverage: float | None = None
    table_plans: tuple[TablePlan, ...] = ()


class SavedTables(NamedTuple):
    """`is_complete` and `coverage` are those of the tables and of the proofs that are not spare."""

    plans: Sequence[TablePlan]
    spare_proofs: Sequence[CompiledProof] = ()
    is_complete: bool = False
    coverage: float | None = None


def check_writable(path: Path) -> None:
    check_output(path, OutputKind.PROOFS)
    if seed_file.read_format_version(path) > FORMAT_VERSION:
        message = "a later release of cpsverify compiled this file, so it is left unchanged; name another file"
        raise InputError(message, SourceLocation(str(path)))


def load_proofs(
    path: Path, cache: ProofCache, model_hash: str, failures: FailureLog, uses_tables: bool = False
) -> SavedProofs:
    """Add the proofs in a file of either format to `cache`, pinned. Warns of a compiled file that gives none.

    With `uses_tables`, it adds the path tables instead of the spare proofs.
    """
    version = seed_file.read_format_version(path)
    if version < FORMAT_VERSION:
        return SavedProofs(
            tuple([seed_file.extend_seed(cache, seed) for seed in seed_file.load_seeds(path, model_hash)])
        )
    try:
        if version > FORMAT_VERSION:
            raise ValueError("a later release compiled it")
        with path.open("rb") as file:
            document = msgspec.json.decode(file.read(_MAX_BYTES), type=_CompiledFile)
        if document.model != model_hash:
            raise ValueError(f"it is for another model or other options: hash {document.model:.64}, not {model_hash}")
        seeds, tables = seed_file.decode_seeds(document.proofs), document.tables
        spare_seeds = seed_file.decode_seeds(tables.spare_proofs if tables else [])
        plans = _decode_plans(tables) if tables else ()
    except (OSError, ValueError, msgspec.DecodeError, RecursionError) as error:
        log.warning("the proofs in %s are not used: %s", path, error)
        return SavedProofs()
    unproved = _check_certificates(document.certificates, seeds, path, cache, failures)
    claims: _CompiledFile | _TableSection = document
    if tables and uses_tables and add_tables(cache, plans, failures):
        claims = tables
    elif tables:
        unproved += _check_certificates(tables.spare_certificates, spare_seeds, path, cache, failures)
    if unproved:
        return SavedProofs(unproved, True, table_plans=plans)
    return SavedProofs((), True, claims.complete, claims.coverage, plans)


def _decode_plans(tables: _TableSection) -> tuple[TablePlan, ...]:
    if len(tables.seeds) > _MAX_TABLES:
        raise ValueError(f"it has over {_MAX_TABLES:,} path tables")
    pairs = zip(seed_file.decode_seeds(tables.seeds), tables.slices, strict=True)
    return tuple([TablePlan(seed, *fields) for seed, fields in pairs])


def _check_certificates(
    encoded: msgspec.Raw, seeds: Iterable[Seed], path: Path, cache: ProofCache, failures: FailureLog
) -> tuple[Seed, ...]:
    """Add to `cache` the proofs that the kernel accepts, and return the `seeds` that have none."""
    proved: set[Seed] = set()
    try:
        certificates = decode_certificates(msgspec.json.decode(encoded))
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        failures.record_failure(ProverFailure(True, f"the certificates in {path} cannot be read: {error}"))
        certificates = ()
    for certificate in certificates:
        try:
            cache.add_proof(cache.check_certificate(certificate), is_pinned=True)
        except CertificateError as error:
            failures.record_failure(ProverFailure.from_exception(error, f"loading {path}"))
        else:
            proved.add(certificate.seed)
    return tuple([seed for seed in seeds if seed not in proved])


def add_tables(cache: ProofCache, plans: Iterable[TablePlan], failures: FailureLog) -> bool:
    """Add the table of each plan to `cache`. Return False if one gives none."""
    has_all_tables = True
    for plan in plans:
        index = plan.seed.obligation
        try:
            values = seed_file.reconstruct_values(cache, plan.seed)
            table = CompiledTable(cache.obligations[index], plan, values, advise_progress)
        except (CertificateError, BudgetExceededError, InputError, ValueError, LookupError, TypeError) as error:
            failures.record_failure(ProverFailure(True, f"a path table of obligation {index} is not used: {error}"))
            has_all_tables = False
        else:
            cache.add_table(table)
    return has_all_tables


def keep_previous_file(path: Path) -> None:
    """If `path` is a compiled file, copy it to its name plus `.previous`, since another is about to replace it."""
    if seed_file.read_format_version(path) == FORMAT_VERSION:
        backup = path.with_name(f"{path.name}.previous")
        check_writable(backup)
        seed_file.replace_file(backup, path.read_bytes())
        log.warning("%s is replaced; its earlier content is in %s", path, backup)


def select_unproved_seeds(cache: ProofCache, seeds: Iterable[Seed]) -> list[Seed]:
    """Return the valid `seeds` to which no proof in `cache` applies."""
    unproved = []
    for seed in seeds:
        with suppress(ValueError, LookupError, TypeError):
            values = seed_file.reconstruct_values(cache, seed)
            proofs = cache.proof_indexes[seed.obligation].get_candidates(values.floats)
            if not find_applicable_proof(proofs, values, seed.instance):
                unproved.append(seed)
    return unproved


def save_compiled(
    path: Path, proofs: Iterable[CompiledProof], model_hash: str, saved: SavedProofs, tables: SavedTables
) -> None:
    """Write `proofs` and `tables`, and the seeds and claims of `saved`, which are about all proofs and no table."""
    check_writable(path)
    proofs = list(proofs)
    seeds = seed_file.encode_seeds([*(proof.seed for proof in proofs), *saved.seeds])
    document = _CompiledFile(
        FORMAT_VERSION, model_hash, seeds, saved.is_complete, saved.coverage, _encode_proofs(proofs)
    )
    if tables.plans:
        document.tables = _TableSection(
            seed_file.encode_seeds(plan.seed for plan in tables.plans),
            [plan[1:] for plan in tables.plans],
            tables.is_complete,
            tables.coverage,
            seed_file.encode_seeds(proof.seed for proof in tables.spare_proofs),
            _encode_proofs(tables.spare_proofs),
        )
    seed_file.replace_file(path, msgspec.json.encode(document))


def _encode_proofs(proofs: Iterable[CompiledProof]) -> msgspec.Raw:
    nodes = encode_certificates(proof.certificate for proof in proofs)
    return msgspec.Raw(msgspec.json.encode(nodes, enc_hook=str))  # A name may be of a subclass of str.
