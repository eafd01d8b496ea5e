"""A model's properties, conditions and automata, as the report and the workbench show them."""

import re
from collections import Counter

from cpsverify.model.linear import TRUE, Formula, LinearConstraint, make_and
from cpsverify.model.network import Automaton, Network
from cpsverify.model.results import KEEPS_RUNNING
from cpsverify.report.notation import format_formula
from cpsverify.report.plots.result_plot import PlottedSystem

MAX_AUTOMATA = 40


def describe_properties(system: PlottedSystem) -> dict[str, str]:
    """Map each property's name to its statement."""
    if not isinstance(system, Network):
        return {specification.name: specification.logic for specification in system.specifications}
    descriptions = {
        safety_property.name: f"never {format_formula(safety_property.bad, system)}"
        for safety_property in system.properties
    }
    return descriptions | {KEEPS_RUNNING: "the model starts, and time can always go on"}


def format_condition(
    network: Network, formula: Formula | tuple[LinearConstraint, ...], automaton_name: str = ""
) -> str:
    """Format `formula`, omitting the prefix from the variables of `automaton_name`."""
    condition = formula if isinstance(formula, Formula) else make_and(formula)
    text = "" if condition == TRUE else format_formula(condition, network)
    return re.sub(rf"(?<![\w.]){re.escape(automaton_name)}\.", "", text) if automaton_name else text


def select_automata(network: Network) -> list[Automaton]:
    """Return up to `MAX_AUTOMATA` automata, taking the first instances of every family."""
    family_counts: Counter[str] = Counter()
    instance_ranks = []
    for automaton in network.automata:
        family_counts[family := automaton.name.partition("[")[0]] += 1
        instance_ranks.append(family_counts[family])
    selected = sorted(range(len(instance_ranks)), key=instance_ranks.__getitem__)[:MAX_AUTOMATA]
    return [network.automata[index] for index in sorted(selected)]
