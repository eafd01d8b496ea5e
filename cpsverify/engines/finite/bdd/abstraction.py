"""CEGAR over localization abstractions, with BDD reachability on each abstract system.

Initially every register is hidden. An abstract counterexample's inputs are simulated on the concrete
system. If the invariant holds there, the registers that justify its value in that run become visible,
which eliminates the spurious run (Clarke, Grumberg, Jha, Lu and Veith, CAV 2000). Each iteration makes
at least one register visible, and with none hidden the abstraction is exact, so the loop terminates.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from itertools import count

from cpsverify.engines.finite.bdd.bdd_space import BddStateSpace
from cpsverify.engines.finite.bdd.localization import Abstraction, abstract_as_inputs, abstract_as_unknown
from cpsverify.engines.finite.determinism import add_initial_state
from cpsverify.engines.finite.state_space import Run, build_run_to, generate_frontiers
from cpsverify.kernel.errors import CertificateError
from cpsverify.kernel.offline.discrete_trace import Valuation, certify_violation, evaluate_run
from cpsverify.kernel.offline.fixed_point import check_state_formula
from cpsverify.model.results import PropertyResult, Verdict
from cpsverify.model.system import Specification, TransitionSystem
from cpsverify.model.terms import Op, Term, get_variables, iter_postorder, not_, var
from cpsverify.solvers.bdd.manager import Bdd
from cpsverify.util.budget import Budget

AbstractionFunction = Callable[[TransitionSystem, Set[Term], Term], Abstraction]

# From this iteration on, each one doubles the visible registers, to avoid one iteration per register.
_DOUBLING_ITERATION = 4
_HIDDEN_REGISTER_COST = 16


def check_specifications(
    system: TransitionSystem, budget: Budget, bound: int | None = None
) -> Iterator[PropertyResult]:
    """Decides the invariants, with hidden registers as free inputs."""
    for specification in system.specifications:
        yield _run_cegar(system, specification, abstract_as_inputs, "abstraction", budget, bound)


def check_ternary(system: TransitionSystem, budget: Budget, bound: int | None = None) -> Iterator[PropertyResult]:
    """Decides the invariants, with hidden registers as the unknown value of ternary logic."""
    for specification in system.specifications:
        yield _run_cegar(system, specification, abstract_as_unknown, "ternary", budget, bound)


def _run_cegar(
    system: TransitionSystem,
    specification: Specification,
    abstract_system: AbstractionFunction,
    engine: str,
    budget: Budget,
    bound: int | None,
) -> PropertyResult:
    def make_result(verdict: Verdict, note: str) -> PropertyResult:
        return PropertyResult(specification.name, verdict, note=note, engine=engine, logic=specification.logic)

    invariant = specification.formula
    if specification.logic != "Invariant" or not isinstance(invariant, Term) or not system.is_finite:
        return make_result(Verdict.UNKNOWN, "this engine checks only invariants of finite systems")
    hidden = set(system.updates) - {var(leaf.value, leaf.sort) for leaf in get_variables(system.transitions)}
    for iteration in count(1):
        outcome = _search_abstraction(abstract_system(system, hidden, invariant), budget, bound)
        if not isinstance(outcome, list):
            if outcome is not None:
                check_state_formula(system, outcome, [invariant], budget.create_child())
            return make_result(
                Verdict.BOUNDED if outcome is None else Verdict.SAFE,
                f"needed {len(system.state) - len(hidden)} of {len(system.state)} registers",
            )
        run = _concretize_run(system, outcome, hidden)
        try:
            valuations = list(evaluate_run(system, run, extra_terms=[invariant]))
        except CertificateError:
            if not hidden:
                raise
            required_registers = set()
        else:
            if not valuations[-1][invariant]:
                return certify_violation(system, specification, run, engine)
            budget.charge_work(len(valuations) * len(valuations[0]))
            required_registers = _find_required_registers(system, valuations, invariant, hidden)
        hidden -= required_registers
        if not required_registers or iteration >= _DOUBLING_ITERATION:
            hidden -= _find_nearest_registers(system, invariant, hidden, len(system.state) - len(hidden)) or hidden
    raise AssertionError


def _search_abstraction(abstraction: Abstraction, budget: Budget, bound: int | None) -> Run | Term | None:
    """Return an abstract counterexample, or else the reachable states, or None if `bound` cuts the search."""
    space, violation_condition = (
        BddStateSpace(abstraction.system, budget, [abstraction.invariant]),
        not_(abstraction.invariant),
    )
    frontiers: list[Bdd] = []
    for depth, (frontier, _) in enumerate(generate_frontiers(space, space.initial)):
        if bound is not None and depth > bound:
            return None
        if (bad_states := space.filter_states(frontier, violation_condition)) != space.empty:
            return build_run_to(space, frontiers, bad_states, violation_condition)
        frontiers.append(frontier)
    return space.encoding.to_term(space.manager.make_or(frontiers))


def _concretize_run(system: TransitionSystem, run: Run, hidden: Set[Term]) -> Run:
    """Project an abstract run onto the concrete system's initial state, inputs and free variables."""
    first_step = {variable: value for variable, value in run[0].items() if variable not in hidden}
    later_steps = (
        {variable: value for variable, value in step.items() if variable not in system.updates} for step in run[1:]
    )
    return add_initial_state(system, [first_step, *later_steps])


def _find_required_registers(
    system: TransitionSystem, valuations: Sequence[Valuation], invariant: Term, hidden: Set[Term]
) -> set[Term]:
    """Return the hidden registers whose values in `valuations` imply the final value of `invariant`."""
    required_registers: set[Term] = set()
    roots = [invariant]
    for values in reversed(valuations):
        registers = [
            leaf
            for leaf in _justify_values(roots, values, hidden - required_registers, system)
            if leaf in system.updates
        ]
        required_registers.update(registers)
        roots = [system.updates[register] for register in registers]
    return required_registers & hidden


def _justify_values(
    roots: list[Term], values: Valuation, hidden: Set[Term], system: TransitionSystem
) -> Iterable[Term]:
    """Yield terms that imply the values of `roots`, choosing the cheapest controlling input of each gate."""
    cost: dict[Term, int] = {}
    justifications: dict[Term, Sequence[Term]] = {}
    for term in iter_postorder(roots):
        args = term.args
        if term.op in (Op.AND, Op.OR) and values[term] == (term.op is Op.OR):
            args = (min((arg for arg in args if values[arg] == values[term]), key=cost.__getitem__),)
        elif term.op is Op.ITE:
            args = args[0], args[1 if values[args[0]] else 2]
        justifications[term] = args
        term_cost = _HIDDEN_REGISTER_COST if term in hidden else term in system.updates
        cost[term] = term_cost + sum(map(cost.__getitem__, args))
    required_terms = set(roots)
    for term in reversed(justifications):
        if term in required_terms:
            required_terms.update(justifications[term])
            yield term


def _find_nearest_registers(system: TransitionSystem, invariant: Term, hidden: Set[Term], max_count: int) -> set[Term]:
    """Return up to max(1, `max_count`) hidden registers, in order of sequential distance from `invariant`."""
    registers: set[Term] = set()
    visited: set[Term] = set()
    roots = [invariant, *system.constraints]
    while roots:
        terms = list(iter_postorder(roots, visited))
        visited.update(terms)
        for term in terms:
            if term in hidden:
                registers.add(term)
                if len(registers) >= max_count:
                    return registers
        roots = [system.updates[term] for term in terms if term in system.updates]
    return registers
