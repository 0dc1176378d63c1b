"""From a plan to the objects of a run: its settings, its data set and its training module."""

import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from mmdgen.dataset import Dataset, prepare
from mmdgen.errors import ColumnError, DownloadError, InputError
from mmdgen.flow import NoisyFlow
from mmdgen.formats import model_file
from mmdgen.importing import is_ours
from mmdgen.model import Domain, Generator, Model
from mmdgen.model.encoder import as_encoder
from mmdgen.options import values_of
from mmdgen.privacy import one_row_each
from mmdgen.randomness import derive, seeded
from mmdgen.run import trainers
from mmdgen.run.plan import Plan
from mmdgen.run.settings.schema import Settings
from mmdgen.training import FlowModule, TrainingOptions, memory
from mmdgen.upgrades.runs import older_run_data


class Assembly(NamedTuple):
    """The objects of a run, and the ``digests`` by which its checkpoints know its data."""

    settings: Settings
    data: Dataset
    digests: dict[str, str]
    module: FlowModule


def assemble(plan: Plan) -> Assembly:
    """Build a run's objects. Nothing is written, so that any error comes before the run folder is touched."""
    with seeded(derive(plan.config.plain["seed"], "weights")):
        try:
            settings = plan.config.build(resuming=plan.checkpoint is not None)
        except DownloadError as error:
            raise DownloadError(f"{error} {_offline_advice(plan.config.plain['encoders'])}") from error.__cause__
        start = _starting_model(plan, settings)
        if start and plan.checkpoint:
            data, digests = _resumed_data(plan, settings, start.domain)
        else:
            digests = (data := _new_data(plan, settings, start.domain if start else None)).digests()
        flow = NoisyFlow(settings.head, settings.step_size, settings.noise, settings.updates)
        flow.noise(0, 1)  # a schedule that cannot train says so now
        generator = settings.generator.build(data) if start is None else start.generator
        if isinstance(generator, Generator) and start and not plan.checkpoint:
            generator.check_trainable(data)
        for note in generator.notes(data) if isinstance(generator, Generator) else ():
            data = replace(data, samples=data.samples.with_note(note))
        if "batch_size" in plan.preset_batches and plan.device.type == "cuda":
            settings, data = _fitting_the_gpu(plan, settings, data, generator)
        options = values_of(settings, TrainingOptions)
        if settings.cuda_graph is None and settings.trainer.callbacks:  # they may read gradients, or change a kernel
            options["cuda_graph"] = False
        module = FlowModule(start or generator, flow, settings.encoders, **options)
        module.bases = start.bases if start and plan.checkpoint else module.bases  # a run is not its own base
        return Assembly(settings, data, digests, module)


def _starting_model(plan: Plan, settings: Settings) -> Model | None:
    """Return the model of the run's checkpoint; or if it has none yet, the one that ``init`` names."""
    recipe, modality = settings.generator, plan.data.data_modality()
    if plan.checkpoint:
        return model_file.from_checkpoint(plan.checkpoint, plan.folder.checkpoint, recipe.own, modality)
    model = recipe.start if settings.init is None else model_file.load(settings.init, recipe.own, modality)
    return model.domain.modality.resized(model, settings.size) if model and settings.size else model


def _new_data(plan: Plan, settings: Settings, start: Domain | None) -> Dataset:
    options = plan.data.data_options(settings)
    if settings.label_column is not None:
        if settings.conditional is False:
            raise InputError("label_column makes a conditional generator, but conditional is false.")
        options = replace(options, conditional=True)
    if start is None:
        samples = plan.data.read_samples(options)
        has_conditions = samples.conditions is not None and options.conditional is not False
        records = len(one_row_each(samples.records_of(np.arange(len(samples.values)))))
        clusters = 1 if has_conditions else settings.generator.clusters(options.clusters, records)
        options = replace(options, clusters=clusters)
    return plan.data.prepared_with(options, start)


def _resumed_data(plan: Plan, settings: Settings, domain: Domain) -> tuple[Dataset, dict[str, str]]:
    """Return the data as the run had it, whatever the rules for new runs are by now, and its digests."""
    assert plan.checkpoint and plan.stored
    conditional = True if domain.classes else None if domain.conditions.width else False
    flips, same_path = plan.checkpoint["mmdgen"].get("flips", False), plan.stored["data"] == plan.config.plain["data"]
    options = replace(plan.data.data_options(settings), conditional=conditional, flips=flips)
    refusal = plan.other_data()
    for as_version_2 in (False, True):
        try:
            samples = plan.data.read_samples(options, domain.codec, as_version_2)
            data = prepare(plan.data.data_modality(), samples, options, domain, resuming=True)
        except InputError as error:
            refusal = refusal if as_version_2 or isinstance(error, ColumnError) else error
            continue
        if (digests := data.digests()) == plan.checkpoint["mmdgen_digests"]:
            return data, digests
        if accepted := older_run_data(plan.checkpoint, data.samples, digests["learned"], same_path):
            return replace(data, samples=accepted), digests
    raise refusal


def _fitting_the_gpu(plan: Plan, settings: Settings, data: Dataset, generator: nn.Module) -> tuple[Settings, Dataset]:
    """Halve a preset's batches until a step fits the GPU, and tell the user."""
    if not data.domain.modality.fills_memory or not all(
        is_ours(type(part)) for part in (generator, *settings.encoders)
    ):
        return settings, data  # other networks may not run before they have been fitted to the data
    frozen = copy.deepcopy(generator).requires_grad_(False).eval()
    each = memory.bytes_a_sample(frozen, list(map(as_encoder, settings.encoders)), data.domain)
    total = torch.cuda.get_device_properties(plan.gpu).total_memory  # not what is free, which ranks would disagree on
    total *= max(1, trainers.layout(settings.trainer)[2])
    if not (halvings := memory.halvings_to_fit(settings.batch_size, each, total, 2 * settings.problems_per_step)):
        return settings, data
    halved: dict = {name: max(1, getattr(settings, name) >> halvings) for name in plan.preset_batches}
    settings = replace(settings, **halved)
    note = f"batch_size is {settings.batch_size}, so that a step fits this GPU"
    return settings, replace(data, samples=data.samples.with_note(note))


def _offline_advice(encoders: object) -> str:
    if str(encoders).count("mmdgen.nets.Timm") > 1:  # the flag would reach only the last
        return (
            "To train offline, copy ~/.cache/huggingface from a machine that has run these settings. "
            "--config layouts needs only one network, which --encoders.weights FILE can give."
        )
    return (
        "To train offline, copy its model.safetensors from the hub and give it as --encoders.weights FILE. "
        "--config images needs no download, but is far worse on photographs."
    )
