"""From a plan to a data module and a training module."""

import contextlib
import dataclasses
import inspect
from typing import Any

import torch
from torch import nn

from mmdgen.data import DataModule
from mmdgen.errors import ColumnError, DownloadError, InputError
from mmdgen.flow import NoisyFlow
from mmdgen.formats import model_file
from mmdgen.importing import import_class
from mmdgen.nets import GrainNet, Model, TableNet
from mmdgen.nets.domain import Domain
from mmdgen.nets.model import code_dim_of
from mmdgen.randomness import derive, seeded
from mmdgen.run import trainers
from mmdgen.run.data_settings import for_new_run, for_resumed_run
from mmdgen.run.limits import MAX_PARAMETERS
from mmdgen.run.plan import Plan
from mmdgen.training import FlowModule, memory

_MODULE_OPTIONS = (
    *("batch_size", "lr", "ema", "muon", "warm_up", "hold", "paired", "terms"),
    *("seed", "feature_cache_mb", "compile", "cuda_graph"),
)


def assemble(plan: Plan) -> tuple[DataModule, FlowModule, Any]:
    """The data as the settings ask for it, a module to train on it, and the settings as objects."""
    with seeded(derive(plan.settings.plain["seed"], "weights")):
        try:
            chosen = plan.settings.objects(resuming=plan.checkpoint is not None)
        except DownloadError as error:
            raise DownloadError(f"{error} {_offline_advice(plan.settings.plain['encoders'])}") from error.__cause__
        given = chosen.generator if "generator" in plan.settings.given else None
        recipe = _Recipe(given, plan.settings.plain["generator"])
        start = _starting_model(plan, chosen.get("init"), chosen.size, recipe)
        if start is not None and plan.checkpoint is not None:
            data = _same_data(plan, chosen, start.domain, plan.checkpoint["mmdgen"].get("flips", False))
        else:
            clusters, has_copulas = recipe.clusters(chosen.clusters), issubclass(recipe.kind, TableNet)
            data = for_new_run(plan.data, chosen, clusters, has_copulas, start.domain if start else None)
        flow = NoisyFlow(chosen.head, chosen.step_size, chosen.noise, chosen.updates)
        flow.noise(0, 1)  # a schedule that cannot train says so now
        options = {key: chosen[key] for key in _MODULE_OPTIONS}
        if chosen.cuda_graph is None and chosen.trainer.callbacks:  # they may read gradients, or change a kernel
            options["cuda_graph"] = False
        module = FlowModule(start or recipe.build(data.domain), flow, chosen.encoders, **options)
        # Other networks may not run before they have been fitted to the data.
        ours = all(type(part).__module__.startswith("mmdgen.") for part in (module.generator, *chosen.encoders))
        if "batch_size" in plan.preset_batches and plan.device.type == "cuda" and data.units.is_images and ours:
            data = _fitting_the_gpu(plan, data, module, trainers.layout(chosen.trainer)[2])
        return data, module, chosen


def _same_data(plan: Plan, chosen: Any, domain: Domain, flips: bool) -> DataModule:
    """The data of a run that resumes, or an `InputError` if it is not what the run began with."""
    for reading in filter(None, (plan.data, plan.data.earlier_reading())):
        with contextlib.suppress(ColumnError):
            if plan.began_with(data := for_resumed_run(reading, chosen, domain, flips)):
                return data
    raise plan.other_data()


def _fitting_the_gpu(plan: Plan, data: DataModule, module: FlowModule, ranks: int) -> DataModule:
    """Halve a preset's batches until a step fits the GPU, in the module, the settings and the data that is returned."""
    total = torch.cuda.get_device_properties(plan.gpu).total_memory  # not what is free, which ranks would disagree on
    each = memory.bytes_a_sample(module.averaged.eval(), module.space, bool(data.domain.label_weights))
    halvings = memory.halvings_to_fit(module.batch_size, each, total * max(1, ranks), 2 * data.problems_per_step)
    plain = plan.settings.plain
    plain["batch_size"] = module.draws.batch_size = module.batch_size >> halvings
    if "real_batch_size" in plan.preset_batches:
        plain["real_batch_size"] = max(1, data.batch_size >> halvings)
    if halvings:
        data.samples.notes = [*data.samples.notes, f"batch_size is {module.batch_size}, so that a step fits this GPU"]
    return data.configured(batch_size=plain["real_batch_size"])


