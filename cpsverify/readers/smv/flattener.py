"""Flattens the instances of an SMV model into one transition system."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from cpsverify.model.smv import monitor_input_invariants
from cpsverify.model.system import Logic, Signal, Specification, TransitionSystem
from cpsverify.model.temporal import TemporalFormula, get_atoms, make_temporal, replace_atoms
from cpsverify.model.terms import FALSE, Term, and_, eq, make_next, var
from cpsverify.readers.smv.assignments import READS_INPUT, READS_NEXT, Assignments, ReadAnalysis
from cpsverify.readers.smv.evaluator import ExpressionEvaluator, ModuleInstance, SymbolTable, Variable, encode_symbols
from cpsverify.readers.smv.hierarchy import SCHEDULER, Hierarchy
from cpsverify.readers.smv.module_parser import SPECIFICATION_LOGICS, Declaration, ModuleParser
from cpsverify.readers.smv.temporal import FormulaBuilder
from cpsverify.readers.smv.tokens import SmvCursor
from cpsverify.readers.smv.values import ENUMERATION, ErrorConditions, Value, merge_error_conditions
from cpsverify.readers.smv.well_definedness import Domains, check_well_definedness
from cpsverify.readers.source import compute_digest
lazy from cpsverify.solvers.bdd.variable_order import compute_declaration_order

_FORBIDDEN_READS = {"INIT": READS_NEXT | READS_INPUT, "INVAR": READS_NEXT | READS_INPUT, "TRANS": 0}
_FORBIDDEN_READS |= dict.fromkeys(["FAIRNESS", "JUSTICE", "COMPASSION"], READS_NEXT)
_MAX_NAME_LENGTH = 120


def _sort_indices_first(
    state: Sequence[Term], inputs: Sequence[Term], relations: Sequence[Term], domains: Domains
) -> tuple[Term, ...]:
    """Put each index before its array, so that an engine that assigns `state` in order knows the element."""
    order, input_set = compute_declaration_order(state, inputs, relations, domains), set(inputs)
    return tuple(variable for group in order for variable in group if variable not in input_set)


class Flattener:
    def __init__(self, tokens: SmvCursor) -> None:
        parser = ModuleParser(tokens)
        modules = parser.parse_modules()
        self._tokens = tokens
        self._evaluator = ExpressionEvaluator(tokens, encode_symbols(parser.symbols))
        self._hierarchy = hierarchy = Hierarchy(modules, self._evaluator)
        self._domains = {
            variable.term: variable.domain for variable in hierarchy.variables if variable.domain is not None
        }
        self._scheduler = hierarchy.scheduler if len(hierarchy.processes) > 1 else None
        if self._scheduler:
            self._domains[self._scheduler] = range(len(hierarchy.processes))
        self._read_analysis = ReadAnalysis(self._evaluator)
        self._error_conditions: list[ErrorConditions] = []
        self._monitors: dict[Term, Term] = {}
        self._name_counts: Counter[str] = Counter()

    def build_model(self) -> TransitionSystem:
        hierarchy, evaluator, source = self._hierarchy, self._evaluator, self._tokens.source
        assignments = Assignments(hierarchy, evaluator, self._domains)
        for define in hierarchy.defines:
            evaluator.resolve_alias(define)
        assignments.evaluate_assignments(self._read_analysis)
        init, transitions, invariants = (self._evaluate_conditions(kind) for kind in ("INIT", "TRANS", "INVAR"))
        fairness, compassion = self._evaluate_conditions("FAIRNESS", "JUSTICE"), self._evaluate_conditions("COMPASSION")
        specifications = [
            self._build_specification(declaration, scope)
            for logic in ("CTL", "LTL", "PSL", "Invariant")
            for declaration, scope in hierarchy.statements
            if SPECIFICATION_LOGICS.get(declaration.kind) == logic
        ]
        check_well_definedness(
            merge_error_conditions(assignments.error_conditions + self._error_conditions),
            self._domains,
            evaluator.symbols,
            self._tokens,
        )
        variables = [
            variable for variable in hierarchy.variables if evaluator.get_value(variable).content is variable.term
        ]
        monitors = tuple(self._monitors.values())
        state = (*(variable.term for variable in variables if variable.section != "IVAR"), *monitors)
        inputs = (
            *filter(None, [self._scheduler]),
            *(variable.term for variable in variables if variable.section == "IVAR"),
        )
        is_total = not transitions and not invariants
        transitions += [eq(make_next(monitor), step_condition) for step_condition, monitor in self._monitors.items()]
        if evaluator.has_computed_indices:
            state = _sort_indices_first(
                state, inputs, [*transitions, *invariants, *assignments.transitions], self._domains
            )
        model = TransitionSystem(
            name=Path(source.name).stem,
            state=state,
            inputs=inputs,
            domains={variable: self._domains[variable] for variable in state + inputs if variable in self._domains},
            init=and_(*assignments.init, *init, *monitors),
            updates=assignments.updates
            | {variable.term: variable.term for variable in variables if variable.section == "FROZENVAR"},
            transitions=(*assignments.transitions, *transitions),
            constraints=(*assignments.constraints, *invariants),
            fairness=tuple(dict.fromkeys(fairness)),
            signals=self._build_signals(),
            specifications=tuple(specifications),
            notes=self._build_notes(),
            digest=compute_digest([source.text]),
            compassion=tuple(zip(compassion[::2], compassion[1::2], strict=True)),
            is_relational=True,
            is_total=is_total,
            has_computed_indices=evaluator.has_computed_indices,
            monitors=monitors,
            scheduler=self._scheduler,
            processes=tuple(map(frozenset, assignments.processes)),
            symbol_table=SymbolTable(hierarchy.main, evaluator.symbols),
        )
        return monitor_input_invariants(model)

    def _evaluate_conditions(self, *kinds: str) -> list[Term]:
        terms = []
        for (kind, _, nodes, _), scope in self._hierarchy.statements:
            for node in nodes if kind in kinds else ():
                value = self._evaluator.evaluate_condition(node, scope)
                if _FORBIDDEN_READS[kind]:
                    self._read_analysis.forbid_reads(_FORBIDDEN_READS[kind], value.term, kind, node.token_index)
                self._error_conditions.append(value.error_conditions)
                terms.append(value.term)
        return terms

    def _build_specification(self, declaration: Declaration, scope: ModuleInstance) -> Specification:
        node, text, *scope_nodes = declaration.nodes
        for scope_node in scope_nodes:
            if not isinstance(instance := self._evaluator.resolve_entity(scope_node, scope), ModuleInstance):
                raise self._tokens.make_error("expected an instance of a module after IN", scope_node.token_index)
            scope = instance
        name = self._make_specification_name(declaration.name, text.text, scope)
        if node.op == "unsupported":
            return Specification(name, "LTL", FALSE, unsupported_reason=node.text)
        logic = cast(Logic, node.text if node.op == "psl" else SPECIFICATION_LOGICS[declaration.kind])
        builder = FormulaBuilder(self._evaluator, scope, logic)
        temporal_formula = builder.build_formula(node.args[0] if node.op == "psl" else node)
        self._error_conditions += builder.error_conditions
        if logic == "CTL":
            self._read_analysis.forbid_reads(
                READS_NEXT | READS_INPUT, and_(*get_atoms(temporal_formula)), "a CTL formula", declaration.token_index
            )
        elif logic == "LTL":
            temporal_formula = replace_atoms(temporal_formula, self._rewrite_ltl_atom)
        elif isinstance(temporal_formula, Term) and self._read_analysis(temporal_formula) & READS_NEXT:
            temporal_formula = self._allocate_monitor(temporal_formula)
        return Specification(name, logic, temporal_formula)

    def _allocate_monitor(self, step_condition: Term) -> Term:
        """Return a variable that is initially true, and then records whether the last step met `step_condition`."""
        return self._monitors.setdefault(step_condition, var(f"step {len(self._monitors)}"))

    def _rewrite_ltl_atom(self, atom: Term) -> TemporalFormula:
        return make_temporal("X", self._allocate_monitor(atom)) if self._read_analysis(atom) & READS_NEXT else atom

    def _make_specification_name(self, label: str, text: str, scope: ModuleInstance) -> str:
        if label:
            name = scope.prefix + label
        else:
            name = text if len(text) <= _MAX_NAME_LENGTH else f"{text[:_MAX_NAME_LENGTH]}..."
            name += f" IN {scope.prefix[:-1]}" if scope.prefix else ""
        self._name_counts[name] += 1
        return name if self._name_counts[name] == 1 else f"{name} #{self._name_counts[name]}"

    def _build_signals(self) -> dict[str, Signal]:
        """Variables are outputs or inputs. DEFINEs are locals, unless they are sets or read next values."""
        evaluator = self._evaluator
        labels = {code: symbol for symbol, code in evaluator.symbols.items()}
        signals = {}
        if self._scheduler:
            signals[SCHEDULER] = Signal(self._scheduler, "input", dict(enumerate(self._hierarchy.processes)))
        for variable in self._hierarchy.variables:
            codes = variable.domain if variable.type == ENUMERATION else None
            signals[variable.term.value] = Signal(
                evaluator.get_value(variable).term,
                "input" if variable.section == "IVAR" else "output",
                {code: labels[code] for code in codes or () if code in labels},
            )
        for define in self._hierarchy.defines:
            if isinstance(define.resolved, Value | Variable):
                value_type, content, _ = evaluator.get_value(define.resolved)
                if isinstance(content, Term) and not self._read_analysis(content) & READS_NEXT:
                    signals[define.name] = Signal(content, "local", labels if value_type == ENUMERATION else {})
        return signals

    def _build_notes(self) -> tuple[str, ...]:
        queries = dict.fromkeys(
            declaration.token_index for declaration, _ in self._hierarchy.statements if declaration.kind == "COMPUTE"
        )
        if not queries:
            return ()
        location, count = self._tokens.get_location(min(queries)), len(queries)
        return (f"{location}: COMPUTE asks for a number, not a verdict, and is not answered ({count} in all)",)
