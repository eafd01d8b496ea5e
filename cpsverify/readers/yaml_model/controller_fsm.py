"""Converts a controller program into a finite state machine: control states and their reactions.

Boolean and enumerated registers, and counters under a `mod`, form the control state; other numeric registers stay
symbolic. In each state, Shannon expansion splits the program on its tests of inputs and registers until none remains.
Invariant: the reactions of a state cover every input that the program's assumptions allow, and each has constant
Boolean results and numeric results without `if`.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from cpsverify.model.errors import InputError, SourceLocation
from cpsverify.model.esterel import VALUE_PREFIX, EsterelProgram
from cpsverify.model.system import TransitionSystem
from cpsverify.model.terms import (
    FALSE,
    TRUE,
    Op,
    Sort,
    Term,
    and_,
    const,
    get_variables,
    iter_postorder,
    make_operation,
    substitute_terms,
    var,
)

MAX_REACTIONS = 20_000
MAX_TESTS = 100
MAX_WORK = 5_000_000
INITIAL_STATE_NAME = "start"

PathCondition = tuple[tuple[Term, bool], ...]
Cofactor = tuple[PathCondition, tuple[Term, ...]]
ControlState = tuple[Term, ...]
"""Per register: a constant, the register itself if it is numeric, or a placeholder if it is undefined."""


class Reaction(NamedTuple):
    """A transition that is taken if each of `tests` has its stated outcome, with its `outputs` and `updates`."""

    source: int
    tests: PathCondition
    target: int
    outputs: Mapping[str, Term]
    updates: Mapping[Term, Term]


class ControllerFsm:
    """`inputs` are the inputs that the model binds. Tests of `free_inputs` are omitted from the reactions.

    State 0 is initial. `numeric_registers` maps each numeric register to its initial value, or None.
    """

    def __init__(
        self,
        system: TransitionSystem,
        inputs: Collection[Term],
        free_inputs: Collection[Term],
        location: SourceLocation,
    ) -> None:
        self._system, self._free_inputs, self._location = system, free_inputs, location
        self._outputs = get_output_terms(system)
        self._hazards = system.error_conditions if isinstance(system, EsterelProgram) else ()
        domain_constraints = [
            _make_domain_constraint(term, system.domains[term]) for term in inputs if term in system.domains
        ]
        self._result_terms = [
            and_(*system.constraints, *domain_constraints),
            *[hazard.condition for hazard in self._hazards],
        ]
        self._result_terms += self._outputs.values()
        self._registers = [
            register for register in _find_relevant_registers(system, self._result_terms) if register not in inputs
        ]
        initial_values, counters = system.get_initial_values(), _find_counters(system, self._result_terms)
        self.numeric_registers = {
            register: initial_values.get(register)
            for register in self._registers
            if register.sort is not Sort.BOOL and register not in system.domains and register not in counters
        }
        self._defined_variables = {*inputs, *self.numeric_registers}
        self._work = 0
        self._states = [
            tuple([self._get_state_entry(register, initial_values.get(register)) for register in self._registers])
        ]
        self._state_indices = {self._states[0]: 0}
        self.reactions: list[Reaction] = []
        for state_index, state in enumerate(self._states):
            self._check_limits(0, 0)
            self._explore_state(state_index, state)

    def _get_state_entry(self, register: Term, value: Term | None) -> Term:
        if value is None:
            return var(f"%no value {register.value}", register.sort)
        if register not in self.numeric_registers and value.op is not Op.CONST:
            message = f"the controller takes `div` or `mod` of {get_register_name(register)}, which an input feeds"
            raise InputError(f"{message}; compare it with thresholds instead", self._location)
        return register if register in self.numeric_registers else value

    def _explore_state(self, source: int, state: ControlState) -> None:
        roots = [*self._result_terms, *[self._system.updates[register] for register in self._registers]]
        roots = substitute_terms(roots, dict(zip(self._registers, state, strict=True)))
        for tests, (assumption, *values) in self._expand_cofactors(roots, 0):
            undefined = self._find_next_test([assumption, *values])[1]
            hazards, results = values[: len(self._hazards)], values[len(self._hazards) :]
            self._reject_hazards([FALSE if hazard in undefined else hazard for hazard in hazards])
            outputs = dict(zip(self._outputs, results, strict=False))
            named_terms = [("an assertion", assumption), *outputs.items(), *[("causality", term) for term in hazards]]
            for name, term in named_terms:
                if term in undefined:
                    self._reject_unspecified(name, term)
                    cause = "a `pre` that has no value yet, or something else that the program leaves open"
                    raise InputError(f"in the controller, {name} depends on {cause}; use `->`", self._location)
            values = results[len(outputs) :]
            next_values = {
                register: term for register, term in zip(self._registers, values, strict=True) if term not in undefined
            }
            target = self._intern_state(
                tuple([self._get_state_entry(register, next_values.get(register)) for register in self._registers])
            )
            updates = {register: term for register, term in next_values.items() if register in self.numeric_registers}
            self.reactions.append(Reaction(source, tests, target, outputs, updates))

    def _reject_unspecified(self, name: str, term: Term) -> None:
        """Raise the error for an Esterel program whose output `name` has the undefined value `term`."""
        if unspecified := self._system.unspecified:
            causes = [unspecified[variable] for variable in get_variables([term]) if variable in unspecified]
            cause = causes[0] if causes else "host code, an uninitialized value or a signal that is emitted twice"
            raise InputError(f"in the controller, {name} depends on {cause}; define it in Esterel", self._location)

    def _reject_hazards(self, conditions: list[Term]) -> None:
        for hazard, condition in zip(self._hazards, conditions, strict=True):
            if condition is not FALSE:
                problem = "is not constructive" if hazard.undecided else "has an instantaneous loop"
                raise InputError(f"the controller {problem}; run `cpsverify check` on its file", hazard.location)

    def _intern_state(self, state: ControlState) -> int:
        if state not in self._state_indices:
            self._state_indices[state] = len(self._states)
            self._states.append(state)
        return self._state_indices[state]

    def _expand_cofactors(self, roots: list[Term], depth: int) -> list[Cofactor]:
        """Return the Shannon expansion of `roots`. `roots[0]` is the assumption; false cofactors are dropped."""
        if roots[0] is FALSE:
            return []
        test = self._find_next_test(roots)[0]
        if test is None:
            return [((), tuple(roots))]
        self._check_limits(depth, 0)
        true_cofactors, false_cofactors = (
            self._expand_cofactors(substitute_terms(roots, {test: value}), depth + 1) for value in (TRUE, FALSE)
        )
        self._check_limits(depth, len(true_cofactors) + len(false_cofactors))
        if true_cofactors == false_cofactors:
            return true_cofactors
        if test in self._free_inputs:
            return _remove_subsumed_cofactors(true_cofactors + false_cofactors)
        return [
            (((test, outcome), *tests), values)
            for outcome, cofactors in ((True, true_cofactors), (False, false_cofactors))
            for tests, values in cofactors
        ]

    def _find_next_test(self, roots: list[Term]) -> tuple[Term | None, set[Term]]:
        """Return the first test whose operands are all defined, or None, and the undefined terms visited."""
        undefined: set[Term] = set()
        terms = list(iter_postorder(roots))
        self._work += len(terms)
        for term in terms:
            if (term.op is Op.VAR and term not in self._defined_variables) or not undefined.isdisjoint(term.args):
                undefined.add(term)
            elif term.sort is Sort.BOOL and (term.op is Op.VAR or _is_numeric_comparison(term)):
                return term, undefined
        return None, undefined

    def _check_limits(self, depth: int, pending_count: int) -> None:
        if depth > MAX_TESTS or self._work > MAX_WORK or len(self.reactions) + pending_count > MAX_REACTIONS:
            limits = f"{MAX_REACTIONS:,} reactions of {MAX_TESTS} tests each"
            message = f"the controller is too large to unfold (the limit is {limits})"
            raise InputError(f"{message}; split it, fix some inputs, or bound its counters", self._location)

    def make_state_names(self) -> list[str]:
        """Name each state after its true Boolean registers and the values of its enumerated registers."""
        names = [INITIAL_STATE_NAME]
        for state in self._states[1:]:
            parts = [self._describe_register(*pair) for pair in zip(self._registers, state, strict=True)]
            names.append("+".join(dict.fromkeys(filter(None, parts))) or "none")
        return make_unique_names(names)

    def _describe_register(self, register: Term, value: Term) -> str:
        name = get_register_name(register)
        if value.op is not Op.CONST or value is FALSE or self._system.updates[register] is TRUE:
            return ""
        if value is TRUE:
            return name
        signal = self._system.signals.get(_get_stored_name(register))
        return signal.labels[value.value] if signal and signal.labels else f"{name}_{value.value}"


def _remove_subsumed_cofactors(cofactors: list[Cofactor]) -> list[Cofactor]:
    """Drop each cofactor whose tests extend those of another cofactor with the same results."""
    minimal_cofactors: dict[Cofactor, None] = {}
    for tests, values in sorted(cofactors, key=lambda cofactor: len(cofactor[0])):
        if not any((tests[:length], values) in minimal_cofactors for length in range(len(tests))):
            minimal_cofactors[tests, values] = None
    return list(minimal_cofactors)


def _make_domain_constraint(term: Term, domain: Sequence[int]) -> Term:
    return and_(make_operation(Op.LE, const(domain[0]), term), make_operation(Op.LE, term, const(domain[-1])))


def _is_numeric_comparison(term: Term) -> bool:
    return term.op in (Op.EQ, Op.LE, Op.LT) and term.args[0].sort is not Sort.BOOL


def get_output_terms(system: TransitionSystem) -> dict[str, Term]:
    """Return the output terms, keyed by the identifiers that the model uses for them."""
    outputs = {name: signal.term for name, signal in system.signals.items() if signal.role == "output"}
    names = [f"{name[1:]}_value" if name.startswith(VALUE_PREFIX) else name for name in outputs]
    return dict(zip(make_unique_names(map(to_identifier, names)), outputs.values(), strict=True))


def _find_relevant_registers(system: TransitionSystem, roots: list[Term]) -> list[Term]:
    """Return the registers in the cone of influence of `roots`."""
    relevant_registers: set[Term] = set()
    while new_registers := [
        leaf for leaf in get_variables(roots) if leaf in system.updates and leaf not in relevant_registers
    ]:
        relevant_registers.update(new_registers)
        roots = [system.updates[register] for register in new_registers]
    return [register for register in system.state if register in relevant_registers]


def _find_counters(system: TransitionSystem, roots: list[Term]) -> set[Term]:
    """Return the registers under a `div` or `mod`, which are linear only when their values are constant."""
    terms = iter_postorder(
        [*roots, *[system.updates[register] for register in _find_relevant_registers(system, roots)]]
    )
    return set(get_variables(term for term in terms if term.op in (Op.DIV, Op.MOD)))


def get_register_name(register: Term) -> str:
    return to_identifier(_get_stored_name(register))


def _get_stored_name(register: Term) -> str:
    """Return `x` for Lustre's register `pre(x)`, and `line9` for Esterel's `@ line9`."""
    match = re.fullmatch(r"pre\(([^%]+)\)", register.value)
    return str(match[1] if match else register.value.split(" ", 1)[-1])


def to_identifier(name: str) -> str:
    return re.sub(r"\W+", "_", name).strip("_") if not name.isidentifier() else name


def make_unique_names(names: Iterable[str]) -> list[str]:
    """Return `names`, with a numeric suffix on each duplicate."""
    suffix_counts: dict[str, int] = {}
    for base in names:
        name = base
        while name in suffix_counts:
            suffix_counts[base] += 1
            name = f"{base}_{suffix_counts[base]}"
        suffix_counts[name] = 1
    return list(suffix_counts)
