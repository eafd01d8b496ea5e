"""Translates the ASSIGN sections of an SMV model to initial conditions, updates, transitions and constraints."""

from collections.abc import Iterator
from typing import NamedTuple

from cpsverify.model.terms import Op, Term, const, eq, get_variables, iter_postorder, make_next, substitute_terms, var
from cpsverify.readers.smv.evaluator import Alias, Entity, ExpressionEvaluator, ModuleInstance, Variable
from cpsverify.readers.smv.expression_parser import SyntaxNode
from cpsverify.readers.smv.hierarchy import Hierarchy
from cpsverify.readers.smv.module_parser import Declaration
from cpsverify.readers.smv.values import (
    Branches,
    ErrorConditions,
    ErrorSite,
    OperandTypeError,
    Value,
    build_ite_chain,
    build_membership,
    unify_types,
)
from cpsverify.readers.smv.well_definedness import Domains, build_out_of_type_condition
from cpsverify.util.graphs import find_sccs

ASSIGNMENT_KINDS = ("always", "init", "next")
READS_NEXT, READS_INPUT = 1, 2


class ReadAnalysis:
    """Computes whether a term reads next-state values or inputs, which only some sections may do."""

    def __init__(self, evaluator: ExpressionEvaluator) -> None:
        self._inputs, self._tokens = evaluator.inputs, evaluator.tokens
        self._flags: dict[Term, int] = {}

    def __call__(self, root: Term) -> int:
        flags = self._flags
        for term in iter_postorder([root], flags):
            flag = READS_NEXT if term.op is Op.NEXT else READS_INPUT if term in self._inputs else 0
            for arg in term.args:
                flag |= flags[arg]
            flags[term] = flag
        return flags[root]

    def forbid_reads(self, flags: int, term: Term, description: str, token_index: int) -> None:
        if violations := self(term) & flags:
            name = next(
                leaf.value for leaf in get_variables([term]) if self(leaf) & violations == (violations & -violations)
            )
            if violations & READS_NEXT:
                raise self._tokens.make_error(
                    f"{description} cannot read next({name}); use TRANS for that", token_index
                )
            raise self._tokens.make_error(
                f"{description} cannot read the input '{name}'; declare it with VAR", token_index
            )


class _Assignment(NamedTuple):
    variable: Variable
    source: Alias
    token_index: int


