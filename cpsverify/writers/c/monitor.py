"""Writes the C monitor of a set of checked proofs, from the templates beside this module."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from itertools import batched
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from cpsverify import __version__
from cpsverify.kernel.parametric.obligations import Obligation, ObligationKind, ObligationVerdict
from cpsverify.lowering.network import resolve_horizon
from cpsverify.lowering.symbolic.query import ParametricQuery
from cpsverify.model.errors import InputError
from cpsverify.model.results import KEEPS_RUNNING
from cpsverify.model.template import Template
from cpsverify.online.readiness import format_coverage
from cpsverify.parametric.codegen.c_printer import MAX_GAP, OPERATIONS, CTables, ProofConditions
from cpsverify.parametric.codegen.exact_tests import find_threshold
from cpsverify.parametric.runtime.compiled_proof import CompiledProof
from cpsverify.parametric.runtime.instances import iter_parameter_names, make_evaluator, may_be_irrational
from cpsverify.parametric.runtime.proof_cache import ProofCache
from cpsverify.readers.parameters import format_value
from cpsverify.writers.c.estimator import build_estimator_context
from cpsverify.writers.c.identifiers import Namespace, format_comment, format_double
from cpsverify.writers.c.layout import Field, Layout, count_instances
from cpsverify.writers.c.proof_selection import sample_requests, select_proofs
from cpsverify.writers.c.self_test import build_self_test
from cpsverify.writers.c.tie_search import TieSearch

_C_TYPES = {"real": ("double", "REAL"), "int": ("int32_t", "SIGNED"), "bool": ("bool", "UNSIGNED")}
_KINDS = {
    ObligationKind.DEFINED: "DEFINITIONS",
    ObligationKind.INITIAL_STATES: "START",
    ObligationKind.PROPERTY: "PROPERTY",
}
_TEMPLATE_NAMES = ("monitor.h", "monitor.c", "selftest.c")
_ODE_HINT = ". Equations that only enclosures decide have no conditions to export"
_VALIDATION_COST = 3


class Coverage(NamedTuple):
    """`is_complete` if the proofs decide every valid request. They decide this `share` of random ones, if known."""

    is_complete: bool = False
    share: float | None = None

    def __str__(self) -> str:
        return "every valid request" if self.is_complete else f"{format_coverage(self.share or 0)} of random requests"


class MonitorSource(NamedTuple):
    """`files` maps each file's name to its text. `limits` has the largest value of each live size."""

    files: dict[str, str]
    limits: dict[str, int]
    proof_count: int
    operation_count: int
    coverage: Coverage


def check_exportable(cache: ProofCache, limits: Mapping[str, int]) -> Layout:
    """Return the monitor's layout, or raise InputError for what C cannot hold. This needs no proofs."""
    query, horizon = cache.query, cache.query.template.horizon
    if horizon and _has_live_horizon(query) and may_be_irrational(query.template, horizon):
        message = "a live horizon that uses a root, a power or another function cannot be exported; give --horizon"
        raise InputError(message, getattr(horizon, "location", query.template.location))
    resolve_horizon(make_evaluator(query, query.encode_initial_values()), query.horizon)
    return Layout(query, cache.obligations, limits)


def write_monitor(cache: ProofCache, layout: Layout, model_hash: str, coverage: Coverage) -> MonitorSource:
    """Raises InputError if an obligation may hold but has no such proof, since no request would then get a go."""
    unproved = dict.fromkeys(
        obligation.format_description()
        for obligation, proofs, loops in zip(cache.obligations, cache.proof_indexes, layout.loops, strict=True)
        if count_instances(loops) and not any(proof.verdict is ObligationVerdict.HOLDS for proof in proofs)
    )
    if unproved and not coverage.is_complete:
        hint = "compile for longer, or with --requests that get a go" + _ODE_HINT * (not cache.query.template.is_linear)
        message = f"the monitor cannot be exported, since no stored proof gives a go for {'; '.join(unproved)}: {hint}"
        raise InputError(message, cache.query.template.location)
    samples = sample_requests(cache, layout)
    if coverage.share is None or not cache.query.template.is_linear:  # compile also counts what enclosures decide.
        decided = [cache.evaluate_obligations(values).compute_outcome()[1] for values in samples]
        coverage = Coverage(False, sum(decided) / len(decided))
    writer = _MonitorWriter(cache.query, layout)
    for obligation, proofs in zip(cache.obligations, select_proofs(cache, samples[0]), strict=True):
        writer.add_obligation(obligation, proofs)
    steps = build_self_test(cache, layout, samples)
    context = writer.build_context(model_hash) | {
        "coverage_text": str(coverage),
        "steps": steps,
        "vector_count": sum(bool(step.allowed) for step in steps),
    }
    environment = create_environment()
    texts = (environment.get_template(name).render(context) for name in _TEMPLATE_NAMES)
    files = dict(zip(get_file_names(cache.query.template), texts, strict=True))
    limits = {name: int(layout.fields[name].high) for name in layout.size_names}
    return MonitorSource(files, limits, len(writer.tables.proofs), writer.operation_count, coverage)


