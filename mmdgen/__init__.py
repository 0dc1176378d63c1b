"""One-step generators trained by the noisy MMD gradient flow.

Names are imported on first use, so that ``import mmdgen`` loads neither torch nor Lightning.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mmdgen import heads, kernels, schedules, testing
    from mmdgen.discrepancy import mmd2
    from mmdgen.errors import InputError
    from mmdgen.flow import NoisyFlow
    from mmdgen.pretrained import load

__all__ = ["InputError", "NoisyFlow", "heads", "kernels", "load", "mmd2", "schedules", "testing"]

_HOMES = {"InputError": "errors", "NoisyFlow": "flow", "load": "pretrained", "mmd2": "discrepancy"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"mmdgen.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"mmdgen.{name}")
    raise AttributeError(f"module 'mmdgen' has no attribute {name!r}")
