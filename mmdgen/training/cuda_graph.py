"""A whole training step as a CUDA graph, which the host launches at once and not kernel by kernel."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten

from mmdgen.errors import TrainingError
from mmdgen.heads import Exact, Head, Whitened
from mmdgen.importing import is_ours
from mmdgen.kernels import Kernel, Pairwise

_WARM_UP = 3  # calls that compile, tune and allocate what a recording needs


def is_replayable(networks: Iterable[nn.Module], heads: list[Head], any_kernel: bool = False) -> bool:
    """Return whether these parts do the same at every step. A replay runs no Python, so unknown code could go stale."""
    kernels = [] if any_kernel else [part for head in heads for part in head.modules() if isinstance(part, Kernel)]
    known = all(is_ours(type(part)) and not isinstance(part, Pairwise) for part in [*networks, *kernels])
    return known and all(type(head) in (Exact, Whitened) for head in heads)


class Recorder:
    """Runs and records jobs on a CUDA stream of its own, since the default stream cannot be recorded."""

    def __init__(self, device: torch.device) -> None:
        self.stream = torch.cuda.Stream(device)

    def run(self, job: Callable[[], Tensor]) -> Tensor:
        usual = torch.cuda.current_stream(self.stream.device)
        self.stream.wait_stream(usual)
        with torch.cuda.stream(self.stream):
            result = job()
        usual.wait_stream(self.stream)
        return result

    def rehearse(self, job: Callable[[], Tensor]) -> tuple[bool, Tensor]:
        """Run a job, and also return whether it can be recorded: not if it makes the host wait for the device."""
        usual = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                result = self.run(job)
            finally:
                torch.cuda.set_sync_debug_mode(usual)
        return not any("called a synchronizing" in str(warning.message) for warning in caught), result

    def record(self, job: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
        """Record a job without running it. Return a function that replays it, and the tensor that a replay fills."""
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(graph, stream=self.stream):
                result = job()
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            raise TrainingError(f"the step cannot be a CUDA graph ({error}). Set cuda_graph to false.") from error
        return graph.replay, result


def recorder_for(device: torch.device) -> Recorder | None:
    """Return a recorder for a CUDA device, or None for any other."""
    return Recorder(device) if device.type == "cuda" else None


class Replayed:
    """Calls a function a few times, records it, and then replays the recording on new arguments.

    The function gets tensors in place of floats. It is recorded again if a shape or any other argument changes.
    It must keep its state in place, and its random numbers follow the device's generator at each call.
    One that makes the host wait, as some pretrained networks do, is simply called each time.
    """

    def __init__(self, function: Callable[..., Tensor], recorder: Recorder, device: torch.device) -> None:
        self.function, self.recorder, self.device = function, recorder, device
        self._form: tuple = ()

    def __call__(self, *arguments: Any) -> Tensor:
        leaves, layout = tree_flatten(arguments)
        if (form := (layout, [_form_of(leaf) for leaf in leaves])) != self._form:
            self._form, self._calls, self._held = form, 0, [self._holder(leaf) for leaf in leaves]
            self._recordable = False
        for held, leaf in zip(self._held, leaves):
            if isinstance(leaf, Tensor):
                held.copy_(leaf)
            elif isinstance(leaf, float):
                held.fill_(leaf)

        def job() -> Tensor:
            return self.function(*tree_unflatten(self._held, layout))

        self._calls += 1
        if self._calls == _WARM_UP:
            self._recordable, result = self.recorder.rehearse(job)
            return result
        if not self._recordable:
            return self.recorder.run(job)
        if self._calls == _WARM_UP + 1:
            self._replay, self._result = self.recorder.record(job)
        self._replay()
        return self._result

    def _holder(self, leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return torch.empty_like(leaf)
        return torch.empty((), device=self.device) if isinstance(leaf, float) else leaf


def _form_of(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        return leaf.shape, leaf.dtype
    return float if isinstance(leaf, float) else leaf
