"""What ``mmdgen train`` would build from some arguments, without a run folder."""

from typing import Any

import lightning

from mmdgen.cli import assembly, main, settings
from mmdgen.data import DataModule
from mmdgen.training import FlowModule


def build(*arguments: str) -> tuple[DataModule, FlowModule, Any]:
    assembly.prepare_process()
    args, args.overrides = main.build_parser().parse_known_args(["train", *arguments])
    return assembly.build(settings.resolve(args))


def plain_trainer(**options: Any) -> lightning.Trainer:
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    return lightning.Trainer(devices=1, limit_val_batches=0, **quiet, **options)
