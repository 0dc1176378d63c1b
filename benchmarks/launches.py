"""Count what a GPU would be asked to do, on a machine without one: python benchmarks/launches.py

Tensors stay on the CPU but claim to be on an H100, so that the code takes its GPU branches, and Triton's launches are
counted and skipped. Results are therefore meaningless, and so is any time but the host's. To compare with another
checkout, put it on PYTHONPATH.
"""

import contextlib
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import lightning
import numpy as np
import torch
import triton
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mmdgen import mmd2, train
from mmdgen.heads import Exact
from mmdgen.kernels import Gaussian

NO_WORK = ("empty", "_unsafe_view", "lift_fresh")


class Counter(TorchDispatchMode):
    launches = 0

    def __torch_dispatch__(self, operation: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        result = operation(*args, **kwargs or {})
        is_work = not (operation.is_view or any(word in operation.__name__ for word in NO_WORK))
        self.launches += is_work and any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(result))
        return result


@contextlib.contextmanager
def as_on_a_gpu(counter: Counter) -> Iterator[None]:
    def launch(*args: Any, **options: Any) -> None:
        counter.launches += 1

    with contextlib.ExitStack() as stack:
        for owner, name, value in [
            (torch.Tensor, "is_cuda", True),
            (torch.Tensor, "is_cpu", False),
            (torch.cuda, "get_device_capability", lambda _: (9, 0)),
            (torch.cuda, "device", contextlib.nullcontext),
            (torch.cuda, "is_current_stream_capturing", lambda: False),
            (torch._C, "_cuda_getCurrentRawStream", lambda _: 0),
            (triton.JITFunction, "run", launch),
        ]:
            stack.enter_context(mock.patch.object(owner, name, value, create=True))
        for name in ("mmdgen.sums.dispatch", "mmdgen.images.pixel_norm"):
            if name in sys.modules:
                stack.enter_context(mock.patch(f"{name}._fused_works", lambda *_: True))
        yield


def measure(call: Callable[[], object]) -> str:
    counter = Counter()
    with as_on_a_gpu(counter):
        seconds, counter.launches = min(timeit.repeat(call, number=50, repeat=9)) / 50, 0
        with counter:
            call()
    return f"{counter.launches} | {1e6 * seconds:.0f}"


class CountedStep(lightning.Callback):
    """Counts a run's third step, which spoils it, and then exits."""

    def on_train_batch_start(self, trainer: lightning.Trainer, *_: Any) -> None:
        if trainer.global_step == 1:  # what is done only once is not counted
            self.stack, self.counter = contextlib.ExitStack(), Counter()
            self.stack.enter_context(as_on_a_gpu(self.counter))
            self.stack.enter_context(self.counter)
        elif trainer.global_step == 2:
            self.counter.launches = 0
        elif trainer.global_step == 3:
            self.stack.close()
            print(f"| A step of `photos-gpu` | | {self.counter.launches} | |")
            sys.exit()


def small_calls(dim: int) -> None:
    x, y = torch.randn(2, 1, 256, dim)
    z, kernel = x.clone().requires_grad_(), Gaussian(0.5)
    witness = measure(lambda: Exact(Gaussian(0.5))(x, y).grad_at_particles())
    print(f"| The witness gradient at 256 points | {dim} | {witness} |")
    print(f"| `mmd2` and its backward pass | {dim} | {measure(lambda: mmd2(z, y, kernel).backward())} |")


def step() -> None:
    pictures = np.random.default_rng(0).integers(256, size=(40, 128, 128, 3), dtype=np.uint8)
    small = dict(batch_size=4, real_batch_size=8, paired=0, flips=False, device="cpu", progress=False)
    with tempfile.TemporaryDirectory() as out:
        trainer = {"precision": "bf16-mixed", "callbacks": [CountedStep()]}
        train(pictures, config="photos-gpu", out=out, trainer=trainer, **small)


if __name__ == "__main__":
    print("| | d | Launches | Host's microseconds, without Triton's own |")
    small_calls(2)
    small_calls(16)
    step()
