"""Machine code for the programs in `mmdgen.sums.numba_programs`: compiled once, and kept on disk.

A program always runs from its object code, whether that was just compiled or read back, so the
cache cannot change a result. Reading it back takes LLVM's linker alone, which starts far
sooner than Numba does.
"""

import contextlib
import ctypes
import functools
import hashlib
import importlib.metadata
import os
import tempfile
import threading
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mmdgen.resources import cache_folder

FOLDER_VARIABLE = "MMDGEN_COMPILED_CACHE"
"""An environment variable that names another folder, such as a local disk on a cluster."""

_ENTRY = "mmdgen_program"
_SOURCES = ("distances.py", "layout.py", "native.py", "numba_lanes.py", "numba_math.py", "numba_programs.py")
_DIGEST_BYTES = 32

_lock = threading.Lock()
_loaded: dict[tuple, "Program | str"] = {}


class CompileError(RuntimeError):
    """A program could not be compiled or linked."""


class Program:
    """A compiled function of contiguous CPU tensors and integers. It runs without the interpreter's lock."""

    def __init__(self, code: bytes) -> None:
        llvm = _llvm()
        self._linker = llvm.create_lljit_compiler(_machine(), suppress_errors=True)
        library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(_ENTRY)
        self._library = library.link(self._linker, _ENTRY)  # the code lives as long as this does
        self.address = self._library[_ENTRY]

    def __call__(self, *arguments: Tensor | int) -> int:
        words = [_address(argument) if isinstance(argument, Tensor) else argument for argument in arguments]
        return _prototype(len(words))(self.address)(*words)


def program(name: str, *options: str | int) -> Program:
    """The program that the function ``name`` of `mmdgen.sums.numba_programs` builds from ``options``."""
    key = (name, *options)
    with _lock:
        if key not in _loaded:
            try:
                _loaded[key] = Program(_object_code(name, options))
            except Exception as error:  # Numba and LLVM fail in many ways. It is remembered, as trying is slow.
                _loaded[key] = f"{type(error).__name__}: {error}"
    found = _loaded[key]
    if isinstance(found, str):
        raise CompileError(found)
    return found


def check() -> None:
    """Raise whatever stops programs from being compiled, linked or run on this machine."""
    sq_dist, numbers, value, slope = torch.tensor([[3.0], [0.0], [0.0], [0.0]], dtype=torch.float32, device="cpu")
    source = "def formula(v0, constants): return v0 * v0, v0 + v0\ndef read(numbers): return numbers[0],"
    program("evaluate", source)(sq_dist, numbers, value, slope, 1)
    if value.item() != 9:
        raise ArithmeticError(f"it gave {value.item()} for the square of 3.")


def folder() -> Path:
    """Where compiled programs are kept. It can be deleted at any time."""
    chosen = os.environ.get(FOLDER_VARIABLE)
    return cache_folder(chosen) if chosen else cache_folder() / "compiled"


def _address(tensor: Tensor) -> int:
    if not (tensor.is_cpu and tensor.is_contiguous() and tensor.dtype in (torch.float32, torch.int64)):
        raise TypeError("a compiled program takes only contiguous float32 or int64 tensors on the CPU.")
    return tensor.data_ptr()


@functools.cache
def _prototype(count: int) -> Any:
    return ctypes.CFUNCTYPE(ctypes.c_ssize_t, *[ctypes.c_ssize_t] * count)


def _object_code(name: str, options: tuple) -> bytes:
    file = f"{name}-{hashlib.sha256(repr((options, _toolchain())).encode()).hexdigest()[:32]}"
    if code := _read(file):
        return code
    from mmdgen.sums import numba_programs

    function = numba_programs.build(name, options)
    code = _standalone(function.inspect_llvm(), function.native_name)
    _write(file, code)
    return code


def _standalone(assembly: str, entry: str) -> bytes:
    """Object code that does not need Numba's runtime, which a C function calls only to report an exception.

    No program raises one. Once the entry is all that is exported, LLVM can see that, and drops the calls.
    """
    llvm, machine = _llvm(), _machine()
    module = llvm.parse_assembly(assembly)
    module.get_function(entry).name = _ENTRY
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != _ENTRY:
            value.linkage = "internal"
    passes = llvm.create_new_module_pass_manager()
    passes.add_ipsccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return machine.emit_object(module)


def _read(file: str) -> bytes | None:
    """Stored code, unless it is missing, damaged, or where another user could have put it."""
    try:
        stored = (_private_folder() / file).read_bytes()
    except (OSError, RuntimeError):  # the second is for a user with no home
        return None
    digest, code = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return code if hashlib.sha256(code).digest() == digest else None


def _write(file: str, code: bytes) -> None:
    """Store code if that is possible. Each writer has its own partial file, so several may race."""
    with contextlib.suppress(OSError, RuntimeError), tempfile.TemporaryDirectory(dir=_private_folder()) as scratch:
        partial = Path(scratch) / file
        partial.write_bytes(hashlib.sha256(code).digest() + code)
        partial.replace(folder() / file)


def _private_folder() -> Path:
    path = folder()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.mkdir(mode=0o700, exist_ok=True)
    status = path.stat()
    if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        raise PermissionError(f"other users can write to {path}")
    return path


@functools.cache
def _toolchain() -> tuple:
    """Everything but a program's options that decides its code."""
    sources = hashlib.sha256(b"".join(Path(__file__).with_name(name).read_bytes() for name in _SOURCES))
    versions = importlib.metadata.version("numba"), _llvm().llvm_version_info
    return sources.hexdigest(), versions, _llvm().get_process_triple(), _llvm().get_host_cpu_name(), features()


@functools.cache
def _llvm() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


def features() -> str:
    """The instruction sets of this machine's processor, as LLVM lists them."""
    try:
        return _llvm().get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system, and the processor's name then implies them
        return ""


def _machine() -> Any:
    target = _llvm().Target.from_triple(_llvm().get_process_triple())
    return target.create_target_machine(cpu=_llvm().get_host_cpu_name(), features=features(), opt=3, jit=True)
