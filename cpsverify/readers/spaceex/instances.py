"""Flattens nested networks into instances of base components, with their parameters bound."""

from dataclasses import dataclass, field
from typing import NamedTuple
from xml.etree.ElementTree import Element

from cpsverify.model.errors import format_suggestion
from cpsverify.model.linear import Rational
from cpsverify.readers.spaceex.document import Bind, Component, Document, get_element_text
from cpsverify.readers.spaceex.expressions import ExpressionError, get_constant_value, parse_linear_terms

MAX_INSTANCES = 10_000
MAX_NETWORK_DEPTH = 50
MAX_ELEMENTS = 2_000_000


class ComponentInstance(NamedTuple):
    """`values` maps each real parameter to a variable or number, and `labels` each label to its full name."""

    name: str
    component: Component
    values: dict[str, str | Rational]
    labels: dict[str, str]


@dataclass
class FlattenedNetwork:
    """`variables` maps each full name to whether it is a constant."""

    document: Document
    root: str
    instances: dict[str, ComponentInstance] = field(default_factory=dict)
    variables: dict[str, bool] = field(default_factory=dict)
    _labels: set[str] = field(default_factory=set)
    _element_count: int = 0

    def __post_init__(self) -> None:
        self._add_instance(ComponentInstance("", self.document.get_component(self.root), {}, {}), 0)

    def _add_instance(self, instance: ComponentInstance, depth: int) -> None:
        component = instance.component
        self._element_count += len(component.element)
        if len(self.instances) >= MAX_INSTANCES or self._element_count > MAX_ELEMENTS:
            limits = f"{MAX_INSTANCES} automata or {MAX_ELEMENTS} elements"
            raise self.document.make_error(f"the network has more than {limits}; shrink it", component.element)
        prefix = instance.name + "." if instance.name else ""
        self._declare_unmapped_params(instance, prefix)
        if not component.binds:
            name = instance.name or self.root
            if name in self.instances:
                raise self.document.make_error(f"two instances are named '{name}'; rename one", component.element)
            self.instances[name] = instance._replace(name=name)
        for name, bind in component.binds.items():
            if depth >= MAX_NETWORK_DEPTH:
                message = f"networks nest more than {MAX_NETWORK_DEPTH} deep; no component may bind itself"
                raise self.document.make_error(message, bind.element)
            self._add_instance(self._instantiate_bind(prefix + name, bind, instance), depth + 1)

    def _declare_unmapped_params(self, instance: ComponentInstance, prefix: str) -> None:
        """Declare a new variable or label, local to `instance`, for each unmapped parameter."""
        for name, param in instance.component.params.items():
            if name not in instance.labels and name not in instance.values:
                full_name = prefix + name
                if (
                    full_name in (self._labels if param.is_label else self.variables)
                    or "'" in full_name
                    or "@" in full_name
                ):
                    raise self.document.make_error(f"the name '{full_name}' is not available; rename it", param.element)
                if param.is_label:
                    instance.labels[name] = full_name
                    self._labels.add(full_name)
                else:
                    instance.values[name] = full_name
                    self.variables[full_name] = False
            if param.is_constant and isinstance(variable := instance.values.get(name), str):
                self.variables[variable] = True

    def _instantiate_bind(self, name: str, bind: Bind, parent: ComponentInstance) -> ComponentInstance:
        child = ComponentInstance(name, self.document.get_component(bind.component), {}, {})
        params = child.component.params
        for key, element in bind.maps.items():
            if key not in params or params[key].is_local:
                non_local_names = [param_name for param_name, param in params.items() if not param.is_local]
                message = (
                    f"'{bind.component}' has no non-local parameter '{key}'{format_suggestion(key, non_local_names)}"
                )
                raise self.document.make_error(message, element)
            value = get_element_text(element).strip()
            if not params[key].is_label:
                child.values[key] = (
                    parent.values[value] if value in parent.values else self._read_mapped_constant(element, parent)
                )
            elif value in parent.labels:
                child.labels[key] = parent.labels[value]
            else:
                message = f"the network does not declare the label '{value}'{format_suggestion(value, parent.labels)}"
                raise self.document.make_error(message, element)
        for key, param in params.items():
            if not (param.is_local or param.is_label or key in bind.maps):
                message = f"the parameter '{key}' of '{name}' is not mapped; map it, or make it local"
                raise self.document.make_error(message, bind.element)
        return child

    def _read_mapped_constant(self, element: Element, parent: ComponentInstance) -> Rational:
        def resolve_name(name: str) -> str | Rational:
            if name not in parent.values:
                raise ExpressionError(
                    f"the network has no variable '{name}'{format_suggestion(name, parent.values)}", name
                )
            return parent.values[name]

        try:
            value = get_constant_value(parse_linear_terms(get_element_text(element), resolve_name))
        except ExpressionError as error:
            raise self.document.locate_error(error, element) from None
        if value is None:
            raise self.document.make_error("a map gives one variable or a number; remove the arithmetic", element)
        return value
