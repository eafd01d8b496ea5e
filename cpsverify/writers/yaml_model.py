"""Writes a network as a YAML model with the same reachable states.

A variable whose rate is always 0 becomes shared. Any other belongs to the one automaton that constrains its rate, and
only that automaton may assign it.
"""

from collections import defaultdict
from typing import Any

import yaml

from cpsverify.model.errors import InputError
from cpsverify.model.linear import (
    EQ,
    TRUE,
    InMode,
    LinearConstraint,
    get_conjuncts,
    is_primed,
    make_and,
    make_or,
    to_primed,
    to_unprimed,
)
from cpsverify.model.network import Automaton, Jump, Mode, Network
from cpsverify.model.real_terms import find_primed_variables
from cpsverify.model.template import FORMAT_VERSION
from cpsverify.readers.yaml_model.symbol_table import RESERVED_WORDS
from cpsverify.writers.formula_printer import FormulaPrinter

_YAML_NULL_LITERALS = ("null", "Null", "NULL")


def write_yaml(network: Network) -> str:
    document = _YamlWriter(network).build_document()
    return yaml.safe_dump(document, sort_keys=False, default_flow_style=None, width=110, allow_unicode=True)


def _make_rate_constraint(name: str, value: int) -> LinearConstraint:
    return LinearConstraint(((to_primed(name), 1),), EQ, value)


def _assign_variable_owners(network: Network) -> dict[str, int]:
    """Return the index of the automaton that owns each continuous variable."""
    automata_by_rate: dict[str, list[int]] = defaultdict(list)
    discrete_variables = set(network.discrete)
    for index, automaton in enumerate(network.automata):
        flows = [mode.flow for mode in automaton.modes if not mode.urgent]
        for name in sorted(find_primed_variables(constraint for flow in flows for constraint in flow)):
            automata_by_rate[name].append(index)
            if all(_make_rate_constraint(name, 0) in flow for flow in flows):
                discrete_variables.add(name)
    writers = {
        name: index
        for index, automaton in reversed(list(enumerate(network.automata)))
        for jump in automaton.jumps
        for name in jump.writes
    }
    return {
        name: automata_by_rate[name][0] if name in automata_by_rate else writers.get(name, 0)
        for name in network.variables
        if name not in discrete_variables
    }


