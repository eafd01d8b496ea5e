"""Converts certificates to and from JSON data, in which each distinct subterm is stored once.

The data is a list of nodes, children first; the last node is the tuple of certificates. A node is a JSON scalar, or a
list of a type tag and the indices of its children. Decoding yields only exact numbers and well-formed constraints.
"""

from collections.abc import Callable, Iterable
from fractions import Fraction
from itertools import chain
from typing import Any

from cpsverify.arithmetic.polynomial import Coefficient, Polynomial, make_polynomial
from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.kernel.compositional.cubes import Cover, Cube, Exclusion
from cpsverify.kernel.parametric.arguments import ARGUMENT_CHECKERS, Envelopes
from cpsverify.kernel.parametric.checker import Certificate, Seed
from cpsverify.kernel.parametric.escapes import Escape
from cpsverify.kernel.parametric.farkas import FarkasCertificate
from cpsverify.kernel.parametric.implication import Combination, Unfolding
from cpsverify.kernel.parametric.reachability import InvariantGraph, InvariantNode
from cpsverify.kernel.parametric.timelocks import Timelock
from cpsverify.model.linear import LinearConstraint, Relation

_TYPES: tuple[Any, ...] = (
    Certificate,
    Seed,
    Envelopes,
    FarkasCertificate,
    Combination,
    Unfolding,
    InvariantGraph,
    InvariantNode,
    Cover,
    Cube,
    Exclusion,
    Timelock,
    Escape,
    *ARGUMENT_CHECKERS,
)


def _decode_polynomial(*children: Any) -> Coefficient:
    terms = dict(zip(children[::2], children[1::2], strict=True))
    if not all(type(weight) in (int, Fraction) and list(names) == sorted(names) for names, weight in terms.items()):
        raise ValueError("a polynomial is not in canonical form")
    return make_polynomial(terms)


_CONSTRUCTORS: dict[str, Callable[..., object]] = {
    "tuple": lambda *items: items,
    "dict": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "Fraction": Fraction,
    "Polynomial": _decode_polynomial,
    "SignCondition": lambda relation, value: SignCondition(Relation(relation), value),
    "LinearConstraint": lambda terms, relation, bound: LinearConstraint(terms, Relation(relation), bound),
    **{record_type.__name__: record_type for record_type in _TYPES},
}


def encode_certificates(certificates: Iterable[Certificate]) -> list[Any]:
    indices_by_node: dict[tuple[Any, ...], int] = {}
    indices_by_identity: dict[int, tuple[int, object]] = {}

    def add_node(value: Any) -> int:
        if id(value) not in indices_by_identity:
            if value is None or isinstance(value, int | str):
                node: tuple[Any, ...] = (None, type(value) is bool, value)
            elif isinstance(value, Fraction):
                node = ("Fraction", *map(add_node, value.as_integer_ratio()))
            elif isinstance(value, Polynomial | dict):
                items = (value if isinstance(value, dict) else value.terms).items()
                node = (type(value).__name__, *map(add_node, chain.from_iterable(items)))
            else:
                tag = "tuple" if isinstance(value, list) else type(value).__name__
                if tag not in _CONSTRUCTORS:
                    raise TypeError(f"a certificate holds a {tag}, which is not in _TYPES")
                node = (tag, *map(add_node, value))
            # The reference to `value` keeps its id from being reused.
            indices_by_identity[id(value)] = indices_by_node.setdefault(node, len(indices_by_node)), value
        return indices_by_identity[id(value)][0]

    add_node(tuple(certificates))
    return [node[2] if node[0] is None else node for node in indices_by_node]


def decode_certificates(nodes: Iterable[Any]) -> tuple[Certificate, ...]:
    """Raises ValueError if `nodes` do not encode certificates. Only the kernel can tell whether those are valid."""
    values: list[Any] = []
    try:
        for node in nodes:
            if isinstance(node, list | tuple):
                values.append(_CONSTRUCTORS[node[0]](*[values[index] for index in node[1:]]))
            elif node is None or isinstance(node, int | str):
                values.append(node)
            else:
                raise ValueError(f"a certificate cannot hold a {type(node).__name__}")
        if not all(isinstance(value, Certificate) and isinstance(value.seed, Seed) for value in values[-1]):
            raise ValueError("the last node is not a tuple of certificates")
    except (LookupError, TypeError, ArithmeticError) as error:
        raise ValueError(f"node {len(values)} of the certificates is malformed: {error!r:.200}") from error
    return tuple(values[-1])