class Assignments:
    """The constructor attaches each assignment to its variable; `evaluate_assignments` evaluates them."""

    def __init__(self, hierarchy: Hierarchy, evaluator: ExpressionEvaluator, domains: Domains) -> None:
        self._hierarchy, self._evaluator, self._domains = hierarchy, evaluator, domains
        self._make_error = evaluator.tokens.make_error
        self._assignments_by_variable: dict[Variable, dict[tuple[str, int], _Assignment]] = {}
        self.init: list[Term] = []
        self.updates: dict[Term, Term] = {}
        self.transitions: list[Term] = []
        self.constraints: list[Term] = []
        self.processes: list[set[Term]] = [set() for _ in hierarchy.processes]
        self.error_conditions: list[ErrorConditions] = []
        self._dependencies: dict[tuple[Term, int], tuple[list[Term], int]] = {}
        assignments = [
            (declaration, scope, *pair)
            for declaration, scope in hierarchy.statements
            if declaration.kind in ASSIGNMENT_KINDS
            for pair in self._expand_targets(evaluator.resolve_entity(declaration.nodes[0], scope), *declaration.nodes)
        ]
        for declaration, scope, variable, node in assignments:
            self._attach_assignment(declaration, scope, variable, node)

    def _expand_targets(
        self, target: Entity, left: SyntaxNode, right: SyntaxNode
    ) -> Iterator[tuple[Variable, SyntaxNode]]:
        if isinstance(target, dict):
            for index, element in target.items():
                magnitude_node = SyntaxNode("number", right.token_index, (), str(abs(index)))
                index_node = SyntaxNode("negate", right.token_index, (magnitude_node,)) if index < 0 else magnitude_node
                yield from self._expand_targets(
                    element, left, SyntaxNode("index", right.token_index, (right, index_node))
                )
        elif isinstance(target, Variable):
            yield target, right
        else:
            raise self._make_error(
                "only a variable can be assigned, and an index here must be constant", left.token_index
            )

    def _attach_assignment(
        self, declaration: Declaration, scope: ModuleInstance, variable: Variable, node: SyntaxNode
    ) -> None:
        kind, token_index, name = declaration.kind, declaration.token_index, variable.term.value
        if variable.section == "IVAR":
            raise self._make_error(f"the input '{name}' cannot be assigned; declare it with VAR", token_index)
        if variable.section == "FROZENVAR" and kind != "init":
            raise self._make_error(f"'{name}' is frozen, so only init({name}) can be assigned", token_index)
        existing = self._assignments_by_variable.setdefault(variable, {})
        key = kind, scope.process if kind == "next" else 0
        if key in existing or (existing and (kind == "always" or variable.definition)):
            raise self._make_error(
                f"'{name}' is assigned twice; keep `{name} :=`, or one init and one next", token_index
            )
        existing[key] = _Assignment(variable, Alias(name, node, scope), token_index)
        if kind == "always":
            variable.definition = existing[key].source

    def evaluate_assignments(self, read_analysis: ReadAnalysis) -> None:
        for variable, assignments in self._assignments_by_variable.items():
            next_values = {}
            for (kind, process), assignment in assignments.items():
                value = self._evaluate_assignment(assignment)
                if kind == "next":
                    next_values[process] = value
                    self.processes[process].add(variable.term)
                    self._record_dependencies(
                        make_next(variable.term), process, value, read_analysis, assignment.token_index
                    )
                    continue
                condition = build_membership(value.content, variable.term)
                read_analysis.forbid_reads(
                    READS_NEXT | READS_INPUT,
                    condition,
                    f"the assignment to '{variable.term.value}'",
                    assignment.token_index,
                )
                if kind == "init":
                    self.init.append(condition)
                elif not isinstance(value.content, Term):
                    self.constraints.append(condition)
                if kind == "init" or not isinstance(value.content, Term):
                    self._record_dependencies(variable.term, 0, value, read_analysis, assignment.token_index)
            if next_values:
                self._add_next_state_relation(variable.term, next_values)
        self._resolve_next_values(read_analysis)

    def _evaluate_assignment(self, assignment: _Assignment) -> Value:
        variable, name = assignment.variable, assignment.variable.term.value
        try:
            value = self._evaluator.get_value(self._evaluator.resolve_alias(assignment.source))
            unify_types((variable.type, value.type))
            self.error_conditions.append(value.error_conditions)
            if variable.domain is not None and not variable.type.width:
                error_site = ErrorSite(
                    f"'{name}' can get a value outside its type; guard it with a case", assignment.token_index
                )
                self.error_conditions.append(
                    {error_site: build_out_of_type_condition(value.content, variable.term, self._domains)}
                )
        except OperandTypeError as error:
            raise self._make_error(f"in the assignment to '{name}', {error}", assignment.token_index) from None
        return value

    def _record_dependencies(
        self, target: Term, process: int, value: Value, read_analysis: ReadAnalysis, token_index: int
    ) -> None:
        """Record the variables that `value` reads in the same state as `target`."""
        membership = build_membership(value.content, var("", target.sort))
        if target.op is Op.VAR or read_analysis(membership) & READS_NEXT:
            self._dependencies[target, process] = (
                [leaf for leaf in get_variables([membership]) if leaf.op is target.op],
                token_index,
            )

    def _add_next_state_relation(self, variable: Term, values: dict[int, Value]) -> None:
        """Define the next value of `variable`. With processes, it changes only when an assigning process runs."""
        contents = [value.content for value in values.values()]
        guards = []
        if len(self._hierarchy.processes) > 1:
            guards = [eq(self._hierarchy.scheduler, const(process)) for process in values]
            contents.append(variable)
        terms = [content for content in contents if isinstance(content, Term)]
        if len(terms) == len(contents):
            self.updates[variable] = build_ite_chain(guards, terms)
        else:
            self.transitions.append(build_membership(Branches(guards, contents), make_next(variable)))

    def _resolve_next_values(self, read_analysis: ReadAnalysis) -> None:
        """Reject cycles. An update that reads next values has their updates substituted, or becomes a transition."""

        def get_dependencies(key: tuple[Term, int]) -> list[tuple[Term, int]]:
            return [(leaf, key[1]) for leaf in self._dependencies[key][0] if (leaf, key[1]) in self._dependencies]

        for component in find_sccs(self._dependencies, get_dependencies):
            if len(component) > 1 or component[0] in get_dependencies(component[0]):
                names = ", ".join(f"'{target.value}'" for target, _ in component[:6])
                raise self._make_error(
                    f"the assignment to {names} is circular; break it", self._dependencies[component[0]][1]
                )
            variable = var(component[0][0].value, component[0][0].sort)
            if variable in self.updates and read_analysis(update := self.updates[variable]) & READS_NEXT:
                dependencies = [var(leaf.value, leaf.sort) for leaf in get_variables([update]) if leaf.op is Op.NEXT]
                resolved = [
                    dependency
                    for dependency in dependencies
                    if dependency in self.updates and not read_analysis(self.updates[dependency]) & READS_NEXT
                ]
                [self.updates[variable]] = substitute_terms(
                    [update], {make_next(dependency): self.updates[dependency] for dependency in resolved}
                )
                if read_analysis(self.updates[variable]) & READS_NEXT:
                    self.transitions.append(eq(make_next(variable), self.updates.pop(variable)))
