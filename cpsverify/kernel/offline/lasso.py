"""Evaluates an LTL formula directly on a lasso, so that no Büchi automaton has to be trusted.

A formula with past-operator depth d is periodic after d iterations of the loop (Markey and Schnoebelen,
"Model checking a path", CONCUR 2003), so the loop is first unrolled d times.
"""

from collections.abc import Sequence

from cpsverify.kernel.errors import CertificateError
from cpsverify.kernel.offline.discrete_trace import Valuation, evaluate_run, to_instant
from cpsverify.model.results import PropertyResult, Verdict
from cpsverify.model.system import Specification, TransitionSystem
from cpsverify.model.temporal import Temporal, TemporalFormula, get_atoms, iter_subformulas

_PAST_OPERATORS = frozenset("YZOHST")
# Each operator's value outside the instants evaluated so far: true for a greatest fixpoint.
_BOUNDARY_VALUE = {op: op in "GRWZHT" for op in "FGURWYZOHST"}


def evaluate_ltl_on_lasso(formula: TemporalFormula, instants: Sequence[Valuation], loop: int) -> bool:
    """Evaluate `formula` on `instants`, which assign every atom. Index `loop` follows the last instant."""
    past_depth: dict[TemporalFormula, int] = {}
    for node in iter_subformulas(formula):
        past_depth[node] = (
            max(map(past_depth.__getitem__, node.args)) + (node.op in _PAST_OPERATORS)
            if isinstance(node, Temporal)
            else 0
        )
    word = [*instants, *list(instants[loop:]) * past_depth[formula]]
    loop += len(word) - len(instants)
    truth: dict[TemporalFormula, list[bool]] = {}
    for node in past_depth:
        if isinstance(node, Temporal):
            truth[node] = _evaluate_operator(node.op, [truth[arg] for arg in node.args], loop)
        else:
            truth[node] = [bool(instant[node]) for instant in word]
    return truth[formula][0]


def _evaluate_operator(op: str, operands: Sequence[list[bool]], loop: int) -> list[bool]:
    left, right = operands[0], operands[-1]
    match op:
        case "not":
            return [not value for value in left]
        case "and" | "or":
            return list(map(all if op == "and" else any, zip(*operands, strict=True)))
        case "iff":
            return [a == b for a, b in zip(left, right, strict=True)]
        case "X":
            return [*left[1:], left[loop]]
        case "Y" | "Z":
            return [_BOUNDARY_VALUE[op], *left[:-1]]
    length = len(left)
    order = range(length) if op in _PAST_OPERATORS else [*reversed(range(loop, length)), *reversed(range(length))]
    truth, accumulator = [False] * length, _BOUNDARY_VALUE[op]
    for index in order:
        if op in "FO":
            accumulator = right[index] or accumulator
        elif op in "GH":
            accumulator = right[index] and accumulator
        elif op in "UWS":
            accumulator = right[index] or (left[index] and accumulator)
        else:
            accumulator = right[index] and (left[index] or accumulator)
        truth[index] = accumulator
    return truth


def certify_lasso(
    system: TransitionSystem, specification: Specification, run: Sequence[Valuation], loop: int, engine: str
) -> PropertyResult:
    """Return `unsafe` for a fair lasso that violates `specification`, or raise CertificateError."""
    extra_terms = [*get_atoms(specification.formula), *(term for pair in system.compassion for term in pair)]
    instants = list(evaluate_run(system, run, loop, extra_terms))
    for request, response in system.compassion:
        if any(instant[request] for instant in instants[loop:]) and not any(
            instant[response] for instant in instants[loop:]
        ):
            raise CertificateError("the loop violates a COMPASSION constraint")
    if evaluate_ltl_on_lasso(specification.formula, instants, loop):
        raise CertificateError(f"the lasso does not violate {specification.name}")
    trace = tuple(to_instant(system, values) for values in instants)
    return PropertyResult(
        specification.name, Verdict.UNSAFE, trace, engine=engine, logic=specification.logic, loop=loop
    )
