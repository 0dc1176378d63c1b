"""What the user sees of a run: its progress, metrics and pictures, on the screen, on disk and in loggers."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch
from lightning.pytorch.loggers import Logger, TensorBoardLogger
from matplotlib.figure import Figure
from PIL import Image

from mmdgen import pictures
from mmdgen.display import Display
from mmdgen.files import write_csv
from mmdgen.formats.config import config_text
from mmdgen.metrics.calibration import PairScorer, in_words
from mmdgen.metrics.calibration_plot import with_calibration
from mmdgen.model import Model
from mmdgen.run.callbacks import verdicts
from mmdgen.run.callbacks.memorisation import MemorisationCheck
from mmdgen.run.callbacks.verdicts import Row
from mmdgen.run.folder import RunFolder
from mmdgen.training import FlowModule

_FORECAST_NUMBERS = 2**18  # in the samples from which a report measures coverage
_PICTURE_SECONDS = 45  # between reports, the latest picture is redrawn this often


@dataclass(eq=False)
class Monitor(lightning.Callback):
    """Measures the generator's moving average on held-out data every so many steps, and reports it.

    Between reports, the host waits for the device only to keep ``latest.png`` fresh.

    Args:
        config: Returns the run's settings as plain data, which are written down when training starts.
        every: The steps between reports.
        scorer: Gives further metrics for each report.
        history: One row of metrics for each report. It is stored in the checkpoint, under this class's name.
    """

    folder: RunFolder
    config: Callable[[], dict[str, Any]]
    every: int
    display: Display
    check: MemorisationCheck
    scorer: Callable[[Model], Row] | None
    history: list[Row] = field(default_factory=list)
    _pairs: PairScorer | None = None
    _drawn_step: int = -1
    _drawn_at: float = field(default_factory=time.monotonic)

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = state_dict["history"]

    def on_train_start(self, trainer: lightning.Trainer, pl_module: Any) -> None:
        if trainer.is_global_zero:
            with self._unless_held(self.folder.config):
                self.folder.write_config(self.config())
            self.folder.protect()
        self.display.start(trainer.global_step, trainer.max_steps)
        if not self.history:
            self._report(trainer, pl_module, {})
        for logger in trainer.loggers if trainer.is_global_zero else ():
            _log_settings(logger, self.config(), self.history[-1])

    def on_train_batch_end(self, trainer: lightning.Trainer, pl_module: Any, outputs: Any, *args: Any) -> None:
        self.display.advance(trainer.global_step, trainer.max_steps)
        if trainer.global_step % self.every == 0 or trainer.global_step == trainer.max_steps:
            self._report(trainer, pl_module, {"loss": outputs["loss"].item() / trainer.world_size})
        elif time.monotonic() - self._drawn_at >= _PICTURE_SECONDS:
            self._redraw(trainer, pl_module)

    def on_train_end(self, trainer: lightning.Trainer, pl_module: Any) -> None:
        if trainer.global_step != self._drawn_step:  # it was stopped
            self._redraw(trainer, pl_module)
        self.display.stop()

    def on_exception(self, *args: Any) -> None:
        self.display.stop()

    def look(self, module: FlowModule) -> tuple[Row, Image.Image]:
        """Return the measurements and the picture of a report."""
        found = module.measure()
        if self.scorer and module.global_step and module.trainer.is_global_zero:
            found |= self.scorer(module.model)
        scores, picture = self._preview(module)
        return found | scores, picture

    def _preview(self, module: FlowModule) -> tuple[Row, Image.Image]:
        data, model = module.real.data, self.check.model(module, rough=True) or module.model
        scores, picture = data.domain.modality.preview(model, data, self.check.latest)
        if data.domain.conditions.width:
            self._pairs = self._pairs or PairScorer(model, data, _FORECAST_NUMBERS)
            forecasts = self._pairs.forecasts(model, 0)
            scores, picture = scores | forecasts.scores(), with_calibration(picture, forecasts)
        return scores, picture

    def _redraw(self, trainer: lightning.Trainer, module: FlowModule) -> None:
        if trainer.is_global_zero:
            self._save(self._preview(module)[1], trainer.global_step, "latest.png")

    def _save(self, picture: Image.Image, step: int, *names: str) -> None:
        for name in names:
            with self._unless_held(self.folder.samples / name) as path:
                pictures.save_picture(picture, path, private=True)
        self._drawn_step, self._drawn_at = step, time.monotonic()

    def calibration(self, module: FlowModule) -> list[str]:
        """Say how well the exported model's intervals hold, and which step it is from, if it takes conditions."""
        if not (self._pairs and module.selection):
            return []
        found = in_words(self.history[-1], len(self._pairs.held))
        if len(module.real.data.partition.held_out) < 2:
            return ["there are too few pairs to hold any out, so nothing shows whether the samples can be trusted"]
        return [f"kept the weights of step {int(module.selection.step):,}, which did best on held-out pairs", found]

    def _report(self, trainer: lightning.Trainer, module: FlowModule, extra: Row) -> None:
        step, skipped = trainer.global_step, module.optimiser.skipped.item()
        found, picture = self.look(module)
        row = {"step": step, **found, **extra, "skipped_steps": skipped}
        if self.history:
            verdicts.check_not_diverged(self.history[-1], row, trainer.precision)
            if (message := verdicts.collapse(row)) and not verdicts.collapse(self.history[-1]):
                self.display.say(f"warning: {message}")
        self.history.append(row)
        trainer.callback_metrics["mmd2"] = torch.tensor(row["mmd2"])  # for callbacks such as EarlyStopping
        label = "held-out" if len(module.real.data.partition.held_out) >= 2 else "training"
        if trainer.is_global_zero:
            self._write(trainer, row, picture)
        if "crps" in row:
            self.display.report(
                f"{label} CRPS {row['crps']:.3g}, 90% intervals cover {row['coverage_90']:.0%}", picture
            )
        else:
            self.display.report(f"{label} MMD² {row['mmd2']:.2e}", picture)

    def _write(self, trainer: lightning.Trainer, row: Row, picture: Image.Image) -> None:
        step = trainer.global_step
        for logger in trainer.loggers:
            logger.log_metrics({key: value for key, value in row.items() if key != "step"}, step)
            if isinstance(logger, TensorBoardLogger):
                logger.experiment.add_image("samples", np.asarray(picture.convert("RGB")), step, dataformats="HWC")
        with self._unless_held(self.folder.path / "metrics.csv") as path:
            write_csv(path, self.history)
        self._save(picture, step, f"step-{step:07d}.png", "latest.png")
        if step % (10 * self.every) == 0 or step == trainer.max_steps:
            with self._unless_held(self.folder.path / "loss.png") as path:
                pictures.save_picture(_loss_plot(self.history), path)

    @contextlib.contextmanager
    def _unless_held(self, path: Path) -> Iterator[Path]:
        """Go on training if a file cannot be replaced, as on Windows while a viewer or a spreadsheet has it open."""
        try:
            yield path
        except PermissionError:
            self.display.say(f"{path} is open in another program, so it was not brought up to date")


def _log_settings(logger: Logger, settings: dict[str, Any], row: Row) -> None:
    if isinstance(logger, TensorBoardLogger):  # its table of settings lists only runs that name a metric
        logger.log_hyperparams(settings, {"mmd2": row["mmd2"]}, int(row["step"]))
        logger.experiment.add_text("settings", "".join(f"    {line}\n" for line in config_text(settings).splitlines()))
    else:
        logger.log_hyperparams(settings)


def _loss_plot(history: list[Row]) -> Image.Image:
    """Plot the held-out MMD² and the training loss against the step."""
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    for axes, key, title in zip(figure.subplots(1, 2), ["mmd2", "loss"], ["held-out MMD² (unbiased)", "training loss"]):
        values = [row.get(key, math.nan) for row in history]
        axes.plot([row["step"] for row in history], values, color=pictures.BLUE, marker=".")
        axes.set(title=title, xlabel="step")
    figure.axes[0].set_yscale("symlog", linthresh=1e-3)  # an unbiased estimate can be negative
    return pictures.render(figure)
