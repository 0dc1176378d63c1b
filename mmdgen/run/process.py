"""Process-wide state that a job changes and must restore: logging, randomness, the import path and signals."""

import contextlib
import logging
import os
import random
import signal
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from mmdgen.errors import Interrupted
from mmdgen.importing import working_directory_importable
from mmdgen.randomness import ProcessLock
from mmdgen.sums import many_calls

_BY_NVML = "PYTORCH_NVML_BASED_CUDA_CHECK"
_process = ProcessLock()


@contextlib.contextmanager
def borrowed_process() -> Iterator[None]:
    """Quieten Lightning and let the working directory be imported. Afterwards, undo that and all use of randomness.

    All threads share these things, so their jobs take turns.
    """
    with _process.lock, contextlib.ExitStack() as stack:
        stack.enter_context(working_directory_importable())
        stack.enter_context(warnings.catch_warnings())
        stack.enter_context(many_calls(False))  # a result must not depend on what the process did before
        warnings.filterwarnings("ignore", module="lightning")
        for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
            logger = logging.getLogger(name)
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        # Lightning sets this to 1. Torch's optimisers then load a GPU library at every step, a tenth of a small one.
        stack.callback(os.environ.update, {_BY_NVML: os.environ.get(_BY_NVML, "0")})
        os.environ[_BY_NVML] = "0"
        yield


class _StopNow(BaseException):
    """Lightning would turn a `KeyboardInterrupt` into an exit status."""


class Signals:
    """Catches Ctrl-C, SIGTERM and a hang-up, so that a step can finish and be saved.

    Attributes:
        received: The number of the latest signal, or 0.
        can_wait: Whether a callback will act on it. If not, or at a second Ctrl-C, the job stops at once.
    """

    def __init__(self) -> None:
        self.received, self.can_wait = 0, False

    @contextlib.contextmanager
    def caught(self) -> Iterator[None]:
        numbers = [signal.SIGINT, signal.SIGTERM]
        if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
            numbers.append(signal.SIGHUP)
        with contextlib.ExitStack() as stack:
            for number in numbers if threading.current_thread() is threading.main_thread() else ():
                before = signal.signal(number, self._receive)
                stack.callback(signal.signal, number, signal.SIG_DFL if before is None else before)
            try:
                yield
            except _StopNow:
                raise Interrupted(self.received, "without saving") from None

    def _receive(self, number: int, frame: Any) -> None:
        insisted, self.received = number == self.received == signal.SIGINT, number
        # With several ranks, the others would be left waiting, and their launcher may repeat a signal.
        if (insisted or not self.can_wait) and not torch.distributed.is_initialized():
            raise _StopNow
