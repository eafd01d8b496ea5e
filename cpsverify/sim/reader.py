"""Reads the scenario format, which docs/scenarios.md describes."""

from collections.abc import Mapping
from fractions import Fraction
from os import PathLike
from pathlib import Path

from cpsverify.model.errors import InputError, format_suggestion
from cpsverify.model.template import Template
from cpsverify.readers.parameters import format_value
from cpsverify.readers.yaml_model import read_model
from cpsverify.readers.yaml_nodes import (
    MappingNode,
    SequenceNode,
    YamlNode,
    check_format_version,
    get_entries,
    get_fields,
    get_items,
    read_number,
    read_string,
    read_yaml,
)
from cpsverify.sim.declarations import DeclarationReader
from cpsverify.sim.scenario import FORMAT_VERSION, Rule, Scenario, Timing

_SECTIONS = ("constants", "params", "variables", "derived", "command", "request", "upset", "properties")
_TIMING_KEYS = ("duration", "cycle", "step", "deadline", "lease", "speed")
KEYS = (
    *("format", "extends", "description", "model", "seed", "solver", "each", "rules", "show"),
    *(*_TIMING_KEYS, "reaction", "recover_after", *_SECTIONS),
)
SOLVERS = ("RK45", "DOP853", "LSODA", "Radau", "BDF")
MAX_EXTENDS = 10


def read_scenario(path: str | PathLike[str], settings: Mapping[str, object] | None = None) -> Scenario:
    """`settings` replaces constants, or gives the model's fixed parameters."""
    root = read_yaml(path)
    sections = _merge_base_scenarios(root, MAX_EXTENDS)
    for key in ("model", "duration"):
        if key not in sections:
            raise root.make_error(f"the scenario has no `{key}`; add it")
    model_path = _resolve_path(sections["model"])
    if model_path.suffix.lower() not in (".yaml", ".yml"):
        raise sections["model"].make_error("only a YAML model can be checked online; name a .yaml file")
    model = read_model(model_path)
    reader = DeclarationReader(model, sections, settings or {})
    return Scenario(
        name=Path(path).stem,
        description=read_string(sections["description"]) if "description" in sections else "",
        model_path=model_path,
        model=model,
        timing=_read_timing(sections, model),
        seed=_read_integer(sections["seed"], 0) if "seed" in sections else 0,
        solver=_read_solver(sections["solver"]) if "solver" in sections else SOLVERS[0],
        choices=tuple(reader.symbol_table.choices),
        constants=reader.constants,
        variables=reader.variables,
        rates=reader.rates,
        clocks=frozenset(reader.clocks),
        derived=reader.derived,
        rules=tuple(map(reader.read_rule, get_items(sections.get("rules")))),
        command=Rule(reader.read_assignments(sections.get("command"), "`command`")),
        upset=Rule(reader.read_assignments(sections.get("upset"), "`upset`")),
        params=reader.read_fixed_params(sections.get("params")),
        overrides=reader.get_overrides(),
        request=reader.read_request(sections.get("request"), root),
        requirements=tuple(
            reader.read_requirement(*entry) for entry in get_entries(sections.get("properties"), "`properties`")
        ),
        show=reader.read_displayed_quantities(sections.get("show")),
    )


def _merge_base_scenarios(root: YamlNode, remaining_depth: int) -> dict[str, YamlNode]:
    """Return the file's sections merged over those of the scenario that it extends."""
    raw_fields = root.values if isinstance(root, MappingNode) else {}
    if "automata" in raw_fields:
        raise root.make_error("this is a model; give a scenario, which names its model under `model`")
    check_format_version(root, FORMAT_VERSION)
    sections = get_fields(root, "the scenario", KEYS)
    if "extends" not in sections:
        return sections
    if not remaining_depth:
        raise sections["extends"].make_error(f"more than {MAX_EXTENDS} scenarios extend each other; break the circle")
    base_sections = _merge_base_scenarios(read_yaml(_resolve_path(sections["extends"])), remaining_depth - 1)
    for key, node in sections.items():
        node_position = (node.source, node.line, node.column)
        if key == "rules":
            sections[key] = SequenceNode(*node_position, get_items(base_sections.get(key)) + get_items(node))
        elif key in _SECTIONS:
            pairs = get_entries(base_sections.get(key), f"`{key}`") + get_entries(node, f"`{key}`")
            sections[key] = MappingNode(
                *node_position,
                {key_node.value: key_node for key_node, _ in pairs},
                {key_node.value: value for key_node, value in pairs},
            )
    return base_sections | sections


def _resolve_path(node: YamlNode) -> Path:
    """Resolve a path relative to the file that contains `node`."""
    path = Path(node.source.name).parent / read_string(node).replace("\\", "/")
    if not path.is_file():
        raise node.make_error(f"there is no file {path}; give the path from this scenario's directory")
    return path


def _read_solver(node: YamlNode) -> str:
    if (name := read_string(node)) not in SOLVERS:
        raise node.make_error(f"unknown solver {format_value(name)}{format_suggestion(name, SOLVERS)}")
    return name


def _read_integer(node: YamlNode, minimum: int) -> int:
    if (value := read_number(node)).denominator != 1 or value < minimum:
        raise node.make_error(f"found {format_value(value)} here; give a whole number, {minimum} or more")
    return value.numerator


def _read_timing(sections: Mapping[str, YamlNode], model: Template) -> Timing:
    times = {key: read_number(sections[key]) for key in (*_TIMING_KEYS, "reaction") if key in sections}
    for key, value in times.items():
        if not (1e-6 <= value <= 1e9 or (key == "reaction" and value == 0)):
            raise sections[key].make_error(f"{key} is {format_value(value)}; give a number from 1e-6 to 1e9")
    cycle = times.get("cycle", model.cycle)
    if cycle is None:
        raise sections["model"].make_error("this model has no `cycle`; give the control period here, as in cycle: 1")
    step, deadline = times.get("step", cycle / 10), times.get("deadline", cycle / 2)
    lease = times.get("lease", cycle + deadline)
    for key, is_valid, hint in [
        ("step", cycle % step == 0, f"make the cycle of {format_value(cycle)} s a whole number of steps"),
        ("deadline", deadline <= cycle, f"keep it within the cycle of {format_value(cycle)} s"),
        ("lease", lease >= cycle + deadline, f"give at least cycle + deadline = {format_value(cycle + deadline)} s"),
    ]:
        if not is_valid:
            raise InputError(f"the {key} is {format_value(times[key])} s; {hint}", sections[key].location)
    recover_after = _read_integer(sections["recover_after"], 1) if "recover_after" in sections else None
    reaction, speed = times.get("reaction", Fraction(0)), times.get("speed", Fraction(1))
    return Timing(times["duration"], cycle, step, deadline, lease, reaction, recover_after, speed)
