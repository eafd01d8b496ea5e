"""Preimages of cubes, under the flows and invariants of only the automata relevant to each cube.

Omitting an invariant only adds states, so the preimages are over-approximations. A `tracked` automaton is
relevant to every cube; if all automata are tracked, the preimages are exact.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from cpsverify.arithmetic.polyhedra import Polyhedron, eliminate_variables, make_minimal_polyhedron, make_polyhedron
from cpsverify.engines.hybrid.backward.bitmask_domain import Cube
from cpsverify.engines.hybrid.backward.transitions import ActionGroups, BitmaskTransitions, JumpGroup
from cpsverify.engines.hybrid.invariants.syntactic_bounds import (
    find_piecewise_constants,
    get_variable_bounds,
    infer_syntactic_bounds,
)
from cpsverify.model.linear import (
    EQ,
    LinearConstraint,
    is_primed,
    rename_variables,
    to_inequalities,
    to_primed,
    to_unprimed,
)
from cpsverify.semantics.polyhedral import TIME_IS_ZERO, Flow, get_constraint_variables
from cpsverify.util.budget import Budget


class Region(NamedTuple):
    """A cube, and in `states` the solutions of its constraints that satisfy the known invariants."""

    cube: Cube
    states: Polyhedron


class _ModeClass(NamedTuple):
    """Modes with equal delay behaviour. `limiting` has the invariant constraints that can be violated."""

    mask: int
    urgent: bool
    flow: tuple[LinearConstraint, ...]
    invariant: tuple[LinearConstraint, ...]
    limiting: tuple[LinearConstraint, ...]


def _get_limiting_constraints(
    invariant: tuple[LinearConstraint, ...], flow: tuple[LinearConstraint, ...]
) -> tuple[LinearConstraint, ...]:
    rates = get_variable_bounds(flow)
    return tuple(
        constraint
        for original in invariant
        for constraint in to_inequalities(original)
        if any(rates.get((to_primed(name), 1 if weight > 0 else -1), 1) > 0 for name, weight in constraint.terms)
    )


def _merge_mode_classes(mask: int, mode_classes: Sequence[_ModeClass]) -> _ModeClass:
    return _ModeClass(
        mask,
        any(mode_class.urgent for mode_class in mode_classes),
        tuple([constraint for mode_class in mode_classes for constraint in mode_class.flow]),
        tuple([constraint for mode_class in mode_classes for constraint in mode_class.invariant]),
        tuple([constraint for mode_class in mode_classes for constraint in mode_class.limiting]),
    )


def _index_by_variable(constraints: Iterable[LinearConstraint]) -> dict[str, list[LinearConstraint]]:
    by_variable: dict[str, list[LinearConstraint]] = {}
    for constraint in constraints:
        for name, _ in constraint.terms:
            by_variable.setdefault(name, []).append(constraint)
    return by_variable


class PreimageOperator:
    """`is_possible` may reject masks that contain no reachable state."""

    def __init__(
        self, transitions: BitmaskTransitions, tracked: Collection[int], is_possible: Callable[[int], bool]
    ) -> None:
        self._transitions, self._tracked, self._is_possible = transitions, tracked, is_possible
        self._layout = layout = transitions.layout
        self._automata = transitions.network.automata
        self._discrete = find_piecewise_constants(transitions.network)
        self.bounds = [
            constraint
            for constraint in infer_syntactic_bounds(transitions.network)
            if constraint.terms[0][0] not in layout.variable_domains
        ]
        self._bounds_by_variable = _index_by_variable(self.bounds)
        self._initial = [
            (cube.mask, _index_by_variable([*cube.constraints, TIME_IS_ZERO])) for cube in transitions.initial
        ]
        self._owners: dict[str, list[int]] = {}
        self._flow_variables: list[frozenset[str]] = []
        for index, automaton in enumerate(self._automata):
            rates = get_constraint_variables(
                constraint for flow in {mode.flow for mode in automaton.modes} for constraint in flow
            )
            self._flow_variables.append(frozenset(to_unprimed(rate) for rate in rates))
            for name in self._flow_variables[index]:
                self._owners.setdefault(name, []).append(index)
        self._actions_by_written_key: dict[int | str, set[int]] = {}
        for action_index, action in enumerate(transitions.actions):
            for group in (group for groups in action for group in groups):
                assigned = layout.get_restricted_slots(layout.full_mask ^ group.effect.written_fields)
                keys: list[int | str] = [group.automaton, *assigned, *group.effect.writes]
                for key in keys:
                    self._actions_by_written_key.setdefault(key, set()).add(action_index)
        self._invariant_variables: dict[tuple[int, int], set[str]] = {}
        self._mode_classes: dict[tuple[int, int, bool, frozenset[str]], list[_ModeClass]] = {}
        self._flows: dict[tuple[LinearConstraint, ...], Flow | None] = {}

    def add_bounds(self, constraints: Iterable[LinearConstraint]) -> list[LinearConstraint]:
        """Return `constraints` with the syntactic bounds on their variables."""
        constraints = list(constraints)
        return constraints + [
            bound
            for name in sorted(get_constraint_variables(constraints))
            for bound in self._bounds_by_variable.get(name, ())
        ]

    def find_initial_mask(self, region: Region) -> int:
        """Return the mask of some initial states in `region`, or 0 if there are none."""
        for mask, initial_constraints in self._initial:
            if self._layout.is_satisfiable(mask := mask & region.cube.mask):
                constraints, frontier = set[LinearConstraint](), region.states.constraints
                while frontier := tuple(
                    {
                        constraint
                        for name in get_constraint_variables(frontier)
                        for constraint in initial_constraints.get(name, ())
                    }
                    - constraints
                ):
                    constraints.update(frontier)
                if region.states.has_point_in(sorted(constraints)):
                    return mask
        return 0

    def iter_jump_preimages(self, cube: Cube, budget: Budget) -> Iterator[tuple[Cube, tuple[JumpGroup, ...]]]:
        """Yield cubes that contain every state outside `cube` that has a step into it."""
        names = get_constraint_variables(cube.constraints)
        keys: list[int | str] = [*self._layout.get_restricted_slots(cube.mask), *names]
        for action_index in sorted(
            {action_index for key in keys for action_index in self._actions_by_written_key.get(key, ())}
        ):
            for mask, groups in self._iter_joint_choices(self._transitions.actions[action_index], cube.mask, budget):
                writes = frozenset[str]().union(*[group.effect.writes for group in groups])
                if not mask & ~cube.mask and writes.isdisjoint(names):
                    continue
                if (constraints := self._compute_pre_constraints(cube.constraints, groups, writes, budget)) is not None:
                    yield Cube(mask, tuple(constraints)), groups

    def _iter_joint_choices(
        self, action: ActionGroups, target_mask: int, budget: Budget
    ) -> Iterator[tuple[int, tuple[JumpGroup, ...]]]:
        """Yield (source mask, one jump group per participant) for each way into `target_mask`."""
        layout = self._layout
        pending: list[tuple[int, int, int, tuple[JumpGroup, ...]]] = [(layout.full_mask, 0, 0, ())]
        while pending:
            guard_mask, written_fields, assigned_bits, chosen = pending.pop()
            if len(chosen) == len(action):
                if layout.is_satisfiable(mask := (target_mask | written_fields) & guard_mask) and self._is_possible(
                    mask
                ):
                    yield mask, chosen
                continue
            groups = action[len(chosen)]
            budget.charge_work(len(groups) / 20)
            if len(groups) > 1 and chosen and not self._is_possible(guard_mask):
                continue
            slot = groups[0].automaton
            field = layout.fields[slot]
            for group in groups:
                effect = group.effect
                conflict = effect.assigned_bits & (~target_mask | written_fields & ~assigned_bits)
                if not conflict and (sources := group.get_sources(target_mask & field)):
                    narrowed = guard_mask & effect.guard_mask & layout.make_slot_mask(slot, sources)
                    if layout.is_satisfiable(narrowed):
                        pending.append(
                            (
                                narrowed,
                                written_fields | field | effect.written_fields,
                                assigned_bits | effect.assigned_bits,
                                (*chosen, group),
                            )
                        )

    @staticmethod
    def _compute_pre_constraints(
        post_constraints: tuple[LinearConstraint, ...],
        groups: tuple[JumpGroup, ...],
        writes: frozenset[str],
        budget: Budget,
    ) -> list[LinearConstraint] | None:
        def prime_written(name: str) -> str:
            return to_primed(name) if name in writes else name

        def unprime_unwritten(name: str) -> str:
            return to_unprimed(name) if is_primed(name) and to_unprimed(name) not in writes else name

        budget.charge_work(len(post_constraints) / 10)
        constraints = (
            [rename_variables(constraint, prime_written) for constraint in post_constraints]
            if writes
            else list(post_constraints)
        )
        constraints += [
            rename_variables(constraint, unprime_unwritten)
            for group in groups
            for constraint in group.effect.constraints
        ]
        return eliminate_variables(constraints, set(map(to_primed, writes)), budget)

    def iter_delay_preimages(self, cube: Cube, budget: Budget) -> Iterator[Region]:
        """Yield regions that contain `cube` and every state that has a delay into it."""
        names = get_constraint_variables(cube.constraints)
        if not self._tracked and names <= self._discrete:
            if states := make_minimal_polyhedron(self.add_bounds(cube.constraints), budget):
                yield Region(Cube(cube.mask, states.constraints), states)
            return
        for mode_class, implied in self._partition_mask(cube.mask, names, budget):
            all_constraints = self.add_bounds([*cube.constraints, *mode_class.invariant])
            budget.charge_work(2 + len(all_constraints) / 2)
            context = all_constraints[len(cube.constraints) :]
            implied.update(context[len(mode_class.invariant) :])
            for states in self._compute_delay_preimage(cube.constraints, mode_class, context, budget):
                yield Region(Cube(mode_class.mask, tuple([r for r in states.constraints if r not in implied])), states)

    def _compute_delay_preimage(
        self,
        constraints: Sequence[LinearConstraint],
        mode_class: _ModeClass,
        context: list[LinearConstraint],
        budget: Budget,
    ) -> list[Polyhedron]:
        if (end := make_polyhedron([*constraints, *context])) is None:
            return []
        flow = None if mode_class.urgent else self._get_flow(mode_class.flow)
        if flow and (
            continuous := get_constraint_variables([*constraints, *mode_class.limiting])
            - self._discrete
            - flow.zero_rate_variables
        ):
            relaxed = Polyhedron((*constraints, *mode_class.limiting))
            images = flow.compute_image(relaxed, continuous, context, False, budget)
            return [end if image is relaxed else image for image in images]
        return [make_minimal_polyhedron(end.constraints, budget) or end]

    def _get_flow(self, constraints: tuple[LinearConstraint, ...]) -> Flow | None:
        if constraints not in self._flows:
            zero_rates = [
                LinearConstraint(((rate, 1),), EQ, 0)
                for rate in sorted(get_constraint_variables(constraints))
                if to_unprimed(rate) in self._discrete
            ]
            rates = make_polyhedron([*constraints, *zero_rates])
            self._flows[constraints] = Flow(rates) if rates else None
        return self._flows[constraints]

    def _partition_mask(
        self, mask: int, names: set[str], budget: Budget
    ) -> Iterator[tuple[_ModeClass, set[LinearConstraint]]]:
        """Split `mask` where flows or invariants differ. Yield each class with its implied constraints."""
        layout = self._layout
        relevant = {slot for slot in layout.get_restricted_slots(mask) if slot < layout.automaton_count}
        relevant.update(self._tracked)
        for index in {index for name in names for index in self._owners.get(name, ())} - relevant:
            is_uniform = len(self._classify_modes(index, mask, False, self._flow_variables[index] & names)) == 1
            if not (is_uniform and names.isdisjoint(self._get_invariant_variables(index, mask))):
                relevant.add(index)
        names = names.union(*(self._get_invariant_variables(index, mask) for index in relevant))
        involved = sorted(relevant.union(*(self._owners.get(name, ()) for name in names)))
        classes = {i: self._classify_modes(i, mask, i in relevant, self._flow_variables[i] & names) for i in involved}
        involved.sort(key=lambda index: len(classes[index]))
        pending: list[tuple[int, tuple[_ModeClass, ...]]] = [(mask, ())]
        while pending:
            mask, chosen = pending.pop()
            if len(chosen) == len(involved):
                untracked = (member for i, member in zip(involved, chosen, strict=True) if i not in self._tracked)
                yield (
                    _merge_mode_classes(mask, chosen),
                    {constraint for member in untracked for constraint in member.invariant},
                )
                continue
            options = classes[involved[len(chosen)]]
            budget.charge_work(len(options) / 50)
            for option in options:
                if len(options) == 1 or self._is_possible(mask & option.mask):
                    pending.append((mask & option.mask, (*chosen, option)))

    def _get_invariant_variables(self, index: int, mask: int) -> set[str]:
        key = index, mask & self._layout.fields[index]
        if key not in self._invariant_variables:
            modes = [self._automata[index].modes[mode_index] for mode_index in self._layout.iter_value_indices(*key)]
            self._invariant_variables[key] = get_constraint_variables(
                constraint for mode in modes for constraint in mode.invariant
            )
        return self._invariant_variables[key]

    def _classify_modes(self, index: int, mask: int, is_relevant: bool, names: frozenset[str]) -> list[_ModeClass]:
        layout = self._layout
        key = index, mask & layout.fields[index], is_relevant, names
        if key not in self._mode_classes:
            classes: dict[tuple[bool, tuple[LinearConstraint, ...], tuple[LinearConstraint, ...]], int] = {}
            for mode_index in layout.iter_value_indices(index, mask):
                mode = self._automata[index].modes[mode_index]
                flow = mode.flow
                if index not in self._tracked and all(len(constraint.terms) == 1 for constraint in flow):
                    flow = tuple([constraint for constraint in flow if to_unprimed(constraint.terms[0][0]) in names])
                signature = mode.urgent, () if mode.urgent else flow, mode.invariant if is_relevant else ()
                classes[signature] = classes.get(signature, 0) | layout.get_bit(index, mode_index)
            self._mode_classes[key] = [
                _ModeClass(
                    layout.make_slot_mask(index, modes),
                    urgent,
                    flow,
                    invariant,
                    _get_limiting_constraints(invariant, flow),
                )
                for (urgent, flow, invariant), modes in classes.items()
            ]
        return self._mode_classes[key]
