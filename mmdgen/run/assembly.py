"""From a plan to a data module and a training module."""

import dataclasses
import inspect
from typing import Any

import torch
from torch import nn

from mmdgen.data import DataModule
from mmdgen.data.fitting import DEFAULT_FALLBACK
from mmdgen.errors import DownloadError, InputError, require_positive
from mmdgen.flow import NoisyFlow
from mmdgen.formats import model_file
from mmdgen.importing import import_class
from mmdgen.nets import GrainNet, Model
from mmdgen.nets.domain import Domain
from mmdgen.nets.model import code_dim_of
from mmdgen.randomness import derive, seeded
from mmdgen.run.limits import MAX_PARAMETERS
from mmdgen.run.plan import Plan
from mmdgen.training import FlowModule

_MODULE_OPTIONS = (
    *("batch_size", "lr", "ema", "muon", "warm_up", "hold", "paired", "terms"),
    *("seed", "feature_cache_mb", "compile"),
)
_OFFLINE_ADVICE = (
    "To train offline, copy its model.safetensors from the hub and give it as --encoders.weights FILE. "
    "--config images needs no download, but is far worse on photographs."
)


def assemble(plan: Plan) -> tuple[DataModule, FlowModule, Any]:
    """The data as the settings ask for it, a module to train on it, and the settings as objects."""
    with seeded(derive(plan.settings.plain["seed"], "weights")):
        try:
            chosen = plan.settings.objects(resuming=plan.checkpoint is not None)
        except DownloadError as error:
            raise DownloadError(f"{error} {_OFFLINE_ADVICE}") from error.__cause__
        given = chosen.generator if "generator" in plan.settings.given else None
        recipe = _Recipe(given, plan.settings.plain["generator"])
        start = _starting_model(plan, chosen.get("init"), chosen.size, recipe)
        data = _configure(plan, chosen, recipe, start)
        flow = NoisyFlow(chosen.head, chosen.step_size, chosen.noise, chosen.updates)
        flow.noise(0, 1)  # a schedule that cannot train says so now
        options = {key: chosen[key] for key in _MODULE_OPTIONS}
        generator = start or recipe.build(data.domain)
        return data, FlowModule(generator, flow, chosen.encoders, **options), chosen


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


def _configure(plan: Plan, chosen: Any, recipe: _Recipe, start: Model | None) -> DataModule:
    require_positive(clusters=chosen.clusters, problems_per_step=chosen.problems_per_step)
    data = plan.data.configured(
        batch_size=chosen.real_batch_size,
        seed=chosen.seed,
        conditional=plan.data.conditional if chosen.conditional is None and chosen.label_column else chosen.conditional,
        clusters=recipe.clusters(chosen.clusters),
        problems_per_step=chosen.problems_per_step,
        flips=chosen.flips,
    )
    if start is not None and plan.checkpoint is not None:
        mirrored = plan.checkpoint["mmdgen"].get("flips", False)  # what "auto" decided
        data = data.configured(
            conditional=bool(start.domain.classes or start.domain.condition_mean), flips=mirrored
        ).fitted_to(start.domain)
        some_were_left_out = set(start.domain.classes) < set(data.samples.classes)
        return (data.configured(class_order=start.domain.classes) if some_were_left_out else data).following(
            start.domain, resuming=True
        )
    data = data.configured(clusters=1) if data.has_conditions() else data
    size = None if chosen.size is None else (chosen.size, chosen.size)
    if start is not None:
        return _without_small_classes(data.following(start.domain), chosen.smallest_class)
    fit = data.image_fit  # what the user's own data module asks for wins over a preset
    fallback = chosen.fallback_size if fit.fallback == DEFAULT_FALLBACK else fit.fallback
    data = data.configured(image_fit=dataclasses.replace(fit, size=size or fit.size, fallback=fallback))
    if data.samples.fields:  # a cluster's quantiles and correlations would fit a small table's very rows
        data = data.configured(clusters=min(data.clusters, max(1, len(data.samples.values) ** 2 // 200_000)))
    if size and not data.units.is_images:
        raise InputError("size is for images, but the data is points.")
    return _without_small_classes(data, chosen.smallest_class)


def _without_small_classes(data: DataModule, smallest: int) -> DataModule:
    """A generator could learn those only by heart. If all classes are that small, the search for copies must do."""
    small = data.small_classes(smallest) if data.by_class and smallest > 1 else {}
    if len(small) == len(data.samples.classes):
        small = {name: count for name, count in small.items() if count < 2}
    if not small:
        return data
    if not (kept := [name for name in data.samples.classes if name not in small]):
        raise InputError("every class has a single sample, which a generator could only copy. Leave out --conditional.")
    data = data.configured(class_order=kept)
    named = ", ".join(f"{name!r} ({count})" for name, count in list(small.items())[:20])
    note = f"left out {len(small)} class(es) with too few different samples to learn without copying: {named}"
    data.samples.notes = [*data.samples.notes, note]
    return data
