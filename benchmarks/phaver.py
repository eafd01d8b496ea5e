"""Translates between SpaceEx models and PHAVerLite's input, as far as the public benchmarks need."""

import re
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import product
from xml.sax.saxutils import escape

from cpsverify.engines.hybrid.backward.bitmask_domain import BitmaskLayout
from cpsverify.model.linear import RELATION_SYMBOLS, TRUE, get_conjuncts, get_disjuncts, get_variables
from cpsverify.semantics.polyhedral import get_constraint_variables
from cpsverify.util.budget import Budget

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.S)
_CONSTANT = re.compile(r"(\w+)\s*:=([^;]*);")
_AUTOMATON = re.compile(r"\bautomaton\s+(\w+)(.*?)\binitially\s*:\s*(\w+)\s*&([^;]*);", re.S)
_LOCATION = re.compile(r"(\w+)\s*:\s*while(.*?)\bwait\s*\{(.*?)\}", re.S)
_EDGE = re.compile(r"\bwhen\b(.*?)\bsync\s+(\w+)\s*(?:do\s*\{(.*?)\})?\s*goto\s+(\w+)", re.S)


def _find_declared_names(kinds, body):
    lists = re.findall(rf"\b(?:{kinds})\s*:([^;]*);", body)
    return [name for text in lists for name in re.findall(r"\w+", text)]


def _convert_component(name, body):
    """Return the component's XML, its parameters and its location names."""
    kinds = {
        "contr_var": 'type="real"',
        "input_var": 'type="real" controlled="false"',
        "parameter": 'type="real" dynamics="const"',
        "synclabs": 'type="label"',
    }
    params = {param_name: kind for key, kind in kinds.items() for param_name in _find_declared_names(key, body)}
    lines = [f'<param name="{param_name}" {kind}/>' for param_name, kind in params.items()]
    blocks = re.split(r"\bloc\s", body)[1:]
    headers = [_LOCATION.match(block.lstrip()).groups() for block in blocks]
    ids = {location_name: index for index, (location_name, _, _) in enumerate(headers)}
    for (location_name, invariant, flow), block in zip(headers, blocks, strict=True):
        texts = f"<invariant>{escape(invariant)}</invariant><flow>{escape(flow)}</flow>"
        lines.append(f'<location id="{ids[location_name]}" name="{location_name}">{texts}</location>')
        for guard, label, relation, target in _EDGE.findall(block):
            conditions = relation.split("&") if relation.strip() else []
            guard = " & ".join([guard, *(condition for condition in conditions if "'" not in condition)])
            update = "&".join(condition for condition in conditions if "'" in condition)
            texts = f"<label>{label}</label><guard>{escape(guard)}</guard>"
            texts += f"<assignment>{escape(update)}</assignment>"
            lines.append(f'<transition source="{ids[location_name]}" target="{ids[target]}">{texts}</transition>')
    return f'<component id="{name}_type">\n' + "\n".join(lines) + "\n</component>", params, list(ids)


def _convert_forbidden_states(script, locations):
    """Each tuple of locations that a pattern matches is listed, as the competition's SpaceEx files do."""
    cases = []
    for case in re.search(r"(?:forbidden|target)\s*=\s*\w+\.\{(.*?)\}", script, re.S)[1].split(","):
        pattern, condition = (part.strip() for part in case.split("&", 1))
        if pattern == "$":
            cases.append(condition)
            continue
        fixed = pattern.removesuffix("~$").split("~")
        tuples = (
            [fixed]
            if "$" not in "".join(fixed)
            else [
                location_tuple
                for location_tuple in product(*locations.values())
                if fnmatchcase("~".join(location_tuple), pattern.replace("$", "*"))
            ]
        )
        for location_tuple in tuples:
            tests = [
                f"loc({name})=={location_name}" for name, location_name in zip(locations, location_tuple, strict=False)
            ]
            cases.append(" & ".join([*tests, condition]))
    return " | ".join(f"({case})" for case in cases)


def to_spaceex(model, script):
    """The texts of the .xml and .cfg files for PHAVerLite's model and the script that checks it."""
    model, script = _COMMENT.sub("", model), _COMMENT.sub("", script)
    for name, value in dict(_CONSTANT.findall(model)).items():
        model, script = (re.sub(rf"\b{name}\b(?!\s*:=)", f"({value})", text) for text in (model, script))
    components, binds, shared_params, locations, initially = [], [], {}, {}, []
    for name, body, start, condition in _AUTOMATON.findall(model):
        text, params, locations[name] = _convert_component(name, body)
        components.append(text)
        shared_params |= {param_name: kind.replace(' controlled="false"', "") for param_name, kind in params.items()}
        maps = "".join(f'<map key="{param_name}">{param_name}</map>' for param_name in params)
        binds.append(f'<bind component="{name}_type" as="{name}">{maps}</bind>')
        initially += [f"loc({name})=={start}", " ".join(condition.split())]
    if order := re.search(r"\bsystem\s*=([^;]*);", model):
        locations = {name: locations[name] for name in re.findall(r"\w+", order[1])}
    params = [f'<param name="{param_name}" {kind}/>' for param_name, kind in shared_params.items()]
    xml = ["<sspaceex>", *components, '<component id="root">', *params, *binds, "</component>", "</sspaceex>"]
    settings = {
        "system": "root",
        "initially": " & ".join(initially),
        "forbidden": _convert_forbidden_states(script, locations),
    }
    return "\n".join(xml), "".join(f'{key} = "{value}"\n' for key, value in settings.items())


