"""Shared by both writers: generates valid identifiers, and prints constraints and formulas."""

import re
from collections.abc import Collection, Iterable
from fractions import Fraction

from cpsverify.model.linear import (
    RELATION_SYMBOLS,
    And,
    Formula,
    LinearConstraint,
    Or,
    is_primed,
    to_primed,
    to_unprimed,
)
from cpsverify.model.network import Network
from cpsverify.model.real_terms import Application
from cpsverify.readers.parameters import format_value


class NameGenerator:
    """Generates unique identifiers that avoid the `reserved` ones."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._suffix_counts = dict.fromkeys(reserved, 1)

    def generate_name(self, preferred_name: str) -> str:
        name = base = re.sub(r"^(?![A-Za-z])", "n", re.sub(r"[^A-Za-z0-9]+", "_", preferred_name).strip("_"))
        while name in self._suffix_counts:
            self._suffix_counts[base] += 1
            name = f"{base}_{self._suffix_counts[base]}"
        self._suffix_counts[name] = 1
        return name


def _format_number(value: Fraction) -> str:
    """Format `value` as a decimal if that is exact and short, or else as a fraction."""
    text = format_value(value)
    return text if "E" not in text and Fraction(text) == value else str(value)


def _format_linear_expression(terms: Iterable[tuple[str, Fraction]], constant: Fraction) -> str:
    summands = [
        name if coefficient == 1 else f"-{name}" if coefficient == -1 else f"{_format_number(coefficient)}*{name}"
        for name, coefficient in terms
    ]
    return " + ".join([*summands, _format_number(constant)] if constant or not summands else summands).replace(
        "+ -", "- "
    )


class FormulaPrinter:
    """Prints with generated identifiers. `connectives` is (and, or); `mode_format` has {automaton} and {mode}."""

    def __init__(
        self, network: Network, reserved: Collection[str], connectives: tuple[str, str], mode_format: str
    ) -> None:
        name_generator = NameGenerator(reserved)
        self.variables = {name: name_generator.generate_name(name) for name in network.variables}
        self.automata = [name_generator.generate_name(automaton.name) for automaton in network.automata]
        self.labels = {label: name_generator.generate_name(label) for label in network.automata_by_label}
        self.modes = [
            list(map(NameGenerator(reserved).generate_name, [mode.name for mode in automaton.modes]))
            for automaton in network.automata
        ]
        self._and, self._or = connectives
        self._mode_format = mode_format

    def _format_variable(self, name: str) -> str:
        if isinstance(name, Application) and name not in self.variables:
            return self._format_application(name)
        return to_primed(self.variables[to_unprimed(name)]) if is_primed(name) else self.variables[name]

    def _format_application(self, application: Application) -> str:
        operands = [
            _format_linear_expression(
                [(self._format_variable(name), Fraction(weight)) for name, weight in operand.weights.items()],
                Fraction(operand.constant),
            )
            for operand in application.operands
        ]
        if application.operator in ("*", "^"):
            return application.operator.join(
                text if text.isidentifier() or text.isdigit() else f"({text})" for text in operands
            )
        return f"max({operands[0]}, 0)" if application.operator == "ramp" else f"{application.operator}({operands[0]})"

    def format_solved(self, constraint: LinearConstraint, variable: str) -> tuple[str, str]:
        """Solve `constraint` for `variable`, and return the relation symbol and the right-hand side as text."""
        leading_coefficient = dict(constraint.terms)[variable]
        other_terms = [
            (self._format_variable(name), Fraction(-coefficient, leading_coefficient))
            for name, coefficient in constraint.terms
            if name != variable
        ]
        symbol = RELATION_SYMBOLS[constraint.relation]
        return symbol if leading_coefficient > 0 else symbol.replace("<", ">"), _format_linear_expression(
            other_terms, Fraction(constraint.bound, leading_coefficient)
        )

    def format_conjunction(self, conjuncts: Iterable[Formula]) -> str:
        """Format the conjunction of `conjuncts`, or return "" if there are none."""
        return self._and.join(map(self.format_formula, conjuncts))

    def format_formula(self, formula: Formula) -> str:
        if isinstance(formula, And):
            return self.format_conjunction(formula.operands) or "true"
        if isinstance(formula, LinearConstraint):
            return self._format_constraint(formula) if formula.terms else str(formula)
        if isinstance(formula, Or):
            disjuncts = list(map(self.format_formula, formula.operands))
        else:
            disjuncts = [
                self._mode_format.format(automaton=self.automata[formula.automaton], mode=mode)
                for mode_index, mode in enumerate(self.modes[formula.automaton])
                if (mode_index in formula.modes) == formula.inside
            ]
        return f"({self._or.join(disjuncts)})" if len(disjuncts) > 1 else "".join(disjuncts) or "false"

    def _format_constraint(self, constraint: LinearConstraint) -> str:
        variable = next((name for name, _ in constraint.terms if is_primed(name)), constraint.terms[0][0])
        return " ".join([self._format_variable(variable), *self.format_solved(constraint, variable)])
