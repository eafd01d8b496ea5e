"""Unrolls a transition system into SMT-LIB text, which contains no user-supplied names."""

from collections.abc import Callable, Sequence

from cpsverify.model.system import TransitionSystem
from cpsverify.model.terms import (
    DIVISION_OPERATORS,
    Op,
    Sort,
    Term,
    and_,
    const,
    eq,
    iter_postorder,
    make_next,
    make_operation,
    or_,
)
from cpsverify.solvers.smt.solver import format_value

# Each term is formatted once, with these placeholders for the indices of the current and the next instant.
_CURRENT, _NEXT = "@", "#"
_MAX_INLINE_LENGTH = 80


def make_domain_term(variable: Term, domain: Sequence[int]) -> Term:
    if not domain or not _is_interval(domain):
        return or_(*(eq(variable, const(value)) for value in domain))
    return and_(make_operation(Op.LE, const(domain[0]), variable), make_operation(Op.LE, variable, const(domain[-1])))


def _is_interval(domain: Sequence[int]) -> bool:
    return domain.step == 1 if isinstance(domain, range) else domain[-1] - domain[0] < len(domain)


class Unrolling:
    """Formats terms at any instant, and passes the declarations that they need to `load_script`.

    `state_constraint` holds in every instant; `transition_relation` relates an instant to the next.
    """

    def __init__(self, system: TransitionSystem, load_script: Callable[[str], None]) -> None:
        self.system = system
        self.state_constraint = and_(*(make_domain_term(*item) for item in system.domains.items()), *system.constraints)
        self.transition_relation = and_(
            *(eq(make_next(v), term) for v, term in system.updates.items()), *system.transitions
        )
        self._load_script = load_script
        self._texts = {variable: f"v{index}_{_CURRENT}" for index, variable in enumerate(system.variables)}
        self._declarations = "\n".join(f"(declare-const {text} {v.sort})" for v, text in self._texts.items())
        self._texts |= {make_next(v): self._texts[v].replace(_CURRENT, _NEXT) for v in system.state}
        self._definitions: list[str] = []
        self._definition_counts: dict[int, int] = {}
        self._declared_instant_count = 0

    def format_term(self, term: Term, instant: int) -> str:
        if term not in self._texts:
            self._cache_text(term)
        if self._definition_counts.get(instant) != len(self._definitions):
            self._emit_definitions(instant)
        return _substitute_instant(self._texts[term], instant)

    def _emit_definitions(self, instant: int) -> None:
        while self._declared_instant_count <= instant + 1:
            self._load_script(_substitute_instant(self._declarations, self._declared_instant_count))
            self._declared_instant_count += 1
        self._load_script(
            _substitute_instant("\n".join(self._definitions[self._definition_counts.get(instant, 0) :]), instant)
        )
        self._definition_counts[instant] = len(self._definitions)

    def _cache_text(self, root: Term) -> None:
        texts = self._texts
        for term in iter_postorder([root], texts):
            text = _format_operation(term, [texts[arg] for arg in term.args]) if term.args else format_value(term.value)
            if len(text) > _MAX_INLINE_LENGTH:
                name = f"t{len(self._definitions)}_{_CURRENT}"
                self._definitions.append(f"(define-fun {name} () {term.sort} {text})")
                text = name
            texts[term] = text


def _format_operation(term: Term, operands: list[str]) -> str:
    text = f"({term.op} {' '.join(operands)})"
    if term.op in DIVISION_OPERATORS and not (term.args[1].op is Op.CONST and term.args[1].value):
        zero = "0" if term.sort is Sort.INT else "0.0"
        return f"(ite (= {operands[1]} {zero}) {zero} {text})"
    return text


def _substitute_instant(text: str, instant: int) -> str:
    return text.replace(_CURRENT, str(instant)).replace(_NEXT, str(instant + 1))
