"""The one wrapper of z3. Formulas are SMT-LIB text, which z3 parses faster than Python can build them."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from ctypes import byref, c_void_p
from fractions import Fraction
from functools import lru_cache

from cpsverify.model.terms import Value
from cpsverify.solvers.smt.z3_library import load_z3_library
from cpsverify.util.budget import Budget, BudgetExceededError
from cpsverify.util.digits import format_exact, parse_integer

LINEAR_SEARCH_OPTIONS = {"arith.solver": 2}
"""z3's older arithmetic solver is twice as fast on linear problems; the newer one rechecks its proofs."""

_UNSAFE_IN_SYMBOL = re.compile(r"[^ -~]|[|\\%]")
_INT_SORT = 2
_OUT_OF_MEMORY = 7
_UINT_MAX = 2**32 - 1
_STEPS_PER_WORK = 5
_WORK_PER_CHECK = 150


class SolverError(Exception):
    """z3 rejected a formula, which is a bug in the code that generated it."""


@lru_cache(maxsize=2**16)
def format_symbol(name: str) -> str:
    """Return an SMT-LIB symbol for `name`. The mapping is injective and avoids reserved words."""
    return "|$" + _UNSAFE_IN_SYMBOL.sub(lambda match: f"%{ord(match[0]):x};", name) + "|"


