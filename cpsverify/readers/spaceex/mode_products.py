"""Compresses a disjunction of location tuples into an equivalent one of a few Cartesian products."""

from collections.abc import Mapping, Sequence

from cpsverify.model.linear import And, Formula, InMode, Or, get_conjuncts, get_disjuncts, make_and, make_or

_MAX_EXPANDED_PRODUCTS = 200

ModeProduct = tuple[int, ...]
"""A bit mask of modes for each automaton that is tested."""


def _to_mode_mask(test: InMode, full_mask: int) -> int:
    mask = 0
    for mode in test.modes:
        mask |= 1 << mode
    return mask if test.inside else full_mask & ~mask


def _merge_products(products: list[ModeProduct]) -> list[ModeProduct]:
    """Merge the products that differ in exactly one automaton."""
    for automaton_index in range(len(products[0])):
        merged_masks: dict[tuple[ModeProduct, ModeProduct], int] = {}
        for product in products:
            key = product[:automaton_index], product[automaton_index + 1 :]
            merged_masks[key] = merged_masks.get(key, 0) | product[automaton_index]
        products = [(*prefix, mask, *suffix) for (prefix, suffix), mask in merged_masks.items()]
    return products


def _expand_products(products: list[ModeProduct]) -> list[ModeProduct]:
    """Where `other` contains a product in all automata but one, add its modes of that automaton."""
    expanded = [list(product) for product in products]
    changed = True
    while changed:
        changed = False
        for product in expanded:
            for other in expanded:
                uncovered_automata = [
                    automaton_index
                    for automaton_index in range(len(product))
                    if product[automaton_index] & ~other[automaton_index]
                ]
                if len(uncovered_automata) == 1 and other[uncovered_automata[0]] & ~product[uncovered_automata[0]]:
                    product[uncovered_automata[0]] |= other[uncovered_automata[0]]
                    changed = True
    return list(dict.fromkeys(map(tuple, expanded)))


def _to_mode_tests(product: ModeProduct, full_masks: Mapping[int, int]) -> list[Formula]:
    return [
        InMode(automaton_index, frozenset(mode for mode in range(mask.bit_length()) if mask >> mode & 1))
        for (automaton_index, full_mask), mask in zip(full_masks.items(), product, strict=True)
        if mask != full_mask
    ]


def merge_mode_tuples(formula: Formula, mode_counts: Sequence[int]) -> Formula:
    """Return an equivalent, smaller formula. `mode_counts` has each automaton's number of modes."""
    if isinstance(formula, And):
        return make_and(merge_mode_tuples(part, mode_counts) for part in formula.operands)
    if not isinstance(formula, Or):
        return formula
    groups: dict[tuple[Formula, ...], list[dict[int, int]]] = {}
    for disjunct in get_disjuncts(formula):
        masks, other_conjuncts = dict[int, int](), []
        for part in get_conjuncts(disjunct):
            if isinstance(part, InMode):
                full_mask = (1 << mode_counts[part.automaton]) - 1
                masks[part.automaton] = masks.get(part.automaton, full_mask) & _to_mode_mask(part, full_mask)
            else:
                other_conjuncts.append(part)
        if all(masks.values()):
            groups.setdefault(tuple(other_conjuncts), []).append(masks)
    merged_disjuncts = []
    for shared_conjuncts, group in groups.items():
        full_masks = {index: (1 << mode_counts[index]) - 1 for index in sorted(set().union(*group))}
        products = [tuple((full_masks | masks).values()) for masks in group]
        products = _merge_products(products)
        if len(products) <= _MAX_EXPANDED_PRODUCTS:
            products = _expand_products(products)
        mode_formula = make_or(make_and(_to_mode_tests(product, full_masks)) for product in products)
        merged_disjuncts.append(
            make_and([mode_formula, *(merge_mode_tuples(part, mode_counts) for part in shared_conjuncts)])
        )
    return make_or(merged_disjuncts)
