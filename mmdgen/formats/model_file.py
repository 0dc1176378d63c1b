"""Saving and loading generators. Loading runs no code from a file and imports nothing that it names."""

import json
import os
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from mmdgen import hub
from mmdgen.errors import InputError
from mmdgen.files import replacing
from mmdgen.formats.bounded import MAX_DEPTH, expanded_size
from mmdgen.formats.checkpoint import ema_weights, read_checkpoint, was_copying
from mmdgen.formats.versions import MODEL_VERSION, current_header, trusting_nothing
from mmdgen.modalities import MODALITIES
from mmdgen.modality import Modality
from mmdgen.model import Domain, Model
from mmdgen.model.codec import CONTRADICTION, require
from mmdgen.nets import GENERATORS, public_path
from mmdgen.randomness import seeded
from mmdgen.resources import shipped

MAX_PARAMETERS = 2_000_000_000

OwnGenerator = type[nn.Module] | nn.Module | None


def load(model: str | os.PathLike, generator: OwnGenerator = None, modality: Modality | None = None) -> Model:
    """Load a trained model onto the CPU, in float32 and in evaluation mode. No code in the file is ever run.

    Args:
        model: A shipped checkpoint's name, ``hf:owner/name``, a run folder, a ``.safetensors`` file or a ``.ckpt``.
        generator: For a generator of your own: its class, or an instance to load the weights into.
        modality: For a kind of data of your own: an instance of its `Modality`.

    Example:
        >>> load("ring").sample(5, seed=0).shape
        torch.Size([5, 2])
    """
    path = _locate(model)
    if path.suffix != ".ckpt":
        loaded = _restore(*_read_safetensors(path), path, generator, modality)
        if str(model).startswith("hf:") and not Path(model).is_file():
            loaded.published_as = str(model)
        elif path.resolve() in (each.resolve() for each in shipped("checkpoints", ".safetensors").values()):
            loaded.published_as = path.stem
        return loaded
    checkpoint = read_checkpoint(path)
    if path != Path(model).expanduser() and was_copying(checkpoint):
        raise InputError(f"'{model}' has no model, because its generator copies the data. last.ckpt holds that one.")
    return from_checkpoint(checkpoint, path, generator, modality)


def generator_name(model: str | os.PathLike) -> str:
    """Return the class path of the generator in anything that `load` takes, without building it."""
    path = _locate(model)
    header = read_checkpoint(path)["mmdgen"]["header"] if path.suffix == ".ckpt" else _read_safetensors(path)[0]
    with trusting_nothing(path):
        return str(header["generator"]["class"])


def from_checkpoint(
    checkpoint: dict[str, Any], path: Path, generator: OwnGenerator, modality: Modality | None
) -> Model:
    """Return the moving average of the generator in a training checkpoint that was read from ``path``."""
    header = checkpoint["mmdgen"]["header"] | {"copies": was_copying(checkpoint)}
    return _restore(header, ema_weights(checkpoint), path, generator, modality)


def read_domain(stored: dict[str, Any], modality: Modality | None, path: Path) -> Domain:
    """Return the domain in the header of a file. Its kind must be built in, or be that of ``modality``."""
    if (found := modality if modality and modality.name == stored["kind"] else MODALITIES.get(stored["kind"])) is None:
        raise InputError(
            f"'{path}' is a model of {str(stored['kind'])[:50]!r}, which is a kind of data of your own, and a file is "
            "never allowed to import code. Name the class: --modality module.Class, or "
            "mmdgen.load(path, modality=Class())."
        )
    return Domain.from_header(stored, found)


def _restore(header: dict, weights: dict, path: Path, generator: OwnGenerator, modality: Modality | None) -> Model:
    weights = {_uncompiled(name): tensor for name, tensor in weights.items()}
    with trusting_nothing(path):
        domain, arguments = read_domain(header["domain"], modality, path), header["generator"]["args"]
        expected = {"shape": domain.shape, "num_classes": len(domain.label_weights)}
        require(all(arguments.get(name, value) == value for name, value in expected.items()), CONTRADICTION)
        require(all(isinstance(name, str) for name in header["encoders"]), "an encoder's name is not text")
        network = _build(header["generator"], generator, weights, path)
        names = {_uncompiled(name): name for name in network.state_dict()}
        network.load_state_dict({names.get(name, name): tensor for name, tensor in weights.items()})
        model = domain.modality.model(network, domain, list(header["encoders"])).eval()
        model.copies, model.bases = bool(header["copies"]), list(header.get("bases", []))
        require(all(isinstance(name, str) for name in model.bases), "a base model's name is not text")
        return model


