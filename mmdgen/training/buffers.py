"""Loading state into modules whose buffers take their shapes from the data."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn


def make_room(module: nn.Module, state: Mapping[str, Any], prefix: str = "") -> None:
    """Create or resize buffers, so that the part of ``state`` under ``prefix`` fits the module."""
    for path, owner in module.named_modules(prefix=prefix.removesuffix("."), remove_duplicate=False):
        start = f"{path}." if path else ""
        names = (key.removeprefix(start) for key in state if key.startswith(start))
        taken = owner.state_dict().keys() - dict(owner.named_buffers(recurse=False)).keys()
        for name in (name for name in names if "." not in name and name not in taken):
            stored, present = state[start + name], getattr(owner, name, None)
            if isinstance(stored, Tensor) and (present is None or present.shape != stored.shape):
                owner.register_buffer(name, torch.empty_like(stored))


def load_growing(module: nn.Module, state: Mapping[str, Any]) -> None:
    """Load a state into a module, after creating or resizing the buffers that it needs."""
    make_room(module, state)
    module.load_state_dict(state)