class _PhaverWriter:
    def __init__(self, network):
        self.network = network
        self.names = {name: f"v{identifier}" for identifier, name in enumerate(network.variables)}
        self.labels = {label: f"e{identifier}" for identifier, label in enumerate(network.partners)}
        self.owners = dict.fromkeys(network.variables, 0)
        for index, automaton in enumerate(network.automata):
            rates = get_constraint_variables(constraint for mode in automaton.modes for constraint in mode.flow)
            self.owners |= {rate[:-1]: index for rate in rates}

    def format_constraints(self, constraints):
        def format_variable(text):
            return self.names[text.rstrip("'")] + "'" * text.endswith("'")

        sums = (
            (
                " + ".join(f"{coefficient}*{format_variable(variable)}" for variable, coefficient in constraint.terms)
                or "0",
                constraint,
            )
            for constraint in constraints
        )
        return (
            " & ".join(
                f"{total.replace('+ -', '- ')} {RELATION_SYMBOLS[constraint.relation]} {constraint.bound}"
                for total, constraint in sums
            )
            or "true"
        )

    def format_automaton(self, index):
        network, automaton = self.network, self.network.automata[index]
        controlled = [name for name, owner in self.owners.items() if owner == index]
        support = {
            variable.rstrip("'")
            for jump in automaton.jumps
            for variable in get_variables(jump.guard) | get_constraint_variables(jump.update)
        }
        support |= get_constraint_variables(constraint for mode in automaton.modes for constraint in mode.invariant)
        lines = [f"automaton a{index}"]
        for key, names in (("contr_var", controlled), ("input_var", sorted(support.difference(controlled)))):
            lines += [f"{key}: {', '.join(map(self.names.get, names))};"] * bool(names)
        lines.append(f"synclabs: {', '.join([f'alone{index}', *map(self.labels.get, sorted(automaton.labels))])};")
        zero_rates = [f"{self.names[name]}' == 0" for name in controlled if name in network.discrete]
        for mode_index, mode in enumerate(automaton.modes):
            flow = " & ".join([self.format_constraints(mode.flow), *zero_rates])
            lines.append(f"loc m{mode_index}: while {self.format_constraints(mode.invariant)} wait {{ {flow} }};")
            for jump in automaton.leaving[mode_index]:
                frame_conditions = [
                    f"{self.names[name]}' == {self.names[name]}" for name in controlled if name not in jump.writes
                ]
                effect = f"sync {self.labels.get(jump.label, f'alone{index}')}"
                effect += (
                    " do { "
                    + " & ".join([self.format_constraints(jump.update), *frame_conditions])
                    + f" }} goto m{jump.target};"
                )
                lines += [
                    f"when {self.format_constraints(get_conjuncts(case))} {effect}"
                    for case in get_disjuncts(jump.guard)
                ]
        initial_constraints = [
            constraint
            for constraint in get_conjuncts(network.initially)
            if self.owners[constraint.terms[0][0]] == index
        ]
        return "\n".join(
            [*lines, f"initially: m{automaton.start[0]} & {self.format_constraints(initial_constraints)};", "end"]
        )

    def format_targets(self):
        network, bad = self.network, self.network.properties[0].bad
        layout = BitmaskLayout(replace(network, initially=TRUE), bad)
        for mask, constraints in layout.to_cubes(bad, Budget()):
            tested = layout.get_restricted_slots(mask)
            choices = [
                [f"m{mode_index}" for mode_index in layout.iter_value_indices(i, mask)] if i in tested else ["$"]
                for i in range(layout.automaton_count)
            ]
            yield from (
                f"{'~'.join(location_tuple)} & {self.format_constraints(constraints)}"
                for location_tuple in product(*choices)
            )


def to_phaver(network):
    """An untuned script that checks the network. None if it has urgent modes, which PHAVerLite drops."""
    if any(mode.urgent for automaton in network.automata for mode in automaton.modes):
        return None
    writer, automaton_count = _PhaverWriter(network), len(network.automata)
    lines = [writer.format_automaton(index) for index in range(automaton_count)]
    lines += [f"whole = {' & '.join(f'a{index}' for index in range(automaton_count))};"] * (automaton_count > 1)
    system = "whole" if automaton_count > 1 else "a0"
    lines.append(f"forbidden = {system}.{{ {', '.join(writer.format_targets()) or '$ & false'} }};")
    lines += [
        f"reach = {system}.is_reachable(forbidden);",
        "reach.intersection_assign(forbidden);",
        "reach.is_empty;",
    ]
    return "\n".join(lines) + "\n"
