"""Forward reachability for one component: a flowpipe for each node, and a node for each way to jump.

Invariant: each reachable state is in a pending node or in its future, or has been checked against the query.

Time progress is a safety property here. If no reachable state is stuck (`Location.find_stuck_condition`),
then from each one some run delays or follows an edge of the node graph. Each cycle of that graph must contain
a positive minimum delay, so the run reaches the horizon or, without one, lets time grow without bound.
"""

import graphlib
import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple

import numpy as np

from cpsverify.arithmetic.validated.intervals import EnclosureError, FloatInterval
from cpsverify.arithmetic.validated.matrices import compute_gamma, round_up
from cpsverify.kernel.ode.advice import Advisor
from cpsverify.kernel.ode.conditions import UNBOUNDED, Bounds, Case, conjoin_cases, conjoin_conditions, restrict_case
from cpsverify.kernel.ode.delays import Delay, Span, is_identity, merge_regions, take_transition
from cpsverify.kernel.ode.flows.flowpipes import generate_segments
from cpsverify.kernel.ode.flows.segments import Segment
from cpsverify.kernel.ode.regions import Region, Space, intersect_boxes
from cpsverify.kernel.ode.state_sets import StateSet
from cpsverify.kernel.ode.systems import HybridSystem, Location, Modes, Transition
from cpsverify.model.linear import Formula
from cpsverify.model.real_terms import RealTerm, to_term
from cpsverify.util.budget import Budget

STUCK = -1
"""The index of the predicate whose unreachability gives time progress."""


@dataclass(frozen=True)
class Query:
    """Which `predicates` may be reached, in runs with at most `max_jumps` jumps of each automaton?

    With `observed` not None, a `Sample` of those terms is recorded for each segment.
    """

    predicates: Sequence[Formula] = ()
    observed: Sequence[RealTerm] | None = None
    checks_progress: bool = False
    max_jumps: int | None = None
    allows_cycles: bool = True


class Sample(NamedTuple):
    """At each `time`, an observed term lies in `values`, and its value minus slope * time lies in `offsets`."""

    modes: Modes
    time: FloatInterval
    predicates: frozenset[int]
    values: list[FloatInterval]
    slopes: list[float]
    offsets: list[FloatInterval]


class Overlap(NamedTuple):
    """`region` of the enclosure may satisfy `case`."""

    location: Location
    case: Case
    region: Region


@dataclass(eq=False)
class Node:
    """States on entry to `location`.

    Each of them was in every location of `visited` at this instant, so a jump back there adds nothing. The
    value is True if all of them could delay there. `instant_sources` may reach this node with no delay.
    """

    location: Location
    states: StateSet
    facts: Case
    jump_counts: tuple[int, ...]
    visited: Mapping[Modes, bool] = field(default_factory=dict)
    instant_sources: frozenset[int] = frozenset()
    depth: int = 0
    index: int = 0


