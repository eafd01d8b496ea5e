"""Computes the states from which a given path reaches the horizon. They are no timelocks, whatever a strategy does."""

from typing import NamedTuple

from cpsverify.kernel.parametric.farkas import ConditionCollector, require
from cpsverify.kernel.parametric.projection import eliminate_variables
from cpsverify.kernel.parametric.reachability import encode_paths
from cpsverify.kernel.parametric.subnetwork import Disjunct, Subnetwork, rename_parametric
from cpsverify.kernel.parametric.timelocks import get_divergent_states, restart_subnetwork
from cpsverify.model.linear import LinearConstraint


class Escape(NamedTuple):
    """`paths` lead from some of the states with `modes` and `disjunct` to the horizon. `modes` is sorted."""

    modes: tuple[tuple[int, int], ...]
    disjunct: Disjunct
    paths: tuple[tuple[int, ...], ...]


def encode_escape(subnetwork: Subnetwork, escape: Escape, final: Disjunct) -> list[LinearConstraint]:
    """Return the constraints of a run along `escape` to `final`. Only its first state has the variables' own names."""
    components = restart_subnetwork(subnetwork, dict(escape.modes), escape.disjunct).components
    variables = [name for component in subnetwork.components for name in component.variables]
    first_names = {f"{name}#{index}.0": name for index in range(len(components)) for name in variables}
    return [
        rename_parametric(constraint, lambda name: first_names.get(name, name + "@"))
        for _, constraint in encode_paths(components, escape.paths, final)[0]
    ]


def compute_escape_region(
    subnetwork: Subnetwork, escape: Escape, collector: ConditionCollector
) -> list[LinearConstraint]:
    """Return constraints on a state with the escape's modes under which its paths are a run of `subnetwork`."""
    subnetwork.require_closed()
    (at_horizon,) = get_divergent_states(subnetwork, None)({})
    region = eliminate_variables(encode_escape(subnetwork, escape, at_horizon), _is_later, collector)
    is_projected = region is not None and not any(_is_later(name) for terms, _, _ in region for name, _ in terms)
    require(is_projected, "the states from which an escape is possible are not known")
    return region or []


def _is_later(name: str) -> bool:
    return name.endswith("@")
