"""`GeneratorRecipe`: how a run gets its generator, which cannot be built until the data's shape is known."""

import inspect
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from mmdgen.dataset import Dataset
from mmdgen.errors import InputError
from mmdgen.formats.model_file import OwnGenerator
from mmdgen.importing import import_class, is_ours
from mmdgen.model import Model
from mmdgen.model.generator import ConditionalGenerator, Generator, code_dim_of
from mmdgen.run.settings.limits import MAX_PARAMETERS


@dataclass(frozen=True)
class GeneratorRecipe:
    """A generator's class and its ``arguments``, or an ``instance`` that the user has built.

    Args:
        start: The model that the user gave as an object for ``init``.
    """

    kind: type
    arguments: dict[str, Any]
    instance: nn.Module | None = None
    start: Model | None = None

    @classmethod
    def of(cls, setting: dict[str, Any], given: nn.Module | type | None, start: Model | None) -> "GeneratorRecipe":
        """Return the recipe for a config's ``generator``, or for the class or the module that was ``given`` instead."""
        if isinstance(given, nn.Module):
            return cls(type(given), {}, given, start)
        return cls(given or import_class(setting["class_path"], nn.Module), setting.get("init_args", {}), None, start)

    @property
    def own(self) -> OwnGenerator:
        """The user's own class or module, which `mmdgen.load` must be given. None for a built-in generator."""
        if self.start is not None:
            return self.start.generator
        return None if is_ours(self.kind) else self.kind if self.instance is None else self.instance

    def clusters(self, wanted: int, rows: int) -> int:
        """Return the number of clusters for data of so many ``rows``: ``wanted``, unless the generator has a limit."""
        if self.instance is not None:
            wanted = max(1, getattr(self.instance, "init_args", vars(self.instance)).get("num_classes", 0))
        elif "num_classes" not in inspect.signature(self.kind).parameters:
            wanted = 1
        return int(min(wanted, self.kind.most_labels(rows))) if issubclass(self.kind, Generator) else wanted

    def build(self, data: Dataset) -> nn.Module:
        """Return the generator. Its class gets those of ``shape``, ``num_classes`` and ``conditions`` it takes."""
        if self.instance is not None:
            return self.instance
        accepted, domain = inspect.signature(self.kind).parameters, data.domain
        if domain.classes and "num_classes" not in accepted:
            raise InputError(f"to be conditional, {self.kind.__name__} must take num_classes, and labels in forward.")
        from_data = {"shape": domain.shape, "num_classes": len(domain.label_weights)}
        from_data |= {"conditions": domain.conditions.width} if issubclass(self.kind, ConditionalGenerator) else {}
        from_data |= self.kind.arguments_for(data, self.arguments) if issubclass(self.kind, Generator) else {}
        arguments = self.arguments | {key: value for key, value in from_data.items() if key in accepted}
        if is_ours(self.kind):
            with torch.device("meta"):
                count = sum(parameter.numel() for parameter in self.kind(**arguments).parameters())
            if count > MAX_PARAMETERS:
                raise InputError(
                    f"the generator would have {count:,} parameters, past the limit of {MAX_PARAMETERS:,}."
                )
        generator = self.kind(**arguments)
        if domain.conditions.width and is_ours(self.kind) and "conditions" not in arguments:
            # Conditions take the place of latents, so add as many.
            generator = self.kind(**arguments | {"latent_dim": code_dim_of(generator) + domain.conditions.width})
            _favour_conditions(generator, domain.conditions.width)
        generator.init_args = getattr(generator, "init_args", arguments)  # `mmdgen.load` builds it from these
        return generator


@torch.no_grad()
def _favour_conditions(generator: nn.Module, width: int) -> None:
    """Make the conditions dominate a new generator's first layer. Amid many random latents they go unnoticed."""
    count = code_dim_of(generator)
    layers = (part for part in generator.modules() if isinstance(part, nn.Linear) and part.in_features == count)
    if first := next(layers, None):
        first.weight[:, :width] *= (count / width) ** 0.5
        first.weight[:, width:] *= 0.3
