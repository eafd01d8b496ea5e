"""Static BDD variable ordering.

The bits of wide integers that are compared or added are interleaved, since otherwise the BDD is exponential.
Variables that occur in one relation should be close: each is repeatedly moved to the centre of gravity of its
relations, and the order with the least total span is kept (Aloul, Markov and Sakallah, "FORCE", GLSVLSI
2003).
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from cpsverify.model.terms import Op, Sort, Term, get_variables, iter_postorder, var
from cpsverify.solvers.bdd.encoding import Domains, get_bit_count
from cpsverify.solvers.bdd.manager import list_set_bits

VariableOrder = Sequence[Sequence[Term]]
"""Groups of variables from the top level down, as `BddEncoding` takes them."""

_MIN_INTERLEAVED_BITS = 4
_MIN_MULTIPLEXER_INPUTS = 3
_HUB_DEGREE_THRESHOLD = 8
_HUB_EDGE_FRACTION = 0.5
_MAX_ITERATIONS = 40
_MAX_STEPS = 400_000


def _to_current_variable(term: Term) -> Term:
    return var(term.value, term.sort) if term.op is Op.NEXT else term


def _group_wide_integers(variables: Sequence[Term], terms: Iterable[Term], domains: Domains) -> list[list[Term]]:
    groups = {variable: [variable] for variable in variables}
    representative: dict[Term, Term] = {}
    for term in terms:
        if term.op is Op.VAR or term.op is Op.NEXT:
            if term.sort is Sort.INT and get_bit_count(domains[_to_current_variable(term)]) >= _MIN_INTERLEAVED_BITS:
                representative[term] = _to_current_variable(term)
        elif wide_operands := [representative[arg] for arg in term.args if arg in representative]:
            for other in wide_operands[1:]:
                if groups[other] is not (merged := groups[wide_operands[0]]):
                    merged += groups[other]
                    groups.update(dict.fromkeys(groups[other], merged))
            if term.sort is Sort.INT:
                representative[term] = wide_operands[0]
    return list({id(group): group for group in groups.values()}.values())


def _compute_total_span(levels: Sequence[int], edges: Mapping[tuple[int, ...], int]) -> int:
    total = 0
    for edge, weight in edges.items():
        edge_levels = [levels[index] for index in edge]
        total += weight * (max(edge_levels) - min(edge_levels))
    return total


def _invert_permutation(order: Iterable[int]) -> list[int]:
    return [level for level, _ in sorted(enumerate(order), key=lambda pair: pair[1])]


def _run_force(levels: list[int], edges: Mapping[tuple[int, ...], int]) -> tuple[int, list[int]]:
    best = _compute_total_span(levels, edges), levels
    for _ in range(min(_MAX_ITERATIONS, _MAX_STEPS // (1 + sum(map(len, edges))))):
        weighted_centres: dict[int, float] = defaultdict(float)
        weights: dict[int, float] = defaultdict(float)
        for edge, count in edges.items():
            centre, weight = sum([levels[index] for index in edge]) / len(edge), count / len(edge)
            for index in edge:
                weighted_centres[index] += weight * centre
                weights[index] += weight
        targets = [
            (weighted_centres[i] / weights[i] if i in weighted_centres else level, level)
            for i, level in enumerate(levels)
        ]
        previous, levels = levels, _invert_permutation(sorted(range(len(levels)), key=targets.__getitem__))
        if levels == previous:
            break
        best = min(best, (_compute_total_span(levels, edges), levels))
    return best


def _compute_support_masks(relations: Sequence[Term], index_of: Mapping[Term, int]) -> list[int]:
    """Return, for each relation, a mask with bit `index_of[variable]` set for each variable that it reads."""
    supports: dict[Term, int] = {}
    for term in iter_postorder(relations):
        mask = 1 << index_of[_to_current_variable(term)] if term.op is Op.VAR or term.op is Op.NEXT else 0
        for arg in term.args:
            mask |= supports[arg]
        supports[term] = mask
    return [supports[relation] for relation in relations]


def compute_declaration_order(
    state: Sequence[Term], inputs: Sequence[Term], relations: Sequence[Term], domains: Domains
) -> VariableOrder:
    """Return `state` in the given order, with each input just before the first next value that it affects.

    The variables of a computed index come before the elements that it selects; below them, the BDD is exponential.
    """
    state_levels = {variable: index for index, variable in enumerate(state)}
    input_levels = dict.fromkeys(inputs, len(state) - 0.5)
    seen: set[Term] = set()
    for relation in relations if inputs else ():
        subterms = list(iter_postorder([relation], seen))
        seen.update(subterms)
        first_level = min(
            (state_levels[_to_current_variable(term)] for term in subterms if term.op is Op.NEXT), default=len(state)
        )
        input_levels.update({term: first_level - 0.5 for term in subterms if term in input_levels})
    levels: dict[Term, float] = {**state_levels, **input_levels}
    terms = list(iter_postorder(relations))
    for index_term, elements in _find_multiplexers(terms):
        element_level = min(levels[element] for element in elements)
        for selector in map(_to_current_variable, get_variables([index_term])):
            if selector not in elements:
                levels[selector] = min(levels[selector], element_level - 0.25)
    return _group_wide_integers(sorted([*state, *inputs], key=levels.__getitem__), terms, domains)


def _find_multiplexers(terms: Sequence[Term]) -> Iterator[tuple[Term, set[Term]]]:
    """Yield (index, elements) for each chain `ite(index = c0, v0, ite(index = c1, v1, ...))` of several variables."""
    chains: dict[Term, tuple[Term, set[Term]]] = {}
    for term in terms:
        if term.op is Op.ITE and term.args[0].op is Op.EQ and term.args[0].args[1].op is Op.CONST:
            (index_term, _), (_, *branches) = term.args[0].args, term.args
            is_continued = branches[1] in chains and chains[branches[1]][0] is index_term
            elements = chains.pop(branches[1])[1] if is_continued else set()
            elements.update(_to_current_variable(branch) for branch in branches if branch.op in (Op.VAR, Op.NEXT))
            chains[term] = index_term, elements
    return (chain for chain in chains.values() if len(chain[1]) >= _MIN_MULTIPLEXER_INPUTS)


def compute_force_order(groups: VariableOrder, relations: Sequence[Term]) -> VariableOrder:
    """Reorder `groups` by FORCE. Groups that most relations read are moved to the top levels."""
    group_of = {variable: index for index, group in enumerate(groups) for variable in group}
    edges = [list_set_bits(mask) for mask in _compute_support_masks(relations, group_of) if mask.bit_count() > 1]
    degrees = Counter(index for edge in edges for index in edge)
    hubs = {
        index
        for index, degree in degrees.items()
        if degree > max(_HUB_DEGREE_THRESHOLD, _HUB_EDGE_FRACTION * len(edges))
    }
    weighted = Counter(tuple(index for index in edge if index not in hubs) for edge in edges)
    weighted.pop((), None)
    declared = range(len(groups))
    first_use = [group_of[_to_current_variable(leaf)] for leaf in get_variables(relations)]
    _, levels = min(
        _run_force(_invert_permutation(start), weighted) for start in [declared, dict.fromkeys([*first_use, *declared])]
    )
    return [groups[index] for index in sorted(declared, key=lambda index: (index not in hubs, levels[index]))]
