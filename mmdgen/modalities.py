"""The kinds of data that mmdgen has. A model's file can name only these, so loading one imports no other code."""

import numpy as np
from torch import Tensor

from mmdgen.images.modality import Images
from mmdgen.modality import Modality
from mmdgen.tables.modality import Tables
from mmdgen.vectors.modality import Vectors

MODALITIES: dict[str, Modality] = {"images": Images(), "tables": Tables(), "vectors": Vectors()}


def modality_of(values: np.ndarray | Tensor) -> Modality:
    """Return the kind of a plain array: vectors if each row is a number or a list of them, and otherwise images."""
    return MODALITIES["images" if values.ndim > 2 else "vectors"]
