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

from mmdgen.errors import InputError
from mmdgen.files import replacing
from mmdgen.formats.bounded import MAX_DEPTH
from mmdgen.formats.checkpoint import averaged_weights, read_checkpoint, was_copying
from mmdgen.formats.header import check_header
from mmdgen.formats.versions import MODEL_VERSION, upgrade_header
from mmdgen.nets import hub
from mmdgen.nets.domain import Domain
from mmdgen.nets.generators import MLP, ConvNet, PhotoNet
from mmdgen.nets.grain import GrainNet
from mmdgen.nets.model import Model
from mmdgen.nets.tabular import TableNet
from mmdgen.randomness import seeded
from mmdgen.resources import shipped

MAX_PARAMETERS = 2_000_000_000
_BUILT_IN = {f"mmdgen.nets.{kind.__name__}": kind for kind in (MLP, ConvNet, PhotoNet, GrainNet, TableNet)}

Generator = type[nn.Module] | nn.Module | None


def load(model: str | os.PathLike, generator: Generator = None) -> Model:
    """Load a generator onto the CPU, in float32 and in evaluation mode.

    Args:
        model: A shipped checkpoint's name, ``hf:owner/name``, a run folder, a ``.safetensors`` file or a ``.ckpt``.
        generator: For a generator of your own: its class, or an instance to load the weights into.
    """
    path = _locate(model)
    if path.suffix == ".ckpt":
        checkpoint = read_checkpoint(path)
        if path != Path(model).expanduser() and was_copying(checkpoint):
            raise InputError(
                f"'{model}' has no model, because its generator copies the data. last.ckpt holds that one."
            )
        return from_checkpoint(checkpoint, path, generator)
    return _restore(*_read_safetensors(path), path, generator)


def from_checkpoint(checkpoint: dict[str, Any], path: Path, generator: Generator = None) -> Model:
    """The averaged generator of a training checkpoint that was read from ``path``."""
    header = checkpoint["mmdgen"]["header"] | {"copies": was_copying(checkpoint)}
    return _restore(header, averaged_weights(checkpoint), path, generator)


def _restore(header: dict[str, Any], weights: dict[str, Tensor], path: Path, generator: Generator) -> Model:
    weights = {_uncompiled(name): tensor for name, tensor in weights.items()}
    try:
        domain = Domain.from_header(header["domain"])
        check_header(header, domain)
        network = _build(header["generator"], generator, weights, path)
        names = {_uncompiled(name): name for name in network.state_dict()}
        network.load_state_dict({names.get(name, name): tensor for name, tensor in weights.items()})
        model = Model(network, domain, list(header["encoders"])).eval()
        model.copies = bool(header["copies"])
        return model
    except InputError:
        raise
    except (KeyError, IndexError, TypeError, ValueError, RuntimeError, AttributeError, OverflowError) as error:
        reason = " ".join(str(error).split())[:300]
        raise InputError(f"the header of '{path}' does not fit its weights or its generator: {reason}") from None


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
    """Whether a file can hold this generator without the user naming its class again."""
    return type(generator) in _BUILT_IN.values()


def describe(model: Model) -> dict[str, Any]:
    """The header that is stored beside a model's weights."""
    kind = type(model.generator)
    name = next((n for n, k in _BUILT_IN.items() if k is kind), f"{kind.__module__}.{kind.__qualname__}")
    return {
        "format_version": MODEL_VERSION,
        "generator": {"class": name, "args": getattr(model.generator, "init_args", {})},
        "domain": model.domain.as_header(),
        "encoders": model.encoders,
        "copies": model.copies,
    }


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
            upgrade_header(header, path)
            return header, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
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


def _build(stored: dict, given: Generator, weights: dict[str, Tensor], path: Path) -> nn.Module:
    if isinstance(given, nn.Module):
        return given
    if given is not None:
        return given(**stored["args"])
    if stored["class"] not in _BUILT_IN:
        raise InputError(
            f"'{path}' holds a generator of your own, {stored['class']!r}, and a file is never allowed to import "
            "code. Name the class: --generator module.Class, or mmdgen.load(path, generator=Class)."
        )
    with torch.device("meta"), _WithoutValues():  # no memory is spent on the header's word alone
        network = _BUILT_IN[stored["class"]](**stored["args"])
    count = sum(parameter.numel() for parameter in network.parameters())
    if count > MAX_PARAMETERS:
        raise InputError(f"'{path}' asks for {count:,} parameters, past the limit of {MAX_PARAMETERS:,}.")
    wanted, held = (sum(tensor.numel() for tensor in state.values()) for state in (network.state_dict(), weights))
    if wanted != held:
        raise ValueError(f"it asks for {count:,} parameters, which is not what the file holds")
    with seeded(0), _WithoutValues():  # the caller's random numbers stay as they were
        return _BUILT_IN[stored["class"]](**stored["args"])
