"""Compiles functions with llvmlite, caches their machine code on disk, and calls it without the GIL."""

import ctypes
import hashlib
import inspect
import mmap
import os
import struct
from array import array
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import llvmlite
import llvmlite.binding as llvm
from platformdirs import user_cache_path

from cpsverify.native.assembly import Status
from cpsverify.native.data_layout import Heap, get_members, is_list
from cpsverify.native.translation import ModuleTranslator, get_annotations

ARENA_BYTES = 2**27
_ENTRY_TYPES = ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p
_ERRORS = {Status.RAISED: ArithmeticError, Status.INDEX_ERROR: IndexError, Status.OUT_OF_MEMORY: MemoryError}
_ARRAY_CODES = {float: "d", int: "q"}
_HEADER_BYTES = 4096


class Pinned[T]:
    """A dataclass instance and its native copy, to pass where a function expects the instance."""

    def __init__(self, value: T, heap: Heap) -> None:
        self.value, self._heap = value, heap
        (self.address,) = heap.encode_value(value, type(value))


class _Arena:
    """Its header holds the arena's three pointers, the result, and the arguments."""

    def __init__(self) -> None:
        self.memory = mmap.mmap(-1, ARENA_BYTES, flags=mmap.MAP_PRIVATE)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
        start = self.address + _HEADER_BYTES
        self.pointers = start, self.address + ARENA_BYTES, start
        self.entry_arguments = [ctypes.c_void_p(self.address + offset) for offset in (0, 24, 32)]


_idle_arenas: list[_Arena] = []


class NativeFunction:
    """Takes numbers, `Pinned` objects, and an `array` for a list of numbers. Returns a number."""

    def __init__(self, function: Callable[..., Any], engine: Any) -> None:
        parameters, result_type = get_annotations(function)
        self._engine, self._name = engine, function.__name__
        address = engine.get_function_address(function.__name__)
        self._entry_point = ctypes.CFUNCTYPE(*_ENTRY_TYPES)(address)
        self._gil_entry_point = ctypes.PYFUNCTYPE(*_ENTRY_TYPES)(address)
        self._array_codes = [
            _ARRAY_CODES[get_members(data_type)[0]] if is_list(data_type) else "" for data_type in parameters.values()
        ]
        codes = ["qq" if is_list(data_type) else _ARRAY_CODES.get(data_type, "q") for data_type in parameters.values()]
        self._header = struct.Struct("qqqq" + "".join(codes))
        self._result = struct.Struct(_ARRAY_CODES.get(result_type, "q"))

    def __call__(self, *arguments: Any) -> Any:
        words: list[Any] = []
        for argument, code in zip(arguments, self._array_codes, strict=True):
            if not code:
                words.append(argument.address if type(argument) is Pinned else argument)
            elif type(argument) is array and argument.typecode == code:
                words += argument.buffer_info()
            else:
                raise TypeError(f"{self._name} expects an array with the type code {code!r}")
        return self.call_with_words(words)

    def call_with_words(self, words: Sequence[float], holds_gil: bool = False) -> Any:
        """Takes a `Pinned` as its address and an array as its `buffer_info()`; the caller keeps both alive.

        `holds_gil` suits a call that is shorter than a thread switch.
        """
        try:
            arena = _idle_arenas.pop()
        except IndexError:
            arena = _Arena()
        self._header.pack_into(arena.memory, 0, *arena.pointers, 0, *words)
        status = (self._gil_entry_point if holds_gil else self._entry_point)(*arena.entry_arguments)
        (result,) = self._result.unpack_from(arena.memory, 24)
        if status != Status.OUT_OF_MEMORY:
            _idle_arenas.append(arena)
        if status:
            raise _ERRORS[status](f"in the compiled function {self._name}")
        return result


def load_functions(
    functions: Sequence[Callable[..., Any]], sources: Iterable[Path] = (), has_short_loops: bool = False
) -> list[NativeFunction]:
    """Compile `functions`, or load their cached code. `sources` must have the files of all that they call.

    With `has_short_loops` no loop is vectorised or replaced by a call of memcpy, which pays only for long ones.
    """
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.add_symbol("PyTime_MonotonicRaw", ctypes.cast(ctypes.pythonapi.PyTime_MonotonicRaw, ctypes.c_void_p).value)
    processor, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(processor, features, opt=2, jit=True)
    paths = {*sources, *Path(__file__).parent.glob("*.py"), *(Path(inspect.getfile(entry)) for entry in functions)}
    key = [
        llvmlite.__version__,
        machine.triple,
        processor,
        features,
        has_short_loops,
        [entry.__qualname__ for entry in functions],
    ]
    digest = hashlib.sha256(repr([key, sorted(path.read_bytes() for path in paths)]).encode()).hexdigest()
    cache_path = user_cache_path("cpsverify") / f"native-{digest[:32]}.bin"
    if not (code := _read_cache(cache_path)):
        _write_cache(cache_path, code := _compile_functions(functions, machine, has_short_loops))
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return [NativeFunction(function, engine) for function in functions]


def _compile_functions(functions: Sequence[Callable[..., Any]], machine: Any, has_short_loops: bool) -> bytes:
    translator = ModuleTranslator()
    for function in functions:
        translator.export_function(function)
    attributes = 'nounwind "no-builtins"' if has_short_loops else "nounwind"
    module = llvm.parse_assembly("\n".join([*translator.definitions, f"attributes #0 = {{ {attributes} }}"]))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = options.loop_interleaving = False
    options.loop_vectorization = not has_short_loops
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return bytes(machine.emit_object(module))


def _read_cache(path: Path) -> bytes:
    """Return the code in the file, or nothing if it is missing or its checksum differs."""
    try:
        content = path.read_bytes()
    except OSError:
        return b""
    return content[32:] if hashlib.sha256(content[32:]).digest() == content[:32] else b""


def _write_cache(path: Path, code: bytes) -> None:
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(code).digest() + code)
        os.replace(file.name, path)