def _offline_advice(encoders: Any) -> str:
    if str(encoders).count("mmdgen.nets.Timm") > 1:  # the flag would reach only the last
        return (
            "To train offline, copy ~/.cache/huggingface from a machine that has run these settings. "
            "--config photos needs only one network, which --encoders.weights FILE can give."
        )
    return (
        "To train offline, copy its model.safetensors from the hub and give it as --encoders.weights FILE. "
        "--config images needs no download, but is far worse on photographs."
    )


class _Recipe:
    """How to make the generator: it is an instance that was given, or a class with arguments."""

    def __init__(self, given: nn.Module | type | None, spec: dict[str, Any]) -> None:
        self.instance = given if isinstance(given, nn.Module) else None
        self.arguments = spec.get("init_args", {})
        if given is None:
            given = import_class(spec["class_path"], nn.Module)
        self.kind: type = given if isinstance(given, type) else type(given)

    @property
    def own(self) -> model_file.Generator:
        """What loading a model needs to be told."""
        if self.kind.__module__.startswith("mmdgen."):
            return None
        return self.kind if self.instance is None else self.instance

    def clusters(self, wanted: int) -> int:
        """How many labels the generator can take, up to ``wanted`` unless it has been built already."""
        if self.instance is None:
            return wanted if "num_classes" in inspect.signature(self.kind).parameters else 1
        return max(1, getattr(self.instance, "init_args", vars(self.instance)).get("num_classes", 0))

    def build(self, domain: Domain) -> nn.Module:
        if self.instance is not None:
            return self.instance
        accepted = inspect.signature(self.kind).parameters
        if domain.classes and "num_classes" not in accepted:
            raise InputError(f"to be conditional, {self.kind.__name__} must take num_classes, and labels in forward.")
        from_data = {"shape": domain.shape, "num_classes": len(domain.label_weights)}
        arguments = self.arguments | {key: value for key, value in from_data.items() if key in accepted}
        if self.own is None:
            with torch.device("meta"):
                count = sum(parameter.numel() for parameter in self.kind(**arguments).parameters())
            if count > MAX_PARAMETERS:
                raise InputError(
                    f"the generator would have {count:,} parameters, past the limit of {MAX_PARAMETERS:,}."
                )
        generator = self.kind(**arguments)
        if domain.condition_mean and self.own is None:  # conditions take the place of latents, so add as many
            generator = self.kind(**arguments | {"latent_dim": code_dim_of(generator) + len(domain.condition_mean)})
        generator.init_args = getattr(generator, "init_args", arguments)  # `mmdgen.load` builds it from these
        return generator


def _starting_model(plan: Plan, init: str | Model | None, size: int | None, recipe: _Recipe) -> Model | None:
    """Once a run has a checkpoint, it no longer needs the model that it started from."""
    if plan.checkpoint is None:
        model = init if isinstance(init, Model | None) else model_file.load(init, recipe.own)
        return _grown(model, size) if model and size else model
    own = init.generator if isinstance(init, Model) else recipe.own
    return model_file.from_checkpoint(plan.checkpoint, plan.folder.checkpoint, own)


def _grown(model: Model, size: int) -> Model:
    """The model, enlarged if need be so that its longer side is ``size``."""
    domain, generator = model.domain, model.generator
    if domain.is_images and size == max(domain.shape[1:]):
        return model
    if not isinstance(generator, GrainNet) or size % max(domain.shape[1:]):
        raise InputError(
            f"size is {size}, but the model makes samples of shape {domain.shape}. "
            "Only a GrainNet can grow, and only to 2, 4 or 8 times its size."
        )
    larger = generator.enlarged(size // max(domain.shape[1:]))
    row_shape = [*larger.shape[1:], *domain.row_shape[2:]]
    return Model(larger, dataclasses.replace(domain, shape=larger.shape, row_shape=row_shape), model.encoders)