def format_value(value: Value) -> str:
    """Format a bool as a Bool, an int as an Int and a Fraction as a Real."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return format_exact(value) if value >= 0 else f"(- {format_exact(-value)})"
    numerator = format_exact(abs(value.numerator))
    text = f"{numerator}.0" if value.denominator == 1 else f"(/ {numerator}.0 {format_exact(value.denominator)}.0)"
    return text if value.numerator >= 0 else f"(- {text})"


def format_and(operands: Iterable[str]) -> str:
    return _format_connective("and", list(operands), "true")


def format_or(operands: Iterable[str]) -> str:
    return _format_connective("or", list(operands), "false")


def _format_connective(op: str, operands: list[str], neutral: str) -> str:
    return f"({op} {' '.join(operands)})" if len(operands) > 1 else operands[0] if operands else neutral


class Solver:
    """An incremental solver, for use by one thread of a process at a time.

    Declarations and definitions outlive `pop`. `options` are z3 solver parameters. The `logic` QF_FD selects
    a pure SAT solver. A `metered` solver charges the budget for z3's steps, at about one work unit per
    microsecond.
    """

    def __init__(
        self, options: Mapping[str, bool | int] | None = None, logic: str | None = None, metered: bool = False
    ) -> None:
        self._metered = metered
        self._z3 = z3 = load_z3_library()
        self._parser = z3.mk_parser_context()
        z3.parser_context_inc_ref(self._parser)
        self._solver = z3.mk_solver_for_logic(z3.mk_string_symbol(logic.encode())) if logic else z3.mk_simple_solver()
        z3.solver_inc_ref(self._solver)
        self._declared: set[str] = set()
        self._pending: list[str] = []
        self._terms: dict[str, int] = {}
        self._vectors: list[int] = []
        self._assumptions: Sequence[str] = ()
        self._model: int | None = None
        # z3's own handler of Ctrl-C would turn the signal into an `unknown`.
        self._set_options({"ctrl_c": False, **(options or {})})

    def __del__(self) -> None:
        self._release_model()
        for vector in self._vectors:
            self._z3.ast_vector_dec_ref(vector)
        self._z3.solver_dec_ref(self._solver)
        self._z3.parser_context_dec_ref(self._parser)

    def declare_constant(self, name: str, sort: str = "Real") -> str:
        """Declare `name` with `sort` Bool, Int or Real, unless it is already declared. Return `name`."""
        if name not in self._declared:
            self._declared.add(name)
            self._pending.append(f"(declare-const {name} {sort})")
        return name

    def add_assertions(self, *formulas: str) -> None:
        self._pending.extend([f"(assert {formula})" for formula in formulas])

    def load_script(self, script: str) -> None:
        """Queue a `script` of `declare-const`, `define-fun` and `assert` commands."""
        self._pending.append(script)

    def push(self) -> None:
        self._flush_pending()
        self._z3.solver_push(self._solver)

    def pop(self, scopes: int = 1) -> None:
        self._flush_pending()
        self._z3.solver_pop(self._solver, scopes)

    @contextmanager
    def open_scope(self, *formulas: str) -> Iterator[None]:
        """Assert `formulas`, and whatever the block adds, for the duration of the block only."""
        self.push()
        try:
            self.add_assertions(*formulas)
            yield
        finally:
            self.pop()

    def check_sat(self, assumptions: Sequence[str] = (), budget: Budget | None = None, rlimit: int = 0) -> bool:
        """Return whether the assertions and `assumptions` are satisfiable.

        Raise BudgetExceededError if z3 returns unknown. Each call charges one work unit to `budget`. `rlimit`
        limits z3's step count, which grows by a few million per second.
        """
        z3 = self._z3
        if budget:
            budget.charge_work()
        terms = self._parse_terms(assumptions)
        self._release_model()
        self._assumptions = assumptions
        seconds = budget.get_remaining_seconds() if budget else math.inf
        z3.update_param_value(b"timeout", b"%d" % min(seconds * 1000 + 1, _UINT_MAX))
        metered_budget = budget if self._metered and budget and budget.work < math.inf else None
        if metered_budget:
            rlimit, steps = int(metered_budget.work * _STEPS_PER_WORK) + 1, self.get_step_count()
        z3.update_param_value(b"rlimit", b"%d" % min(rlimit, _UINT_MAX))
        status: int = z3.solver_check_assumptions(self._solver, len(terms), (c_void_p * len(terms))(*terms))
        self._raise_on_error()
        if metered_budget:
            metered_budget.work -= _WORK_PER_CHECK + (self.get_step_count() - steps) % 2**32 / _STEPS_PER_WORK
        if status:
            return status > 0
        reason = z3.solver_get_reason_unknown(self._solver).decode()
        if "memory" in reason:
            raise MemoryError
        if budget:
            budget.charge_work(0)
        is_limit_reached = any(word in reason for word in ("resource", "canceled", "timeout"))
        raise BudgetExceededError(
            "out of work" if is_limit_reached else f"inconclusive: the solver returned unknown ({reason})"
        )

    def get_values(self, terms: Sequence[str]) -> list[Value]:
        """Return the exact value of each of `terms` in the model of the last `check_sat`.

        Raise BudgetExceededError if a value is irrational.
        """
        z3 = self._z3
        if self._model is None:
            self._model = z3.solver_get_model(self._solver)
            self._raise_on_error()
            z3.model_inc_ref(self._model)
        result = c_void_p()
        reference = byref(result)
        values: list[Value] = []
        for term in self._parse_terms(terms):
            if not z3.model_eval(self._model, term, True, reference):
                self._raise_on_error()
            truth = z3.get_bool_value(result)
            values.append(truth > 0 if truth else self._to_number(result))
        return values

    def get_unsat_core(self) -> list[str]:
        """Return the assumptions in the unsat core of the last `check_sat`, in their original order."""
        z3 = self._z3
        vector = z3.solver_get_unsat_core(self._solver)
        self._raise_on_error()
        z3.ast_vector_inc_ref(vector)
        core_terms = {z3.ast_vector_get(vector, index) for index in range(z3.ast_vector_size(vector))}
        z3.ast_vector_dec_ref(vector)
        return [text for text in self._assumptions if self._terms[text] in core_terms]

    def get_step_count(self) -> int:
        """Return z3's cumulative `rlimit count`."""
        z3 = self._z3
        statistics = z3.solver_get_statistics(self._solver)
        z3.stats_inc_ref(statistics)
        indices = reversed(range(z3.stats_size(statistics)))
        matching_indices = (index for index in indices if z3.stats_get_key(statistics, index) == b"rlimit count")
        steps: int = next((z3.stats_get_uint_value(statistics, index) for index in matching_indices), 0)
        z3.stats_dec_ref(statistics)
        return steps

    def _to_number(self, constant: c_void_p) -> int | Fraction:
        z3 = self._z3
        if not z3.is_numeral_ast(constant):
            raise BudgetExceededError("inconclusive: the solver's solution is not rational")
        numerator, _, denominator = z3.get_numeral_string(constant).decode().partition("/")
        if z3.get_sort_kind(z3.get_sort(constant)) == _INT_SORT:
            return parse_integer(numerator)
        return Fraction(parse_integer(numerator), parse_integer(denominator or "1"))

    def _parse_terms(self, texts: Sequence[str]) -> list[int]:
        """Return z3's term for each of `texts`, parsing each distinct text once."""
        self._flush_pending()
        z3, cached = self._z3, self._terms
        if uncached := [text for text in dict.fromkeys(texts) if text not in cached]:
            # The parser returns only assertions, and an equation can wrap a term of any sort.
            vector = self._parse_script("".join([f"(assert (= {text} {text}))" for text in uncached]))
            self._vectors.append(vector)
            for index, text in enumerate(uncached):
                cached[text] = z3.get_app_arg(z3.ast_vector_get(vector, index), 0)
        return [cached[text] for text in texts]

    def _parse_script(self, script: str) -> int:
        vector: int = self._z3.parser_context_from_string(self._parser, script.encode())
        self._raise_on_error()
        self._z3.ast_vector_inc_ref(vector)
        return vector

    def _flush_pending(self) -> None:
        if not self._pending:
            return
        z3 = self._z3
        script, self._pending = "\n".join(self._pending), []
        vector = self._parse_script(script)
        for index in range(z3.ast_vector_size(vector)):
            z3.solver_assert(self._solver, z3.ast_vector_get(vector, index))
            self._raise_on_error()
        z3.ast_vector_dec_ref(vector)

    def _set_options(self, options: Mapping[str, bool | int]) -> None:
        z3 = self._z3
        params = z3.mk_params()
        z3.params_inc_ref(params)
        for name, value in options.items():
            setter = z3.params_set_bool if isinstance(value, bool) else z3.params_set_uint
            setter(params, z3.mk_string_symbol(name.encode()), value)
        z3.solver_set_params(self._solver, params)
        self._raise_on_error()
        z3.params_dec_ref(params)

    def _release_model(self) -> None:
        if self._model is not None:
            self._z3.model_dec_ref(self._model)
            self._model = None

    def _raise_on_error(self) -> None:
        if code := self._z3.get_error_code():
            message = self._z3.get_error_msg(code).decode(errors="replace")
            raise (MemoryError if code == _OUT_OF_MEMORY or "out of memory" in message else SolverError(message))
