"""Reads the .xml file into structurally validated components whose expressions are not yet parsed."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError, fromstring
from xml.parsers import expat

from cpsverify.model.errors import InputError, format_suggestion
from cpsverify.readers.source import REPLACEMENT_CHARACTER, Source
from cpsverify.readers.spaceex.expressions import ExpressionError

_LAYOUT_TAGS = ("note", "labelposition", "middlepoint", "waypoints")
_UNSUPPORTED_ATTRIBUTES = {
    "asap": "urgent transitions (asap) are not supported; bound the source's invariant instead",
    "timedriven": "time-driven transitions are not supported; use a clock and a guard instead",
    "priority": "transition priorities are not supported; make the guards disjoint instead",
}
_PARAM_ATTRIBUTES = {
    "type": ("real", "label"),
    "local": ("false", "true"),
    "dynamics": ("any", "const"),
    "controlled": ("true", "false"),
    "d1": ("1",),
    "d2": ("1",),
}


class Param(NamedTuple):
    element: Element
    is_label: bool
    is_local: bool
    is_constant: bool
    is_controlled: bool


class Location(NamedTuple):
    name: str
    invariant: Element | None
    flow: Element | None


class Transition(NamedTuple):
    source: int
    target: int
    label: str
    guard: Element | None
    assignment: Element | None


class Bind(NamedTuple):
    element: Element
    component: str
    maps: dict[str, Element]


@dataclass
class Component:
    """A base component has locations; a network has binds."""

    name: str
    element: Element
    params: dict[str, Param] = field(default_factory=dict)
    locations: list[Location] = field(default_factory=list)
    transitions: list[Transition] = field(default_factory=list)
    binds: dict[str, Bind] = field(default_factory=dict)


def get_element_text(element: Element | None) -> str:
    return "" if element is None else element.text or ""


class Document:
    """The XML parser decodes `data` as its declaration says. `source` supplies the excerpts in errors."""

    def __init__(self, source: Source, data: bytes) -> None:
        self.source, self._data = source, data
        self._root = self._parse_xml()
        self._namespace, _, tag = self._root.tag.rpartition("}")
        if tag != "sspaceex":
            raise self.make_error(f"the root element is <{tag}>; a SpaceEx model has <sspaceex>", self._root)
        self.elements: dict[str, Element] = {}
        for _, element in self._iterate_children(self._root, ("component",)):
            self.elements[self._read_unique_name(element, "id", self.elements)] = element
        self._components: dict[str, Component] = {}

    def _parse_xml(self) -> Element:
        if (offset := self.source.text.find("<!DOCTYPE")) >= 0:
            message = "a DOCTYPE, with its entities, is not supported; remove it"
            raise InputError(message, self.source.locate_offset(offset))
        try:
            return fromstring(self._data)
        except ParseError as error:
            line, column = error.position
            message = f"not well-formed XML: {expat.ErrorString(error.code)}"
            hint = "check the tags here, and write < as &lt; and & as &amp; in expressions"
            location = self.source.get_location(line, column + 1)
            if location.text.startswith(REPLACEMENT_CHARACTER, column):
                hint = "this character is not valid in the declared encoding, so save the file as UTF-8"
            elif expat.ErrorString(error.code) == expat.errors.XML_ERROR_INCORRECT_ENCODING:
                hint = "save the file in the declared encoding, or correct the declaration"
            raise InputError(f"{message}; {hint}", location) from None
        except (LookupError, ValueError) as error:
            message = f'the declared encoding is not supported ({error}); save the file as encoding="UTF-8"'
            raise InputError(message, self.source.get_location(1)) from None

    @cached_property
    def _line_numbers(self) -> dict[Element, int]:
        """Each element's line number. Computed only for errors, since it takes a second, slower parse."""
        parser = expat.ParserCreate()
        line_numbers: list[int] = []
        parser.StartElementHandler = lambda *_: line_numbers.append(parser.CurrentLineNumber)
        parser.Parse(self._data, True)
        return dict(zip(self._root.iter(), line_numbers, strict=True))

    def make_error(self, message: str, element: Element) -> InputError:
        return InputError(message, self.source.get_location(self._line_numbers[element]))

    def locate_error(self, error: ExpressionError, element: Element) -> InputError:
        """Convert an error in the expression of `element` to an InputError with its source location."""
        location = self.source.get_location(
            self._line_numbers[element] + get_element_text(element).count("\n", 0, error.offset)
        )
        start = location.text.find(">") + 1 if location.line == self._line_numbers[element] else 0
        column = location.text.find(error.token, start) + 1 if error.token else 0
        return InputError(error.message, location._replace(column=column))

    def _iterate_children(self, parent: Element, tags: tuple[str, ...]) -> Iterator[tuple[str, Element]]:
        prefix_length = len(self._namespace) + 1 if self._namespace else 0
        for child in parent:
            tag = child.tag[prefix_length:]
            if tag in tags:
                yield tag, child
            elif tag not in _LAYOUT_TAGS:
                raise self.make_error(f"<{tag}> is not supported here{format_suggestion(tag, tags)}", child)

    def _get_text_elements(self, parent: Element, tags: tuple[str, ...]) -> dict[str, Element]:
        elements: dict[str, Element] = {}
        for tag, child in self._iterate_children(parent, tags):
            if tag in elements:
                raise self.make_error(f"there is a second <{tag}>; join the two", child)
            if len(child):
                raise self.make_error(f"<{tag}> holds only text; remove the element inside it", child[0])
            elements[tag] = child
        return elements

    def _require_attribute(self, element: Element, key: str) -> str:
        if not (value := element.get(key, "").strip()):
            raise self.make_error(f"the attribute '{key}' is missing; add it", element)
        return value

    def _read_unique_name(self, element: Element, key: str, used_names: Container[str]) -> str:
        name = self._require_attribute(element, key)
        if name in used_names:
            raise self.make_error(f"the {key} '{name}' is used twice; rename one", element)
        return name

    def get_component(self, name: str) -> Component:
        """Return the component `name`. It is read on first use, so unused components are not validated."""
        if name not in self._components:
            self._components[name] = self._read_component(name)
        return self._components[name]

    def _read_component(self, name: str) -> Component:
        component = Component(name, self.elements[name])
        groups: dict[str, list[Element]] = {"param": [], "location": [], "transition": [], "bind": []}
        for tag, child in self._iterate_children(component.element, tuple(groups)):
            groups[tag].append(child)
        if bool(groups["location"]) == bool(groups["bind"]):
            message = f"component '{name}' must have either locations or binds; give it one of the two"
            raise self.make_error(message, component.element)
        # Model generators emit duplicate declarations; identical ones are accepted.
        for element in {tuple(param.items()): param for param in groups["param"]}.values():
            component.params[self._read_unique_name(element, "name", component.params)] = self._read_param(element)
        for element in groups["bind"]:
            component.binds[self._read_unique_name(element, "as", component.binds)] = self._read_bind(element)
        ids: dict[str, int] = {}
        locations: dict[str, Location] = {}
        for element in groups["location"]:
            ids[self._read_unique_name(element, "id", ids)] = len(locations)
            location_name, texts = (
                self._read_unique_name(element, "name", locations),
                self._get_text_elements(element, ("invariant", "flow")),
            )
            locations[location_name] = Location(location_name, texts.get("invariant"), texts.get("flow"))
        component.locations = list(locations.values())
        labels = {label for label, param in component.params.items() if param.is_label}
        component.transitions = [self._read_transition(element, ids, labels) for element in groups["transition"]]
        return component

    def _read_param(self, element: Element) -> Param:
        for key, allowed in _PARAM_ATTRIBUTES.items():
            if (value := element.get(key, allowed[0])) not in allowed:
                choices = " or ".join(f'{key}="{choice}"' for choice in allowed)
                raise self.make_error(f'a parameter with {key}="{value}" is not supported; use {choices}', element)
        return Param(
            element,
            is_label=element.get("type") == "label",
            is_local=element.get("local") == "true",
            is_constant=element.get("dynamics") == "const",
            is_controlled=element.get("controlled") != "false",
        )

    def _read_bind(self, element: Element) -> Bind:
        name = self._require_attribute(element, "component")
        if name not in self.elements:
            raise self.make_error(f"there is no component '{name}'{format_suggestion(name, self.elements)}", element)
        maps: dict[str, Element] = {}
        for _, child in self._iterate_children(element, ("map",)):
            maps[self._read_unique_name(child, "key", maps)] = child
        return Bind(element, name, maps)

    def _read_transition(self, element: Element, ids: dict[str, int], labels: set[str]) -> Transition:
        if len(element.attrib) > 2:
            for key, message in _UNSUPPORTED_ATTRIBUTES.items():
                if element.get(key, "false") != "false":
                    raise self.make_error(message, element)
        source, target = self._require_attribute(element, "source"), self._require_attribute(element, "target")
        for location_id in (source, target):
            if location_id not in ids:
                message = f"this transition uses the location id {location_id}, which does not exist"
                raise self.make_error(f"{message}; the ids are {', '.join(list(ids)[:30])}", element)
        texts = self._get_text_elements(element, ("label", "guard", "assignment"))
        label = get_element_text(texts.get("label")).strip()
        if label and label not in labels:
            message = f"the component does not declare the label '{label}'{format_suggestion(label, sorted(labels))}"
            raise self.make_error(message, texts["label"])
        return Transition(ids[source], ids[target], label, texts.get("guard"), texts.get("assignment"))
