"""Uninterpreted functions: imported functions, `choose`, and division by zero.

Ackermann's reduction, over a finite memory: a result is looked up among the last application of each occurrence,
then among those of this instant, and only new arguments get a new arbitrary value. Every function is thus a possible
behaviour, so proofs are sound. Trace replay rejects a counterexample that exploits the limited memory.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from cpsverify.model.system import FunctionApplication
from cpsverify.model.terms import FALSE, TRUE, Term, and_, eq, ite, var
from cpsverify.readers.lustre.flattened_program import RESULT_PREFIX, FlattenedProgram
from cpsverify.readers.lustre.parsing.tokens import Token
from cpsverify.readers.lustre.values import Range, Type, Value


class _Occurrence(NamedTuple):
    application: FunctionApplication
    bounds: Range | None
    token: Token


class FunctionTable:
    def __init__(self, flattened: FlattenedProgram) -> None:
        self._flattened = flattened
        self._occurrences: dict[Term, _Occurrence] = {}

    def apply_function(
        self, name: str, arguments: Sequence[Term], result_type: Type, condition: Term, token: Token
    ) -> Value:
        """Return wires for the result, which is used only where `condition` holds. `name` identifies the function."""
        wires = []
        for suffix, scalar_type in result_type.scalars:
            assert scalar_type.sort
            wires.append(wire := var(f"{RESULT_PREFIX}{len(self._occurrences)}", scalar_type.sort))
            application = FunctionApplication(name + suffix, condition, tuple(arguments), wire)
            self._occurrences[wire] = _Occurrence(application, scalar_type.range, token)
            # Until `define_results`, the wire is an opaque term that depends on the arguments.
            dependency = and_(*[eq(argument, var("%key", argument.sort)) for argument in arguments])
            placeholder = ite(dependency, var(f"{wire.value}.a", wire.sort), var(f"{wire.value}.b", wire.sort))
            self._flattened.wires[wire] = placeholder, token
        return Value(result_type, tuple(wires))

    def define_results(self) -> list[FunctionApplication]:
        """Define the wires of `apply_function`, in dependency order so that a lookup adds no cycle."""
        flattened = self._flattened
        conditions = [occurrence.application.condition for occurrence in self._occurrences.values()]
        resolved = flattened.substitute_wires([*self._occurrences, *conditions])
        # `ite` discards the wire of a division whose divisor resolves to a nonzero constant.
        occurrences = [
            occurrence
            for wire in resolved
            if (occurrence := self._occurrences.get(wire)) and resolved[occurrence.application.condition] is not FALSE
        ]
        tables: defaultdict[str, list[Sequence[Term]]] = defaultdict(list)
        for application, _, _ in occurrences:
            entry = TRUE, *application.arguments, application.result
            tables[application.function].append([flattened.add_latch(term, application.condition) for term in entry])
        for application, bounds, token in occurrences:
            table = tables[application.function]
            flattened.count_operations(len(table) * len(application.arguments), token)
            result = new_value = flattened.create_input(application.result.sort, bounds)
            for is_valid, *keys, value in reversed(table):
                result = ite(and_(is_valid, *map(eq, application.arguments, keys, strict=True)), value, result)
            flattened.wires[application.result] = result, token
            table.append((TRUE, *application.arguments, new_value))
        return [occurrence.application for occurrence in occurrences]
