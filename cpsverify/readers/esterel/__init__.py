"""Reads Esterel v5 as a circuit: parser -> modules -> circuit -> netlist -> program."""

from os import PathLike

from cpsverify.model.errors import InputError
from cpsverify.model.esterel import EsterelProgram
from cpsverify.readers.esterel.modules import MAX_FILE_BYTES, ModuleTable
from cpsverify.readers.esterel.netlist import MAX_GATES, SizeLimitError
from cpsverify.readers.esterel.program import compile_program
from cpsverify.readers.source import read_source


def read_esterel(
    path: str | PathLike[str], observer: str | PathLike[str] | None = None, main: str | None = None
) -> EsterelProgram:
    """Compile the program. The result is valid only if it then passes the constructiveness check."""
    module_table = ModuleTable([read_source(file, MAX_FILE_BYTES) for file in (path, observer) if file is not None])
    module = module_table.get_main_module(0, main)
    try:
        return compile_program(module_table, module, None if observer is None else module_table.get_main_module(1))
    except SizeLimitError:
        message = f"the circuit would have more than the limit of {MAX_GATES:,} gates; check a part of it"
        raise InputError(message, module.locate_token(module.name)) from None
