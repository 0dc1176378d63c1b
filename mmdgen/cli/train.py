"""``mmdgen train``: check everything, then train or resume."""

import argparse
import contextlib
import ctypes
import functools
import inspect
import logging
import os
import platform
import shlex
import signal
import warnings
from typing import Any

import lightning
import torch
import yaml
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.strategies import DDPStrategy
from torch import nn

from mmdgen import pretrained
from mmdgen.cli import config, settings, sources
from mmdgen.data import DataModule
from mmdgen.errors import InputError, TrainingError, require_positive
from mmdgen.flow import NoisyFlow
from mmdgen.nets.domain import Domain
from mmdgen.randomness import derive, seeded
from mmdgen.training import FlowModule
from mmdgen.training.monitor import Monitor
from mmdgen.run_folder import RunFolder
from mmdgen.training.saving import AtomicCheckpoints, Saver


def run(args: argparse.Namespace) -> int:
    prepare_process()
    resolved = settings.resolve(args)
    if args.dry_run:
        print(yaml.safe_dump(resolved.plain, sort_keys=False, allow_unicode=True), end="")
        return 0
    plain, folder = resolved.plain, RunFolder(resolved.plain["out"])
    require_positive(**{key: plain[key] for key in ("steps", "report_every", "real_batch_size")})
    folder.check_usable()
    _check_same_settings(folder, plain)
    data, module, chosen = build(resolved)
    saver = Saver(folder, chosen.save_every_seconds, data.samples.fingerprint(with_labels=data.conditional))
    monitor = Monitor(folder, data, chosen.report_every, _scorer(chosen.score_network, data, module))
    trainer = _trainer(chosen.trainer, chosen.steps, folder, [monitor, saver])
    say = functools.partial(print, flush=True) if trainer.is_global_zero else lambda *lines, sep="": None

    with folder.locked() if trainer.is_global_zero else contextlib.nullcontext():
        _check_same_settings(folder, plain)  # again, now that nobody else can change the answer
        done = _steps_done(folder, saver.fingerprint)
        found = f"{sources.source_name(plain['data'])}: {sources.describe(data)}"
        say(f"{found}; preset {plain['preset']}; {_describe_device(trainer)}", *data.samples.notes, sep="\n")
        if done:
            say(f"resuming from step {done}" + (": already finished; a larger --steps goes on" * (done >= chosen.steps)))
        if done < chosen.steps:
            if trainer.is_global_zero:
                folder.write_config(plain)
            _fit(trainer, module, data, folder if done else None)
        elif trainer.is_global_zero:  # in case the run was killed between its last save and its export
            pretrained.save(pretrained.load(folder.checkpoint, module.averaged), folder.generator)

    if saver.signal:
        say(f"stopped by {signal.Signals(saver.signal).name} and saved at step {trainer.global_step}; repeat the command to resume")
        return 128 + saver.signal
    if message := monitor.collapse():
        raise TrainingError(message)
    own = pretrained.describe(module.model)["generator"]["class"]
    command = ["mmdgen", "sample", str(folder.path), *([] if own.startswith("mmdgen.") else ["--generator", own])]
    say(f"pictures are in {folder.samples} and the model is {folder.generator}; sample it with: {shlex.join(command)}")
    return 0


def build(resolved: settings.Resolved) -> tuple[DataModule, FlowModule, Any]:
    """The data module, a training module that has been checked against it, and the settings as objects."""
    with seeded(derive(resolved.plain["seed"], "weights")):
        chosen = resolved.objects()
        spec = resolved.plain["generator"]
        kind = config.import_class(spec["class_path"], nn.Module)
        start = chosen.init and pretrained.load(chosen.init, None if kind.__module__.startswith("mmdgen.") else kind)
        data = sources.open_source(
            resolved.plain["data"],
            size=chosen.size or (start.domain.square_size if start else None),
            fallback_size=chosen.fallback_size,
            cache_dir=chosen.cache_dir,
            batch_size=chosen.real_batch_size,
            seed=chosen.seed,
            conditional=chosen.conditional or bool(start and start.domain.classes),
            classes_per_step=chosen.classes_per_step,
        )
        if start and len(start.domain.classes) != len(data.domain.classes):
            raise InputError(f"'{chosen.init}' has {len(start.domain.classes)} classes, but the data has {len(data.domain.classes)}.")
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
    from_data = {"shape": domain.shape, "num_classes": len(domain.classes)}
    arguments = arguments | {key: value for key, value in from_data.items() if key in accepted}
    generator = kind(**arguments)
    generator.init_args = getattr(generator, "init_args", arguments)  # `mmdgen.load` builds it from these
    return generator


