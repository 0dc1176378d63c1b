"""Choosing the device, and proving that it works."""

import functools
import re
import time

import torch

from mmdgen.errors import InputError


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """The device called ``name``. With ``auto``, a CUDA GPU that works, or else the CPU."""
    name = str(name)
    if name == "auto":
        return torch.device("cpu" if _fault("cuda") else "cuda")
    if not re.fullmatch(r"cpu|mps|cuda(:\d+)?", name):
        raise InputError(f"there is no device {name!r}. Use cpu, cuda, cuda:N or mps.")
    if fault := _fault(name):
        raise InputError(f"the device {name} does not work here ({fault}). Use --device cpu.")
    return torch.device(name)


def now(device: torch.device) -> float:
    """`time.monotonic`, once the device has finished its work."""
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.monotonic()


@functools.cache
def _fault(name: str) -> str | None:
    """Why a device cannot compute. ``is_available`` is no proof: it may not notice a driver that is too old."""
    try:
        torch.ones(1, device=name).add(1).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        return str(error).strip().partition("\n")[0].partition(". ")[0][:200]
    return None
