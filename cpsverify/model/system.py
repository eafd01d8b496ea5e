"""A transition system: what every discrete engine works on, whatever language it came from.

An instant gives a value to each state variable and each input, within their domains and so that all
`constraints` hold. The first instant satisfies `init`. From one instant to the next, each variable in
`updates` takes its term's value and all `transitions` hold; any other variable is free.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from cpsverify.model.temporal import TemporalFormula
from cpsverify.model.terms import FALSE, TRUE, Op, Sort, Term, get_conjuncts

Logic = Literal["Invariant", "CTL", "LTL"]


@dataclass(frozen=True, slots=True)
class Signal:
    """A name that users see in a trace or write in a formula. `labels` names an enumeration's values.

    `scope` is the called node to which it belongs, and within which it has its `role`.
    """

    term: Term
    role: Literal["input", "output", "local"] = "local"
    labels: Mapping[int, str] = field(default_factory=dict)
    scope: str = ""


@dataclass(frozen=True, slots=True)
class Specification:
    """An invariant's `formula` is a term that holds in every reachable instant.

    If `is_cover`, it is expected to fail, which shows reachability. `assumption` is a premise already
    included in `formula`: the verdict is `blocked` unless some run keeps it true. With an
    `unsupported_reason`, `formula` is a placeholder, no engine runs and the verdict is `unknown`.
    """

    name: str
    logic: Logic
    formula: TemporalFormula
    is_cover: bool = False
    assumption: Term = TRUE
    unsupported_reason: str = ""


@dataclass(frozen=True, slots=True)
class InputRelation:
    """One of a system's `constraints`, with its source text."""

    text: str
    condition: Term


@dataclass(frozen=True, slots=True)
class FunctionApplication:
    """Where `condition` holds, `result` is the value of the uninterpreted `function` at `arguments`."""

    function: str
    condition: Term
    arguments: tuple[Term, ...]
    result: Term


@dataclass(frozen=True)
class TransitionSystem:
    """`state` and `inputs` are VAR terms; only `transitions` may have NEXT terms, of state variables.

    `domains` lists, in ascending order, the values of each integer variable that has finitely many.
    A fair run meets each `fairness` term infinitely often. `notes` are the reader's warnings.
    """

    kind: ClassVar[str] = "controller"
    language: ClassVar[str] = "controller"

    name: str
    state: tuple[Term, ...]
    inputs: tuple[Term, ...] = ()
    domains: Mapping[Term, Sequence[int]] = field(default_factory=dict)
    init: Term = TRUE
    updates: Mapping[Term, Term] = field(default_factory=dict)
    transitions: tuple[Term, ...] = ()
    constraints: tuple[Term, ...] = ()
    fairness: tuple[Term, ...] = ()
    signals: Mapping[str, Signal] = field(default_factory=dict)
    specifications: tuple[Specification, ...] = ()
    notes: tuple[str, ...] = ()
    digest: str = ""

    is_relational: bool = False
    """The system is a nondeterministic relation on states. Its inputs label steps and are no part of a state."""
    is_total: bool = False
    """The reader guarantees that every state has a successor."""
    has_presence_signals: bool = False
    """An instant is written as the list of its present signals, not as a row of values."""
    has_computed_indices: bool = False
    """The transition relation may be a permutation of array elements, whose BDD is large in every order."""
    has_bitwise_operations: bool = False
    """Integers are taken apart into bits, which suits BDDs and not SMT solvers."""
    inferred_domains: frozenset[Term] = frozenset()
    """The variables whose `domains` an engine proposed. A proof must show that no run leaves them."""
    compassion: tuple[tuple[Term, Term], ...] = ()
    """For LTL, a run is unfair if it visits only the first term of a pair infinitely often."""
    monitors: tuple[Term, ...] = ()
    """State variables that the reader added for specifications. State counts exclude them."""
    scheduler: Term | None = None
    """The input that selects one of the `processes`."""
    processes: tuple[frozenset[Term], ...] = ()
    """The variables that each interleaved process assigns."""
    source_order: tuple[Term, ...] = ()
    """If given, the BDD variable order: by first use in the source, which keeps related variables adjacent."""
    exclusions: tuple[tuple[Term, ...], ...] = ()
    """In a reachable state, at most one term of each group holds."""
    relations: tuple[InputRelation, ...] = ()
    terminated: Term = FALSE
    """Holds in the instant in which the program ends, after which it emits nothing."""
    applications: tuple[FunctionApplication, ...] = ()
    """A run is spurious if it gives one function two results for the same arguments."""
    unspecified: Mapping[Term, str] = field(default_factory=dict)
    """Describes each input that stands for a value that the program does not determine, such as a host function's."""
    default_specifications: tuple[Specification, ...] = ()
    """Checked when the user adds no property."""
    symbol_table: object = field(default=None, compare=False, repr=False)
    """Opaque reader state for parsing further formulas."""

    @property
    def variables(self) -> tuple[Term, ...]:
        return self.state + self.inputs

    def sort_variables_by_source(self) -> tuple[Term, ...]:
        """Return the variables in `source_order`, followed by those that are not in it."""
        rank = {variable: index for index, variable in enumerate(self.source_order)}
        return tuple(sorted(self.variables, key=lambda variable: rank.get(variable, len(rank))))

    def get_initial_values(self) -> dict[Term, Term]:
        """Return the constants that `init` syntactically assigns to variables."""
        values = {}
        for conjunct in get_conjuncts(self.init):
            if conjunct.op is Op.VAR:
                values[conjunct] = TRUE
            elif conjunct.op is Op.NOT and conjunct.args[0].op is Op.VAR:
                values[conjunct.args[0]] = FALSE
            elif conjunct.op is Op.EQ and conjunct.args[0].op is Op.VAR and conjunct.args[1].op is Op.CONST:
                values[conjunct.args[0]] = conjunct.args[1]
        return values

    @property
    def is_finite(self) -> bool:
        return all(variable.sort is Sort.BOOL or variable in self.domains for variable in self.variables)
