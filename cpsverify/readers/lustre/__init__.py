"""Translates Lustre to a transition system, with Kind 2's semantics. Also accepts JKind's syntax."""

from contextlib import suppress
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from os import PathLike

from cpsverify.model.errors import InputError, format_suggestion
from cpsverify.model.system import TransitionSystem
from cpsverify.model.terms import Term, and_, implies
from cpsverify.readers.lustre.flattened_program import Clock, FlattenedProgram
from cpsverify.readers.lustre.inlining import NodeInliner
from cpsverify.readers.lustre.parsing.parser import MAX_BYTES, parse_program
from cpsverify.readers.lustre.parsing.syntax import Node, Program
from cpsverify.readers.lustre.parsing.tokens import UnsupportedConstructError
from cpsverify.readers.source import Source, compute_digest, read_source
from cpsverify.readers.tokens import allow_deep_recursion

_RECURSION_LIMIT = 20_000


def read_lustre(path: str | PathLike[str], main: str | None = None, compositional: bool = False) -> TransitionSystem:
    """Translate the node `main`, or else those marked --%MAIN, or else the uncalled nodes that have properties.

    Signal names get an instance prefix in a called node (`counter~0.x`) and when there are several main nodes.
    If `compositional`, a caller sees only the contract of a callee that has a guarantee.
    """
    source = read_source(path, MAX_BYTES)
    message = "an expression or a chain of calls is nested thousands deep; split it into equations"
    with allow_deep_recursion(_RECURSION_LIMIT, lambda: InputError(message, source.get_location(1)._replace(text=""))):
        program = parse_program(source)
        program.is_compositional = compositional
        _reject_recursion(program)
        main_nodes = _select_main_nodes(program, main, source)
        system = _build_system(program, main_nodes)
        for node in _find_uncalled_nodes(program):
            if node not in main_nodes:
                with suppress(UnsupportedConstructError):
                    _build_system(program, [node])
    return replace(
        system,
        notes=tuple(program.notes),
        digest=compute_digest([*program.texts, system.name, *["compositional"] * compositional]),
    )


def _reject_recursion(program: Program) -> None:
    try:
        TopologicalSorter({name: sorted(node.callees) for name, node in program.nodes.items()}).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        message = f"{' calls '.join(cycle)}; Lustre has no recursion, so use 'pre'"
        raise program.nodes[cycle[0]].name.make_error(message) from None


def _find_uncalled_nodes(program: Program) -> list[Node]:
    called_names = {name for node in (*program.nodes.values(), *program.contracts.values()) for name in node.callees}
    return [node for name, node in program.nodes.items() if name not in called_names]


def _select_main_nodes(program: Program, main: str | None, source: Source) -> list[Node]:
    nodes = list(program.nodes.values())
    if not nodes:
        raise InputError("the file has no node; add one", source.get_location(1))
    if main is not None:
        if main not in program.nodes:
            raise InputError(
                f"there is no node '{main}'{format_suggestion(main, program.nodes)}", source.get_location(0)
            )
        return [program.nodes[main]]
    if marked_nodes := [node for node in nodes if node.is_main]:
        return marked_nodes
    root_nodes = [node for node in _find_uncalled_nodes(program) if node.body] or nodes[-1:]
    if len(root_nodes) > 1:
        return [node for node in root_nodes if _build_system(program, [node]).specifications] or root_nodes[-1:]
    return root_nodes


def _build_system(program: Program, main_nodes: list[Node]) -> TransitionSystem:
    inliner = NodeInliner(program, flattened := FlattenedProgram())
    if len(main_nodes) == 1:
        inliner.add_main_node(main_nodes[0])
    else:
        for node in main_nodes:
            _add_independent_main(inliner, node)
    return flattened.to_transition_system(
        ", ".join(node.name.text for node in main_nodes), inliner.functions.define_results()
    )


def _add_independent_main(inliner: NodeInliner, node: Node) -> None:
    """Add one of several main nodes. Its assumptions become premises, so they do not constrain the other nodes."""
    specifications = inliner.flattened.specifications
    start_index = len(specifications)
    inliner.assumptions = []
    inliner.add_main_node(node, f"{node.name.text}.")
    premise = inliner.build_historically(and_(*inliner.assumptions), Clock(), node.name)
    for specification in list(specifications.values())[start_index:]:
        assert isinstance(specification.formula, Term)
        specifications[specification.name] = replace(
            specification, formula=implies(premise, specification.formula), assumption=premise
        )
