"""Choosing the device, and proving that it works."""

import functools
import os
import re
import time
from collections.abc import Sequence

import torch

from mmdgen.errors import InputError


def choose_device(name: str | torch.device = "auto", gpus: Sequence[int] = ()) -> torch.device:
    """Return the device called ``name``, once it has been shown to work.

    Args:
        name: With ``auto``, a CUDA GPU that works, or else the CPU.
        gpus: As for `own_gpu`. Only that GPU is tried, since trying one takes memory on it until the process ends.
    """
    name = str(name)
    if name == "auto":
        return torch.device("cpu" if _fault(own_gpu(gpus)) else "cuda")
    if not re.fullmatch(r"cpu|mps|cuda(:\d+)?", name):
        raise InputError(f"there is no device {name!r}. Use cpu, cuda, cuda:N or mps.")
    if fault := _fault(own_gpu(gpus) if name == "cuda" else name):
        raise InputError(f"the device {name} does not work here ({fault}). Use --device cpu.")
    return torch.device(name)


def own_gpu(gpus: Sequence[int] = ()) -> str:
    """Name the GPU of this process, which may be one of several ranks that share out ``gpus``, or all that it sees."""
    rank = os.environ.get("LOCAL_RANK") or os.environ.get("SLURM_LOCALID") or "0"
    if not gpus and not (rank.isdecimal() and int(rank)):
        return "cuda"
    gpus = gpus or range(max(1, torch.cuda.device_count()))
    return f"cuda:{gpus[int(rank) % len(gpus) if rank.isdecimal() else 0]}"


def now(device: torch.device) -> float:
    """Return `time.monotonic`, once the device has finished its work."""
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.monotonic()


@functools.cache
def _fault(name: str) -> str | None:
    """Return why a device cannot compute, or None if it can. ``is_available`` may overlook a driver that is too old."""
    try:
        torch.ones(1, device=name).add(1).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        return str(error).strip().partition("\n")[0].partition(". ")[0][:200]
    return None


def has_fast_bfloat16(device: torch.device) -> bool:
    """Return whether a CPU or a CUDA GPU has bfloat16 instructions. Without them it is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
