"""Proves an obligation from the tubes of the automata that it reads."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from cpsverify.arithmetic.polynomial import Coefficient
from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.arithmetic.validated.intervals import EnclosureError
from cpsverify.kernel.enclosure.subsystems import Subsystem, close_automata
from cpsverify.kernel.envelopes.separation import assume_separated, list_arcs, scale_arc
from cpsverify.kernel.envelopes.symbolic_bounds import Band, BoundArithmetic, Box, iter_limits
from cpsverify.kernel.envelopes.tubes import Precision, Tube, build_tubes, iter_starts
from cpsverify.kernel.errors import CertificateError
from cpsverify.kernel.ode.conditions import Case, conjoin_conditions, make_case, subtract_condition
from cpsverify.kernel.ode.systems import Location, to_constraint
from cpsverify.kernel.parametric.farkas import require
from cpsverify.kernel.parametric.obligations import ObligationKind
from cpsverify.kernel.parametric.subnetwork_builder import SubnetworkBuilder
from cpsverify.model.linear import LE, And, Formula, InMode, LinearConstraint
from cpsverify.model.network import TIME
from cpsverify.model.real_terms import ONE
from cpsverify.semantics.slicing import Support, compute_support

_MAX_DISJUNCTS = 256
_NO_SUPPORT = Support(frozenset(), frozenset())


def check_envelopes(
    builder: SubnetworkBuilder, arithmetic: BoundArithmetic, precision: Precision, is_timed: bool
) -> None:
    """Show that the obligation holds wherever `arithmetic.conditions` do, or raise CertificateError.

    With `is_timed`, the variables of two automata are compared at equal times.
    """
    kind = builder.obligation.kind
    require(kind is not ObligationKind.DEFINED, "envelopes do not apply to derived values")
    automata = sorted({*builder.cluster_indices, *builder.get_referenced_automata(builder.bad_support)})
    require(bool(automata), "the obligation reads no automaton")
    require(not is_timed or len(automata) == 2, "the obligation does not read two automata")
    try:
        subsystems = {index: _isolate_automaton(builder, index) for index in automata}
        if kind is ObligationKind.INITIAL_STATES:
            for index, subsystem in subsystems.items():
                _check_starts(arithmetic, list(iter_starts(subsystem, builder.get_start_modes(index), arithmetic)))
            return
        tubes = {
            index: build_tubes(subsystem, builder.get_start_modes(index), arithmetic, precision)
            for index, subsystem in subsystems.items()
        }
        if kind is ObligationKind.TIME_PROGRESS:
            # Bounded tubes and no cycle of jumps leave stuck states as the only way for time to stop.
            for index, subsystem in subsystems.items():
                for tube in tubes[index]:
                    for stuck in subsystem.restrict_time(tube.location.find_stuck_condition(tube.location.transitions)):
                        arithmetic.assume_any(arithmetic.list_exclusions(stuck, tube.box))
            return
        subsystem = subsystems[automata[0]]
        horizon = arithmetic.expand_term(subsystem.horizon)[ONE]
        for atoms in _iter_disjuncts(subsystem.convert_formula(builder.bad)):
            case = make_case([to_constraint(atom) for atom in atoms if isinstance(atom, LinearConstraint)])
            tests = [atom for atom in atoms if isinstance(atom, InMode)]
            selected = {
                index: [tube for tube in tubes[index] if _passes_tests(tube, index, tests)] for index in automata
            }
            if case is None or not all(selected.values()):
                continue
            if is_timed:
                _exclude_at_equal_times(arithmetic, case, selected, horizon)
            else:
                _exclude_from_boxes(arithmetic, case, selected)
    except EnclosureError as error:
        raise CertificateError(str(error)) from error


def _isolate_automaton(builder: SubnetworkBuilder, index: int) -> Subsystem:
    require(close_automata(builder, [index], _NO_SUPPORT) == {index}, "the automaton interacts with another")
    subsystem, local_names = Subsystem(builder, [index], _NO_SUPPORT), {*builder.get_automaton(index).variables, TIME}
    require(local_names.issuperset(subsystem.system.variables), "the automaton reads a shared variable")
    require(compute_support([subsystem.system.initially]).automata <= {index}, "the start tests another automaton")
    return subsystem


def _check_starts(arithmetic: BoundArithmetic, starts: Sequence[tuple[Location, Case, Box]]) -> None:
    """Each start satisfies its invariant, and the first is a closed box that is not empty."""
    require(bool(starts), "there is no initial state")
    for location, case, box in starts:
        for breach in subtract_condition([case], [] if location.invariant is None else [location.invariant]):
            arithmetic.assume_any(arithmetic.list_exclusions(breach, box))
    _, case, box = starts[0]
    for term, bounds in case.items():
        (key, weight), *others = [item for item in arithmetic.expand_term(term).items() if item[0] != ONE] or [(ONE, 0)]
        is_bound = key.text in box and not others and any(map(arithmetic.try_positive, (weight, -weight)))
        require(is_bound and bounds == bounds.closure, "the start is not a closed box")
    for low, high in box.values():
        arithmetic.assume(SignCondition(LE, high - low))


def _passes_tests(tube: Tube, index: int, tests: Sequence[InMode]) -> bool:
    return all((tube.location.modes[0] in test.modes) == test.inside for test in tests if test.automaton == index)


def _iter_disjuncts(formula: Formula) -> Iterator[list[Formula]]:
    if isinstance(formula, LinearConstraint | InMode):
        yield [formula]
    elif isinstance(formula, And):
        for count, parts in enumerate(product(*map(_iter_disjuncts, formula.operands))):
            require(count < _MAX_DISJUNCTS, f"the property has more than {_MAX_DISJUNCTS} cases")
            yield [atom for part in parts for atom in part]
    else:
        for operand in formula.operands:
            yield from _iter_disjuncts(operand)


def _exclude_from_boxes(arithmetic: BoundArithmetic, case: Case, tubes: Mapping[int, Sequence[Tube]]) -> None:
    """Take the first automaton's tubes one by one, and the hull of each other's."""
    first, *others = tubes.values()
    hull = {
        name: Band(
            arithmetic.take_min(*[tube.box[name].low for tube in members]),
            arithmetic.take_max(*[tube.box[name].high for tube in members]),
        )
        for members in others
        for name in members[0].box
    }
    for tube in first:
        if conjoin_conditions([case], [tube.invariant]):
            arithmetic.assume_any(arithmetic.list_exclusions(case, {**hull, **tube.box}))


def _exclude_at_equal_times(
    arithmetic: BoundArithmetic, case: Case, tubes: Mapping[int, Sequence[Tube]], horizon: Coefficient
) -> None:
    """Exclude the first constraint that bounds a weighted sum of one variable of each of two automata."""
    for term, bounds in case.items():
        expansion = arithmetic.expand_term(term)
        constant = expansion.pop(ONE)
        owned = [
            [key for key in expansion if key.text in members[0].box and key.text != TIME] for members in tubes.values()
        ]
        if len(expansion) != 2 or any(len(keys) != 1 for keys in owned):
            continue
        # The case needs side * term <= limit, so it is excluded while -side * term < -limit.
        side, limit, _ = next(iter(iter_limits(bounds)))
        envelopes = []
        for (key,), members in zip(owned, tubes.values(), strict=True):
            sign = 1 if arithmetic.try_positive(weight := -side * expansion[key]) else -1
            require(arithmetic.try_positive(sign * weight), f"the weight of {key} may be 0")
            envelopes.append(
                [scale_arc(arithmetic, arc, sign * weight) for arc in list_arcs(members, key.text, sign, horizon)]
            )
        for first, second in product(*envelopes):
            assume_separated(arithmetic, (first, second), side * constant - limit)
        return
    raise CertificateError("no constraint of the property compares two automata")
