"""Writes a network as a SpaceEx model and its .cfg file, with the same reachable states.

Constructs that SpaceEx lacks are encoded first: `time` becomes a clock, a mode test in a guard reads a new mode
variable, and a disjunctive guard becomes several edges. A variable is controlled only by the automata that assign it or
constrain its rate, so a jump preserves exactly the variables that it does not assign.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import product
from math import prod
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from cpsverify.model.errors import InputError
from cpsverify.model.linear import (
    EQ,
    LE,
    And,
    Formula,
    InMode,
    LinearConstraint,
    is_primed,
    make_and,
    make_constraint,
    make_or,
    map_atoms,
    to_primed,
    to_unprimed,
)
from cpsverify.model.network import TIME, Automaton, Jump, Network
from cpsverify.model.real_terms import find_primed_variables, find_variables
from cpsverify.semantics.slicing import compute_support, iter_formulas
from cpsverify.writers.formula_printer import FormulaPrinter

MAX_EDGES_PER_JUMP = 1000
_NAMESPACE = "http://www-verimag.imag.fr/xml-namespaces/sspaceex"
_RESERVED = ("loc", "true", "false", "and", "or", "not", "system")


def write_spaceex(network: Network) -> tuple[str, str]:
    """Return the texts of the .xml and .cfg files. The forbidden set is the union of all bad states."""
    if network.rounded:
        values = ", ".join(network.rounded)
        raise InputError(f"SpaceEx has no irrational rate or factor, such as {values}; bound it by rationals")
    if not network.automata:
        raise InputError("SpaceEx needs an automaton, and every `each` is empty; change the parameters")
    writer = _SpaceExWriter(_add_time_clock(_add_mode_variables(network)))
    return writer.format_model(), writer.format_config()


def _make_equality(name: str, value: int) -> LinearConstraint:
    return LinearConstraint(((name, 1),), EQ, value)


def _add_mode_variables(network: Network) -> Network:
    tested_automata = compute_support(jump.guard for automaton in network.automata for jump in automaton.jumps).automata
    mode_variables = {index: f"{network.automata[index].name}.@mode" for index in sorted(tested_automata)}

    def encode_mode_test(atom: LinearConstraint | InMode) -> Formula:
        if isinstance(atom, LinearConstraint):
            return atom
        modes = range(len(network.automata[atom.automaton].modes))
        return make_or(
            _make_equality(mode_variables[atom.automaton], mode_index)
            for mode_index in modes
            if (mode_index in atom.modes) == atom.inside
        )

    def encode_jump(index: int, jump: Jump) -> Jump:
        jump = replace(jump, guard=map_atoms(jump.guard, encode_mode_test))
        if index not in mode_variables or jump.source == jump.target:
            return jump
        update = (*jump.update, _make_equality(to_primed(mode_variables[index]), jump.target))
        return replace(jump, update=update, writes=jump.writes | {mode_variables[index]})

    initial_conditions = [
        make_or(
            make_and([InMode(index, frozenset([mode_index])), _make_equality(name, mode_index)])
            for mode_index in network.automata[index].start
        )
        for index, name in mode_variables.items()
    ]
    automata = [
        replace(automaton, jumps=tuple(encode_jump(index, jump) for jump in automaton.jumps))
        for index, automaton in enumerate(network.automata)
    ]
    return replace(
        network,
        automata=tuple(automata),
        variables=(*network.variables, *mode_variables.values()),
        discrete=network.discrete.union(mode_variables.values()),
        initially=make_and([network.initially, *initial_conditions]),
    )


def _add_time_clock(network: Network) -> Network:
    """If anything reads TIME, declare it as a clock and conjoin the horizon to each property's bad states."""
    horizon_constraints = [] if network.horizon is None else [make_constraint({TIME: 1}, LE, network.horizon)]
    properties = tuple(
        replace(safety_property, bad=make_and([safety_property.bad, *horizon_constraints]))
        for safety_property in network.properties
    )
    formulas = [network.initially, *(safety_property.bad for safety_property in properties)]
    formulas += [formula for automaton in network.automata for formula in iter_formulas(automaton)]
    if TIME not in find_variables(And(tuple(formulas))):
        return network
    first, *others = network.automata
    # Flowpipes end only where an invariant ends them.
    until_horizon = () if network.is_linear else horizon_constraints
    modes = tuple(
        replace(
            mode, flow=(*mode.flow, _make_equality(to_primed(TIME), 1)), invariant=(*mode.invariant, *until_horizon)
        )
        for mode in first.modes
    )
    return replace(
        network,
        automata=(replace(first, modes=modes), *others),
        variables=(*network.variables, TIME),
        initially=make_and([network.initially, _make_equality(TIME, 0)]),
        properties=properties,
    )


def _to_dnf(formula: Formula) -> list[tuple[LinearConstraint, ...]]:
    """Return `formula` in disjunctive normal form."""
    assert not isinstance(formula, InMode)
    if isinstance(formula, LinearConstraint):
        return [(formula,)]
    operand_dnfs = [_to_dnf(operand) for operand in formula.operands]
    if (prod if isinstance(formula, And) else sum)(map(len, operand_dnfs)) > MAX_EDGES_PER_JUMP:
        raise InputError(f"a `when` has more than {MAX_EDGES_PER_JUMP} cases, each an edge in SpaceEx; simplify it")
    if isinstance(formula, And):
        return [sum(combination, ()) for combination in product(*operand_dnfs)]
    return [conjunction for operand in operand_dnfs for conjunction in operand]


