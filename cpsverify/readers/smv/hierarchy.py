"""Instantiates the modules of an SMV file, from `main` down, and declares their variables."""

from collections.abc import Mapping, Sequence

from cpsverify.model.errors import format_suggestion
from cpsverify.model.terms import Sort, const, eq, var
from cpsverify.readers.smv import words
from cpsverify.readers.smv.evaluator import Alias, Entity, ExpressionEvaluator, ModuleInstance, Variable
from cpsverify.readers.smv.expression_parser import SyntaxNode
from cpsverify.readers.smv.module_parser import Declaration, Module
from cpsverify.readers.smv.values import BOOLEAN, INTEGER, OperandTypeError, Type, Value, unify_types

MAX_MEMBERS = 500_000
SCHEDULER = "_process_selector_"


class Hierarchy:
    """`statements` lists the unevaluated assignments, constraints and specifications, each with its scope.

    As in NuSMV, an instance's statements precede those of the module that declares it.
    """

    def __init__(self, modules: Mapping[str, Module], evaluator: ExpressionEvaluator) -> None:
        self._modules, self._evaluator, self._make_error = modules, evaluator, evaluator.tokens.make_error
        self._module_stack: list[str] = []
        self._member_count = 0
        self._qualified_defines: list[tuple[Declaration, ModuleInstance]] = []
        self.variables: list[Variable] = []
        self.defines: list[Alias] = []
        self.statements: list[tuple[Declaration, ModuleInstance]] = []
        self.processes = ["main"]
        self.scheduler = var(SCHEDULER, Sort.INT)
        self.main = ModuleInstance()
        if "main" not in modules:
            raise self._make_error("there is no MODULE main; give the top module that name", 1)
        self._instantiate_module(self.main, SyntaxNode("instance", modules["main"].token_index, (), "main"), self.main)
        if name := next((name for name in self.main.members if name in evaluator.symbols), None):
            token_index = min(
                (
                    declaration.token_index
                    for declaration in modules["main"].declarations
                    if evaluator.tokens.texts[declaration.token_index] == name
                ),
                default=1,
            )
            raise self._make_error(
                f"'{name}' is both declared here and a value of an enumeration; rename one", token_index
            )
        if len(self.processes) > 1:
            self.main.members.setdefault("running", self._make_running_condition(0))
            evaluator.inputs.add(self.scheduler)
        for declaration, scope in self._qualified_defines:
            self._add_qualified_define(declaration, scope)

    def _make_running_condition(self, process: int) -> Value:
        return Value(BOOLEAN, eq(self.scheduler, const(process)))

    def _enter_module(self, name: str, token_index: int) -> list[Declaration]:
        """Push module `name` on the stack, and return its declarations with each ISA expanded."""
        if name not in self._modules:
            raise self._make_error(
                f"unknown module or type '{name}'{format_suggestion(name, ['boolean', *self._modules])}", token_index
            )
        if name in self._module_stack:
            raise self._make_error(f"the module '{name}' contains itself; remove the recursion", token_index)
        self._module_stack.append(name)
        declarations = []
        for declaration in self._modules[name].declarations:
            if declaration.kind == "ISA":
                declarations += self._enter_module(declaration.name, declaration.token_index)
                if self._modules[self._module_stack.pop()].parameters:
                    raise self._make_error(
                        "ISA takes a module without parameters; instantiate it", declaration.token_index
                    )
            else:
                declarations.append(declaration)
        self._count_members(1 + len(declarations), token_index)
        return declarations

    def _count_members(self, count: int, token_index: int) -> None:
        self._member_count += count
        if self._member_count > MAX_MEMBERS:
            raise self._make_error(f"the model expands past the limit of {MAX_MEMBERS:,} declarations", token_index)

    def _instantiate_module(self, instance: ModuleInstance, call: SyntaxNode, caller: ModuleInstance) -> None:
        declarations = self._enter_module(call.text, call.token_index)
        parameters = self._modules[call.text].parameters
        if len(parameters) != len(call.args):
            expected = f"{len(parameters)} parameter{'s' * (len(parameters) != 1)}"
            raise self._make_error(
                f"the module '{call.text}' has {expected}, but gets {len(call.args)}", call.token_index
            )
        for name, argument in zip(parameters, call.args, strict=True):
            self._add_member(instance, name, Alias(instance.prefix + name, argument, caller), call.token_index)
        for declaration in declarations:
            if declaration.kind == "DEFINE":
                self._add_define(declaration, instance)
        for kind, token_index, nodes, name in declarations:
            if kind.endswith("VAR") and kind != "INVAR":
                self._declare_member(
                    instance,
                    name,
                    self._instantiate_type(instance.prefix + name, nodes[0], kind, instance),
                    token_index,
                )
        if instance.process:
            instance.members.setdefault("running", self._make_running_condition(instance.process))
        processed_kinds = ("DEFINE", "VAR", "IVAR", "FROZENVAR", "CONSTANTS")
        self.statements += [
            (declaration, instance) for declaration in declarations if declaration.kind not in processed_kinds
        ]
        self._module_stack.pop()

    def _add_member(self, instance: ModuleInstance, name: str, member: Entity | Alias, token_index: int) -> None:
        if name in instance.members:
            raise self._make_error(f"'{instance.prefix}{name}' is declared twice; rename or remove one", token_index)
        instance.members[name] = member

    def _declare_member(self, instance: ModuleInstance, name: str, member: Entity, token_index: int) -> None:
        """Declare `name`, creating its containers: flattened models declare `a.b` and `c[0]` individually."""
        *prefix_segments, last_segment = name.replace("[", ".[").split(".")
        container: Entity | Alias = instance
        for segment, next_segment in zip(prefix_segments, [*prefix_segments[1:], last_segment], strict=False):
            new_container: Entity = (
                {} if next_segment.startswith("[") else ModuleInstance(f"{instance.prefix}{segment}.")
            )
            container = self._insert_member(container, segment, new_container, token_index)
        if self._insert_member(container, last_segment, member, token_index) is not member:
            raise self._make_error(f"'{instance.prefix}{name}' is declared twice; rename or remove one", token_index)

    def _insert_member(
        self, container: Entity | Alias, segment: str, member: Entity, token_index: int
    ) -> Entity | Alias:
        if isinstance(container, dict) and segment[1:-1].lstrip("-").isdigit() and len(segment) < 20:
            return container.setdefault(int(segment[1:-1]), member)
        if isinstance(container, ModuleInstance) and not segment.startswith("["):
            return container.members.setdefault(segment, member)
        raise self._make_error("this name clashes with an earlier declaration; rename it", token_index)

    def _add_define(self, declaration: Declaration, scope: ModuleInstance) -> None:
        target, body = declaration.nodes
        if target.op == "name" and "." not in target.text:
            self.defines.append(Alias(scope.prefix + target.text, body, scope))
            self._add_member(scope, target.text, self.defines[-1], declaration.token_index)
        else:
            self._qualified_defines.append((declaration, scope))

    def _add_qualified_define(self, declaration: Declaration, scope: ModuleInstance) -> None:
        """Add a DEFINE such as `left.ack := e`, which declares a member of another instance."""
        target, body = declaration.nodes
        if target.op == "index":
            raise self._make_error(
                "a DEFINE of one element is not supported; write `a := [x, y]`", declaration.token_index
            )
        path, _, name = target.text.rpartition(".")
        if path and path.partition(".")[0] not in (*scope.members, "self"):
            self._declare_member(scope, path, ModuleInstance(f"{scope.prefix}{path}."), declaration.token_index)
        owner = self._evaluator.resolve_entity(target._replace(text=path) if path else target.args[0], scope)
        if not isinstance(owner, ModuleInstance):
            raise self._make_error(
                f"the expression before '.{name}' is not an instance of a module", declaration.token_index
            )
        self.defines.append(Alias(owner.prefix + name, body, scope))
        self._add_member(owner, name, self.defines[-1], declaration.token_index)

    def _instantiate_type(self, name: str, node: SyntaxNode, section: str, scope: ModuleInstance) -> Entity:
        if node.op == "array":
            indices = self._evaluator.evaluate_expression(node.args[0], scope).content
            if not isinstance(indices, range):
                raise self._make_error("expected the range of indices, such as 0..3", node.args[0].token_index)
            self._count_members(indices.stop - indices.start, node.token_index)
            return {
                index: self._instantiate_type(f"{name}[{index}]", node.args[1], section, scope) for index in indices
            }
        if node.op in ("instance", "process"):
            if section != "VAR" and node.text in self._modules:
                raise self._make_error(
                    f"a module cannot be instantiated in {section}; move it to VAR", node.token_index
                )
            instance = ModuleInstance(f"{name}.", len(self.processes) if node.op == "process" else scope.process)
            self.processes += [name] * (node.op == "process")
            self._instantiate_module(instance, node, scope)
            return instance
        try:
            value_type, domain = self._evaluate_type(node, scope)
        except OperandTypeError as error:
            raise self._make_error(str(error), node.token_index) from None
        variable = Variable(var(name, Sort.BOOL if value_type == BOOLEAN else Sort.INT), value_type, domain, section)
        self.variables.append(variable)
        if section == "IVAR":
            self._evaluator.inputs.add(variable.term)
        return variable

    def _evaluate_type(self, node: SyntaxNode, scope: ModuleInstance) -> tuple[Type, Sequence[int] | None]:
        if node.op == "boolean":
            return BOOLEAN, None
        if node.op == "word":
            value_type = words.make_word_type(
                self._evaluator.evaluate_constant(node.args[0], scope), node.text == "signed"
            )
            return value_type, words.get_value_range(value_type)
        if node.op == "..":
            values = self._evaluator.evaluate_expression(node, scope).content
            assert isinstance(values, range)
            return INTEGER, values
        enum_values = [self._evaluator.evaluate_expression(value, ModuleInstance()) for value in node.args]
        value_type = unify_types([value.type for value in enum_values])
        if value_type == BOOLEAN and len({value.term for value in enum_values}) == 2:
            return BOOLEAN, None
        if value_type == BOOLEAN or value_type.width or any(value.term.args for value in enum_values):
            raise OperandTypeError("an enumeration lists names and integers; check its values")
        return value_type, tuple(sorted({value.term.value for value in enum_values}))
