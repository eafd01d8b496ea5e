"""Inlines a Lustre node's calls and contracts.

The main node's assumptions constrain its inputs. A called node's assumptions are proof obligations of its caller. An
imported node's outputs are constrained only by its guarantees.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from cpsverify.model.system import Specification
from cpsverify.model.terms import FALSE, TRUE, Op, Term, and_, const, eq, implies, ite, make_operation, not_, or_, var
from cpsverify.readers.lustre.declarations import DeclarationTranslator, Role, make_abstract_type
from cpsverify.readers.lustre.equations import Assignments, EquationTranslator
from cpsverify.readers.lustre.flattened_program import Clock
from cpsverify.readers.lustre.machine_integers import find_machine_type
from cpsverify.readers.lustre.parsing.syntax import Body, Declaration, Expr, Mode, Node, PropertyDeclaration
from cpsverify.readers.lustre.parsing.tokens import Token
from cpsverify.readers.lustre.quantifiers import QuantifierEliminator, find_universal_quantifiers
from cpsverify.readers.lustre.scope import LazyDefinition, Scope, resolve_name
from cpsverify.readers.lustre.values import BOOL, INT, Type, Value, check_types, make_conditional


@dataclass
class Contract:
    """The assumptions and guarantees as (name, condition) pairs, and the activation condition of each mode."""

    assumptions: list[tuple[str, Term]] = field(default_factory=list)
    guarantees: list[tuple[str, Term]] = field(default_factory=list)
    modes: list[Term] = field(default_factory=list)
    is_proved: bool = True
    """The guarantees are properties, not assumptions."""
    is_temporal: bool = False
    satisfaction: Term = TRUE
    """The guarantees hold in this instant, or an assumption has failed."""


class NodeInliner(DeclarationTranslator):
    def add_main_node(self, node: Node, prefix: str = "") -> None:
        types = {name.text: make_abstract_type(name) for name in node.type_parameters}
        self._inline_node(node, None, replace(self._create_scope(node, prefix, Clock(), ()), types=types))

    def translate_quantifier(self, expr: Expr, scope: Scope) -> Term:
        return QuantifierEliminator(self, expr).translate_quantifier(scope)

    def _translate_property(self, condition: Expr, scope: Scope, is_positive: bool = True) -> Term:
        """Translate a `condition` that is to be proved, or its negation if not `is_positive`."""
        quantifiers = frozenset(find_universal_quantifiers(condition, is_positive))
        return self.translate_term(condition, replace(scope, universal_quantifiers=quantifiers), BOOL, "a property")

    def build_historically(self, term: Term, clock: Clock, token: Token) -> Term:
        """Return a term that is true if `term` has held in every instant of `clock`, including the current one."""
        if term is TRUE:
            return term
        wire = var(f"%held{len(self.flattened.wires)}")
        self.flattened.wires[wire] = (
            and_(term, or_(clock.first, self.flattened.translate_pre(wire, BOOL, clock))),
            token,
        )
        return wire

    def translate_instance(self, expr: Expr, scope: Scope) -> list[Value]:
        # A callee can store its arguments, even in an instant where its result is unused.
        scope = replace(scope, is_guarded=False, is_unread=FALSE)
        if expr.op == "merge":
            return self._translate_merge(expr, scope)
        if expr.op in ("any", "choose"):
            lustre_type = self.resolve_type(expr.args[0], scope)
            value = (
                self.create_arbitrary_value(lustre_type)
                if expr.op == "any"
                else self._apply_choice(expr, lustre_type, scope)
            )
            self.assumptions.append(implies(scope.clock.active, self.build_type_predicate(value, lustre_type)))
            return [value]
        if expr.op == "when":
            raise expr.token.make_unsupported_error("uses of 'when' outside a 'merge'", "use condact or activate")
        if expr.op == "call":
            is_builtin = expr.token.text not in self.program.nodes and len(expr.args) == 1
            if is_builtin and (expr.token.text == "floor" or find_machine_type(expr.token)):
                return self.translate_values(expr._replace(op="cast"), scope)
            return self._translate_call(expr, scope, scope.clock)
        active, outputs = self._translate_clocked_call(expr, scope)
        if "activate" not in expr.value:
            return outputs
        if "default" not in expr.value:
            raise expr.token.make_error("this call is not always active; put it in a 'merge', or give defaults")
        defaults = self.translate_values(expr.value["default"], scope) or [
            self.create_arbitrary_value(result.type) for result in outputs
        ]
        check_types(defaults, [output.type for output in outputs], expr.token, "the list of defaults")
        return [self._hold_output(active, *pair, expr.token, scope) for pair in zip(outputs, defaults, strict=True)]

    def _apply_choice(self, expr: Expr, lustre_type: Type, scope: Scope) -> Value:
        """Return the value of a `choose`, which is a function of the variables that its predicate reads."""
        (type_expr,) = expr.args
        names = type_expr.collect_names().keys() - {type_expr.token.text}
        arguments = [scope.names[name]() for name in sorted(names) if name in scope.names]
        types = ", ".join(str(value_type) for value_type in (*[value.type for value in arguments], lustre_type))
        return self.functions.apply_function(
            f"'choose'@<{types}> at offset {expr.token.offset} of {Path(expr.token.source.name).name}",
            [term for value in arguments for term in value.terms],
            lustre_type.base_type,
            scope.clock.active,
            expr.token,
        )

    def _hold_output(self, active: Term, output: Value, default: Value, token: Token, scope: Scope) -> Value:
        start_index = len(self.flattened.wires)
        wires = tuple([var(f"%held{start_index + index}", term.sort) for index, term in enumerate(output.terms)])
        held_value = Value(output.type, wires)
        value = make_conditional(
            active,
            output,
            make_conditional(
                scope.clock.first, default, self.translate_pre(held_value, token, scope.with_guarded(True))
            ),
        )
        self.connect_wires(held_value, value, token)
        return held_value

    def _translate_clocked_call(self, expr: Expr, scope: Scope) -> tuple[Term, list[Value]]:
        clocks = expr.value
        active = self._translate_clock_condition(clocks["activate"], scope) if "activate" in clocks else TRUE
        restart = self.translate_term(clocks["restart"], scope) if "restart" in clocks else FALSE
        return active, self._translate_call(expr, scope, self.flattened.sample_clock(scope.clock, active, restart))

    def _translate_clock_condition(self, clock: Expr, scope: Scope) -> Term:
        """Translate `clock`: a Boolean expression, or `A(c)`, which means that the enumeration `c` equals `A`."""
        if clock.op == "call" and clock.token.text not in self.program.nodes and len(clock.args) == 1:
            clock = Expr("=", clock.token, (Expr("name", clock.token), *clock.args))
        return self.translate_term(clock, scope)

    def _translate_merge(self, expr: Expr, scope: Scope) -> list[Value]:
        if len(expr.args) < 2:
            raise expr.token.make_error("write merge(CLOCK; A when CLOCK; B when not CLOCK)")
        clock = self.translate_value(expr.args[0], scope)
        cases = [TRUE, FALSE] if clock.type == BOOL else list(map(const, range(len(clock.type.labels))))
        labels = [self.translate_term(label, scope, clock.type, "a case") for label in expr.value or ()] or cases
        clock_conditions = [eq(clock.terms[0], label) for label in labels]
        branches = [
            self._translate_merge_branch(arg, clock_condition, scope)
            for arg, clock_condition in zip(expr.args[1:], clock_conditions, strict=False)
        ]
        if (
            set(labels) != set(cases)
            or len(expr.args) - 1 != len(cases)
            or {clock_condition for clock_condition, _ in branches} != set(clock_conditions)
        ):
            raise expr.token.make_error("a merge needs one branch sampled on each value of its clock")
        results = branches[-1][1]
        for clock_condition, values in branches[:-1]:
            check_types(values, [result.type for result in results], expr.token, "each branch")
            results = [make_conditional(clock_condition, *pair) for pair in zip(values, results, strict=True)]
        return results

    def _translate_merge_branch(self, expr: Expr, default_condition: Term, scope: Scope) -> tuple[Term, list[Value]]:
        """Return a merge branch's clock condition and values. One without a clock gets `default_condition`."""
        if expr.op == "when":
            return self._translate_clock_condition(expr.args[1], scope), self.translate_values(expr.args[0], scope)
        if expr.op == "clocked call":
            return self._translate_clocked_call(expr, scope)
        if expr.op == "call":
            return default_condition, self._translate_call(
                expr, scope, self.flattened.sample_clock(scope.clock, default_condition)
            )
        return default_condition, self.translate_values(expr, scope)

    def _create_scope(self, node: Node, prefix: str, clock: Clock, callers: tuple[Token, ...]) -> Scope:
        stateless_context = "a function" if node.kind == "function" else ""
        return Scope(self.globals.names.new_child(), prefix, clock, (*callers, node.name), stateless_context)

    def _create_callee_scope(self, name: Token, node: Node, scope: Scope, clock: Clock) -> Scope:
        if node.name in scope.callers:
            raise name.make_error(f"'{name.text}' uses itself through a contract; break the cycle")
        scope.call_indices[name.text] = call_index = scope.call_indices.get(name.text, -1) + 1
        return self._create_scope(node, f"{scope.prefix}{name.text}~{call_index}.", clock, scope.callers)

    def _translate_call(self, expr: Expr, scope: Scope, clock: Clock) -> list[Value]:
        node = resolve_name(expr.token, self.program.nodes, "node")
        if node.kind == "node":
            scope.check_state_allowed(expr.token)
        callee_scope = self._create_callee_scope(expr.token, node, scope, clock)
        arguments = self.translate_values(expr._replace(op="group"), scope)
        types = self._instantiate_types(node, expr.token, expr.type_arguments, arguments, scope)
        call, callee_scope = (expr.token, arguments), replace(callee_scope, types=types)
        outputs, contract = self._inline_node(node, call, callee_scope)
        if not (self.program.is_compositional and node.body and contract.guarantees and not node.is_transparent):
            return outputs
        # The contract is assumed only while the body keeps it, so that a wrong one hides no violation.
        premise = self.build_historically(contract.satisfaction, clock, node.name)
        abstract_scope = self._create_scope(node, f"{callee_scope.prefix}contract.", clock, scope.callers)
        return self._inline_node(replace(node, body=None), call, replace(abstract_scope, types=types), premise)[0]

    def _instantiate_types(
        self, node: Node, name: Token, type_arguments: tuple[Expr, ...], arguments: list[Value], scope: Scope
    ) -> dict[str, Type]:
        """Return the values of the type parameters of `node`: `type_arguments`, or else those of `arguments`."""
        if type_arguments or not node.type_parameters:
            return self.bind_type_arguments(name, node.type_parameters, type_arguments, scope)
        types: dict[str, Type] = {}
        for formal, actual in zip([*node.inputs, *node.outputs], arguments, strict=False):
            assert formal.type
            types = self.infer_types(formal.type, actual.type) | types
        for parameter in node.type_parameters:
            if parameter.text not in types:
                raise name.make_error(f"the inputs do not give the type {parameter.text}; write {name.text}@<...>")
        return {parameter.text: types[parameter.text] for parameter in node.type_parameters}

    def _declare_variables(
        self, declarations: list[Declaration], role: Role, scope: Scope
    ) -> Callable[[], Assignments]:
        """Declare the variables now but create them lazily, since a type may depend on a later constant."""
        variables = [declaration for declaration in declarations if role != "local" or not declaration.is_constant]
        for variable in variables:
            if variable.value:  # An untyped ghost variable is an alias of its expression.
                get_value, hint = partial(self.translate_value, variable.value, scope), "give it a type"
            else:
                get_value, hint = partial(self.create_variable, variable, role, scope), "break the cycle"
            scope.declare_name(variable.name, LazyDefinition(variable.name, get_value, hint))
        return lambda: {
            declaration.name.text: (declaration.name, scope.names[declaration.name.text]())
            for declaration in variables
            if declaration.type
        }

    def _bind_arguments(
        self, formals: list[Declaration], call: tuple[Token, list[Value]], scope: Scope
    ) -> list[tuple[str, Term]]:
        """Define `formals` by the values of `call`. Return a name and a condition for each that may leave its type."""
        (token, actuals), predicates = call, []
        if len(actuals) != len(formals):
            raise token.make_error(
                f"'{token.text}' takes {len(formals)} value(s) but gets {len(actuals)}; make them agree"
            )
        for formal, actual in zip(formals, actuals, strict=True):
            variable = scope.names[formal.name.text]()
            check_types([actual], [variable.type], token, f"'{formal.name.text}' of '{token.text}'")
            if (predicate := self.build_type_predicate(actual, variable.type)) is not TRUE:
                predicates.append((f"{formal.name.text} in range", predicate))
            self.connect_wires(variable, actual, token._replace(text=formal.name.text))
            if formal.is_constant:
                scope.names[formal.name.text] = partial(Value, variable.type, actual.terms)
        return predicates

    def _inline_node(
        self, node: Node, call: tuple[Token, list[Value]] | None, scope: Scope, premise: Term = TRUE
    ) -> tuple[list[Value], Contract]:
        """Return the outputs and the contract. The guarantees apply only where `premise` holds."""
        inputs, outputs = (
            self._declare_variables(node.inputs, "input", scope),
            self._declare_variables(node.outputs, "output", scope),
        )
        if call:
            for property_name, predicate in self._bind_arguments(node.inputs, call, scope):
                self.add_property(property_name, predicate, scope)
        else:
            for formal, (_, value) in zip(node.inputs, inputs().values(), strict=True):
                self.make_free(value, formal.is_constant)
            self.assumptions += [self.build_type_predicate(value, value.type) for _, value in inputs().values()]
        variables, contract = outputs(), Contract(is_proved=node.body is not None)
        if node.contract:
            register_count = len(self.flattened.updates)
            contract_scope = replace(scope, names=scope.names.new_child(), stateless_context="")
            self._translate_contract(node.contract, contract_scope, contract)
            contract.is_temporal = len(self.flattened.updates) > register_count
        if node.body:
            self._translate_body(node.body, variables, scope)
        else:
            arguments = [term for _, value in inputs().values() for term in value.terms]
            for name, value in variables.values():
                # No function need realize a temporal contract, so congruence could rule out real runs.
                if node.kind == "node" or contract.is_temporal:
                    self.make_free(value, is_constant=False)
                else:
                    self._define_function_output(node, name, value, arguments, scope)
                contract.guarantees.append((name.text, self.build_type_predicate(value, value.type)))
        self._apply_contract(contract, node, scope, premise, is_called=call is not None)
        return [value for _, value in variables.values()], contract

    def _define_function_output(
        self, node: Node, name: Token, output: Value, arguments: list[Term], scope: Scope
    ) -> None:
        sizes = "" if not any(formal.is_constant for formal in node.inputs) else f"/{len(arguments)}"
        types = f"@<{'; '.join(map(str, scope.types.values()))}>" if scope.types else ""
        function = f"{node.name.text}{types}{sizes}{f'.{name.text}' * (len(node.outputs) > 1)}"
        result = self.functions.apply_function(function, arguments, output.type, scope.clock.active, name)
        self.connect_wires(output, result, name)

    def _translate_body(self, body: Body, outputs: Assignments, scope: Scope) -> None:
        self.declare_constants(body.declarations, scope)
        variables = outputs | self._declare_variables(body.declarations, "local", scope)()
        self.evaluate_constants(body.declarations, scope)
        assertions = [declaration.condition for declaration in body.properties if declaration.kind == "assert"]
        asserted_outputs = outputs.keys() & {name for condition in assertions for name in condition.collect_names()}
        equations = EquationTranslator(self, variables)
        equations.define_variables(body.equations, scope, asserted_outputs)
        for declaration, property_scope in [
            *equations.properties,
            *((declaration, scope) for declaration in body.properties),
        ]:
            self._add_body_property(declaration, property_scope)

    def _add_body_property(self, declaration: PropertyDeclaration, scope: Scope) -> None:
        if declaration.kind == "assert":
            self.assumptions.append(implies(scope.clock.active, self.translate_term(declaration.condition, scope)))
        elif declaration.kind == "check":
            self.add_property(declaration.name, self._translate_property(declaration.condition, scope), scope)
        elif len(scope.callers) == 1:
            target = self._translate_property(declaration.condition, scope, is_positive=False)
            is_missed = not_(and_(scope.clock.active, target, self._build_step_window(declaration, scope)))
            self.flattened.add_specification(
                Specification(scope.prefix + declaration.name, "Invariant", is_missed, True)
            )

    def _build_step_window(self, declaration: PropertyDeclaration, scope: Scope) -> Term:
        if not any(declaration.steps):
            return TRUE
        first, last = (bound and const(self.evaluate_size(bound, scope)) for bound in declaration.steps)
        step = var(f"%step{len(self.flattened.wires)}", const(0).sort)
        incremented_step = make_operation(Op.ADD, self.flattened.translate_pre(step, INT, scope.clock), const(1))
        self.flattened.wires[step] = ite(scope.clock.first, const(0), incremented_step), declaration.condition.token
        return and_(
            make_operation(Op.LE, first, step) if first else TRUE, make_operation(Op.LE, step, last) if last else TRUE
        )

    def _translate_contract(self, body: Body, scope: Scope, contract: Contract, label: str = "") -> None:
        for mode in body.modes:
            scope.modes[mode.name.text] = LazyDefinition(
                mode.name, partial(self._translate_mode_requirement, mode, scope)
            )
        self.declare_constants(body.declarations, scope)
        get_ghost_variables = self._declare_variables(body.declarations, "local", scope)
        for name, inputs, outputs, type_arguments in body.imports:
            node = resolve_name(name, self.program.contracts, "contract")
            actuals = [self.translate_values(Expr("group", name, tuple(group)), scope) for group in (inputs, outputs)]
            types = self._instantiate_types(node, name, type_arguments, [*actuals[0], *actuals[1]], scope)
            import_scope = replace(self._create_callee_scope(name, node, scope, scope.clock), types=types)
            self._declare_variables(node.inputs, "input", import_scope)
            self._declare_variables(node.outputs, "output", import_scope)
            for formals, values, conditions in (
                (node.inputs, actuals[0], contract.assumptions),
                (node.outputs, actuals[1], contract.guarantees),
            ):
                for formal, predicate in self._bind_arguments(formals, (name, values), import_scope):
                    conditions.append((f"{label}{name.text}.{formal}", predicate))
            self._translate_contract(node.contract or Body(), import_scope, contract, f"{label}{name.text}.")
            scope.modes.update({f"{name.text}::{path}": mode for path, mode in import_scope.modes.items()})
        self.evaluate_constants(body.declarations, scope)
        EquationTranslator(self, get_ghost_variables()).define_variables(body.equations, scope)
        translate_guarantee = self._translate_property if contract.is_proved else self.translate_term
        for declaration in body.properties:
            if declaration.kind == "assume":
                contract.assumptions.append(
                    (label + declaration.name, self.translate_term(declaration.condition, scope))
                )
            else:
                contract.guarantees.append(
                    (label + declaration.name, translate_guarantee(declaration.condition, scope))
                )
        for mode in body.modes:
            contract.modes.append(is_active := scope.modes[mode.name.text]())
            for declaration in mode.properties:
                if declaration.kind == "ensure":
                    guarantee = implies(is_active, translate_guarantee(declaration.condition, scope))
                    contract.guarantees.append((f"{label}{mode.name.text}: {declaration.name}", guarantee))

    def _translate_mode_requirement(self, mode: Mode, scope: Scope) -> Term:
        return and_(
            *[
                self.translate_term(declaration.condition, scope)
                for declaration in mode.properties
                if declaration.kind == "require"
            ]
        )

    def _apply_contract(self, contract: Contract, node: Node, scope: Scope, premise: Term, is_called: bool) -> None:
        if is_called:
            for name, condition in contract.assumptions:
                self.add_property(f"assume {name}", condition, scope)
            is_assumed = and_(*[condition for _, condition in contract.assumptions])
            if node.kind == "node" or contract.is_temporal:
                is_assumed = self.build_historically(is_assumed, scope.clock, node.name)
            premise = and_(premise, is_assumed)
        else:
            self.assumptions += [condition for _, condition in contract.assumptions]
            if contract.modes:
                self.add_property("some mode applies", or_(*contract.modes), scope)
            if node.contract and not node.body:
                reason = "the node has no body, and the realizability of a contract is not checked"
                self.flattened.add_specification(
                    Specification(f"{scope.prefix}realizable", "Invariant", FALSE, unsupported_reason=reason)
                )
        contract.satisfaction = implies(premise, and_(*[condition for _, condition in contract.guarantees]))
        for name, condition in contract.guarantees:
            if node.body:
                self.add_property(name, implies(premise, condition), scope)
            else:
                self.assumptions.append(implies(and_(scope.clock.active, premise), condition))