def save(model: Model, path: str | Path, half: bool = False) -> None:
    """Write a model as safetensors, with its description as JSON in the header.

    Args:
        half: Store float16 weights, at half the size.
    """
    weights = {
        name: tensor.to("cpu", torch.float16 if half and tensor.is_floating_point() else tensor.dtype, copy=True)
        for name, tensor in model.generator.state_dict().items()
    }
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise InputError("the weights are not all finite at this precision, so they were not saved.")
    data = safetensors.torch.save(
        {_uncompiled(k): v.contiguous() for k, v in weights.items()}, {"mmdgen": json.dumps(describe(model))}
    )
    with replacing(Path(path)) as partial:
        partial.write_bytes(data)


def is_built_in(generator: nn.Module) -> bool:
    """Return whether `load` can build this generator without being given its class."""
    return type(generator) in GENERATORS.values()


def describe(model: Model) -> dict[str, Any]:
    """Return the header that is stored beside a model's weights."""
    name = public_path(f"{type(model.generator).__module__}.{type(model.generator).__qualname__}")
    return {
        "format_version": MODEL_VERSION,
        "generator": {"class": name, "args": getattr(model.generator, "init_args", {})},
        "domain": model.domain.as_header(),
        "encoders": model.encoders,
        "copies": model.copies,
    } | ({"bases": model.bases} if model.bases else {})


def _locate(model: str | os.PathLike) -> Path:
    path, names = Path(model).expanduser(), shipped("checkpoints", ".safetensors")
    if path.is_file():
        return path
    if str(model).startswith("hf:"):
        return hub.download(str(model).removeprefix("hf:"), "generator.safetensors")
    for name in ("generator.safetensors", "last.ckpt"):
        if (path / name).is_file():
            return path / name
    if str(model) in names:
        return names[str(model)]
    raise InputError(
        f"there is no model at '{model}'. Give a run folder, a .safetensors or .ckpt file, "
        f"or one of: {', '.join(names)}."
    )


def _read_safetensors(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            header = json.loads((file.metadata() or {}).get("mmdgen", "null"))
            expanded_size(header, path, {})  # refuses one that is nested too deeply
            return current_header(header, path), {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except InputError:
        raise
    except RecursionError:
        raise InputError(f"the header of '{path}' is nested more than {MAX_DEPTH} deep.") from None
    except (safetensors.SafetensorError, ValueError) as error:
        raise InputError(f"'{path}' is truncated, or is not a safetensors file ({error}).") from None


def _uncompiled(name: str) -> str:
    return name.replace("_orig_mod.", "")  # where torch.compile keeps the module that it wraps


class _WithoutValues(TorchFunctionMode):
    """Skips the drawing and scaling of weights. On the meta device, they would import torch's compiler for seconds."""

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        if func in (Tensor.normal_, Tensor.mul_, nn.init.normal_):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs or {})


def _build(stored: dict, given: OwnGenerator, weights: dict[str, Tensor], path: Path) -> nn.Module:
    if isinstance(given, nn.Module):
        return given
    if given is not None:
        return given(**stored["args"])
    if stored["class"] not in GENERATORS:
        raise InputError(
            f"'{path}' holds a generator of your own, {stored['class']!r}, and a file is never allowed to import "
            "code. Name the class: --generator module.Class, or mmdgen.load(path, generator=Class)."
        )
    with torch.device("meta"), _WithoutValues():  # no memory is spent on the header's word alone
        network = GENERATORS[stored["class"]](**stored["args"])
    count = sum(parameter.numel() for parameter in network.parameters())
    if count > MAX_PARAMETERS:
        raise InputError(f"'{path}' asks for {count:,} parameters, past the limit of {MAX_PARAMETERS:,}.")
    wanted, held = (sum(tensor.numel() for tensor in state.values()) for state in (network.state_dict(), weights))
    if wanted != held:
        raise ValueError(f"it asks for {count:,} parameters, which is not what the file holds")
    with seeded(0), _WithoutValues():  # the caller's random numbers stay as they were
        return GENERATORS[stored["class"]](**stored["args"])
