"""Reads a model in the language that its file's extension names."""

from os import PathLike
from pathlib import Path

from cpsverify.model.errors import InputError, SourceLocation
from cpsverify.util.budget import Budget
lazy from cpsverify.engines.finite.constructiveness import require_constructive
lazy from cpsverify.model.system import TransitionSystem
lazy from cpsverify.model.template import Template
lazy from cpsverify.readers.esterel import read_esterel
lazy from cpsverify.readers.lustre import read_lustre
lazy from cpsverify.readers.smv import read_smv
lazy from cpsverify.readers.spaceex import SpaceExModel, read_spaceex
lazy from cpsverify.readers.yaml_model import read_model

type Model = Template | SpaceExModel | TransitionSystem
type FilePath = str | PathLike[str]

# The options that each language takes.
_OPTIONS_BY_EXTENSION = {
    ".yaml": (),
    ".yml": (),
    ".xml": ("config",),
    ".lus": ("main", "compositional"),
    ".luce": ("main", "compositional"),
    ".strl": ("observer", "main"),
    ".smv": (),
}


def load(
    path: FilePath,
    *,
    config: FilePath | None = None,
    observer: FilePath | None = None,
    main: str | None = None,
    compositional: bool = False,
) -> Model:
    """Reads a model, or raises InputError.

    `config` is a SpaceEx model's .cfg file, by default the one of the same stem. `observer` is an Esterel
    module to run in parallel. `main` names the Lustre node or Esterel module at the top. If `compositional`, a
    Lustre caller sees only the contracts of its callees.
    """
    extension = Path(path).suffix.lower()
    if extension not in _OPTIONS_BY_EXTENSION:
        hint = (
            "give the .xml file, and this one as --config"
            if extension == ".cfg"
            else f"use one of {', '.join(_OPTIONS_BY_EXTENSION)}"
        )
        raise InputError(f"the extension '{extension}' names no language; {hint}", SourceLocation(str(path)))
    options = {"config": config, "observer": observer, "main": main, "compositional": compositional or None}
    for option, value in options.items():
        if value is not None and option not in _OPTIONS_BY_EXTENSION[extension]:
            raise InputError(
                f"--{option} does not apply to a {extension} file; leave it out", SourceLocation(str(path))
            )
    match extension:
        case ".xml":
            return read_spaceex(path, config)
        case ".lus" | ".luce":
            return read_lustre(path, main, compositional)
        case ".strl":
            program = read_esterel(path, observer, main)
            require_constructive(program, Budget())
            return program
        case ".smv":
            return read_smv(path)
    return read_model(path)
