"""A parametric query, and the parameter values at which it is decided."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

from cpsverify.lowering.parameter_binding import bind_parameters, build_array, parse_elements
from cpsverify.model.expressions import Expression, Parameter, walk_expression
from cpsverify.model.linear import Rational
from cpsverify.model.template import ParameterDeclaration, Scalar, Template, Value
from cpsverify.readers.parameters import to_fraction, validate_value

InstanceIndex = tuple[int, ...]

MAX_EXACT_INTEGER = 2**53
"""Every integer of smaller magnitude is a float that prints as that integer."""


class ParameterValues(NamedTuple):
    """Valid values of the parameters that proofs read.

    `floats` has a float, or a list or float64 array of them, for each: a choice is its index, a flag 0 or 1.
    It never holds an integer, which NumPy would compute with in 64 bits and wrap.
    Each means the decimal that it prints as, unless `exact` has the parameter: then it is the nearest float.
    """

    floats: Mapping[str, Any]
    exact: Mapping[str, Any]

    def get_ratio(self, name: str, index: int | None = None) -> tuple[int, int]:
        """Return the exact value as (numerator, denominator) in lowest terms. `index` is 1-based."""
        value = self.exact[name] if name in self.exact else self.floats[name]
        if index is not None:
            if index < 1:
                raise IndexError(index)
            value = value[index - 1]
        if isinstance(value, float):
            if value.is_integer() and -MAX_EXACT_INTEGER < value < MAX_EXACT_INTEGER:
                return int(value), 1
            return Decimal(float.__repr__(value)).as_integer_ratio()
        return (value if type(value) is int else to_fraction(value)).as_integer_ratio()

    def get_array(self, name: str) -> Sequence[Any]:
        array = self.exact[name] if name in self.exact else self.floats[name]
        return [array[offset] for offset in range(len(array))] if isinstance(array, dict) else array

    def get_rational(self, name: str, index: int | None = None) -> Rational:
        numerator, denominator = self.get_ratio(name, index)
        return numerator if denominator == 1 else Fraction(numerator, denominator)


def find_element(array: Any, value: float, rank: float) -> int:
    """Return the 1-based index of the `rank`-th element of `array` that equals `value`, or 0 if there is none."""
    elements, index = array.tolist() if hasattr(array, "tolist") else array, 0
    try:
        for _ in range(int(rank)):
            index = elements.index(value, index) + 1
    except ValueError:
        return 0
    return index


def encode_value(declaration: ParameterDeclaration, value: Scalar) -> Rational:
    """Return `value` as a number: a choice is its index, and a Boolean is 0 or 1."""
    if isinstance(value, str):
        return declaration.choices.index(value)
    return int(value) if value == int(value) else value


def decode_value(declaration: ParameterDeclaration, number: Rational) -> Scalar:
    if declaration.type == "choice":
        return declaration.choices[int(number)]
    return bool(number) if declaration.type == "bool" else Fraction(number)


def to_nearest_float(value: Any) -> float:
    """Return NaN if `value` overflows, so that conditions that read it are evaluated exactly."""
    try:
        return float(value)
    except OverflowError:
        return float("nan")


def get_valid_value(declaration: ParameterDeclaration) -> Scalar:
    if declaration.type in ("choice", "bool"):
        return declaration.choices[0] if declaration.choices else False
    return next((bound for bound in (declaration.low, declaration.high) if bound is not None), Fraction(1))


class ParametricQuery:
    """A model with its options. The `open` parameters vary, and the others are `fixed`.

    A fixed array that one value fills is kept as that value, since its size may vary. If elements of it
    are set too and its size is open, it is `resizable`: not in `fixed`, but built for each size.
    `tables` has the fixed arrays that are listed in full, and the resizable ones at the start size.
    """

    def __init__(
        self,
        template: Template,
        open_names: Collection[str],
        params: Mapping[str, object] | None = None,
        horizon: Fraction | None = None,
        properties: Sequence[str] = (),
    ) -> None:
        self.template = template = template.bind_horizon(horizon)
        self.open = tuple([name for name in template.parameters if name in open_names])
        self.horizon = horizon
        self.properties = tuple(properties)
        params = params or {}
        declarations = (template.parameters[name] for name in self.open)
        self.initial_values = bind_parameters(
            template,
            {
                open_declaration.name: get_valid_value(open_declaration)
                for open_declaration in declarations
                if open_declaration.default is None
            }
            | {**params},
        )
        self.elements = parse_elements(template, params)
        self.fixed: dict[str, Value] = {}
        self.resizable: dict[str, Value] = {}
        for name, declaration in template.parameters.items():
            if name in self.open:
                continue
            given_value = validate_value(declaration, params[name]) if name in params else declaration.default
            assert given_value is not None
            if name not in self.elements:
                self.fixed[name] = given_value
            elif self._has_open_size(declaration):
                self.resizable[name] = given_value
            else:
                self.fixed[name] = self.initial_values[name]
        table_names = [name for name, value in self.fixed.items() if isinstance(value, tuple)]
        self.tables = self.encode_values({name: self.initial_values[name] for name in (*table_names, *self.resizable)})

    def _has_open_size(self, declaration: ParameterDeclaration) -> bool:
        nodes = () if declaration.size is None else walk_expression(declaration.size)
        return any(isinstance(node, Parameter) and node.name in self.open for node in nodes)

    def resize_table(self, name: str, size: int) -> ParameterValues:
        """Return the `resizable` array at `size`. Raises InputError if a set element is past its end."""
        declaration = self.template.parameters[name]
        array = build_array(declaration, self.resizable[name], size, self.elements[name])
        return self.encode_values({name: array})

    def encode_values(self, bound_values: Mapping[str, Value]) -> ParameterValues:
        """Precondition: `bound_values` have been validated."""
        floats: dict[str, Any] = {}
        exact_values: dict[str, Any] = {}
        for name, value in bound_values.items():
            declaration = self.template.parameters[name]
            if isinstance(value, tuple):
                exact_values[name] = [encode_value(declaration, item) for item in value]
                floats[name] = [to_nearest_float(item) for item in exact_values[name]]
            else:
                exact_values[name] = encode_value(declaration, value)
                floats[name] = to_nearest_float(exact_values[name])
        return ParameterValues(floats, exact_values)

    def encode_initial_values(self) -> ParameterValues:
        """Return the defaults of the open parameters and tables, or the values given for them."""
        return self.encode_values(
            {
                name: value
                for name, value in self.initial_values.items()
                if name in self.open or name in self.tables.floats
            }
        )


class ParameterBinding(Mapping[str, Value]):
    """Every parameter's value in the model's types, decoded on first access."""

    def __init__(self, query: ParametricQuery, values: ParameterValues) -> None:
        self._query = query
        self._values = values
        self._decoded = dict(query.fixed)

    def __getitem__(self, name: str) -> Value:
        if name not in self._decoded:
            declaration = self._query.template.parameters[name]
            if declaration.size is None:
                self._decoded[name] = decode_value(declaration, self._values.get_rational(name))
            else:
                indices = range(1, len(self._values.floats[name]) + 1)
                self._decoded[name] = tuple(
                    [decode_value(declaration, self._values.get_rational(name, index)) for index in indices]
                )
        return self._decoded[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._query.template.parameters)

    def __len__(self) -> int:
        return len(self._query.template.parameters)


def get_size_expression(template: Template, name: str) -> Expression:
    """Return the size expression of a parameter array or derived array."""
    while name in template.derived:
        name = template.derived[name].over[0]
    size = template.parameters[name].size
    assert size is not None
    return size
