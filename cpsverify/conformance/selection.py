"""Selects the automata that the estimator tracks: those with `measured`, and those that their runs depend on."""

from collections.abc import Iterable, Iterator

from cpsverify.conformance.terms import TubeEntry
from cpsverify.model.expressions import TRUE, Expression, Index, ModeTest, Operation, Variable, walk_expression
from cpsverify.model.network import TIME
from cpsverify.model.template import AutomatonTemplate, JumpTemplate, ModeTemplate, Template


def iter_variables(nodes: Iterable[Expression]) -> Iterator[Variable]:
    return (item for node in nodes for item in walk_expression(node) if isinstance(item, Variable))


def get_owner_name(node: Variable | ModeTest) -> str:
    """Shared variables belong to the automaton with the empty name."""
    return node.owner.name if node.owner else ""


def split_conjuncts(node: Expression) -> list[Expression]:
    if isinstance(node, Operation) and node.operator == "and":
        return [part for operand in node.operands for part in split_conjuncts(operand)]
    return [node]


def find_initial_conjuncts(template: Template, automaton: AutomatonTemplate) -> list[Expression]:
    """Return the conjuncts of every `initially` that may bound a variable of `automaton`."""
    sources = [other for other in template.automata.values() if other is automaton or not other.index_ranges]
    return [
        conjunct
        for formula in [template.initially, *[source.initially for source in sources]]
        for conjunct in split_conjuncts(formula)
        if any(get_owner_name(variable) == automaton.name for variable in iter_variables([conjunct]))
    ]


def _create_shared_automaton(template: Template) -> AutomatonTemplate:
    """Return an automaton that can make each assignment to a shared variable at any time."""
    jumps = [
        JumpTemplate(jump.location, (0,), 0, assignments=(assignment,))
        for automaton in template.automata.values()
        for jump in automaton.jumps
        for assignment in jump.assignments
        if assignment.target.owner is None
    ]
    modes, names = (ModeTemplate("", template.location),), template.variables
    return AutomatonTemplate("", template.location, modes, (0,), tuple(jumps), (), names, discrete=frozenset(names))


def _iter_defining_terms(automaton: AutomatonTemplate) -> Iterator[Expression]:
    yield from (mode.flow for mode in automaton.modes)
    for assignment in (assignment for jump in automaton.jumps for assignment in jump.assignments):
        if get_owner_name(assignment.target) == automaton.name:
            yield from filter(None, (assignment.low, assignment.high))


def _list_conditions(automaton: AutomatonTemplate) -> list[Expression]:
    return [*[mode.invariant for mode in automaton.modes], *[jump.guard for jump in automaton.jumps]]


def _is_own_index(automaton: AutomatonTemplate, indices: tuple[Expression, ...]) -> bool:
    return indices == tuple([Index(item.name) for item in automaton.index_ranges])


def find_partners(template: Template, automaton: AutomatonTemplate, jump: JumpTemplate) -> list[AutomatonTemplate]:
    """Return automata of which all (`event`) or one (`receive`) must be ready for `jump`."""
    if (event := jump.event) is None or jump.role == "send":
        return []
    uses = [
        (other, candidate)
        for other in template.automata.values()
        for candidate in other.jumps
        if candidate.event and candidate.event.name == event.name and candidate.role != "receive"
    ]
    if jump.role == "receive":
        is_tracked = not any(
            other.index_ranges or other is automaton or (len(other.modes) == 1 and candidate.guard == TRUE)
            for other, candidate in uses
        )
        return list({other.name: other for other, _ in uses}.values()) if is_tracked else []
    partners = {
        other.name: other
        for other, candidate in uses
        if other is not automaton and _is_named_by(other, candidate, _get_event_bounds(automaton, jump))
    }
    return list(partners.values())


def _get_event_bounds(automaton: AutomatonTemplate, jump: JumpTemplate) -> list[tuple[Expression, Expression]] | None:
    """Return the bounds of the indices of the jump's event, or None unless they are exactly those of its `each`."""
    ranges = automaton.index_ranges + jump.index_ranges
    is_plain = jump.event and jump.event.indices == tuple([Index(item.name) for item in ranges])
    return [(item.low, item.high) for item in ranges] if is_plain else None


def _is_named_by(partner: AutomatonTemplate, jump: JumpTemplate, bounds: object) -> bool:
    """Return True if `partner`, or its instance with the event's index, takes part in each event within `bounds`."""
    assert jump.event
    if not jump.event.indices:
        return not (partner.index_ranges or jump.index_ranges)
    has_one_index = len(jump.event.indices) == 1
    return has_one_index and bounds is not None and _get_event_bounds(partner, jump) == bounds


def _iter_dependencies(template: Template, automaton: AutomatonTemplate) -> Iterator[tuple[str, TubeEntry]]:
    """Conditions on other instances of `automaton` itself are left out: they cost rounds, and exclude little."""
    terms = [*_iter_defining_terms(automaton), *find_initial_conjuncts(template, automaton)]
    nodes: list[Variable | ModeTest] = [
        item
        for item in iter_variables(terms)
        if get_owner_name(item) != automaton.name or (item.owner and not _is_own_index(automaton, item.owner.indices))
    ]
    for condition in _list_conditions(automaton):
        items = (item for item in walk_expression(condition) if isinstance(item, Variable | ModeTest))
        nodes += [item for item in items if get_owner_name(item) != automaton.name]
    for node in nodes:
        if node.owner and len(node.owner.indices) > 1:
            continue
        if isinstance(node, ModeTest):
            yield from ((node.owner.name, mode) for mode in range(len(template.automata[node.owner.name].modes)))
        elif node.owner or node.name != TIME:
            yield get_owner_name(node), node.name
    for jump in automaton.jumps:
        for partner in find_partners(template, automaton, jump):
            assert jump.event
            yield partner.name, (jump.event.name,)


def select_automata(template: Template) -> tuple[list[AutomatonTemplate], list[tuple[str, TubeEntry]]]:
    """Return the automata to track, and the entries that they read of each other's tubes."""
    candidates = {**template.automata, "": _create_shared_automaton(template)}
    names = [automaton.name for automaton in candidates.values() if automaton.measured]
    entries: dict[tuple[str, TubeEntry], None] = {}
    for name in names:
        for owner, entry in _iter_dependencies(template, candidates[name]):
            entries[owner, entry] = None
            names += [] if owner in names else [owner]
    return [candidates[name] for name in names], list(entries)


def list_variables(automaton: AutomatonTemplate) -> tuple[str, ...]:
    """`time` is a further clock if the automaton reads it, or would have no variable."""
    variables = iter_variables([*_list_conditions(automaton), *_iter_defining_terms(automaton)])
    names = (*automaton.variables, *automaton.clocks)
    return (*names, TIME) if not names or any(item.name == TIME and not item.owner for item in variables) else names
