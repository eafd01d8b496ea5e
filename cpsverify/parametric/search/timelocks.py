"""Narrows a run to a suspected timelock until no run from its final states lets time diverge. Nothing here is trusted.

Each run that escapes from the suspected states is removed by one facet of its preimage, negated, which the first run
can still satisfy. So only the constraints that make the timelock real become conditions of the proof.
"""

from collections.abc import Sequence

from cpsverify.arithmetic.polyhedra import project_constraints
from cpsverify.kernel.parametric.escapes import Escape, encode_escape
from cpsverify.kernel.parametric.reachability import encode_paths
from cpsverify.kernel.parametric.subnetwork import Disjunct, Subnetwork, split_equalities
from cpsverify.kernel.parametric.timelocks import Timelock, get_divergent_states, restart_subnetwork
from cpsverify.model.linear import LinearConstraint, negate_constraint
from cpsverify.parametric.search.exploration import AbstractPath, Explorer, Precision
from cpsverify.parametric.search.farkas_search import SimplexFarkasOracle, find_farkas_multipliers
from cpsverify.parametric.search.generalization import generalize_trees
from cpsverify.util.budget import Budget

_MAX_ESCAPES = 5
_LONG_DELAY = 10**6
"""Without a horizon, the time that a run from a timelock is claimed not to exceed."""


def confirm_timelock(
    subnetwork: Subnetwork, run: AbstractPath, escapes: list[Escape], oracle: SimplexFarkasOracle, budget: Budget
) -> tuple[Disjunct, Timelock] | None:
    """Return a final condition of `run` from which time cannot diverge in `subnetwork`, and the proof of that.

    The paths by which time does diverge from states in the run's final condition are appended to `escapes`.
    """
    components, disjunct = run.components, run.bad_disjunct or ()
    variables = {name for component in subnetwork.components for name in component.variables}
    modes = encode_paths(components, run.paths, ())[1]
    if not all(variables.issuperset(dict(constraint.terms)) for constraint in disjunct):
        visible = [constraint for constraint in disjunct if variables.issuperset(dict(constraint.terms))]
        disjunct = tuple(dict.fromkeys([*visible, *_project_facts(disjunct, variables, oracle, budget)]))

    def is_reached(final_condition: Disjunct) -> bool:
        premises, _ = encode_paths(components, run.paths, final_condition)
        return find_farkas_multipliers([oracle.evaluate_constraint(constraint) for _, constraint in premises]) is None

    for max_delay in (0, *[_LONG_DELAY if subnetwork.horizon is None else None] * _MAX_ESCAPES):
        restarted, precision = restart_subnetwork(subnetwork, modes, disjunct), Precision()
        divergent = get_divergent_states(subnetwork, max_delay)
        explorer = Explorer(restarted.components, divergent, oracle, budget)
        result = explorer.refine_abstraction(precision, subnetwork.horizon is not None)
        if not isinstance(result, AbstractPath):
            graphs = generalize_trees(result, divergent, precision, oracle)
            return disjunct, Timelock(graphs, max_delay)
        if max_delay == 0:
            continue
        escapes.append(Escape(tuple(sorted(modes.items())), disjunct, tuple(map(tuple, result.paths))))
        escape = encode_escape(subnetwork, escapes[-1], result.bad_disjunct or ())
        cuts = (negate_constraint(fact)[0] for fact in _project_facts(escape, variables, oracle, budget))
        if (cut := next((cut for cut in cuts if is_reached((*disjunct, cut))), None)) is None:
            return None
        disjunct = (*disjunct, cut)
    return None


def _project_facts(
    constraints: Sequence[LinearConstraint], variables: set[str], oracle: SimplexFarkasOracle, budget: Budget
) -> list[LinearConstraint]:
    """Return the facets of the projection of `constraints` on `variables`, with polynomial coefficients."""
    mentioned = {name for constraint in constraints for name, _ in constraint.terms}
    region = project_constraints(map(oracle.evaluate_constraint, constraints), mentioned - variables, budget)
    return oracle.derive_facts(split_equalities(region.constraints if region else ()), constraints, variables)
