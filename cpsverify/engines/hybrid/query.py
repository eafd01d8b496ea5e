"""A reachability query, which the engines for automata take, and the helpers that they share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from cpsverify.engines.hybrid.trace.path_encoding import concretize_path
from cpsverify.engines.interface import Resumable
from cpsverify.kernel.offline.hybrid_invariant import Invariant
from cpsverify.kernel.offline.hybrid_trace import Run
from cpsverify.model.linear import (
    EQ,
    TRUE,
    Formula,
    InMode,
    LinearConstraint,
    get_disjuncts,
    iter_atoms,
    make_and,
    make_constraint,
    map_atoms,
    to_primed,
)
from cpsverify.model.network import TIME, Location, Network, Path
from cpsverify.model.results import State
from cpsverify.semantics.slicing import Slice, Slicer, compute_support
from cpsverify.semantics.transition_encoding import TransitionEncoding
from cpsverify.util.budget import Budget
lazy from cpsverify.engines.hybrid.invariants.template_polyhedra import TemplatePolyhedraAnalysis

_SOLVER_WORK_PER_WORK = 100


@dataclass(eq=False)
class ReachabilityQuery:
    """Whether `network` reaches `bad`. Engines share the cached `template_analysis`."""

    network: Network
    bad: Formula
    template_analysis: TemplatePolyhedraAnalysis | None = None

    @cached_property
    def encoding(self) -> TransitionEncoding:
        return TransitionEncoding(self.network)

    @cached_property
    def slicer(self) -> Slicer:
        return Slicer(self.network)

    @cached_property
    def width(self) -> int:
        """The least number of automata whose modes one disjunct of `bad` tests."""
        return min((len(compute_support([disjunct]).automata) for disjunct in get_disjuncts(self.bad)), default=0)

    @cached_property
    def is_time_limit(self) -> bool:
        """Whether `bad` only bounds a clock from below that nothing resets, so that a violation is any long run."""
        bad = self.bad
        if not isinstance(bad, LinearConstraint) or len(bad.terms) != 1 or bad.terms[0][1] > 0:
            return False
        rate = make_constraint({to_primed(name := bad.terms[0][0]): 1}, EQ, 1)
        has_rate = (all(rate in mode.flow for mode in automaton.modes) for automaton in self.network.automata)
        return name == TIME or (name not in self.slicer.writers and any(has_rate))

    @cached_property
    def size(self) -> float:
        automata = self.network.automata
        updates = sum(len(jump.update) for automaton in automata for jump in automaton.jumps)
        return sum(len(automaton.modes) + len(automaton.jumps) for automaton in automata) + updates / 3


type Evidence = Invariant | Run
"""An unchecked invariant, or a replayed run into a bad state."""

type EngineRun = Resumable[Evidence | None]
"""It returns None if the engine is inconclusive."""


@contextmanager
def use_solver_budget(budget: Budget) -> Iterator[Budget]:
    """Provide `budget` in the finer work units of the SMT engines."""
    solver_budget = budget.create_child(work=budget.work * _SOLVER_WORK_PER_WORK)
    try:
        yield solver_budget
    finally:
        budget.work = solver_budget.work / _SOLVER_WORK_PER_WORK


def concretize_and_charge(network: Network, path: Path, bad: Formula, budget: Budget) -> Run | None:
    """Call `concretize_path` with no work limit, so that it is not deferred, then charge `budget`."""
    run = concretize_path(network, path, bad, budget.create_child())
    budget.work -= 10 + len(network.automata) + 3 * len(path.steps)
    return run


def weaken_atoms(network_slice: Slice, formula: Formula) -> Formula:
    """Return a formula with each atom of `formula` that the slice can read. Weakening a disjunction loses them all."""
    return make_and(dict.fromkeys(map(network_slice.weaken_formula, dict.fromkeys(iter_atoms(formula)))))


def lift_invariant(network_slice: Slice, invariant: Formula) -> Formula:
    """Translate a slice's `invariant` to the full network, dropping tests of the single-mode environment."""

    def drop_environment_test(atom: LinearConstraint | InMode) -> Formula:
        return TRUE if isinstance(atom, InMode) and atom.automaton == len(network_slice.retained) else atom

    return network_slice.lift_formula(map_atoms(invariant, drop_environment_test))


def get_location(network: Network, state: State) -> Location:
    return tuple(
        [[mode.name for mode in automaton.modes].index(state.modes[automaton.name]) for automaton in network.automata]
    )


def extract_path(network: Network, run: Run) -> Path:
    return Path(get_location(network, run.states[0]), tuple(filter(None, run.steps)))
