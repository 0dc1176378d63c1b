"""Random numbers that depend on a seed and a position alone, so that a run can resume anywhere."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

# Stored runs fix the order, so add at the end.
_STREAMS = ("weights", "batch", "step", "monitor", "networks", "flow", "fit")


class ProcessLock:
    """A re-entrant lock on something that the whole process shares. A forked child starts with it open."""

    def __init__(self) -> None:
        self._open()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._open)

    def _open(self) -> None:
        self.lock = threading.RLock()


_generators = ProcessLock()


def derive(seed: int, stream: str, position: int = 0) -> int:
    """Return an independent seed for one use of a run's ``seed``: a named ``stream``, at a step or other position."""
    return int(np.random.SeedSequence([seed % 2**64, _STREAMS.index(stream), position]).generate_state(1, np.uint64)[0])


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed the global generators of the CPU and of ``device`` for a block, then put them back.

    Users' kernels and networks can then call ``torch.randn`` and still be reproducible. Such blocks in
    other threads wait for their turn.
    """
    device = device or torch.device("cpu")
    with _generators.lock, torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        torch.default_generator.manual_seed(seed)
        if device.type != "cpu":
            torch.get_device_module(device).manual_seed(seed)
        yield
