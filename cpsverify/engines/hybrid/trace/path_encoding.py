"""Encodes one path as linear constraints, with a local timeline per cluster of automata.

Automata that share no variable need no common order of jumps. So each cluster has its own timestamps, which
are equated only at shared events and at the end (Bu and Li, "Path-oriented bounded reachability analysis of
composed linear hybrid systems", 2011). Sorting a solution's jumps by time gives a run.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from cpsverify.engines.hybrid.trace.interleaving import LinearSegment, interleave_segments
from cpsverify.kernel.offline.hybrid_trace import Run, replay_hybrid_run
from cpsverify.model.linear import Formula, make_and, substitute_location, to_primed
from cpsverify.model.network import TIME, Location, Network, Path, Step
from cpsverify.semantics.components import find_clusters
from cpsverify.semantics.delays import DURATION
from cpsverify.semantics.polyhedral import TIME_IS_ZERO, PolyhedralSemantics, get_step_condition, to_auxiliary
from cpsverify.semantics.slicing import Slicer
from cpsverify.semantics.transitions import get_target_location, get_written_variables
from cpsverify.solvers.smt.linear_formulas import format_constraint, format_formula
from cpsverify.solvers.smt.solver import LINEAR_SEARCH_OPTIONS, Solver, format_and
from cpsverify.util.budget import Budget, BudgetExceededError
lazy from cpsverify.engines.hybrid.trace.long_paths import sample_run

# A longer path is first tried on polyhedra, unless they cost more than this work per step.
_LONG_PATH_STEPS, _WORK_PER_STEP = 300, 100

SymbolMap = Mapping[str, str]


@dataclass(frozen=True, eq=False, slots=True)
class DelaySegment:
    """A cluster's delay between two jumps: its `entry` and `exit` symbols, and their constraint `text`."""

    depth: int
    entry: SymbolMap
    exit: SymbolMap
    text: str


@dataclass(frozen=True, eq=False, slots=True)
class PathPrefix:
    """A path prefix with each cluster's last segment. `text` encodes its last step, or its start."""

    location: Location
    segments: tuple[DelaySegment, ...]
    text: str
    parent: PathPrefix | None = None
    step: Step = ()

    def list_prefixes(self) -> list[PathPrefix]:
        """Return all prefixes of this one, from the start to itself."""
        prefixes = [self]
        while parent := prefixes[-1].parent:
            prefixes.append(parent)
        return prefixes[::-1]


