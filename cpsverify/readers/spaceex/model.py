"""A SpaceEx model: its flattened instances, with the initial and forbidden states of its .cfg file."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from fractions import Fraction
from functools import partial
from pathlib import Path

from cpsverify.model.errors import InputError, format_suggestion
from cpsverify.model.linear import (
    EQ,
    LT,
    TRUE,
    Formula,
    InMode,
    LinearConstraint,
    Rational,
    get_conjuncts,
    get_variables,
    make_and,
    make_constraint,
    make_or,
    to_inequalities,
)
from cpsverify.model.network import Network, Property, classify_network
from cpsverify.model.real_terms import Application
from cpsverify.readers.source import Source, compute_digest
from cpsverify.readers.spaceex.automata import lower_automata
from cpsverify.readers.spaceex.config import ConfigValue, read_config
from cpsverify.readers.spaceex.document import Document
from cpsverify.readers.spaceex.expressions import (
    ExpressionError,
    FormulaReader,
    parse_linear_terms,
    to_real_term,
)
from cpsverify.readers.spaceex.inputs import eliminate_inputs
from cpsverify.readers.spaceex.instances import FlattenedNetwork
from cpsverify.readers.spaceex.mode_products import merge_mode_tuples

FORBIDDEN = "forbidden"

_DEFINITION = re.compile(r"([^\W\d][\w.]*)\s*==?[^<>=]+")


class _QualifiedNameIndex:
    """Looks up a qualified name by itself, by a unique dotted suffix, or prefixed with the root."""

    def __init__(self, kind: str, names: Iterable[str], root: str) -> None:
        self._kind = kind
        self._names = list(names)
        self._matches: dict[str, list[str]] = {}
        for name in self._names:
            parts = [root, *name.split(".")]
            for start in range(len(parts) + 1):
                self._matches.setdefault(".".join(parts[start:]), []).append(name)
        self._matches.update({name: [name] for name in self._names})

    def resolve_name(self, name: str) -> str:
        matches = self._matches.get(name, [])
        if not matches:
            raise ExpressionError(f"there is no {self._kind} '{name}'{format_suggestion(name, self._names)}", name)
        if len(matches) > 1:
            raise ExpressionError(f"the {self._kind} '{name}' is ambiguous; use one of {', '.join(matches[:12])}", name)
        return matches[0]


class _InitialStateReader(FormulaReader):
    """Skips `NAME == ...` if the user overrides NAME."""

    def __init__(
        self,
        resolve: Callable[[str], str | Rational],
        resolve_mode_test: Callable[[str, str], InMode],
        is_overridden: Callable[[str], bool],
    ) -> None:
        super().__init__(resolve, resolve_mode_test)
        self._is_overridden = is_overridden

    def parse_comparison(self, text: str) -> Formula:
        if (definition := _DEFINITION.fullmatch(text)) and self._is_overridden(definition[1]):
            return TRUE
        return super().parse_comparison(text)


def _find_fixed_values(formula: Formula) -> dict[str, Rational]:
    """Return each variable that the conjuncts of `formula` bound by the same value from both sides."""
    bounds = {
        (inequality.terms[0][0], Fraction(inequality.bound, inequality.terms[0][1]), inequality.terms[0][1] > 0)
        for conjunct in get_conjuncts(formula)
        if isinstance(conjunct, LinearConstraint) and len(conjunct.terms) == 1 and conjunct.relation is not LT
        for inequality in to_inequalities(conjunct)
    }
    return {name: value for name, value, is_upper in sorted(bounds) if is_upper and (name, value, False) in bounds}


def _reject_name(name: str) -> str:
    raise ExpressionError(f"'{name}' is not a number; give one such as 2.5", name)


class SpaceExModel:
    """A constant fixed by `initially` or `params` is substituted, so it may be a rate or a coefficient."""

    language = "spaceex"

    def __init__(self, xml: Source, xml_bytes: bytes, cfg: Source) -> None:
        self.name = Path(xml.name).stem
        self._sources = xml, cfg
        document = Document(xml, xml_bytes)
        self._config = read_config(cfg)
        root = self._config.system.text.strip()
        if root not in document.elements:
            error = ExpressionError(f"there is no component '{root}'{format_suggestion(root, document.elements)}")
            raise self._config.locate_error(error, self._config.system)
        self._flattened = FlattenedNetwork(document, root)
        self._variables = _QualifiedNameIndex("variable", self._flattened.variables, root)
        self._automata = _QualifiedNameIndex("automaton", self._flattened.instances, root)
        self._modes = {
            name: (index, {location.name: mode for mode, location in enumerate(instance.component.locations)})
            for index, (name, instance) in enumerate(self._flattened.instances.items())
        }

    @property
    def digest(self) -> str:
        return compute_digest(source.text for source in self._sources)

    @property
    def has_property(self) -> bool:
        return bool(self._config.forbidden)

    def build_network(self, params: Mapping[str, object] | None = None, horizon: Fraction | None = None) -> Network:
        constants, initially = self._read_initial_states(self._parse_overrides(params or {}))
        automata, notes, may_be_nonlinear = lower_automata(self._flattened, constants)
        other_conjuncts = []
        for conjunct in get_conjuncts(initially):
            if isinstance(conjunct, InMode):
                automaton = automata[conjunct.automaton]
                start = tuple(mode for mode in automaton.start if (mode in conjunct.modes) == conjunct.inside)
                automata[conjunct.automaton] = replace(automaton, start=start)
            else:
                other_conjuncts.append(conjunct)
        if not self._config.forbidden:
            notes.append("the .cfg file forbids nothing")
        reader = FormulaReader(partial(self._resolve_name, constants), self._resolve_mode_test)
        bad_states = make_or(self._read_formula(value, reader) for value in self._config.forbidden)
        network = Network(
            self.name,
            tuple(automata),
            variables=tuple(self._flattened.variables),
            discrete=frozenset(name for name, is_constant in self._flattened.variables.items() if is_constant),
            initially=make_and(other_conjuncts),
            properties=(Property(FORBIDDEN, bad_states),),
            horizon=horizon,
            notes=tuple(notes),
        )
        if may_be_nonlinear or reader.has_application or Application in map(type, get_variables(initially)):
            return classify_network(eliminate_inputs(network))
        return network

    def parse_linear_expression(
        self, text: str, params: Mapping[str, object] | None = None
    ) -> tuple[dict[str, Fraction], Fraction]:
        """Return the coefficients and the constant term of `text`, with names resolved as in the .cfg file."""
        constants, _ = self._read_initial_states(self._parse_overrides(params or {}))
        try:
            term = to_real_term(parse_linear_terms(text, partial(self._resolve_name, constants)))
        except ExpressionError as error:
            raise InputError(f"in '{text}': {error.message}") from None
        return {name: Fraction(weight) for name, weight in term.weights.items()}, Fraction(term.constant)

    def _parse_overrides(self, params: Mapping[str, object]) -> dict[str, Rational]:
        constants = [name for name, is_constant in self._flattened.variables.items() if is_constant]
        names = _QualifiedNameIndex("constant", constants, self._flattened.root)
        overrides = {}
        for name, value in params.items():
            try:
                term = to_real_term(parse_linear_terms(str(value), _reject_name))
                overrides[names.resolve_name(name)] = term.constant
                if term.weights:
                    raise ExpressionError(f"'{value}' is not a rational number; give one such as 2.5")
            except ExpressionError as error:
                raise InputError(f"cannot set {name}: {error.message}") from None
        return overrides

    def _resolve_name(self, constants: Mapping[str, Rational], name: str) -> str | Rational:
        variable = self._variables.resolve_name(name)
        return constants.get(variable, variable)

    def _resolve_mode_test(self, instance: str, name: str) -> InMode:
        index, modes = self._modes[self._automata.resolve_name(instance)]
        if name not in modes:
            raise ExpressionError(f"there is no location '{name}'{format_suggestion(name, modes)}", name)
        return InMode(index, frozenset([modes[name]]))

    def _read_formula(self, value: ConfigValue, reader: FormulaReader) -> Formula:
        try:
            formula = reader.read_formula(value.text)
        except ExpressionError as error:
            raise self._config.locate_error(error, value) from None
        return merge_mode_tuples(formula, [len(modes) for _, modes in self._modes.values()])

    def _read_initial_states(self, overrides: Mapping[str, Rational]) -> tuple[dict[str, Rational], Formula]:
        """Return the constants that have a fixed value, and the formula for the initial states."""
        constants = dict(overrides)
        while True:
            reader = _InitialStateReader(
                partial(self._resolve_name, constants),
                self._resolve_mode_test,
                lambda name: self._variables.resolve_name(name) in overrides,
            )
            formula = self._read_formula(self._config.initially, reader)
            new_constants = {
                name: value
                for name, value in _find_fixed_values(formula).items()
                if self._flattened.variables.get(name)
            }
            if not new_constants:
                break
            constants |= new_constants
        return constants, make_and(
            [formula, *(make_constraint({name: 1}, EQ, value) for name, value in constants.items())]
        )
