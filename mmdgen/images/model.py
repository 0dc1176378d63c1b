"""`ImageModel`: a trained model of images, which can lay them out and find its likeness of a picture."""

import os
from collections.abc import Sequence
from typing import TypeAlias, cast

import torch
from PIL import Image
from torch import Tensor

from mmdgen.errors import InputError
from mmdgen.images.codec import ImageCodec
from mmdgen.images.showing import image_grid, shown
from mmdgen.model import Label, Model, Picks

Picture: TypeAlias = "str | os.PathLike | Image.Image | Tensor"


class ImageModel(Model):
    """A model of images."""

    def grid(self, samples: Tensor, columns: int | None = None, numbered: bool = False) -> Image.Image:
        """Lay samples side by side, each with its number if ``numbered``. Transparent ones stay so."""
        images = shown(cast(ImageCodec, self.domain.codec), samples)
        return image_grid(images, columns, range(len(images)) if numbered else None)

    def picture(self, data: Tensor | None = None) -> Image.Image:
        return self.grid(self.sample(self.domain.modality.sample_count, seed=0))

    def like(
        self, pictures: "Picture | Sequence[Picture]", label: Label = None, seed: int = 0, condition: object = None
    ) -> Picks:
        """Search for the model's nearest picture to each of some others.

        Args:
            pictures: A file or a Pillow image, which is framed as the training data was; a tensor such as
                `Model.sample` returns; or a list of those.
            label: A class, or a list of them, to keep the search to.
            seed: Decides where the search starts.
            condition: For a model that was trained on pairs, the condition to search under.
        """
        from mmdgen.images.projection import project
        from mmdgen.images.targets import read_target

        if isinstance(label, Tensor):
            raise InputError("like takes a class by its name or number, or a list of them.")
        if isinstance(pictures, Tensor):
            pictures = list(pictures if pictures.ndim == 4 else pictures[None])
        each = [pictures] if isinstance(pictures, str | os.PathLike | Image.Image) else pictures
        if not each:
            raise InputError("like needs at least one picture.")
        targets = torch.stack([read_target(picture, cast(ImageCodec, self.domain.codec)) for picture in each])
        return project(self, targets, label, seed, condition)
