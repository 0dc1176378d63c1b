"""Pretrained timm networks, frozen and fed the way they expect."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from mmdgen import hub
from mmdgen.devices import has_fast_bfloat16
from mmdgen.errors import DownloadError, InputError
from mmdgen.images.convolutions import speed_up
from mmdgen.images.halved import halved

_SMALLEST = 96  # a network that sees fewer pixels knows too little of objects, and a long run stops improving


class Backbone(nn.Module):
    """A frozen timm network without its classifier.

    Its weights never change, so its state is only their digest, which is checked on loading.

    Args:
        name: Any timm model, such as ``resnet18.tv_in1k``.
        size: Images are resized to this. By default, the size that the network was trained at.
            With ``auto``, their own, but at least 96 pixels on the shorter side.
        weights: A local file, in place of the Hugging Face hub.
    """

    def __init__(
        self, name: str, size: int | Literal["auto"] | None = None, weights: str | None = None, **options: Any
    ) -> None:
        import timm  # takes a second, which other encoders need not wait for

        super().__init__()
        if not timm.is_model(name):
            raise InputError(f"timm has no model named {name!r}.")
        if weights is not None and not Path(weights).expanduser().is_file():
            raise InputError(f"there is no weights file '{weights}'.")
        try:
            defaults: Any = timm.get_pretrained_cfg(name)
            size = None if size == "auto" and defaults.fixed_input_size else size
            options |= {"img_size": size} if size and defaults.fixed_input_size else {}
            if file := Path(weights).expanduser() if weights else _cached_weights(defaults):
                options["pretrained_cfg_overlay"] = {"file": str(file), "custom_load": False}
            self.network: Any = timm.create_model(name, pretrained=True, num_classes=0, **options)
        except Exception as error:  # the hub client, the file readers and timm share no error type
            if weights:
                reason = " ".join(str(error).split()).partition(". ")[0][:200]
                raise InputError(f"could not load {name} from '{weights}' ({reason}).") from None
            raise DownloadError(
                f"could not download {name}: the Hugging Face hub is out of reach, or does not have it."
            ) from error
        self.name, self.size = name, size or defaults.input_size[-1]
        self.mean: Tensor
        self.std: Tensor
        self.register_buffer("mean", torch.tensor(defaults.mean)[:, None, None], persistent=False)
        self.register_buffer("std", torch.tensor(defaults.std)[:, None, None], persistent=False)
        self.requires_grad_(False).eval().to(memory_format=torch.channels_last)
        speed_up(self.network)
        self._twins: dict[torch.device, nn.Module] = {}
        self.register_state_dict_post_hook(Backbone._store_digest)
        self.register_load_state_dict_pre_hook(Backbone._check_digest)

    def prepare(self, images: Tensor) -> Tensor:
        """Normalise and resize images in [0, 1], as the network expects them."""
        images = (_in_colour(images) - self.mean) / self.std
        own = tuple(images.shape[2:])
        if isinstance(self.size, int):
            size: tuple[int, ...] = self.size, self.size
        else:
            size = tuple(round(side * max(1, _SMALLEST / min(own))) for side in own)
        if own != size:
            images = nn.functional.interpolate(images, size, mode="bilinear", antialias=max(own) > max(size))
        return images.contiguous(memory_format=torch.channels_last)

    def fastest_precision(self) -> torch.autocast:
        """Return a context that runs the network in bfloat16 on a device that has the instructions, else in float32."""
        return torch.autocast(self.mean.device.type, torch.bfloat16, enabled=has_fast_bfloat16(self.mean.device))

    def for_training(self) -> Any:
        """Return the network, or under bfloat16 autocast on a GPU, its faster twin."""
        device = self.mean.device
        is_halved = torch.is_autocast_enabled(device.type) and torch.get_autocast_dtype(device.type) == torch.bfloat16
        if not (self.mean.is_cuda and is_halved):
            return self.network
        if device not in self._twins:
            with torch.inference_mode(False):
                self._twins = {device: halved(self.network)}
        return self._twins[device]

    def _store_digest(self, state: dict[str, Any], prefix: str, *_: Any) -> None:
        weights = {key: state.pop(f"{prefix}network.{key}") for key in self.network.state_dict()}
        state[f"{prefix}digest"] = weights_digest(weights)

    def _check_digest(self, state: dict[str, Any], prefix: str, *_: Any) -> None:
        weights = self.network.state_dict()
        if not torch.equal(state.pop(f"{prefix}digest").cpu(), weights_digest(weights)):
            raise InputError(f"the weights of {self.name} are not those that the run began with.")
        state.update({f"{prefix}network.{key}": value for key, value in weights.items()})


def _in_colour(images: Tensor) -> Tensor:
    """Mix any number of channels down to three. Colours that are multiplied by opacity come to lie over grey."""
    count = images.shape[1]
    if count in (1, 3):
        return images
    if count in (2, 4):
        return images[:, :-1] + (1 - images[:, -1:]) / 2
    return torch.stack([part.mean(1) for part in images.tensor_split(3, dim=1)], dim=1)


def _cached_weights(defaults: Any) -> Path | None:
    """Return a timm model's file in the hub's cache, or None if timm is to download it."""
    if not (repository := defaults.hf_hub_id):
        return None
    own = [defaults.hf_hub_filename] if defaults.hf_hub_filename else []
    found = hub.cached(repository, "model.safetensors", "open_clip_model.safetensors", *own, "pytorch_model.bin")
    if found is None and hub.is_silent(repository, "model.safetensors"):
        raise ConnectionError("the hub does not answer")
    return found


def weights_digest(weights: Mapping[str, Tensor]) -> Tensor:
    """Return the SHA-256 of a network's weights, as bytes in a tensor."""
    digest = hashlib.sha256()
    for key in sorted(weights):
        digest.update(weights[key].cpu().float().contiguous().numpy().data)
    return torch.tensor(list(digest.digest()), dtype=torch.uint8)
