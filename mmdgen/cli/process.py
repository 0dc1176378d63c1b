"""Settings for a process that runs one command and ends."""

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
    """By default glibc hands large tensors back to the system, and then pays a page fault for every 4 kB of them."""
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
    """At exit, Python would spend a second collecting the objects of torch and Lightning."""
    atexit.register(gc.freeze)


def escape_what_cannot_be_printed() -> None:
    """A file's name need not fit the terminal's encoding."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def drop_unread_output() -> None:
    """If nobody reads the output any more, Python would fail to flush it, and change the exit status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
