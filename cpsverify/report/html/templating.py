"""HTML templates, in which every value is escaped, and the tables that they share."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from cpsverify.model.results import Instant, State
from cpsverify.report.notation import format_value
from cpsverify.report.plots.figure import get_outcome_colour


@cache
def _get_environment() -> Environment:
    loader = PackageLoader("cpsverify.report.html")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(value=format_value, colour=get_outcome_colour)
    return environment


def render_template(template: str, **values: object) -> str:
    return _get_environment().get_template(template).render(values)


def step_to_cells(step: State | Instant) -> dict[str, object]:
    """Map each table column to its value in `step`."""
    if isinstance(step, Instant):
        return dict(step.values)
    return {"time": step.time, **{f"{name} (mode)": mode for name, mode in step.modes.items()}, **step.values}