class Reachability:
    """After `explore` returns True, a predicate that is not in `overlaps` is unreachable."""

    def __init__(self, system: HybridSystem, query: Query, advisor: Advisor, budget: Budget) -> None:
        self.system, self.query, self._advisor, self._budget = system, query, advisor, budget
        self.overlaps: dict[int, Overlap] = {}
        self.samples: list[Sample] = []
        self.is_truncated = self.has_cycles = False
        self.failure = ""
        self.node_count = self.segment_count = 0
        self.time: FloatInterval = (0.0, 0.0)
        self._pending: list[tuple[float, int, Node]] = []
        self._indices = count()
        self._widened: dict[Modes, list[Node]] = {}
        self._instant_edges: dict[int, set[int]] = {}
        self._targets: dict[tuple[Modes, frozenset[Transition]], list[tuple[int, Case]]] = {}

    def explore_from(self, root: Node) -> bool:
        """Return False if the advisor stops the search, or no enclosure is found; `failure` then says why."""
        self._push_node(root)
        try:
            with np.errstate(all="ignore"):
                while self._pending:
                    self._check_budget()
                    node = self._widen_node(self._pop_node())
                    if node:
                        self._instant_edges[node.index] = set(node.instant_sources)
                        self._explore_node(node)
            graphlib.TopologicalSorter(self._instant_edges).prepare()
        except graphlib.CycleError:
            self.failure = "a cycle of jumps may take no time"
        except EnclosureError as error:
            self.failure = str(error)
            return False
        return True

    def _check_budget(self) -> None:
        self._budget.charge_work()
        if self._advisor.should_stop(self):
            raise EnclosureError("")

    def _push_node(self, node: Node) -> None:
        node.index = next(self._indices)
        heapq.heappush(self._pending, (node.states.box[-1][0], node.index, node))

    def _pop_node(self) -> Node:
        node = heapq.heappop(self._pending)[2]
        candidates = [other for _, _, other in self._pending if other.location is node.location]
        nodes = [node, *{candidates[index]: None for index in self._advisor.choose_merge(node, candidates)}]
        if len(nodes) == 1:
            return node
        self._pending = [entry for entry in self._pending if entry[2] not in nodes]
        heapq.heapify(self._pending)
        space = Space(self.system, (), self._advisor)
        regions = [region for other in nodes if (region := space.intersect_case(other.states, other.facts))]
        if regions:
            node.states, node.facts = merge_regions(regions)
        return replace(
            node,
            jump_counts=tuple(map(min, *[other.jump_counts for other in nodes], strict=True)),
            visited={
                modes: all(other.visited[modes] for other in nodes)
                for modes in node.visited
                if all(modes in other.visited for other in nodes)
            },
            instant_sources=frozenset().union(*[other.instant_sources for other in nodes]),
        )

    def _widen_node(self, node: Node) -> Node | None:
        """Return None if an earlier box contains `node`. The advisor may replace the node by a box."""
        box = Space(self.system, (), self._advisor).clip_box(node.states.box, node.facts)
        if box is None:
            return None
        earlier = self._widened.setdefault(node.location.modes, [])
        if container := next((other for other in earlier if self._contains_node(other, node, box)), None):
            self._instant_edges[container.index] |= node.instant_sources
            self.has_cycles = True
            return None
        proposal = self._advisor.choose_widening(node, box)
        if proposal is None:
            return node
        if not self.query.allows_cycles:
            raise EnclosureError("jumps may accumulate")
        facts = dict(node.facts)
        for name, (low, high), (wide_low, wide_high) in zip(self.system.variables, box, proposal, strict=True):
            tight, wide = Bounds.from_ends(low, high), Bounds.from_ends(wide_low, wide_high)
            tight = tight.intersect_bounds(facts.get(to_term(name), UNBOUNDED)) or tight
            facts[to_term(name)] = Bounds(
                wide.lower if wide_low < low else tight.lower, wide.upper if wide_high > high else tight.upper
            )
        states = StateSet.from_box([facts[to_term(name)].interval for name in self.system.variables])
        earlier.append(replace(node, states=states, facts=facts))
        return earlier[-1]

    def _contains_node(self, container: Node, node: Node, box: Sequence[FloatInterval]) -> bool:
        """`container` is all of the states that satisfy its facts. Variables that nothing reads are ignored."""
        if self.query.max_jumps is not None and any(
            map(int.__gt__, container.jump_counts, node.jump_counts, strict=True)
        ):
            return False
        if any(node.visited.get(modes, -1) < flag for modes, flag in container.visited.items()):
            return False
        live = self.system.find_live_variables(node.location.modes, self.query.predicates, self.query.observed or ())
        ranges = {to_term(name): Bounds.from_ends(*ends) for name, ends in zip(self.system.variables, box, strict=True)}
        known = conjoin_cases(ranges, node.facts) or ranges
        return all(
            term.variables.isdisjoint(live) or bounds.contains_bounds(known.get(term, UNBOUNDED))
            for term, bounds in container.facts.items()
        )

    def _get_targets(self, location: Location, excluded: frozenset[Transition] = frozenset()) -> list[tuple[int, Case]]:
        """The cases of each predicate, and those of the states that are stuck without `excluded`."""
        if (location.modes, excluded) not in self._targets:
            conditions = {
                index: conjoin_conditions(location.to_condition(predicate), [location.invariant or {}])
                for index, predicate in enumerate(self.query.predicates)
            }
            if self.query.checks_progress:
                usable = [transition for transition in location.transitions if transition not in excluded]
                conditions[STUCK] = location.find_stuck_condition(usable)
            targets = [(index, case) for index, condition in conditions.items() for case in condition]
            self._targets[location.modes, excluded] = targets
        return self._targets[location.modes, excluded]

    def _is_open(self, index: int) -> bool:
        return index not in self.overlaps or (index != STUCK and self.query.observed is not None)

    def _explore_node(self, node: Node) -> None:
        location, advisor = node.location, self._advisor
        if location.invariant is None or (facts := conjoin_cases(node.facts, location.invariant)) is None:
            return
        targets = self._get_targets(location)
        guards = [(transition, case) for transition in location.transitions for case in transition.guard]
        watched = {term for _, case in (*targets, *guards) for term in case} | {*location.invariant}
        facts = {term: bounds for term, bounds in facts.items() if term in watched or term.text in term.variables}
        states, self.time = node.states, node.states.box[-1]
        if not location.is_urgent:
            states = states.absorb_radius(advisor, not location.vector_field.is_affine)
            states = states.change_basis(*advisor.choose_symbols(states, location.vector_field))
        inputs = max([location.inputs, *[transition.inputs for transition in location.transitions]], key=len)
        space = Space(self.system, inputs, advisor)
        if not space.may_intersect(states.box, facts):
            return
        self.node_count += 1

        def intersect_entry(case: Case) -> Region | None:
            restricted = restrict_case(case, facts) if space.may_intersect(states.box, case) else None
            return None if restricted is None else space.intersect_case(states, restricted)

        returning = {jump for jump in location.transitions if jump.target in node.visited and is_identity(jump, facts)}
        reached = set()
        for index, case in self._get_targets(
            location, frozenset([jump for jump in returning if not node.visited[jump.target]])
        ):
            if self._is_open(index) and (region := intersect_entry(case)):
                self.overlaps.setdefault(index, Overlap(location, case, region))
                reached.add(index)
        if self.query.observed is not None and (region := intersect_entry({})):
            self._record_region(location, region, region.box, reached)
        windows = [
            _Window(transition, case, None if transition in returning else intersect_entry(case))
            for transition, case in guards
        ]
        can_delay = (
            self.query.checks_progress
            and not location.is_urgent
            and any(window.entry and is_identity(window.transition, facts) for window in windows)
            and not any(intersect_entry(case) for case in location.find_stuck_condition([]))
        )
        stay = _Stay(node, Delay(location, space, facts, location.invariant), space, can_delay)
        if not location.is_urgent and stay.delay.permanent is not None:
            self._explore_flow(stay, states, targets, windows)
        for window in windows:
            self._close_window(stay, window)

    def _explore_flow(
        self, stay: _Stay, states: StateSet, targets: list[tuple[int, Case]], windows: list[_Window]
    ) -> None:
        location, space, delay = stay.node.location, stay.space, stay.delay
        assert location.invariant is not None
        targets = [(index, case) for index, case in targets if delay.conjoin_facts(case) is not None]
        windows = [window for window in windows if delay.conjoin_facts(window.case) is not None]
        near_targets: list[tuple[int, Case]] = []
        near_windows: list[_Window] = []

        def is_near_event(segment: Segment) -> bool:
            near_targets[:] = [
                (index, case)
                for index, case in targets
                if self._is_open(index) and space.may_intersect(segment.box, case)
            ]
            near_windows[:] = [window for window in windows if space.may_intersect(segment.box, window.case)]
            return bool(near_targets or near_windows)

        controller = self._advisor.create_controller(location.vector_field, states, location.invariant)
        for number, segment in enumerate(
            generate_segments(location.vector_field, states, space, location.invariant, controller, is_near_event)
        ):
            self.segment_count, self.time = self.segment_count + 1, segment.box[-1]
            self._check_budget()
            if not delay.advance_segment(segment):
                return
            assert delay.facts is not None
            reached = set()
            for index, case in near_targets:
                if index not in reached and (span := delay.find_overlap(segment, case)):
                    self.overlaps.setdefault(index, Overlap(location, case, span.region))
                    reached.add(index)
            for window in windows:
                restricted = delay.conjoin_facts(window.case) if window in near_windows else None
                if restricted is not None and (span := delay.locate_case(segment, restricted)):
                    window.is_immediate |= number == 0 and span.start == -1
                    window.spans.append(span)
                else:
                    self._close_window(stay, window)
            if self.query.observed is not None and (span := delay.locate_case(segment, delay.facts)):
                self._record_region(location, span.region, segment.box, reached)
            if not space.may_intersect(segment.end_box, location.invariant):
                return
            is_restart = controller.should_restart()
            if is_restart or space.may_leave(segment.end_box, location.invariant):
                region = space.intersect_case(segment.enclose_states(1.0, 1.0), delay.facts)
                if region is None:
                    return
                if is_restart:
                    facts = {
                        term: bounds for term, bounds in delay.facts.items() if term.variables.isdisjoint(space.inputs)
                    }
                    successor = merge_regions([region.apply_reset(list(map(to_term, self.system.variables)), facts)])
                    self._push_node(Node(location, *successor, stay.node.jump_counts, depth=stay.node.depth + 1))
                    return

    def _close_window(self, stay: _Stay, window: _Window) -> None:
        """Queue the successors of the states collected in `window`, and empty it."""
        entry, spans, transition, node = window.entry, window.spans, window.transition, stay.node
        if not (entry or spans):
            return
        sources = frozenset([node.index] if entry or window.is_immediate else [])
        window.entry, window.spans, window.is_immediate = None, [], False
        counts = tuple([jumps + (index in transition.moving) for index, jumps in enumerate(node.jump_counts)])
        if self.query.max_jumps is not None and max(counts) > self.query.max_jumps:
            self.is_truncated = True
            return
        visited = {} if transition.reset else {node.location.modes: False}
        if entry and not spans and is_identity(transition, entry.facts):
            visited = {**node.visited, node.location.modes: stay.can_delay}
        part_count, group_count = self._advisor.partition_window([span.region for span in spans]) if spans else (1, 1)
        regions = [part.region for span in spans for part in stay.delay.subdivide_span(span, part_count)]
        regions = [take_transition(region, transition) for region in ([entry, *regions] if entry else regions)]
        group_size = -(-len(regions) // max(group_count, 1)) or 1
        for start in range(0, len(regions), group_size):
            states, facts = merge_regions(regions[start : start + group_size])
            target = self.system.get_location(transition.target)
            self._push_node(Node(target, states, facts, counts, visited, sources, node.depth + 1))

    def _record_region(
        self, location: Location, region: Region, box: Sequence[FloatInterval], reached: set[int]
    ) -> None:
        terms = [term.substitute(location.algebraic) for term in self.query.observed or ()]
        clipped = region.space.clip_box(box, region.facts)
        if clipped is None:
            return
        forms = region.enclose_forms([*terms, to_term(self.system.variables[-1])])
        time = forms.matrix[-1]
        slopes = forms.matrix[:-1, 1:] @ time[1:] / (time[1:] @ time[1:] + 1e-18)
        rounding = forms.radius + compute_gamma(0) * forms.norms
        rows = np.vstack([forms.matrix, forms.matrix[:-1] - np.outer(slopes, time)])
        bounds = region.bound_rows(
            rows, round_up(np.concatenate([forms.radius, rounding[:-1] + np.abs(slopes) * rounding[-1]]))
        )
        ranges = [region.space.enclose_term(term, clipped) for term in terms] + [
            clipped[len(self.system.variables) - 1]
        ]
        *values, time_range = intersect_boxes(ranges, bounds[: len(ranges)])
        self.samples.append(
            Sample(location.modes, time_range, frozenset(reached), values, slopes.tolist(), bounds[len(ranges) :])
        )


class _Stay(NamedTuple):
    node: Node
    delay: Delay
    space: Space
    can_delay: bool


@dataclass(eq=False)
class _Window:
    """The consecutive states in which one case of a guard may hold: on entry, and in later segments."""

    transition: Transition
    case: Case
    entry: Region | None
    spans: list[Span] = field(default_factory=list)
    is_immediate: bool = False