class _YamlWriter:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.owners = _assign_variable_owners(network)
        self.printer = FormulaPrinter(
            network, (*RESERVED_WORDS, *_YAML_NULL_LITERALS), (" and ", " or "), "{automaton}.{mode}"
        )
        self.writer_indices: dict[tuple[str, str], int] = {}
        for index, automaton in enumerate(network.automata):
            for jump in automaton.jumps:
                self._register_writes(index, jump)

    def _make_unsupported_error(self, index: int, problem: str, hint: str) -> InputError:
        return InputError(f"YAML cannot express that {self.network.automata[index].name} {problem}; {hint}")

    def _register_writes(self, index: int, jump: Jump) -> None:
        for name in sorted(jump.writes if jump.label else ()):
            if self.writer_indices.setdefault((jump.label or "", name), index) != index:
                problem = f"assigns or holds '{name}' on the label {jump.label}, as another automaton does too"
                raise self._make_unsupported_error(index, problem, "let one of them control it")

    def build_document(self) -> dict[str, Any]:
        network = self.network
        # SpaceEx drops the initial states that violate an invariant, whereas a YAML model would be `blocked`.
        start_invariants = [
            make_or(
                make_and(
                    [
                        InMode(index, frozenset([mode_index])) if len(automaton.start) > 1 else TRUE,
                        *automaton.modes[mode_index].invariant,
                    ]
                )
                for mode_index in automaton.start
            )
            for index, automaton in enumerate(network.automata)
        ]
        initially = dict.fromkeys(get_conjuncts(make_and([network.initially, *start_invariants])))
        return _omit_empty_values(
            name=network.name,
            format=FORMAT_VERSION,
            horizon=None if network.horizon is None else str(network.horizon),
            variables=[identifier for name, identifier in self.printer.variables.items() if name not in self.owners],
            initially=self.printer.format_conjunction(initially),
            automata={
                name: self._build_automaton(k, network.automata[k]) for k, name in enumerate(self.printer.automata)
            },
            properties={
                safety_property.name: {"never": self.printer.format_formula(safety_property.bad)}
                for safety_property in network.properties
            },
        )

    def _build_automaton(self, index: int, automaton: Automaton) -> dict[str, Any]:
        modes = self.printer.modes[index]
        local_variables = [name for name, owner in self.owners.items() if owner == index]
        jumps = [self._build_jump(index, jump) for jump in automaton.jumps]
        for label in sorted(automaton.labels - {jump.label for jump in automaton.jumps}):
            jumps.append({"from": modes[0], "to": modes[0], "event": self.printer.labels[label], "when": False})
        start = [modes[mode_index] for mode_index in automaton.start] or modes[:1]
        return _omit_empty_values(
            variables=[self.printer.variables[name] for name in local_variables],
            start=start if len(start) > 1 else start[0],
            modes={
                name: self._build_mode(index, mode, local_variables)
                for name, mode in zip(modes, automaton.modes, strict=True)
            },
            jumps=jumps,
        )

    def _build_mode(self, index: int, mode: Mode, local_variables: list[str]) -> dict[str, Any]:
        constraints = [_make_rate_constraint(name, 0) for name in local_variables] if mode.urgent else mode.flow
        flow = [
            constraint
            for constraint in constraints
            if not all(self._is_shared_rate(rate) for rate, _ in constraint.terms) or not _allows_zero_rates(constraint)
        ]
        flow_variables = find_primed_variables(flow)
        if external_variables := sorted(flow_variables.difference(local_variables)):
            problem = f"bounds the rate of '{external_variables[0]}', as another automaton does too"
            raise self._make_unsupported_error(index, problem, "give each rate in one automaton")
        unconstrained_rates = [
            f"{self.printer.variables[name]}' == {self.printer.variables[name]}'"
            for name in local_variables
            if name not in flow_variables
        ]
        return _omit_empty_values(
            flow=" and ".join([*map(self.printer.format_formula, flow), *unconstrained_rates]),
            invariant=self.printer.format_conjunction(mode.invariant),
            urgent=mode.urgent,
        )

    def _is_shared_rate(self, rate: str) -> bool:
        return is_primed(rate) and to_unprimed(rate) not in self.owners

    def _build_jump(self, index: int, jump: Jump) -> dict[str, Any]:
        modes = self.printer.modes[index]
        constraints_by_target: dict[str, list[LinearConstraint]] = defaultdict(list)
        for constraint in jump.update:
            targets = [to_unprimed(name) for name, _ in constraint.terms if is_primed(name)]
            if len(find_primed_variables([constraint])) > len(targets):
                raise self._make_unsupported_error(index, "multiplies a new value by a variable", "solve for it")
            if len(targets) > 1:
                raise self._make_unsupported_error(
                    index, f"couples the new values of {' and '.join(targets)}", "assign each on its own"
                )
            constraints_by_target["".join(targets)].append(constraint)
        values = {
            self.printer.variables[name]: self._format_assigned_value(index, name, constraints_by_target[name])
            for name in sorted(jump.writes)
        }
        guard = [
            self.printer.format_formula(conjunct)
            for conjunct in get_conjuncts(make_and([jump.guard, *constraints_by_target[""]]))
        ]
        # An empty interval only disables the edge in SpaceEx, whereas a YAML model would be `blocked`.
        guard += [" <= ".join(bounds) for bounds in values.values() if isinstance(bounds, list)]
        event = self.printer.labels[jump.label] if jump.label else ""
        return {"from": modes[jump.source], "to": modes[jump.target]} | _omit_empty_values(
            event=event, when=" and ".join(guard), set=values
        )

    def _format_assigned_value(self, index: int, name: str, constraints: list[LinearConstraint]) -> str | list[str]:
        if self.owners.get(name, index) != index:
            problem = f"changes '{name}', whose rate another automaton gives"
            raise self._make_unsupported_error(index, problem, "assign it in that automaton, on a shared label")
        bounds = dict(self.printer.format_solved(constraint, to_primed(name)) for constraint in constraints)
        if len(bounds) == len(constraints) and bounds.keys() == {"=="}:
            return bounds["=="]
        if len(bounds) == len(constraints) and bounds.keys() == {">=", "<="}:
            return [bounds[">="], bounds["<="]]
        problem = f"gives '{name}' neither one value nor a closed interval in a jump"
        raise self._make_unsupported_error(index, problem, "bound it on both sides, or make it controlled")


def _allows_zero_rates(constraint: LinearConstraint) -> bool:
    """Return True if `constraint` holds when all rates are 0."""
    return constraint.is_satisfied_by(defaultdict(int))


def _omit_empty_values(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value}
