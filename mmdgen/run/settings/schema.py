"""`Settings`: every setting of a run, as one typed object. ``docs/settings.md`` describes each."""

from dataclasses import dataclass, field
from typing import Literal

from lightning.pytorch import Callback
from lightning.pytorch.loggers import Logger
from torch import nn

from mmdgen import options
from mmdgen.dataset import DataOptions
from mmdgen.heads import Head
from mmdgen.options import MAY_CHANGE, OF_THE_CALL
from mmdgen.run.settings.recipe import GeneratorRecipe
from mmdgen.schedules import Schedule
from mmdgen.training.options import TrainingOptions


@dataclass(frozen=True)
class TrainerSettings:
    """Arguments of Lightning's `Trainer`."""

    accelerator: Literal["auto", "cpu", "gpu", "cuda", "mps"] = field(default="auto", metadata=OF_THE_CALL)
    devices: int | list[int] | None = field(default=None, metadata=OF_THE_CALL)
    num_nodes: int | None = field(default=None, metadata=OF_THE_CALL)
    precision: Literal["auto", "32-true", "bf16-mixed", "16-mixed", 32] = "auto"
    logger: Literal["tensorboard"] | Logger | None = None
    callbacks: list[Callback] = field(default_factory=list, metadata=OF_THE_CALL)


@dataclass(frozen=True, kw_only=True)
class Settings(TrainingOptions, DataOptions):
    """The options of the training module and of the data, and those of the run itself.

    A field here, or in either base, is at once a key of config files, a flag and a keyword of `mmdgen.train`.
    A stored run lacks any setting that came after it, so a new field's default must keep the earlier behaviour.
    Better values go in the presets.
    """

    steps: int | None = field(default=None, metadata=MAY_CHANGE)
    minutes: float | None = field(default=None, metadata=MAY_CHANGE)
    most_passes: float | None = field(default=None, metadata=MAY_CHANGE)
    init: str | None = None
    fallback_size: int = 32
    cache_dir: str | None = field(default=None, metadata=MAY_CHANGE)
    generator: GeneratorRecipe
    head: Head
    step_size: float = 1.0
    updates: int = 1
    noise: float | Schedule
    encoders: list[nn.Module]
    cuda_graph: bool | None = field(default=None, metadata=OF_THE_CALL)
    report_every: int = field(metadata=MAY_CHANGE)
    save_every_seconds: float = field(default=60.0, metadata=MAY_CHANGE)
    score_network: str | None = field(default=None, metadata=MAY_CHANGE)
    allow_copies: bool = field(default=False, metadata=OF_THE_CALL)
    device: str = field(default="auto", metadata=OF_THE_CALL)
    trainer: TrainerSettings = field(default_factory=TrainerSettings, metadata=MAY_CHANGE)


NAMES = ("version", "preset", "data", "out")
"""The keys of a config that say which run it is, and are no field of `Settings`. Data is compared by its contents."""

FREE_ON_RESUMING = {*NAMES, *options.marked(Settings, MAY_CHANGE, OF_THE_CALL)}
"""The keys that may differ from the stored ones when a run resumes."""

NOT_RESUMED = options.marked(Settings, OF_THE_CALL)
"""The keys that a run which resumes does not take from its folder."""
NOT_RESUMED += [f"trainer.{name}" for name in options.marked(TrainerSettings, OF_THE_CALL)]
