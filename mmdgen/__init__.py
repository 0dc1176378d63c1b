"""One-step generators trained by the noisy MMD gradient flow.

Names are imported on first use, so that ``import mmdgen`` loads neither torch nor Lightning.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mmdgen import data, heads, kernels, nets, schedules, testing, training
    from mmdgen.discrepancy import mmd2
    from mmdgen.errors import InputError, Interrupted, TrainingError
    from mmdgen.flow import NoisyFlow
    from mmdgen.formats.model_file import load
    from mmdgen.run.evaluate import evaluate
    from mmdgen.run.train import train
    from mmdgen.two_sample import two_sample_test

__version__ = "0.3.0"
__all__ = [
    "InputError",
    "Interrupted",
    "NoisyFlow",
    "TrainingError",
    "data",
    "evaluate",
    "heads",
    "kernels",
    "load",
    "mmd2",
    "nets",
    "schedules",
    "testing",
    "train",
    "training",
    "two_sample_test",
]

_HOMES = {
    "InputError": "errors",
    "Interrupted": "errors",
    "NoisyFlow": "flow",
    "TrainingError": "errors",
    "evaluate": "run.evaluate",
    "load": "formats.model_file",
    "mmd2": "discrepancy",
    "train": "run.train",
    "two_sample_test": "two_sample",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"mmdgen.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"mmdgen.{name}")
    raise AttributeError(f"module 'mmdgen' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
