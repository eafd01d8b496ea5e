"""The check for each kind of argument that holds for any number of instances."""

from collections.abc import Mapping
from typing import Any

from cpsverify.kernel.compositional.arguments import CubeInvariant, check_cube_invariant
from cpsverify.kernel.compositional.autonomy import FamilyCounterexample, check_family_counterexample
from cpsverify.kernel.compositional.replicas import ReplicatedRun, check_replicated_run

COMPOSITIONAL_CHECKERS: Mapping[type, Any] = {
    CubeInvariant: check_cube_invariant,
    FamilyCounterexample: check_family_counterexample,
    ReplicatedRun: check_replicated_run,
}
"""These lower the model themselves, so each call needs a new builder."""
