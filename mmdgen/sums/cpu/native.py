"""Machine code for the programs in `mmdgen.sums.cpu.numba_programs`: compiled once, and kept on disk.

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
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mmdgen.resources import cache_folder
from mmdgen.sums import distances
from mmdgen.sums.cpu import host

FOLDER_VARIABLE = "MMDGEN_COMPILED_CACHE"
"""An environment variable that names another folder, such as a local disk on a cluster."""

_ENTRY = "mmdgen_program"
_DIGEST_BYTES = 32

_NUMBAS_OWN = ("numba_", "NRT_", "Py", "_Py", "__svml")  # symbols that a process without Numba lacks
_SETTINGS_OF_NO_EFFECT = ("NUMBA_CACHE_DIR", "NUMBA_NUM_THREADS", "NUMBA_THREADING_LAYER")

_loaded: dict[tuple, "Program | str"] = {}


class CompileError(RuntimeError):
    """A program could not be compiled or linked."""


class Program:
    """A compiled function of contiguous CPU tensors and integers. It runs without the interpreter's lock."""

    def __init__(self, code: bytes) -> None:
        llvm = host.llvm()
        # MCJIT is the engine that Numba uses. The code lives as long as it does.
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), host.machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self.address = self._engine.get_function_address(_ENTRY)
        if not self.address:
            raise CompileError("the program has no entry point.")

    def __call__(self, *arguments: Tensor | int) -> int:
        words = [_address(argument) if isinstance(argument, Tensor) else argument for argument in arguments]
        return _prototype(len(words))(self.address)(*words)


def program(name: str, *options: str | int) -> Program:
    """The program that the function ``name`` of `mmdgen.sums.cpu.numba_programs` builds from ``options``."""
    key = (name, *options)
    with host.lock:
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
    """Compile, link and run a tiny program, and raise an exception if this machine cannot."""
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
    from mmdgen.sums.cpu import numba_programs

    function = numba_programs.build(name, options)
    code = _standalone(function.inspect_llvm(), function.native_name)
    _write(file, code)
    return code


def _standalone(assembly: str, entry: str) -> bytes:
    """Object code that does not need Numba's runtime, which a C function calls only to report an exception.

    No program raises one. Once the entry is all that is exported, LLVM can see that, and drops the calls.
    """
    llvm, machine = host.llvm(), host.machine()
    module = llvm.parse_assembly(assembly)
    module.get_function(entry).name = _ENTRY
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != _ENTRY:
            value.linkage = "internal"
    if hasattr(llvm, "create_module_pass_manager"):  # up to Numba 0.61
        passes = llvm.create_module_pass_manager()
        passes.add_ipsccp_pass()
        passes.add_cfg_simplification_pass()
        passes.add_global_dce_pass()
        passes.run(module)
    else:
        passes = llvm.create_new_module_pass_manager()
        passes.add_ipsccp_pass()
        passes.add_simplify_cfg_pass()
        passes.add_global_dead_code_eliminate_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    if needed := [function.name for function in module.functions if function.name.startswith(_NUMBAS_OWN)]:
        raise CompileError(f"the program calls {needed[0]}.")  # the engine would abort the process for want of it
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
    """The part of the cache's key that all programs share: source files, versions, processor and settings."""
    files = Path(distances.__file__), *sorted(Path(__file__).parent.glob("*.py"))
    sources = hashlib.sha256(b"".join(file.read_bytes() for file in files))
    versions = sys.version_info[:2], importlib.metadata.version("numba"), host.llvm().llvm_version_info
    processor = host.llvm().get_process_triple(), host.llvm().get_host_cpu_name(), host.features()
    return sources.hexdigest(), versions, processor, _numba_settings()


def _numba_settings() -> tuple:
    """Numba's variables and config file, which can change the code. Importing Numba to ask would take a second."""
    names = sorted(name for name in os.environ if name.startswith("NUMBA_") and name not in _SETTINGS_OF_NO_EFFECT)
    file = Path(".numba_config.yaml")
    return [(name, os.environ[name]) for name in names], file.read_bytes() if file.is_file() else b""
