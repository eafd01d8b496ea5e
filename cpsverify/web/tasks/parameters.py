"""The workbench's control for each parameter, and the positions of its slider."""

import math
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from cpsverify.lowering.parameter_binding import bind_parameters
from cpsverify.model.errors import InputError
from cpsverify.model.template import ParameterDeclaration, Template, Value

_MAX_ELEMENT_CONTROLS = 8
_MAX_SLIDER_MAGNITUDE = 10**12
_MAX_INTEGER_SPAN = 100
_MIN_INTEGER_SPAN = 10


class Slider(NamedTuple):
    """Its values are position * step, for each position in positions. step is a power of ten."""

    positions: range
    step: Fraction


class Control(NamedTuple):
    """name is a parameter's, or an element's such as `pos[2]`."""

    name: str
    declaration: ParameterDeclaration
    default: Value | None
    slider: Slider | None


def list_controls(template: Template, params: Mapping[str, object]) -> list[Control]:
    """A short array gets a control for each element. Of params, only the integers matter: they set sizes."""
    declarations = template.parameters
    defaults: Mapping[str, Value | None] = {name: declaration.default for name, declaration in declarations.items()}
    integer_params = {
        name: value
        for name, value in params.items()
        if name in declarations and declarations[name].type == "int" and declarations[name].size is None
    }
    with suppress(InputError):
        values = bind_parameters(template, integer_params)
        defaults = {name: values[name] if declarations[name].size else default for name, default in defaults.items()}
    controls = []
    for name, declaration in declarations.items():
        default = defaults[name]
        entries = {name: default}
        if isinstance(default, tuple) and len(default) <= _MAX_ELEMENT_CONTROLS:
            entries = {f"{name}[{index}]": element for index, element in enumerate(default, 1)}
        for entry_name, value in entries.items():
            slider = compute_slider(declaration, value) if isinstance(value, Fraction) else None
            controls.append(Control(entry_name, declaration, value, slider))
    return controls


def compute_slider(declaration: ParameterDeclaration, value: Fraction, min_step_count: int = 100) -> Slider | None:
    """Span the declared range; an open end lies at twice value, or at 0. Return None if no slider fits."""
    is_integer = declaration.type == "int"
    radius = max(abs(value), Fraction(_MIN_INTEGER_SPAN)) if is_integer else abs(value) or Fraction(1)
    low, high = declaration.low, declaration.high
    if is_integer and (low is None or high is None or high - low > _MAX_INTEGER_SPAN):
        low = value - radius if low is None else max(low, value - radius)
        high = value + radius if high is None else min(high, value + radius)
    low = value - radius if low is None else low
    high = value + radius if high is None else high
    if not (Fraction(1, 10**4) <= high - low and max(-low, high) <= _MAX_SLIDER_MAGNITUDE):
        return None
    step = Fraction(10) ** math.floor(math.log10((high - low) / min_step_count))
    step = max(step, Fraction(1)) if is_integer else step
    return Slider(range(math.ceil(low / step), math.floor(high / step) + 1), step)


def format_setting(value: object) -> str:
    """Return value exactly, as `--set` takes it."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(format_setting, value))}]"
    if isinstance(value, Fraction) and (decimal := Decimal(value.numerator) / value.denominator) == value:
        return f"{decimal:f}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def serialize_control(control: Control) -> dict[str, object]:
    name, declaration, default, slider = control
    choices = ("false", "true") if declaration.type == "bool" else declaration.choices
    return {
        "name": name,
        "default": "" if default is None else format_setting(default),
        "unit": declaration.unit,
        "choices": () if isinstance(default, tuple) else choices,
        "slider": slider
        and {
            "low": float(slider.positions[0] * slider.step),
            "high": float(slider.positions[-1] * slider.step),
            "step": float(slider.step),
        },
    }
