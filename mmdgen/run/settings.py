"""Every setting of a run. ``docs/settings.md`` describes each."""

from dataclasses import dataclass, field
from typing import Literal

from lightning.pytorch import Callback
from lightning.pytorch.loggers import Logger
from torch import nn

from mmdgen.heads import Head
from mmdgen.schedules import Schedule
from mmdgen.training import Term

MAY_CHANGE = {
    *("version", "preset", "data", "out", "steps", "minutes", "most_passes", "cache_dir", "feature_cache_mb"),
    *("compile", "cuda_graph", "device", "trainer", "batch_size", "real_batch_size"),  # another GPU may need others
    *("report_every", "save_every_seconds", "score_network", "allow_copies"),
}
"""These may differ when a run resumes. The data is compared by its contents, not by its path."""

OF_THE_CALL = (
    "allow_copies",
    "device",
    "compile",
    "cuda_graph",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.num_nodes",
    "trainer.callbacks",
)
"""These belong to the machine or to one call, so a run that resumes does not take them from its folder."""


@dataclass
class TrainerSettings:
    """Arguments of Lightning's `Trainer`."""

    accelerator: Literal["auto", "cpu", "gpu", "cuda", "mps"] = "auto"
    devices: int | list[int] | None = None
    num_nodes: int | None = None
    precision: Literal["auto", "32-true", "bf16-mixed", "16-mixed", 32] = "auto"
    logger: Literal["tensorboard"] | Logger | None = None
    callbacks: list[Callback] = field(default_factory=list)


@dataclass(kw_only=True)
class Settings:
    """A stored run lacks any setting that came after it, so a new one's default must keep the earlier behaviour.

    Presets are where better values go.
    """

    steps: int | None = None
    minutes: float | None = None
    most_passes: float | None = None
    seed: int = 0
    init: str | None = None
    conditional: bool | None = None
    label_column: str | None = None
    clusters: int = 1
    problems_per_step: int = 8
    smallest_class: int = 1
    flips: bool | Literal["auto"] = False
    size: int | None = None
    fallback_size: int = 32
    cache_dir: str | None = None
    batch_size: int
    real_batch_size: int
    lr: float
    ema: float = 0.995
    muon: float | None = None
    warm_up: int = 200
    hold: float = 0.0
    paired: float = 0.0
    head: Head
    terms: list[Term] | None = None
    step_size: float = 1.0
    updates: int = 1
    noise: float | Schedule
    encoders: list[nn.Module]
    feature_cache_mb: float | None = None
    compile: bool = False
    cuda_graph: bool | None = None
    report_every: int
    save_every_seconds: float = 60.0
    score_network: str | None = None
    allow_copies: bool = False
    device: str = "auto"
    trainer: TrainerSettings = field(default_factory=TrainerSettings)