class _SpaceExWriter:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.printer = FormulaPrinter(network, _RESERVED, (" & ", " | "), "loc({automaton})=={mode}")
        self.controlled_variables = [self._find_modified_variables(automaton) for automaton in network.automata]
        self.controlled_variables[0] |= set(network.variables).difference(*self.controlled_variables)
        self._check_joint_assignments()

    @staticmethod
    def _find_modified_variables(automaton: Automaton) -> set[str]:
        flow_variables = find_primed_variables(constraint for mode in automaton.modes for constraint in mode.flow)
        return {*flow_variables, *(name for jump in automaton.jumps for name in jump.writes)}

    def _check_joint_assignments(self) -> None:
        writers_by_label: dict[str, dict[str, int]] = defaultdict(dict)
        for index, automaton in enumerate(self.network.automata):
            for jump in automaton.jumps:
                writers_by_label[jump.label or ""].update(dict.fromkeys(jump.writes, index))
                if any(is_primed(name) for name in find_variables(jump.guard)):
                    description = f"a `receive` of {automaton.name} whose target's invariant reads what the sender sets"
                    raise InputError(f"SpaceEx cannot express {description}; move that condition to `when`")
        for label, partners in self.network.automata_by_label.items():
            for name, writer in writers_by_label[label].items():
                for other_index in (
                    index for index in partners if index != writer and name in self.controlled_variables[index]
                ):
                    description = (
                        f"'{name}', which {self.network.automata[other_index].name} sets too, being set on {label}"
                    )
                    raise InputError(f"SpaceEx cannot express {description}; let one automaton set it")

    def format_model(self) -> str:
        root = Element("sspaceex", xmlns=_NAMESPACE, version="0.2", math="SpaceEx")
        params = [self._add_component(root, index, automaton) for index, automaton in enumerate(self.network.automata)]
        system = SubElement(root, "component", id="system")
        self._declare_params(system, self.network.variables, self.printer.variables, self.printer.labels)
        for name, component_params in zip(self.printer.automata, params, strict=True):
            bind = SubElement(system, "bind", {"component": name, "as": name})
            for param in component_params:
                SubElement(bind, "map", key=param).text = param
        indent(root)
        return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'

    def _declare_params(
        self, parent: Element, variables: Iterable[str], controlled: Iterable[str], labels: Iterable[str]
    ) -> None:
        controlled_names = set(controlled)
        for name in variables:
            attributes = {"d1": "1", "d2": "1", "dynamics": "any", "controlled": str(name in controlled_names).lower()}
            SubElement(
                parent,
                "param",
                {"name": self.printer.variables[name], "type": "real", "local": "false", **attributes},
            )
        for label in labels:
            SubElement(parent, "param", name=self.printer.labels[label], type="label", local="false")

    def _add_component(self, root: Element, index: int, automaton: Automaton) -> list[str]:
        """Add the component for `automaton` to `root`, and return its parameter names."""
        component = SubElement(root, "component", id=self.printer.automata[index])
        read_variables = {to_unprimed(name) for name in find_variables(And(tuple(iter_formulas(automaton))))}
        self._declare_params(
            component,
            sorted(read_variables | self.controlled_variables[index]),
            self.controlled_variables[index],
            sorted(automaton.labels),
        )
        params = [param.attrib["name"] for param in component]
        zero_rates = [
            _make_equality(to_primed(name), 0)
            for name in sorted(self.controlled_variables[index] & self.network.discrete)
        ]
        for mode_index, mode in enumerate(automaton.modes):
            location = SubElement(
                component, "location", id=str(mode_index + 1), name=self.printer.modes[index][mode_index]
            )
            _add_text_element(location, "invariant", self.printer.format_conjunction(mode.invariant))
            _add_text_element(
                location, "flow", "false" if mode.urgent else self.printer.format_conjunction([*mode.flow, *zero_rates])
            )
        for jump in automaton.jumps:
            for conjunction in _to_dnf(jump.guard):
                edge = SubElement(component, "transition", source=str(jump.source + 1), target=str(jump.target + 1))
                _add_text_element(edge, "label", self.printer.labels[jump.label] if jump.label else "")
                _add_text_element(edge, "guard", self.printer.format_conjunction(conjunction))
                _add_text_element(edge, "assignment", " & ".join(map(self._format_assignment, jump.update)))
        return params

    def _format_assignment(self, constraint: LinearConstraint) -> str:
        target = next(name for name, _ in constraint.terms if is_primed(name))
        if constraint.relation is not EQ:
            return self.printer.format_formula(constraint)
        return f"{self.printer.variables[to_unprimed(target)]} := {self.printer.format_solved(constraint, target)[1]}"

    def format_config(self) -> str:
        network = self.network
        start_modes = [InMode(index, frozenset(automaton.start)) for index, automaton in enumerate(network.automata)]
        initially = self.printer.format_formula(make_and([*start_modes, network.initially]))
        forbidden = self.printer.format_formula(make_or(safety_property.bad for safety_property in network.properties))
        return f'system = "system"\ninitially = "{initially}"\nforbidden = "{forbidden}"\nscenario = "phaver"\n'


def _add_text_element(parent: Element, tag: str, text: str) -> None:
    if text:
        SubElement(parent, tag).text = text
