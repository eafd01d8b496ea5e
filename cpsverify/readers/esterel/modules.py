"""Resolves the module that each `run` statement names, and selects the main module."""

import re
from collections.abc import Sequence
from pathlib import Path

from lark import Token

from cpsverify.model.errors import InputError, SourceLocation, format_suggestion
from cpsverify.readers.esterel.parser import parse_modules
from cpsverify.readers.esterel.syntax import Module
from cpsverify.readers.source import Source, find_sources, read_source
from cpsverify.util.graphs import find_sccs

MAX_FILE_BYTES = 4 * 2**20
MAX_STATEMENTS = 500_000


class ModuleTable:
    """A module may run those of its own file, of earlier files, and else of a file in the same directory.

    `sources` includes the files that were found in that way. `notes` are warnings.
    """

    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = list(sources)
        self.notes: list[str] = []
        self._modules_by_file = [_index_by_name(parse_modules(source)) for source in sources]
        self._scopes: dict[Module, dict[str, Module]] = {}
        visible: dict[str, Module] = {}
        for modules in self._modules_by_file:
            visible = visible | modules
            self._scopes.update(dict.fromkeys(modules.values(), visible))
        self._load_libraries()
        self._statement_counts: dict[Module, int] = {}
        for component in find_sccs(self._scopes, self._get_callees):
            _reject_recursion(component)
            statement_count = len(component[0].statements) + sum(
                self._statement_counts[callee] for callee in self._get_callees(component[0])
            )
            self._statement_counts[component[0]] = statement_count

    def _load_libraries(self) -> None:
        """Add the modules that are run but not yet defined to the scopes of their callers."""
        libraries: dict[Path, dict[str, Module]] = {}
        worklist = list(self._scopes)
        for caller in worklist:
            scope = self._scopes[caller]
            for name in caller.callee_names:
                if name not in scope and (path := _find_library(caller, name)):
                    if path not in libraries:
                        self.sources.append(read_source(path, MAX_FILE_BYTES))
                        libraries[path] = _index_by_name(parse_modules(self.sources[-1]))
                    if name in libraries[path]:
                        scope[name] = libraries[path][name]
                        self.notes.append(f"the module {name} is read from {path.name}")
                if (callee := scope.get(name)) and callee not in self._scopes:
                    self._scopes[callee] = scope | libraries[Path(callee.source.name)]
                    worklist.append(callee)

    def resolve_callee(self, caller: Module, name: Token) -> Module:
        scope = self._scopes[caller]
        if name not in scope:
            message = f"there is no module '{name}' in this file or in a .strl file beside it"
            raise InputError(message + format_suggestion(name, scope), caller.locate_token(name))
        return scope[name]

    def get_main_module(self, file_index: int, name: str | None = None) -> Module:
        """Return the module `name`, or else the file's largest module that no other module runs."""
        modules = self._modules_by_file[file_index]
        if name is None:
            module = self._select_root_module(list(modules.values()))
        elif name in modules:
            module = modules[name]
        else:
            raise InputError(
                f"there is no module '{name}'{format_suggestion(name, modules)}",
                SourceLocation(self.sources[file_index].name),
            )
        if self._statement_counts[module] > MAX_STATEMENTS:
            message = f"with each `run` expanded, there are more than the limit of {MAX_STATEMENTS:,} statements"
            raise InputError(f"{message}; check a part of it with --main", module.locate_token(module.name))
        return module

    def _select_root_module(self, modules: list[Module]) -> Module:
        callees = {callee for module in modules for callee in self._get_callees(module)}
        roots = [module for module in modules if module not in callees]
        root = max(roots, key=self._statement_counts.__getitem__)
        if unused_names := [module.name for module in roots if module is not root]:
            self.notes.append(f"{root.name} is taken as the main module; nothing runs {', '.join(unused_names)}")
        return root

    def _get_callees(self, module: Module) -> list[Module]:
        return [self.resolve_callee(module, name) for name in module.callee_names]


def _find_library(caller: Module, name: Token) -> Path | None:
    """Return the file beside `caller` that defines the module `name`: the one of that name, or else the only one."""
    paths = find_sources(Path(caller.source.name).parent, ".strl", re.compile(rf"(?m)^[ \t]*module\s+{name}\s*:"))
    paths = [path for path in paths if path.stem.casefold() == name.casefold()] or paths
    if len(paths) > 1:
        message = f"the module '{name}' is defined in both {paths[0].name} and {paths[1].name}; remove or rename one"
        raise InputError(message, caller.locate_token(name))
    return paths[0] if paths else None


def _index_by_name(modules: list[Module]) -> dict[str, Module]:
    modules_by_name: dict[str, Module] = {}
    for module in modules:
        if modules_by_name.setdefault(module.name, module) is not module:
            message = f"there is already a module '{module.name}'; remove or rename one"
            raise InputError(message, module.locate_token(module.name))
    return modules_by_name


def _reject_recursion(component: list[Module]) -> None:
    names = [module.name for module in component]
    for name in component[0].callee_names:
        if name in names:
            cycle_text = f" through {', '.join(names[1:])}" if names[1:] else ""
            message = f"{names[0]} runs itself{cycle_text}, and Esterel has no recursion; use a loop"
            raise InputError(message, component[0].locate_token(name))