def _check_same_settings(folder: RunFolder, plain: dict[str, Any]) -> None:
    if not folder.config.exists():
        return
    stored = config.read_yaml(folder.config)
    if "preset" not in stored or "out" not in stored:
        raise InputError(f"'{folder.config}' was not written by a run, and would be overwritten. Choose another --out.")
    old, new = ({k: v for k, v in c.items() if k not in settings.MAY_CHANGE_ON_RESUME} for c in (stored, plain))
    if found := config.differences(old, new):
        data = config.differences(stored.get("data"), plain["data"], "data")
        raise InputError(
            "\n  ".join([f"'{folder.path}' holds a run with other settings:", *data, *found])
            + f"\nChoose another --out, or resume that run with --config {shlex.quote(str(folder.config))}"
        )


def _steps_done(folder: RunFolder, fingerprint: str) -> int:
    if not folder.checkpoint.exists():
        if folder.generator.exists():
            raise InputError(f"'{folder.path}' holds a model but no last.ckpt to resume from. Choose another --out.")
        return 0
    checkpoint = pretrained.read_checkpoint(folder.checkpoint)
    if checkpoint.get("mmdgen_data") != fingerprint:
        raise InputError(
            f"'{folder.path}' holds a run on other data: {config.read_yaml(folder.config).get('data')}, as it was then. "
            f"Choose another --out; add --init {shlex.quote(str(folder.path))} to start from that model."
        )
    return checkpoint["global_step"]


def _scorer(network: str | None, data: DataModule, module: FlowModule) -> Any:
    if network is None:
        return None
    from mmdgen.metrics import ImageScorer, load_network

    if not data.domain.is_images:
        raise InputError("score_network is for images. Points are scored by the held-out MMD².")
    scorer = ImageScorer(load_network(network), data)
    scorer.check(module.model)
    return scorer.for_logging


def _trainer(chosen: settings.TrainerSettings, steps: int, folder: RunFolder, callbacks: list) -> lightning.Trainer:
    cuda = torch.cuda.is_available() and chosen.accelerator != "cpu"
    half = "bf16-mixed" if cuda and torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    per_node = int(os.environ.get("LOCAL_WORLD_SIZE", 1))  # set by torchrun
    nodes = int(os.environ["WORLD_SIZE"]) // per_node if "LOCAL_WORLD_SIZE" in os.environ else 1
    devices = per_node if chosen.devices is None else chosen.devices
    nodes = nodes if chosen.num_nodes is None else chosen.num_nodes
    several = nodes > 1 or (len(devices) if isinstance(devices, list) else devices) != 1
    try:
        return lightning.Trainer(
            accelerator=chosen.accelerator,
            devices=devices,
            num_nodes=nodes,
            strategy=DDPStrategy(broadcast_buffers=False) if several else "auto",
            precision=(half if cuda else "32-true") if chosen.precision == "auto" else chosen.precision,  # type: ignore[arg-type]
            logger=TensorBoardLogger(folder.path, "tensorboard", "") if chosen.logger == "tensorboard" else chosen.logger or False,  # type: ignore[arg-type]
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
    except (lightning.fabric.utilities.exceptions.MisconfigurationException, ValueError, ModuleNotFoundError) as error:
        raise InputError(f"the trainer settings do not work here: {error}") from None


def _fit(trainer: lightning.Trainer, module: FlowModule, data: DataModule, resume: RunFolder | None) -> None:
    try:
        trainer.fit(module, datamodule=data, ckpt_path=resume and resume.checkpoint)
    except torch.OutOfMemoryError:
        raise TrainingError(
            f"the GPU ran out of memory. Lower --batch_size (now {module.batch_size}) and --real_batch_size "
            f"(now {data.batch_size}) in a new --out, or set --feature_cache_mb 0."
        ) from None


def _describe_device(trainer: lightning.Trainer) -> str:
    device = trainer.strategy.root_device
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    return f"{name}{f' x {trainer.world_size}' * (trainer.world_size > 1)}, {trainer.precision.replace('32-true', 'float32')}"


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
    warnings.filterwarnings("ignore", category=lightning.fabric.utilities.warnings.PossibleUserWarning)
