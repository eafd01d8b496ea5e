"""Restricts a network to the runs that follow given sequences of modes, by unrolling those automata along them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from cpsverify.model.errors import InputError, format_suggestion
from cpsverify.model.linear import Formula, InMode, LinearConstraint, make_and, map_atoms
from cpsverify.model.network import Automaton, Network, Property
from cpsverify.model.results import PropertyResult, State, Verdict

ModePaths = Mapping[int, Sequence[int]]
"""The sequence of mode indices for some automata, by automaton index."""

END_PROPERTY = "@end of the path"
INDEX_SEPARATOR = "\0"


def resolve_paths(network: Network, paths: Mapping[str, Sequence[str]]) -> ModePaths:
    """Convert names to indices. Raise InputError for a path that is not in the automaton's graph."""
    automaton_indices = {automaton.name: index for index, automaton in enumerate(network.automata)}
    mode_paths = {}
    for name, modes in paths.items():
        if name not in automaton_indices:
            raise InputError(f"--path: there is no automaton '{name}'{format_suggestion(name, automaton_indices)}")
        automaton = network.automata[automaton_indices[name]]
        mode_indices = {mode.name: mode_index for mode_index, mode in enumerate(automaton.modes)}
        if unknown := [mode for mode in modes if mode not in mode_indices]:
            raise InputError(f"--path: {name} has no mode '{unknown[0]}'{format_suggestion(unknown[0], mode_indices)}")
        if not modes or mode_indices[modes[0]] not in automaton.start:
            starts = " or ".join(automaton.modes[mode].name for mode in automaton.start)
            raise InputError(f"--path: {name} starts in {starts}; begin its path there")
        for source, target in pairwise(modes):
            successors = [
                automaton.modes[j.target].name for j in automaton.outgoing_jumps[mode_indices[source]] if not j.idle
            ]
            if target not in successors:
                hint = f"go on to {' or '.join(dict.fromkeys(successors))}" if successors else "end the path there"
                raise InputError(f"--path: {name} has no jump from {source} to {target}; {hint}")
        mode_paths[automaton_indices[name]] = [mode_indices[mode] for mode in modes]
    return mode_paths


def unroll_network(network: Network, mode_paths: ModePaths) -> Network:
    def translate_mode_test(atom: LinearConstraint | InMode) -> Formula:
        if isinstance(atom, LinearConstraint) or atom.automaton not in mode_paths:
            return atom
        return replace(
            atom,
            modes=frozenset(
                path_index for path_index, mode in enumerate(mode_paths[atom.automaton]) if mode in atom.modes
            ),
        )

    def unroll_automaton(index: int, automaton: Automaton) -> Automaton:
        jumps = tuple([replace(jump, guard=map_atoms(jump.guard, translate_mode_test)) for jump in automaton.jumps])
        if (mode_path := mode_paths.get(index)) is None:
            return replace(automaton, jumps=jumps)
        modes = [
            replace(automaton.modes[m], name=f"{automaton.modes[m].name}{INDEX_SEPARATOR}{path_index}")
            for path_index, m in enumerate(mode_path)
        ]
        # The path is finite, so its jumps need not count against the bound.
        path_jumps = [
            replace(jump, source=path_index, target=path_index if jump.idle else path_index + 1, idle=True)
            for path_index, mode in enumerate(mode_path)
            for jump in jumps
            if jump.source == mode and (jump.idle or [jump.target] == mode_path[path_index + 1 : path_index + 2])
        ]
        return replace(automaton, modes=tuple(modes), jumps=tuple(path_jumps), start=(0,))

    end = Property(
        END_PROPERTY,
        make_and(InMode(index, frozenset([len(mode_path) - 1])) for index, mode_path in mode_paths.items()),
    )
    return replace(
        network,
        automata=tuple([unroll_automaton(*item) for item in enumerate(network.automata)]),
        initially=map_atoms(network.initially, translate_mode_test),
        properties=(
            end,
            *(replace(prop, bad=map_atoms(prop.bad, translate_mode_test)) for prop in network.properties),
        ),
    )


def annotate_path_results(messages: Iterable[PropertyResult | str]) -> Iterator[PropertyResult]:
    """Translate the final results for an unrolled network back, with a note on whether the path is feasible."""
    results = {message.name: message for message in messages if not isinstance(message, str)}
    scope = {
        Verdict.UNSAFE: "on this path only, which is feasible",
        Verdict.SAFE: "on this path only, which is infeasible: no run follows it to its end",
    }.get(results.pop(END_PROPERTY).verdict, "on this path only")
    for result in results.values():
        states = [
            replace(state, modes={name: mode.partition(INDEX_SEPARATOR)[0] for name, mode in state.modes.items()})
            for state in result.trace or ()
            if isinstance(state, State)
        ]
        yield replace(result, trace=tuple(states)) if states else replace(result, note=result.note or scope)
