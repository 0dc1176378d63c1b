"""Keeping kernel sums at the precision of their inputs."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import torch

_ALREADY = nullcontext()


def full_precision(device: torch.device) -> AbstractContextManager[None]:
    """Switch off autocast, and the float32 products that are rounded to TF32 on a GPU or to bfloat16 on a CPU."""
    backends: Any = torch.backends
    kind = device.type
    products = backends.cuda.matmul if kind == "cuda" else backends.mkldnn.matmul
    is_full = products.fp32_precision in ("none", "ieee") and not torch.is_autocast_enabled(kind)
    return _ALREADY if is_full else _switched(device, products)


@contextmanager
def _switched(device: torch.device, products: Any) -> Iterator[None]:
    with ExitStack() as undo:
        if (before := products.fp32_precision) not in ("none", "ieee"):
            undo.callback(setattr, products, "fp32_precision", before)
            # Torch has an older switch too, and parts of it raise if the two disagree. So does reading the old one.
            with suppress(RuntimeError):
                if (older := torch.get_float32_matmul_precision()) != "highest":
                    undo.callback(torch.set_float32_matmul_precision, older)
                    torch.set_float32_matmul_precision("highest")
            products.fp32_precision = "ieee"
        if torch.is_autocast_enabled(device.type):
            undo.enter_context(torch.autocast(device.type, enabled=False))
        yield
