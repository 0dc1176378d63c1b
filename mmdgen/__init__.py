"""One-step generators, trained with no discriminator by the noisy maximum mean discrepancy (MMD) gradient flow.

Names are imported on first use, so that ``import mmdgen`` loads neither torch nor Lightning.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mmdgen import data, heads, kernels, nets, schedules, testing, training
    from mmdgen.conditional import ConditionalFlow
    from mmdgen.discrepancy import mmd2
    from mmdgen.errors import ConditionWarning, InputError, Interrupted, TrainingError
    from mmdgen.flow import NoisyFlow
    from mmdgen.formats.exporting import export
    from mmdgen.formats.model_file import load
    from mmdgen.formats.sample_files import write_samples
    from mmdgen.modality import Modality
    from mmdgen.model import Codec
    from mmdgen.run.evaluate import evaluate
    from mmdgen.run.train import train
    from mmdgen.two_sample import two_sample_test

__version__ = "0.3.0"
__all__ = ["Codec", "ConditionalFlow", "Modality", "NoisyFlow"]
__all__ += ["ConditionWarning", "InputError", "Interrupted", "TrainingError"]
__all__ += ["evaluate", "export", "load", "mmd2", "train", "two_sample_test", "write_samples"]
__all__ += ["data", "heads", "kernels", "nets", "schedules", "testing", "training"]

_HOMES = {
    **dict.fromkeys(["ConditionWarning", "InputError", "Interrupted", "TrainingError"], "errors"),
    "Codec": "model",
    "ConditionalFlow": "conditional",
    "Modality": "modality",
    "NoisyFlow": "flow",
    "evaluate": "run.evaluate",
    "export": "formats.exporting",
    "write_samples": "formats.sample_files",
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
