"""Builds valid requests from a few parameter values, and converts values back to requests."""

from collections.abc import Iterable
from itertools import cycle, islice
from typing import Any

from cpsverify.lowering.evaluation import MAX_INSTANCES
from cpsverify.lowering.symbolic.query import (
    ParameterValues,
    ParametricQuery,
    decode_value,
    to_nearest_float,
)
from cpsverify.model.linear import Rational
from cpsverify.parametric.runtime.instances import iter_parameter_names, make_evaluator
from cpsverify.parametric.runtime.proof_cache import ProofCache
from cpsverify.parametric.runtime.request_validation import RequestReader

type Inputs = Iterable[tuple[str, int | None, Rational]]
"""Parameter names, each with the 1-based index of an element or None, and with a value."""


def get_size_parameters(query: ParametricQuery) -> set[str]:
    """Return the open parameters that the length of an array depends on."""
    sizes = [declaration.size for declaration in query.template.parameters.values() if declaration.size is not None]
    return {name for size in sizes for name in iter_parameter_names(query.template, size)} & {*query.open}


def get_shape_parameters(cache: ProofCache) -> set[str]:
    """Return the open parameters that the length of an array or the set of instances depends on."""
    return get_size_parameters(cache.query).union(*(enumerator.parameter_names for enumerator in cache.enumerators))


def build_values(query: ParametricQuery, inputs: Inputs) -> ParameterValues:
    """Return the initial values with `inputs` in their place. Raises InputError if those are not a valid request.

    An array whose size changes repeats its elements. An input that is fixed, or past its array's end, is ignored.
    """
    declarations = query.template.parameters
    initial = query.encode_initial_values()
    inputs = [entry for entry in inputs if entry[0] in query.open]
    numbers = {**initial.exact, **{name: value for name, index, value in inputs if index is None}}
    scalars = {name: to_nearest_float(numbers[name]) for name, index, _ in inputs if index is None}
    evaluator = make_evaluator(query, ParameterValues({**initial.floats, **scalars}, numbers))
    params: dict[str, Any] = {}
    for name in query.open:
        declaration = declarations[name]
        if declaration.size is None:
            params[name] = decode_value(declaration, numbers[name])
            continue
        length = max(0, min(evaluator.evaluate_integer(declaration.size, {}), MAX_INSTANCES))
        elements = {index: value for input_name, index, value in inputs if input_name == name}
        defaults = islice(cycle(numbers[name] or [*elements.values(), declaration.low or 0]), length)
        params[name] = [decode_value(declaration, elements.get(k, value)) for k, value in enumerate(defaults, 1)]
    return RequestReader(query).read_values(params)


def to_request(query: ParametricQuery, values: ParameterValues) -> dict[str, Any]:
    """Return the `params` of a request for `values`, with each real rounded to a float."""
    params = {}
    for name in query.open:
        declaration, floats = query.template.parameters[name], values.floats[name]
        items = [
            {"real": float, "int": int}[declaration.type](item)
            if declaration.type in ("real", "int")
            else decode_value(declaration, int(item))
            for item in ([floats] if declaration.size is None else floats)
        ]
        params[name] = items[0] if declaration.size is None else items
    return params


def replace_value(values: ParameterValues, name: str, index: int | None, value: Rational) -> ParameterValues:
    """Return a copy of `values` in which a parameter, or its 1-based element `index`, is `value`."""
    floats, exact = {**values.floats}, {**values.exact}
    if index is None:
        floats[name], exact[name] = float(value), value
        return ParameterValues(floats, exact)
    floats[name], exact[name] = floats[name].copy(), list(exact.get(name, floats[name]))
    floats[name][index - 1], exact[name][index - 1] = float(value), value
    return ParameterValues(floats, exact)
