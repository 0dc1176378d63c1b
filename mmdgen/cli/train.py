"""``mmdgen train``: check everything, then train or resume."""

import argparse
import contextlib
import shlex
import signal
import sys
from pathlib import Path

import lightning
import torch
import yaml

from mmdgen import pretrained
from mmdgen.cli import assembly, resume, settings, sources
from mmdgen.data import DataModule
from mmdgen.errors import DownloadError, InputError, TrainingError, require_positive
from mmdgen.run_folder import RunFolder
from mmdgen.training import FlowModule
from mmdgen.training.monitor import Monitor, Scorer
from mmdgen.training.saving import Saver


def run(args: argparse.Namespace) -> int:
    assembly.prepare_process()
    resolved = settings.resolve(args)
    if args.dry_run:
        print(yaml.safe_dump(resolved.plain, sort_keys=False, allow_unicode=True), end="")
        return 0
    try:
        return _train(resolved)
    except DownloadError as error:
        offline = settings.resolve(args, can_download=False)
        if offline.plain["encoders"] == resolved.plain["encoders"]:  # they were asked for, or the run began with them
            raise
        instead = f"Using preset {offline.plain['preset']}, which is far worse on photographs."
        print(f"warning: {error}\n{instead}", file=sys.stderr)
        return _train(offline)


def _train(resolved: settings.Resolved) -> int:
    plain, folder = resolved.plain, RunFolder(resolved.plain["out"])
    require_positive(**{key: plain[key] for key in ("steps", "report_every", "real_batch_size")})
    folder.check_usable()
    resume.check_same_settings(folder, plain)
    data, module, chosen = assembly.build(resolved, folder.checkpoint if folder.checkpoint.exists() else None)
    saver = Saver(folder, chosen.save_every_seconds, data.samples.fingerprint(with_labels=data.conditional))
    monitor = Monitor(folder, data, chosen.report_every, _scorer(chosen.score_network, data, module))
    trainer = assembly.build_trainer(chosen.trainer, chosen.steps, folder, [monitor, saver])

    def say(*lines: str) -> None:
        if trainer.is_global_zero:
            print(*lines, sep="\n", flush=True)

    with folder.locked() if trainer.is_global_zero else contextlib.nullcontext():
        resume.check_same_settings(folder, plain)  # again, now that nobody else can change the answer
        done = resume.steps_done(folder, saver.fingerprint)
        found = f"{sources.source_name(plain['data'])}: {sources.describe(data)}"
        say(f"{found}; preset {plain['preset']}; {_describe_device(trainer)}", *data.samples.notes)
        if done:
            say(f"resuming from step {done}")
        if done < chosen.steps:
            if trainer.is_global_zero:
                folder.write_config(plain)
            _fit(trainer, module, data, folder.checkpoint if done else None)
        elif trainer.is_global_zero:
            say("the run has already finished; a larger --steps extends it")
            # It may have been killed between its last save and its export.
            pretrained.save(pretrained.load(folder.checkpoint, module.averaged), folder.generator)

    if saver.signal:
        name = signal.Signals(saver.signal).name
        say(f"stopped by {name} and saved at step {trainer.global_step}; repeat the command to resume")
        return 128 + saver.signal
    if message := monitor.collapse():
        raise TrainingError(message)
    own = pretrained.describe(module.model)["generator"]["class"]
    command = ["mmdgen", "sample", str(folder.path), *([] if own.startswith("mmdgen.") else ["--generator", own])]
    say(f"pictures are in {folder.samples} and the model is {folder.generator}; sample it with: {shlex.join(command)}")
    return 0


def _scorer(network: str | None, data: DataModule, module: FlowModule) -> Scorer | None:
    if network is None:
        return None
    from mmdgen.metrics import ImageScorer, load_network  # slow to import, and most runs do without

    if not data.domain.is_images:
        raise InputError("score_network is for images. Points are scored by the held-out MMD².")
    scorer = ImageScorer(load_network(network), data)
    scorer.check(module.model)
    return scorer.for_logging


def _fit(trainer: lightning.Trainer, module: FlowModule, data: DataModule, checkpoint: Path | None) -> None:
    try:
        trainer.fit(module, datamodule=data, ckpt_path=checkpoint)
    except torch.OutOfMemoryError:
        raise TrainingError(
            f"the GPU ran out of memory. Lower --batch_size (now {module.batch_size}) and --real_batch_size "
            f"(now {data.batch_size}), or set --feature_cache_mb 0."
        ) from None


def _describe_device(trainer: lightning.Trainer) -> str:
    device = trainer.strategy.root_device
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    count = f" x {trainer.world_size}" if trainer.world_size > 1 else ""
    return f"{name}{count}, {trainer.precision.replace('32-true', 'float32')}"