def create_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("cpsverify.writers.c"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(comment=format_comment, double=format_double, initializer=_format_initializer)
    return environment


def _get_prefix(template: Template) -> str:
    """Return the start of the monitor's file names and identifiers. `cpsverify_` is the generated code's own."""
    prefix = re.sub(r"[^A-Za-z0-9_]", "_", template.name)
    return prefix if re.match(r"(?!(?i:cpsverify))[A-Za-z]", prefix) else f"x{prefix}"


def get_file_names(template: Template) -> list[str]:
    return [f"{_get_prefix(template)}_{name}" for name in _TEMPLATE_NAMES]


def _format_initializer(items: Iterable[object]) -> str:
    texts = [f"{item}," for item in items] or ["0"]
    line_length = max(1, 116 // (max(map(len, texts)) + 1))
    return "\n".join("    " + " ".join(line) for line in batched(texts, line_length, strict=False))


def _get_unsigned_type(largest: int) -> str:
    return f"uint{8 if largest < 2**8 else 16 if largest < 2**16 else 32}_t"


def _has_live_horizon(query: ParametricQuery) -> bool:
    horizon = query.template.horizon
    return query.horizon is None and bool(horizon and {*iter_parameter_names(query.template, horizon)} & {*query.open})


class _MonitorWriter:
    """Issues the public names, and collects what the templates print."""

    def __init__(self, query: ParametricQuery, layout: Layout) -> None:
        self._query = query
        self._layout = layout
        self._namespace = Namespace()
        self.prefix = _get_prefix(query.template)
        for field in layout.fields.values():  # A macro must not replace the name of a field.
            if field.identifier.isupper():
                self._namespace.add_name(field.identifier)
        self._names = {
            "prefix": self.prefix,
            **{name: self._add_name(name) for name in ("check", "explain", "selftest", "params", "report")},
            **{name: self._add_name(name) for name in ("property", "parameter")},
            "guard": self._add_macro_name("monitor_h"),
        }
        self._enumerations: list[tuple[str, list[tuple[str, str]]]] = []
        self._fields = [self._describe_field(index, field) for index, field in enumerate(layout.fields.values())]
        self._properties = self._add_enumeration("property", ["", KEEPS_RUNNING, *query.template.properties])
        self._parameters = self._add_enumeration("parameter", ["", *layout.fields])
        self._tie_search = TieSearch()
        self._obligations: list[dict[str, Any]] = []
        parameter_indices = {name: index for index, name in enumerate(layout.fields)}
        self._index_count = max([1, *map(len, layout.loops)])
        capacity = max([field.capacity for field in layout.fields.values()], default=1)
        self.tables = CTables(parameter_indices, layout.tables, self._index_count, capacity)
        self.operation_count = _VALIDATION_COST * sum(field.capacity for field in layout.fields.values())

    def _add_name(self, name: str) -> str:
        return self._namespace.add_name(f"{self.prefix}_{name}")

    def _add_macro_name(self, name: str) -> str:
        return self._namespace.add_name(f"{self.prefix}_{name}".upper())

    def _add_enumeration(self, name: str, members: Iterable[str]) -> dict[str, str]:
        """Return the constant of each member. The empty one is `none`."""
        constants = {member: self._add_name(f"{name}_{member or 'none'}") for member in members}
        remarks = [(constant, "" if constant.endswith(member) else member) for member, constant in constants.items()]
        self._enumerations.append((self._names[name], remarks))
        return constants

    def _describe_field(self, index: int, field: Field) -> dict[str, Any]:
        declaration = field.declaration
        if declaration.type == "choice":
            c_type, kind = self._add_name(declaration.name), "UNSIGNED"
            constants = [(self._add_name(f"{declaration.name}_{choice}"), choice) for choice in declaration.choices]
            self._enumerations.append(
                (c_type, [(name, "" if name.endswith(text) else text) for name, text in constants])
            )
        else:
            c_type, kind = _C_TYPES[declaration.type]
        remarks = [declaration.name * (declaration.name != field.identifier), declaration.unit]
        remarks += [f"{field.size.code.replace('params->', '')} values"] if field.size else []
        remark = "; ".join(filter(None, remarks))
        return field._asdict() | {
            "index": index,
            "capacity": field.capacity,
            "type": c_type,
            "kind": kind,
            "remark": remark,
        }

    def _describe_proof(self, proof: CompiledProof) -> ProofConditions:
        """Ties are resolved only where they decide a go."""
        key = dict(zip(proof.key_parameters, proof.key, strict=True))
        tied = proof.conditions if proof.verdict is ObligationVerdict.HOLDS else ()
        cases = {condition: self._tie_search.find_cases(condition, proof.symbols) for condition in tied}
        return ProofConditions(proof.verdict.value, key, proof.conditions, proof.symbols, cases)

    def add_obligation(self, obligation: Obligation, proofs: list[CompiledProof]) -> None:
        conditions = list(map(self._describe_proof, proofs))
        if any(proof[:3] == (ObligationVerdict.HOLDS, {}, ()) for proof in conditions):
            return
        loops, is_property = self._layout.loops[obligation.index], obligation.kind is ObligationKind.PROPERTY
        entry = self.tables.add_obligation(conditions)
        costs = self.tables.obligations[entry]
        self.operation_count += costs.setup_cost + costs.instance_cost * count_instances(loops)
        property_name = obligation.names[0] if is_property else KEEPS_RUNNING if obligation.cluster else ""
        self._obligations.append(
            {
                "description": obligation.format_description(),
                "entry": entry,
                "loops": loops,
                "kind": _KINDS.get(obligation.kind, "PROGRESS"),
                "property": self._properties[property_name],
                "name_index_count": obligation.name_index_count if is_property else len(loops),
            }
        )

    def _iter_macros(self, model_hash: str, horizon: Fraction | None) -> Iterator[tuple[str, object, str]]:
        yield self._add_macro_name("model_hash"), f'"{model_hash}"', ""
        if horizon is not None:
            yield self._add_macro_name("horizon"), repr(find_threshold(horizon, -1)), "Rounded down."
        yield self._add_macro_name("worst_case_operations"), self.operation_count, ""
        for name, field in self._layout.fields.items():
            for suffix, end, declared in [
                ("min", field.low, field.declaration.low),
                ("max", field.high, field.declaration.high),
            ]:
                if math.isfinite(end) and (declared is not None or name in self._layout.size_names):
                    yield self._add_macro_name(f"{name}_{suffix}"), f"({end!r})" if end < 0 else repr(end), ""

    def _describe_estimator(self) -> dict[str, Any] | None:
        if not self._query.template.has_measured_variables:
            return None
        context = build_estimator_context(self._query, self._layout)
        self._names |= {name: self._add_name(name) for name in ("step", "reset", "state", "variable")}
        return context | {
            "constants": [(self._add_name(f"variable_{name}"), code) for name, code in context["variables"]]
        }

    def build_context(self, model_hash: str) -> dict[str, Any]:
        query, tables, layout = self._query, self.tables, self._layout
        if _has_live_horizon(query):
            horizon, horizon_text = None, "the model's, computed from the live parameters"
        else:
            horizon = resolve_horizon(make_evaluator(query, query.encode_initial_values()), query.horizon)
            horizon_text = "none: a go holds for all time" if horizon is None else format_value(horizon)
        return {
            "estimator": self._describe_estimator(),
            "version": __version__,
            "template": query.template,
            "model_hash": model_hash,
            "horizon_text": horizon_text,
            "operation_count": self.operation_count,
            "names": self._names | {"no_property": self._properties[""], "no_parameter": self._parameters[""]},
            "macros": list(self._iter_macros(model_hash, horizon)),
            "enumerations": self._enumerations,
            "fields": self._fields,
            "size_checks": [(check, self._parameters[check.parameter]) for check in layout.size_checks],
            "obligations": self._obligations,
            "index_count": self._index_count,
            "tables": tables,
            "word_type": _get_unsigned_type(max(tables.code, default=0)),
            "offset_type": _get_unsigned_type(max(len(tables.code), len(tables.references), len(tables.proofs)) + 256),
            "verdicts": list(ObligationVerdict),
            "operations": OPERATIONS,
            "max_gap": MAX_GAP,
        }
