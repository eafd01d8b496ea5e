"""Our direct binding agrees with the one that the z3-solver wheel generates for its own library."""

import ctypes

import pytest
from z3 import z3core

from cpsverify.solvers.smt.z3_library import load_z3_library


def get_argument_class(c_type):
    """Return "pointer", or the size in bytes of a scalar; None stands for void."""
    if c_type is None:
        return None
    return "pointer" if getattr(c_type, "_type_", "P") not in list("?iIlLqQd") else ctypes.sizeof(c_type)


@pytest.mark.parametrize("name", vars(load_z3_library()))
def test_signature_matches_the_official_binding(name):
    ours, official = getattr(load_z3_library(), name).func, getattr(z3core, f"Z3_{name}").__defaults__[0].f
    assert list(map(get_argument_class, ours.argtypes)) == list(map(get_argument_class, official.argtypes))
    assert ours.restype is None or get_argument_class(ours.restype) == get_argument_class(official.restype)
