"""A judge's features of real pictures, kept beside the decoded pictures so that they are computed only once."""

import contextlib
import hashlib
from collections.abc import Callable

import numpy as np
import safetensors.torch
from torch import Tensor, nn

from mmdgen.dataset import Dataset
from mmdgen.files import replacing
from mmdgen.images.backbones import weights_digest
from mmdgen.images.cache import derived_file


def remembered_features(network: nn.Module, data: Dataset, rows: np.ndarray, encode: Callable[[], Tensor]) -> Tensor:
    """Return the features of some rows, which ``encode`` computes unless the cache has them already.

    They depend on the network's weights, its device and the very pixels that it would be shown.
    """
    device = next(network.parameters()).device
    digest = hashlib.sha256(repr([network.name, device.type, data.domain.codec]).encode())
    digest.update(weights_digest(network.state_dict()).numpy().data)
    for chunk in data.stream(rows, 256):
        digest.update(np.ascontiguousarray(chunk.movedim(1, -1).numpy()).data)
    path = derived_file(data.samples.values, digest.hexdigest())
    with contextlib.suppress(OSError, safetensors.SafetensorError):
        return safetensors.torch.load(path.read_bytes())["features"].to(device)
    features = encode()
    with contextlib.suppress(OSError), replacing(path, private=True) as partial:  # a home that cannot be written
        partial.write_bytes(safetensors.torch.save({"features": features.cpu().contiguous()}))
    return features
