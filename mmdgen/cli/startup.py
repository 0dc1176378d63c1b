"""Tuning a process that runs one command and ends, so that it starts and exits quickly."""

import atexit
import ctypes
import gc
import importlib
import io
import os
import platform
import sys
from types import ModuleType


def keep_freed_memory() -> None:
    """Have glibc keep the memory of freed tensors. By default it returns it, and pays a page fault every 4 kB."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(-1, 2**28)  # M_TRIM_THRESHOLD
        ctypes.CDLL(None).mallopt(-3, 2**25)  # M_MMAP_THRESHOLD


def import_quickly(name: str) -> ModuleType:
    """Import without collecting garbage. Torch and Lightning make a million objects, all of which stay."""
    if name not in sys.modules:
        gc.disable()
        try:
            importlib.import_module(name)
        finally:
            gc.freeze()
            gc.enable()
    return sys.modules[name]


def exit_quickly() -> None:
    """Skip the garbage collection at exit, which would spend a second on the objects of torch and Lightning."""
    atexit.register(gc.freeze)


def escape_what_cannot_be_printed() -> None:
    """Print characters that the terminal's encoding lacks, as a file's name may have, as escapes."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def drop_unread_output() -> None:
    """Discard output that nobody reads any more. Python would fail to flush it, and change the exit status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
