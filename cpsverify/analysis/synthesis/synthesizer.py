"""`synthesize`: the safe region of a model over some of its parameters."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from cpsverify.analysis.synthesis.axes import Over, build_region_query, read_axes
from cpsverify.analysis.synthesis.formula import RegionFormula, format_number
from cpsverify.api.loading import FilePath, Model
from cpsverify.lowering.symbolic.query import ParametricQuery
from cpsverify.model.errors import InputError
from cpsverify.online.live_query import Horizon, read_options
from cpsverify.parametric.runtime.proof_cache import ProofCache
from cpsverify.protocol.decision import round_toward
from cpsverify.readers.parameters import compute_model_hash
from cpsverify.util.budget import Budget
lazy from cpsverify.analysis.synthesis.exact import find_exact_region
lazy from cpsverify.analysis.synthesis.inner import find_inner_region

DEFAULT_TIMEOUT_SECONDS = 60.0


@dataclass(frozen=True)
class Region:
    """`safe` is a formula over the keys of `over`, valid in its intervals. Unless `exact`, it is only a subset.

    An end of an interval is None where it is unbounded. `windows` are the intervals cut to a finite length.
    """

    safe: str
    exact: bool
    over: Mapping[str, tuple[Fraction | None, Fraction | None]]
    model: str
    formula: RegionFormula = field(repr=False, compare=False)
    windows: Mapping[str, tuple[Fraction, Fraction]] = field(repr=False, compare=False)
    query: ParametricQuery = field(repr=False, compare=False)

    @property
    def heading(self) -> str:
        return "safe exactly where" if self.exact else "safe at least where"

    def format_intervals(self) -> str:
        texts = [
            ("" if low is None else f"{format_number(low)} <= ")
            + (f"any {label}" if low is None and high is None else label)
            + ("" if high is None else f" <= {format_number(high)}")
            for label, (low, high) in self.over.items()
        ]
        return ", ".join(texts)

    def to_dict(self) -> dict[str, object]:
        over = {
            label: [None if low is None else round_toward(low, 1), None if high is None else round_toward(high, -1)]
            for label, (low, high) in self.over.items()
        }
        return {"safe": self.safe, "exact": self.exact, "over": over, "model": self.model}


def synthesize(
    model: Model | FilePath,
    over: Over,
    *,
    params: Mapping[str, object] | None = None,
    horizon: Horizon = None,
    properties: str | Sequence[str] = (),
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
) -> Region:
    """Return the values of the parameters in `over` at which the model's verdict is `safe`.

    `over` lists names, or maps each to (low, high) or to None, which stands for its declared range.
    """
    if not 0 < timeout < math.inf:
        raise InputError(f"timeout is {timeout}; give a positive number of seconds")
    budget = Budget(timeout)
    template, exact_horizon, property_names = read_options(model, horizon, properties)
    axes = read_axes(template, over)
    query = build_region_query(template, axes, params or {}, exact_horizon, property_names)
    if template.is_linear:
        formula, is_exact = find_exact_region(ProofCache(query, pin_all=True), axes, budget)
    else:
        formula, is_exact = find_inner_region(ProofCache(query), axes, budget)
    initial = query.encode_initial_values()
    windows = {axis.label: axis.get_window(Fraction(initial.get_rational(axis.name, axis.element))) for axis in axes}
    intervals = {axis.label: (axis.low, axis.high) for axis in axes}
    model_hash = compute_model_hash(template.digest, params, exact_horizon, property_names)
    return Region(formula.format_text(), is_exact, intervals, model_hash, formula, windows, query)
