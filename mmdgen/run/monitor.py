"""What the user sees of a run: its progress, metrics and pictures, on the screen, on disk and in loggers."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch
from lightning.pytorch.loggers import Logger, TensorBoardLogger
from PIL import Image

from mmdgen import pictures
from mmdgen.display import Display
from mmdgen.files import write_csv
from mmdgen.formats.config import config_text
from mmdgen.metrics.columns import classifier_auc
from mmdgen.nets import Model
from mmdgen.run import verdicts
from mmdgen.run.folder import RunFolder
from mmdgen.run.guard import Guard
from mmdgen.run.table_pictures import table_picture
from mmdgen.run.verdicts import Row
from mmdgen.training import FlowModule

Scorer = Callable[[Model], Row]


class Monitor(lightning.Callback):
    """Measures the averaged generator on held-out data every so many steps, and reports it.

    These are the only steps at which the host waits for the device.

    Args:
        settings: The run's, as plain data. They are written down when training starts.
        scorer: Gives further metrics for each report.

    Attributes:
        history: One row for each report. It is stored in the checkpoint, under this class's name.
    """

    def __init__(
        self, folder: RunFolder, settings: dict[str, Any], display: Display, guard: Guard, scorer: Scorer | None
    ) -> None:
        self.folder, self.settings, self.display, self.scorer = folder, settings, display, scorer
        self.guard, self.every = guard, settings["report_every"]
        self.history: list[Row] = []

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = state_dict["history"]

    def on_train_start(self, trainer: lightning.Trainer, pl_module: Any) -> None:
        if trainer.is_global_zero:
            with self._unless_held(self.folder.config):
                self.folder.write_config(self.settings)
            self.folder.protect()
        self.display.start(trainer.global_step, trainer.max_steps)
        if not self.history:
            self._report(trainer, pl_module, {})
        for logger in trainer.loggers if trainer.is_global_zero else ():
            _log_settings(logger, self.settings, self.history[-1])

    def on_train_batch_end(self, trainer: lightning.Trainer, pl_module: Any, outputs: Any, *args: Any) -> None:
        self.display.advance(trainer.global_step, trainer.max_steps)
        if trainer.global_step % self.every == 0 or trainer.global_step == trainer.max_steps:
            self._report(trainer, pl_module, {"loss": outputs["loss"].item() / trainer.world_size})

    def on_train_end(self, *args: Any) -> None:
        self.display.stop()

    def on_exception(self, *args: Any) -> None:
        self.display.stop()

    def look(self, module: FlowModule) -> tuple[Row, Image.Image]:
        """The measurements and the picture of a report."""
        feed, found = module.feed, module.measure()
        if self.scorer and module.global_step and module.trainer.is_global_zero:
            found |= self.scorer(module.model)
        model = self.guard.model(module, rough=True) or module.model
        if model.domain.is_images:
            return found, model.picture()
        real = feed.data.point_rows(feed.measured_rows)
        if model.domain.condition_mean and real.shape[1] == 1:  # the sample against its condition
            given = feed.data.condition_rows(feed.measured_rows)
            assert given is not None
            made, shown = (
                np.column_stack([given[:, 0], x]) for x in (model.sample(len(real), 0, condition=given), real)
            )
            return found, pictures.point_plot(torch.from_numpy(made), torch.from_numpy(shown))
        if real.shape[1] <= 2 and not model.domain.fields:
            return found, model.picture(torch.from_numpy(real))
        fake = model.sample(max(len(real), 500), seed=0).cpu().double().numpy()
        auc = classifier_auc(fake[: len(real)], real)
        title = "the columns and the pairs that differ most"
        if auc:
            title += f"; a classifier's AUC is {auc:.2f} (0.5 is best)"
        if self.guard.latest:
            title += f"\n{self.guard.latest}"
        return found | ({"auc": auc} if auc else {}), table_picture(model.domain, fake, real, title)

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
        label = "held-out" if len(module.feed.partition.held_out) >= 2 else "training"
        if trainer.is_global_zero:
            self._write(trainer, row, picture)
        self.display.report(f"{label} MMD² {row['mmd2']:.2e}", picture)

    def _write(self, trainer: lightning.Trainer, row: Row, picture: Image.Image) -> None:
        step = trainer.global_step
        for logger in trainer.loggers:
            logger.log_metrics({key: value for key, value in row.items() if key != "step"}, step)
            if isinstance(logger, TensorBoardLogger):
                logger.experiment.add_image("samples", np.asarray(picture.convert("RGB")), step, dataformats="HWC")
        with self._unless_held(self.folder.path / "metrics.csv") as path:
            write_csv(path, self.history)
        for name in (f"step-{step:07d}.png", "latest.png"):
            with self._unless_held(self.folder.samples / name) as path:
                pictures.save_picture(picture, path, private=True)
        if step % (10 * self.every) == 0 or step == trainer.max_steps:
            with self._unless_held(self.folder.path / "loss.png") as path:
                pictures.save_picture(pictures.loss_plot(self.history), path)

    @contextlib.contextmanager
    def _unless_held(self, path: Path) -> Iterator[Path]:
        """On Windows, a viewer or a spreadsheet keeps its file from being replaced. That must not end training."""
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
