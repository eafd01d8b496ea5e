"""A Buchi automaton in the Hanoi Omega-Automata format, version 1 (Babiak and others, CAV 2015)."""

from cpsverify.engines.finite.temporal.buchi import BuchiAutomaton, EdgeLabel


def _quote_string(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _format_label(edge_label: EdgeLabel) -> str:
    cubes = ("&".join(f"{'' if cube[index] else '!'}{index}" for index in sorted(cube)) for cube in edge_label)
    return " | ".join(cube or "t" for cube in cubes)


def format_hoa(automaton: BuchiAutomaton, name: str) -> str:
    names = [_quote_string(proposition.value) for proposition in automaton.propositions]
    lines = [
        "HOA: v1",
        f"name: {_quote_string(name)}",
        f"States: {len(automaton.edges)}",
        "Start: 0",
        " ".join(["AP:", str(len(names)), *names]),
        "acc-name: Buchi",
        "Acceptance: 1 Inf(0)",
        "properties: trans-labels explicit-labels state-acc",
        "--BODY--",
    ]
    for state, outgoing in enumerate(automaton.edges):
        lines.append(f"State: {state}{' {0}' * (state in automaton.accepting)}")
        lines += [f"[{_format_label(guard)}] {target}" for target, guard in outgoing.items()]
    return "\n".join([*lines, "--END--", ""])
