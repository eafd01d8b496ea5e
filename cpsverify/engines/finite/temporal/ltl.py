"""Automata-theoretic LTL: a formula fails if the system's product with its negation has a fair lasso.

The method is Vardi and Wolper's (LICS 1986). An explicit Buchi automaton is used if it can be built
within `_BUCHI_WORK`, since it is then small and nearly deterministic; otherwise the symbolic tableau is.
"""

from dataclasses import replace

from cpsverify.engines.finite.state_space import Run
from cpsverify.engines.finite.temporal.buchi import BuchiAutomaton, build_buchi_automaton
from cpsverify.engines.finite.temporal.tableau import Observer, build_tableau
from cpsverify.model.system import TransitionSystem
from cpsverify.model.temporal import TemporalFormula, make_temporal, replace_atoms
from cpsverify.model.terms import TRUE, Op, Sort, Term, and_, const, eq, implies, make_next, not_, or_, var
from cpsverify.util.budget import Budget, BudgetExceededError

_BUCHI_WORK = 40_000
AUTOMATON_STATE = var("automaton state", Sort.INT)


def build_product(system: TransitionSystem, ltl_formula: TemporalFormula, budget: Budget) -> TransitionSystem:
    """Its fair runs are those of the system on which the formula is false."""
    observers = [_build_observer(make_temporal("not", ltl_formula), budget)]
    observers += [_build_compassion_observer(index, *pair) for index, pair in enumerate(system.compassion)]
    for observer in observers:
        system = replace(
            system,
            state=(*system.state, *observer.state),
            domains={**system.domains, AUTOMATON_STATE: range(observer.state_count)}
            if observer.state_count
            else system.domains,
            init=and_(system.init, observer.init),
            transitions=(*system.transitions, *observer.transitions),
            fairness=tuple(term for term in (*observer.fairness, *system.fairness) if term is not TRUE),
        )
    return system


def _build_compassion_observer(index: int, request: Term, response: Term) -> Observer:
    """Accept if `response` holds infinitely often, or `request` only finitely often."""
    no_more_requests = var(f"quiet {index}")
    return Observer(
        [no_more_requests],
        TRUE,
        [implies(no_more_requests, and_(not_(request), make_next(no_more_requests)))],
        [or_(no_more_requests, response)],
    )


def _build_observer(ltl_formula: TemporalFormula, budget: Budget) -> Observer:
    propositions: dict[Term, Term] = {}

    def to_proposition(atom: Term) -> Term:
        if atom.op is Op.NOT:
            return not_(to_proposition(atom.args[0]))
        return atom if atom.op is Op.CONST else propositions.setdefault(atom, var(f"atom {len(propositions)}"))

    try:
        automaton = build_buchi_automaton(
            replace_atoms(ltl_formula, to_proposition), budget.create_child(work=_BUCHI_WORK)
        )
    except BudgetExceededError, MemoryError:
        return build_tableau(ltl_formula)
    atoms_by_proposition = {variable: atom for atom, variable in propositions.items()}
    return _encode_automaton(automaton, [atoms_by_proposition[variable] for variable in automaton.propositions])


def _encode_automaton(automaton: BuchiAutomaton, atoms: list[Term]) -> Observer:
    def encode_state(state: int, variable: Term = AUTOMATON_STATE) -> Term:
        return eq(variable, const(state))

    steps = []
    for state, outgoing in enumerate(automaton.edges):
        for target, guard in outgoing.items():
            cubes = [
                and_(*(atoms[index] if sign else not_(atoms[index]) for index, sign in cube.items())) for cube in guard
            ]
            steps.append(and_(encode_state(state), encode_state(target, make_next(AUTOMATON_STATE)), or_(*cubes)))
    size = len(automaton.edges)
    acceptance = TRUE if len(automaton.accepting) == size else or_(*map(encode_state, sorted(automaton.accepting)))
    return Observer([AUTOMATON_STATE], encode_state(0), [or_(*steps)], [acceptance], size)


def minimize_lasso(system: TransitionSystem, run: Run, loop: int) -> tuple[Run, int]:
    """Project a product lasso onto `system`, and return the shortest lasso of the same infinite run."""
    run = [{variable: instant[variable] for variable in system.variables} for instant in run]
    cycle = run[loop:]
    period = next(size for size in range(1, len(cycle) + 1) if len(cycle) % size == 0 and cycle[size:] == cycle[:-size])
    del run[loop + period :]
    while loop and run[loop - 1] == run[-1]:
        run.pop()
        loop -= 1
    return run, loop
