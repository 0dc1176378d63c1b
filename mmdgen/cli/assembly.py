"""From resolved settings to a data module, a training module and a trainer."""

import ctypes
import inspect
import logging
import os
import platform
import warnings
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.strategies import DDPStrategy
from torch import nn

from mmdgen import pretrained
from mmdgen.cli import config, settings, sources
from mmdgen.data import DataModule
from mmdgen.errors import InputError
from mmdgen.flow import NoisyFlow
from mmdgen.nets.domain import Domain
from mmdgen.randomness import derive, seeded
from mmdgen.run_folder import RunFolder
from mmdgen.training import FlowModule
from mmdgen.training.saving import AtomicCheckpoints


def prepare_process() -> None:
    """Settings for a process that does nothing but train."""
    if platform.libc_ver()[0] == "glibc":
        # By default glibc hands large tensors back to the system, and pays a page fault for every
        # 4 kB of them on the next step. Raise M_TRIM_THRESHOLD and M_MMAP_THRESHOLD.
        ctypes.CDLL(None).mallopt(-1, 2**28)
        ctypes.CDLL(None).mallopt(-3, 2**25)
    for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="lightning")
    warnings.filterwarnings("ignore", category=PossibleUserWarning)


def build(resolved: settings.Resolved, checkpoint: Path | None = None) -> tuple[DataModule, FlowModule, Any]:
    """The data module, a training module that has been checked against it, and the settings as objects.

    Once a run has a ``checkpoint``, it no longer needs the model that it started from.
    """
    with seeded(derive(resolved.plain["seed"], "weights")):
        chosen = resolved.objects()
        spec = resolved.plain["generator"]
        kind = config.import_class(spec["class_path"], nn.Module)
        own = None if kind.__module__.startswith("mmdgen.") else kind
        start = pretrained.load(checkpoint or chosen.init, own) if chosen.init else None
        data = sources.open_source(
            resolved.plain["data"],
            size=chosen.size or (start.domain.square_size if start else None),
            fallback_size=chosen.fallback_size,
            cache_dir=chosen.cache_dir,
            batch_size=chosen.real_batch_size,
            seed=chosen.seed,
            conditional=chosen.conditional,
            clusters=chosen.clusters if "num_classes" in inspect.signature(kind).parameters else 1,
            problems_per_step=chosen.problems_per_step,
        )
        flow = NoisyFlow(chosen.head, chosen.step_size, chosen.noise, chosen.updates)
        flow.noise(0, chosen.steps)  # a schedule that cannot train says so now
        module = FlowModule(
            start or _new_generator(kind, spec.get("init_args", {}), data.domain),
            flow,
            chosen.encoders,
            **{key: chosen[key] for key in ("batch_size", "lr", "ema", "seed", "feature_cache_mb", "compile")},
        )
        module.check(data)
    return data, module, chosen


def _new_generator(kind: type, arguments: dict[str, Any], domain: Domain) -> nn.Module:
    accepted = inspect.signature(kind).parameters
    if domain.classes and "num_classes" not in accepted:
        raise InputError(f"to be conditional, {kind.__name__} must take num_classes, and labels in forward.")
    from_data = {"shape": domain.shape, "num_classes": len(domain.label_weights)}
    arguments = arguments | {key: value for key, value in from_data.items() if key in accepted}
    generator = kind(**arguments)
    generator.init_args = getattr(generator, "init_args", arguments)  # `mmdgen.load` builds it from these
    return generator


def build_trainer(
    chosen: settings.TrainerSettings, steps: int, folder: RunFolder, callbacks: list
) -> lightning.Trainer:
    """A trainer whose precision suits the device, and which follows torchrun if that started it."""
    cuda = torch.cuda.is_available() and chosen.accelerator != "cpu"
    half = "bf16-mixed" if cuda and torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    precision: Any = (half if cuda else "32-true") if chosen.precision == "auto" else chosen.precision
    per_node = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    nodes = int(os.environ["WORLD_SIZE"]) // per_node if "LOCAL_WORLD_SIZE" in os.environ else 1
    devices = per_node if chosen.devices is None else chosen.devices
    nodes = nodes if chosen.num_nodes is None else chosen.num_nodes
    several = nodes > 1 or (len(devices) if isinstance(devices, list) else devices) != 1
    try:
        logger = TensorBoardLogger(folder.path, "tensorboard", "") if isinstance(chosen.logger, str) else chosen.logger
        return lightning.Trainer(
            accelerator=chosen.accelerator,
            devices=devices,
            num_nodes=nodes,
            strategy=DDPStrategy(broadcast_buffers=False) if several else "auto",
            precision=precision,
            logger=logger or False,
            callbacks=[*chosen.callbacks, *callbacks],
            plugins=[AtomicCheckpoints(folder)],
            max_steps=steps,
            benchmark=cuda,
            limit_val_batches=0,  # the monitor measures held-out data, and the saver writes checkpoints
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            use_distributed_sampler=False,
        )
    except (MisconfigurationException, ValueError, ModuleNotFoundError) as error:
        raise InputError(f"the trainer settings do not work here: {error}") from None
