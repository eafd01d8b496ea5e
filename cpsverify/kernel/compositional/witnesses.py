"""Names instances of a family for a run, and decides in which modes the other instances start."""

from collections.abc import Iterable, Sequence
from typing import cast

from cpsverify.arithmetic.polynomial import Polynomial
from cpsverify.kernel.compositional.views import ViewNetwork
from cpsverify.kernel.parametric.farkas import require
from cpsverify.kernel.parametric.subnetwork_builder import SubnetworkBuilder
from cpsverify.lowering.symbolic.evaluator import SymbolicIndex, get_term
from cpsverify.lowering.symbolic.generic_instances import (
    UnsupportedFamilyError,
)
from cpsverify.model.expressions import Aggregate, Expression, Index, Parameter, walk_expression
from cpsverify.model.linear import EQ, LE, LT
from cpsverify.model.template import AutomatonTemplate

Witness = tuple[str, int, int]
"""(array, choice, rank): the instance with that rank among those that start in a mode, or among all if array is ""."""


def build_witness_network(
    builder: SubnetworkBuilder, members: Sequence[str], witnesses: Iterable[Witness]
) -> ViewNetwork:
    """Return the views in which `witnesses` are named too, with the guards that they exist and are distinct."""
    evaluator, network = builder.evaluator, ViewNetwork(builder, members, is_anonymous=False)
    require(network.family, "the automata have no instances")
    indices = list[int]()
    if builder.obligation.cluster and network.evaluator.is_family(builder.obligation.ranges):
        indices += evaluator.scope.values()
    for array, choice, rank in witnesses:
        require(rank >= 1 and (not array or evaluator.template.parameters[array].type == "choice"), "a bad witness")
        term = evaluator.symbols.find_element(array, choice, rank) if array else network.evaluator.low.term + rank - 1
        differences = [term - get_term(other) for other in (*network.named, *indices)]
        guards = [(LE, term - network.evaluator.low.term), (LE, network.evaluator.high.term - term), (LT, term)]
        guards += [(LT, difference * difference) for difference in differences]
        require(all(evaluator.decide_condition(*guard) for guard in guards), "a witness is not a further instance")
        indices.append(SymbolicIndex(int(evaluator.point.evaluate_polynomial(term)), term))  # type: ignore[arg-type]
    return ViewNetwork(builder, members, is_anonymous=False, witnesses=indices)


def get_start_array(network: ViewNetwork, template: AutomatonTemplate) -> str | None:
    """Return the live array whose elements are the start modes of the instances of `template`."""
    start, scope = template.start, {template.index_ranges[0].name: network.get_view(1).evaluator.representatives[-1]}
    if isinstance(start, Parameter) and isinstance(start.index, Index):
        return start.name if isinstance(network.evaluator.evaluate_unpinned(start, scope), Polynomial) else None
    return None


def has_other_instance(network: ViewNetwork, template: AutomatonTemplate, choice: str) -> bool:
    """Decide, with a guard, whether the array of start modes has `choice` at an index that is not named."""
    evaluator, start = network.evaluator, cast(Parameter, template.start)
    named = [evaluator.evaluate_choice(start, {template.index_ranges[0].name: index}) for index in network.named]
    number = evaluator.template.parameters[start.name].choices.index(choice)
    return not evaluator.decide_condition(
        EQ, evaluator.symbols.find_element(start.name, number, named.count(choice) + 1)
    )


def get_other_start_modes(network: ViewNetwork) -> list[list[tuple[int, ...]]]:
    """Return the start modes of each template, for each way in which at least one instance that is not named starts."""
    evaluator, view = network.evaluator, network.get_view(1)
    arrays = {template.name: get_start_array(network, template) for template in network.family}
    choices: list[str | None] = [None]
    match [template for template in network.family if arrays[template.name]]:
        case []:
            evaluator.require_size(len(network.named) + 1)
        case [template]:
            array = cast(str, arrays[template.name])
            differences = evaluator.low.term - 1, evaluator.high.term - evaluator.get_array_length(array).term
            if not all(evaluator.decide_condition(EQ, difference) for difference in differences):
                raise UnsupportedFamilyError(f"{array} has elements that belong to no instance")
            declared = evaluator.template.parameters[array].choices
            choices = [choice for choice in declared if has_other_instance(network, template, choice)]
        case _:
            raise UnsupportedFamilyError("two arrays give the start modes of one instance")
    return [
        [
            ([mode.name for mode in template.modes].index(choice),)
            if choice and arrays[template.name]
            else view.get_start_modes(template, view.scopes[index])
            for index, template in enumerate(network.family, network.fixed_size)
        ]
        for choice in choices
    ]


def _find_quantifiers(root: Expression) -> list[Aggregate]:
    return [node for node in walk_expression(root) if isinstance(node, Aggregate) and node.reads_state]


def tests_instances_singly(template: AutomatonTemplate) -> bool:
    """A test of two instances at once may tell a generic instance from its replica."""
    return not any(
        jump.index_ranges or _find_quantifiers(quantifier.body)
        for jump in template.jumps
        for quantifier in _find_quantifiers(jump.guard)
    )