class PathEncoder:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.semantics = PolyhedralSemantics(network)
        self.solver = Solver(LINEAR_SEARCH_OPTIONS)
        self.clusters = find_clusters(Slicer(network))
        self.cluster_of = {
            index: cluster_index for cluster_index, cluster in enumerate(self.clusters) for index in cluster.automata
        }
        self._end_time = self.solver.declare_constant("end")
        self._symbol_stems = {name: f"x{variable_index}_" for variable_index, name in enumerate(network.variables)}

    @cached_property
    def _continuous(self) -> list[frozenset[str]]:
        return [cluster.variables - self.network.discrete for cluster in self.clusters]

    def get_step_clusters(self, step: Step) -> list[int]:
        """Return the indices of the clusters that participate in `step`."""
        return sorted({self.cluster_of[index] for index, _ in step})

    def encode_start(self, location: Location) -> PathPrefix:
        initial_symbols = {name: self.solver.declare_constant(stem) for name, stem in self._symbol_stems.items()}
        initial_symbols[TIME] = self.solver.declare_constant("start")
        segments = [
            self._encode_delay(
                cluster_index,
                0,
                location,
                {name: initial_symbols[name] for name in [*cluster.variables, *cluster.constants, TIME]},
            )
            for cluster_index, cluster in enumerate(self.clusters)
        ]
        initially = format_formula(
            make_and([substitute_location(self.network.initially, location), TIME_IS_ZERO]), initial_symbols.__getitem__
        )
        return PathPrefix(location, tuple(segments), format_and([initially, *(segment.text for segment in segments)]))

    def encode_step(self, prefix: PathPrefix, step: Step) -> PathPrefix:
        location, writes, segments = (
            get_target_location(prefix.location, step),
            get_written_variables(step),
            list(prefix.segments),
        )
        terms: dict[str, str] = {}
        texts = []
        for cluster_index in self.get_step_clusters(step):
            last = segments[cluster_index]
            fresh = {
                name: self.solver.declare_constant(f"{self._symbol_stems[name]}{last.depth}j")
                for name in writes & self.clusters[cluster_index].variables
            }
            segments[cluster_index] = self._encode_delay(
                cluster_index, last.depth + 1, location, {**last.exit, **fresh}
            )
            texts += [segments[cluster_index].text, *([f"(= {terms[TIME]} {last.exit[TIME]})"] if terms else [])]
            terms |= {**last.exit, **{to_primed(name): term for name, term in segments[cluster_index].entry.items()}}
        texts.append(format_formula(get_step_condition(prefix.location, step), terms.__getitem__))
        return PathPrefix(location, tuple(segments), format_and(texts), prefix, step)

    def encode_common_end(self, prefix: PathPrefix) -> str:
        """Return the constraint that all clusters end at the same time."""
        return format_and(f"(= {segment.exit[TIME]} {self._end_time})" for segment in prefix.segments)

    def encode_final_condition(self, prefix: PathPrefix, bad: Formula) -> str:
        """Return the constraint that the last state satisfies `bad`. It presupposes `encode_common_end`."""
        terms = {name: term for segment in prefix.segments for name, term in segment.exit.items()} | {
            TIME: self._end_time
        }
        return format_formula(substitute_location(bad, prefix.location), terms.__getitem__)

    def _encode_delay(self, cluster: int, depth: int, location: Location, entry: SymbolMap) -> DelaySegment:
        members = self.clusters[cluster].automata
        invariant = self.semantics.get_invariant(location, members)
        texts = [format_constraint(constraint, entry.__getitem__) for constraint in invariant]
        flow = self.semantics.get_flow(location, members)
        if flow is None:
            return DelaySegment(depth, entry, entry, format_and(texts))
        continuous = self._continuous[cluster] - flow.zero_rate_variables
        exit_symbols = {
            name: self.solver.declare_constant(f"{self._symbol_stems[name]}{depth}") for name in sorted(continuous)
        }
        exit_ = {**entry, **exit_symbols, TIME: self.solver.declare_constant(f"t{cluster}_{depth}")}
        duration = f"(- {exit_[TIME]} {entry[TIME]})"
        terms = {**exit_, **{to_auxiliary(name): term for name, term in entry.items()}, DURATION: duration}
        flow_texts = [
            format_constraint(constraint, terms.__getitem__) for constraint in flow.get_displacement(continuous)
        ]
        if flow.is_exact_at_zero_delay(continuous):
            texts += [f"(>= {duration} 0.0)", *flow_texts]
        else:
            unchanged = format_and(f"(= {exit_[name]} {entry[name]})" for name in [*exit_symbols, TIME])
            texts.append(f"(or {unchanged} {format_and([f'(> {duration} 0.0)', *flow_texts])})")
        texts += [format_constraint(constraint, exit_.__getitem__) for constraint in invariant]
        return DelaySegment(depth, entry, exit_, format_and(texts))

    def decode_run(self, prefix: PathPrefix) -> Run:
        """Return the run in the solver's current model of `prefix` and `encode_common_end`."""
        first, *extensions = prefix.list_prefixes()
        delays = [
            *first.segments,
            *(
                extension.segments[cluster_index]
                for extension in extensions
                for cluster_index in self.get_step_clusters(extension.step)
            ),
        ]
        terms = list({term: None for delay in delays for end in (delay.entry, delay.exit) for term in end.values()})
        values = dict(zip(terms, map(Fraction, self.solver.get_values(terms)), strict=True))

        def iter_linear_segments(extension: PathPrefix, changed: list[int]) -> Iterator[tuple[int, LinearSegment]]:
            for cluster_index in changed:
                ends = extension.segments[cluster_index].entry, extension.segments[cluster_index].exit
                yield (
                    cluster_index,
                    LinearSegment(*({name: values[term] for name, term in end.items()} for end in ends)),
                )

        initial_segments = dict(iter_linear_segments(first, list(range(len(first.segments)))))
        events = [
            (extension.step, dict(iter_linear_segments(extension, self.get_step_clusters(extension.step))))
            for extension in extensions
        ]
        return interleave_segments(self.network, first.location, initial_segments, events)


def concretize_path(network: Network, path: Path, bad: Formula, budget: Budget) -> Run | None:
    """Return a replayed run along `path` that ends in `bad`, or None if there is none.

    The steps of different clusters may be reordered.
    """
    if len(path.steps) > _LONG_PATH_STEPS:
        with suppress(BudgetExceededError):
            if run := sample_run(network, path, bad, budget.create_child(work=_WORK_PER_STEP * len(path.steps))):
                replay_hybrid_run(network, run, bad)
                return run
    encoder = PathEncoder(network)
    prefix = encoder.encode_start(path.start)
    encoder.solver.add_assertions(prefix.text)
    for step in path.steps:
        prefix = encoder.encode_step(prefix, step)
        encoder.solver.add_assertions(prefix.text)
    encoder.solver.add_assertions(encoder.encode_common_end(prefix), encoder.encode_final_condition(prefix, bad))
    if not encoder.solver.check_sat(budget=budget):
        return None
    run = encoder.decode_run(prefix)
    replay_hybrid_run(network, run, bad)
    return run
