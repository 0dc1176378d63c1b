"""Exporting a model as one file that runs without mmdgen, and says what it takes."""

import copy
import json
import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mmdgen.errors import InputError, quiet
from mmdgen.formats import model_file
from mmdgen.formats.sample_files import output_file
from mmdgen.model import Model

ENDINGS = (".onnx", ".pt2", ".safetensors")
_SOURCE_NOTES = ("stack_trace", "nn_module_stack", "source_fn_stack", "from_node")  # they hold this machine's paths


def export(model: Model | str | os.PathLike, path: str | os.PathLike, overwrite: bool = False) -> dict[str, Any]:
    """Write a model as ``.onnx``, as ``.pt2`` for `torch.export.load`, or as ``.safetensors`` for `mmdgen.load`.

    The first two take ``latents``, and also a ``label`` and a ``condition`` if the model does, for any number of
    samples. They give ``samples`` as `Model.sample` does, and the ``classes`` of those if there are any.

    Args:
        model: A model, or anything that `mmdgen.load` takes.
        overwrite: Replace a file that mmdgen did not write.

    Returns:
        The description of the inputs and outputs, which the first two store as JSON under the name ``mmdgen``.
    """
    path = Path(path).expanduser()
    if (ending := path.suffix.lower()) not in ENDINGS:
        raise InputError(f"a model cannot be exported to '{path}'. Use one of: {', '.join(ENDINGS)}.")
    model = copy.deepcopy(model).cpu().eval() if isinstance(model, Model) else model_file.load(model)
    model.bases = [model.published_as] * bool(model.published_as) + model.bases  # its credits go with it
    description = describe(model)
    with output_file(path, overwrite) as partial, quiet("torch.onnx", "onnxscript", "onnx_ir"):
        if ending == ".safetensors":
            model_file.save(model, partial)
        elif ending == ".onnx":
            _write_onnx(model, description, partial)
        else:
            with partial.open("wb") as file:
                torch.export.save(_traced(model), file, extra_files={"mmdgen": json.dumps(description)})
    return description


def describe(model: Model) -> dict[str, Any]:
    """Return what someone who has only the exported file needs to know."""
    domain, header = model.domain, model_file.describe(model)
    inputs = {"latents": f"float32 (n, {model.latent_dim}): standard normal numbers"}
    outputs = {"samples": f"(n, {', '.join(map(str, domain.codec.sample_shape))}): {domain.codec.describe()}"}
    outputs["samples"] += f", {domain.codec.units()}"
    if domain.classes:
        inputs["label"] = "int64 (n,): one of the numbers under classes, or -1 for any class"
        outputs["classes"] = "int64 (n,): the number of each sample's class"
    if domain.conditions.width:
        inputs["condition"] = (
            f"float64 (n, {len(domain.conditions.columns)}): a number for each of domain.conditions, "
            "which for a category is its place among the levels"
        )
    classes = dict(zip(domain.classes, domain.label_numbers().tolist()))
    return {"inputs": inputs, "outputs": outputs, "classes": classes} | {
        key: value for key, value in header.items() if key != "generator"
    }


class _Standalone(nn.Module):
    """A model whose output also names each sample's class."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model, self.numbers = model.requires_grad_(False), model.domain.label_numbers()

    def forward(self, latents: Tensor, *others: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        domain = self.model.domain
        label, condition = others[0] if domain.classes else None, others[-1] if domain.conditions.width else None
        samples = self.model(latents, label, condition)
        if label is None or (labels := domain.pick_labels(latents[:, -1], label)) is None:
            return samples
        return samples, self.numbers[labels // domain.labels_per_class]


def _traced(model: Model) -> torch.export.ExportedProgram:
    domain, batch = model.domain, {0: torch.export.Dim("n")}
    others = [torch.full((3,), -1)] * bool(domain.classes)
    others += [torch.zeros(3, len(domain.conditions.columns), dtype=torch.float64)] * bool(domain.conditions.width)
    shapes = (batch, (batch,) * len(others)) if others else (batch,)
    program = torch.export.export(
        _Standalone(model), (torch.zeros(3, model.latent_dim), *others), dynamic_shapes=shapes
    )
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            node.meta = {key: value for key, value in node.meta.items() if key not in _SOURCE_NOTES}
    return program


def _write_onnx(model: Model, description: dict[str, Any], path: Path) -> None:
    try:
        import onnxscript  # noqa: F401
    except ImportError:
        raise InputError("writing ONNX needs the package onnxscript: pip install onnxscript") from None
    names = {"input_names": list(description["inputs"]), "output_names": list(description["outputs"])}
    written: Any = torch.onnx.export(_traced(model), verbose=False, **names)  # type: ignore[arg-type]
    graph = written.model.graph
    graph.metadata_props.clear()
    for node in graph.all_nodes():
        node.metadata_props.clear()
    for value in (*graph.inputs, *graph.outputs):
        value.shape = type(value.shape)(["n", *value.shape[1:]])
        value.doc_string = (description["inputs"] | description["outputs"])[value.name]
    written.model.metadata_props["mmdgen"] = json.dumps(description)
    written.save(path, external_data=False)
