"""This machine's processor as LLVM sees it. LLVM is imported on first use, so small sums never load it."""

import functools
import os
import threading
from typing import Any

lock = threading.RLock()
"""Held while LLVM works. A fork waits for it, as a child forked halfway through compiling would deadlock in LLVM."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


@functools.cache
def llvm() -> Any:
    """The module ``llvmlite.binding``, set up to generate code for this machine."""
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


def features() -> str:
    """The processor's instruction sets, such as ``+avx2``, separated by commas."""
    try:
        with lock:
            return llvm().get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system, and the processor's name then implies them
        return ""


def machine() -> Any:
    """An LLVM target machine that optimises for this processor."""
    target = llvm().Target.from_triple(llvm().get_process_triple())
    return target.create_target_machine(cpu=llvm().get_host_cpu_name(), features=features(), opt=3, jit=True)
