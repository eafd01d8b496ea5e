"""The subset of z3's C API that `solver` calls.

It is bound directly to the shared library in the z3-solver wheel: the wheel's Python layer takes longer to
import than a small model takes to prove, and triples the cost of each call. The location of that library is not a
public interface, so pyproject.toml bounds the version, and a test compares these signatures with the wheel's.
"""

import ctypes
from ctypes import c_bool, c_char_p, c_int, c_uint, c_void_p
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

_P = c_void_p

# The result type, then the types of the arguments that follow the context.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "ast_to_string": (c_char_p, _P),
    "ast_vector_dec_ref": (None, _P),
    "ast_vector_get": (_P, _P, c_uint),
    "ast_vector_inc_ref": (None, _P),
    "ast_vector_size": (c_uint, _P),
    "get_app_arg": (_P, _P, c_uint),
    "get_bool_value": (c_int, _P),
    "get_error_code": (c_int,),
    "get_error_msg": (c_char_p, c_int),
    "get_numeral_string": (c_char_p, _P),
    "get_sort": (_P, _P),
    "get_sort_kind": (c_int, _P),
    "is_numeral_ast": (c_bool, _P),
    "mk_params": (_P,),
    "mk_parser_context": (_P,),
    "mk_simple_solver": (_P,),
    "mk_solver_for_logic": (_P, _P),
    "mk_string_symbol": (_P, c_char_p),
    "model_dec_ref": (None, _P),
    "model_eval": (c_bool, _P, _P, c_bool, _P),
    "model_inc_ref": (None, _P),
    "params_dec_ref": (None, _P),
    "params_inc_ref": (None, _P),
    "params_set_bool": (None, _P, _P, c_bool),
    "params_set_uint": (None, _P, _P, c_uint),
    "parser_context_dec_ref": (None, _P),
    "parser_context_from_string": (_P, _P, c_char_p),
    "parser_context_inc_ref": (None, _P),
    "set_error_handler": (None, _P),
    "solver_assert": (None, _P, _P),
    "solver_check_assumptions": (c_int, _P, c_uint, _P),
    "solver_dec_ref": (None, _P),
    "solver_get_model": (_P, _P),
    "solver_get_reason_unknown": (c_char_p, _P),
    "solver_get_statistics": (_P, _P),
    "solver_get_unsat_core": (_P, _P),
    "solver_inc_ref": (None, _P),
    "solver_pop": (None, _P, c_uint),
    "solver_push": (None, _P),
    "solver_set_params": (None, _P, _P),
    "stats_dec_ref": (None, _P),
    "stats_get_key": (c_char_p, _P, c_uint),
    "stats_get_uint_value": (c_uint, _P, c_uint),
    "stats_inc_ref": (None, _P),
    "stats_size": (c_uint, _P),
    "update_param_value": (None, c_char_p, c_char_p),
}


@cache
def load_z3_library() -> SimpleNamespace:
    """Return the functions, without the `Z3_` prefix, bound to this process's context. A fork inherits it."""
    package = find_spec("z3")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("z3-solver is not installed")
    shared_library = ctypes.CDLL(str(max(Path(package.origin).with_name("lib").glob("libz3.*"))))
    shared_library.Z3_mk_context_rc.restype = _P
    context = _P(shared_library.Z3_mk_context_rc(None))
    bindings = SimpleNamespace()
    for name, (result, *arguments) in _SIGNATURES.items():
        function = shared_library[f"Z3_{name}"]
        function.restype, function.argtypes = result, [_P, *arguments]
        setattr(bindings, name, partial(function, context))
    # The default handler exits the process; without one, `get_error_code` reports errors.
    bindings.set_error_handler(None)
    return bindings
