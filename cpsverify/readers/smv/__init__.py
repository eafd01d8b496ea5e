"""Reads SMV, the language of NuSMV."""

from os import PathLike

from cpsverify.model.system import TransitionSystem
from cpsverify.readers.smv.flattener import Flattener
from cpsverify.readers.smv.tokens import SmvCursor
from cpsverify.readers.source import read_source

MAX_FILE_BYTES = 32 * 2**20


def read_smv(path: str | PathLike[str]) -> TransitionSystem:
    tokens = SmvCursor(read_source(path, MAX_FILE_BYTES))
    with tokens.guard_recursion():
        return Flattener(tokens).build_model()
