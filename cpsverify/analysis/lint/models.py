"""Lints a model in any language."""

from collections.abc import Iterable, Mapping
from fractions import Fraction

from cpsverify.analysis.lint.findings import LintFinding
from cpsverify.api.loading import Model
from cpsverify.model.system import TransitionSystem
from cpsverify.model.template import Template
lazy from cpsverify.analysis.lint.networks import lint_network
lazy from cpsverify.analysis.lint.systems import lint_system
lazy from cpsverify.analysis.lint.templates import lint_template


def lint_model(
    model: Model, params: Mapping[str, object], horizon: Fraction | None, properties: tuple[str, ...]
) -> Iterable[LintFinding]:
    if isinstance(model, Template):
        return lint_template(model, params, horizon, properties)
    if isinstance(model, TransitionSystem):
        return lint_system(model)
    return lint_network(model.build_network(params, horizon))
