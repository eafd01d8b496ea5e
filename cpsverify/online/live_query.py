"""The query that a monitor decides: a YAML model with its options, and its live parameters left open."""

import os
from collections.abc import Mapping, Sequence
from decimal import Decimal
from fractions import Fraction

from cpsverify.api.loading import FilePath, Model, load
from cpsverify.lowering.network import require_property
from cpsverify.lowering.symbolic.query import ParametricQuery
from cpsverify.model.errors import InputError
from cpsverify.model.template import Template
from cpsverify.readers.parameters import compute_model_hash, parse_number, to_fraction

type Horizon = int | float | Fraction | Decimal | str | None


def read_options(
    model: Model | FilePath, horizon: Horizon, properties: str | Sequence[str]
) -> tuple[Template, Fraction | None, tuple[str, ...]]:
    template = load(model) if isinstance(model, str | os.PathLike) else model
    if not isinstance(template, Template):
        raise InputError("only a YAML model has live parameters to monitor; give a .yaml file")
    property_names = (properties,) if isinstance(properties, str) else tuple(properties)
    require_property(template, property_names)
    if horizon is None:
        return template, None, property_names
    return template, parse_number(horizon) if isinstance(horizon, str) else to_fraction(horizon), property_names


def build_live_query(
    model: Model | FilePath, params: Mapping[str, object] | None, horizon: Horizon, properties: str | Sequence[str]
) -> tuple[ParametricQuery, str]:
    """Return the query and its hash."""
    template, exact_horizon, property_names = read_options(model, horizon, properties)
    live = [name for name, declaration in template.parameters.items() if declaration.live]
    query = ParametricQuery(template, live, params, exact_horizon, property_names)
    return query, compute_model_hash(template.digest, params, exact_horizon, property_names)
