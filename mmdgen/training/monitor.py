"""What the user sees of a run: a progress bar, metrics, pictures, and word of divergence or collapse."""

import math
from collections.abc import Callable
from typing import Any

import lightning
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from mmdgen import pictures
from mmdgen.data import DataModule
from mmdgen.errors import TrainingError
from mmdgen.files import write_csv
from mmdgen.nets import Model
from mmdgen.run_folder import RunFolder
from mmdgen.training.module import FlowModule

Scorer = Callable[[Model], dict[str, float]]

_COLLAPSED, _DIVERGED = 0.05, 100.0  # distances between generated samples, where the data's is 1
_SETTLING_STEPS = 200  # a new generator may start out nearly constant
_ADVICE = "Lower --lr, include a wide bandwidth (about 1) in the kernel, or try --trainer.precision 32-true."


class Monitor(lightning.Callback):
    """Measures the averaged generator on held-out data every so many steps, and reports it.

    These are the only steps at which the host waits for the device.

    Args:
        scorer: Gives further metrics for each report.

    Attributes:
        history: One row for each report. It is stored in the checkpoint.
    """

    def __init__(self, folder: RunFolder, data: DataModule, every: int, scorer: Scorer | None = None) -> None:
        self.folder, self.every, self.scorer = folder, every, scorer
        self.held_out = data.held_out(512 if data.domain.is_images else 2000).values
        self.label = "held-out MMD²" if len(data.split[1]) >= 2 else "training MMD²"
        self.history: list[dict[str, float]] = []
        self.console = Console(markup=False, highlight=False, soft_wrap=True)
        columns = TextColumn("step"), MofNCompleteColumn(), BarColumn(), TimeRemainingColumn()
        self.bar = Progress(*columns, TextColumn("left  {task.description}"), console=self.console, transient=True)

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = state_dict["history"]

    def on_train_start(self, trainer: lightning.Trainer, pl_module: Any) -> None:
        self.task = self.bar.add_task("", total=trainer.max_steps, completed=trainer.global_step)
        if trainer.is_global_zero and self.console.is_terminal:
            self.bar.start()
        self._since = trainer.global_step, pl_module.skipped.item()
        if not self.history:
            self._report(trainer, pl_module, {})

    def on_train_batch_end(self, trainer: lightning.Trainer, pl_module: Any, outputs: Any, *args: Any) -> None:
        self.bar.update(self.task, completed=trainer.global_step)
        if trainer.global_step % self.every == 0 or trainer.global_step == trainer.max_steps:
            self._report(trainer, pl_module, {"loss": outputs["loss"].item()})

    def on_train_end(self, *args: Any) -> None:
        if self.bar.live.is_started:
            self.bar.stop()

    def on_exception(self, *args: Any) -> None:
        self.on_train_end()

    def collapse(self) -> str | None:
        """What to tell the user, if the latest samples are nearly all the same."""
        last = self.history[-1] if self.history else {"step": 0}
        if last["step"] < _SETTLING_STEPS or last["spread"] >= _COLLAPSED:
            return None
        return (
            f"the generator has collapsed: its samples are {last['spread']:.1e} as far apart as the data's. "
            "Lower --lr, raise --batch_size, or include a narrow bandwidth in the kernel."
        )

    def _report(self, trainer: lightning.Trainer, module: FlowModule, row: dict[str, float]) -> None:
        step, skipped = trainer.global_step, module.skipped.item()
        row = {"step": step, **module.measure(self.held_out.to(module.device)), **row, "skipped_steps": skipped}
        steps, failures = step - self._since[0], skipped - self._since[1]
        self._since = step, skipped
        allowance = 20 if trainer.precision == "16-mixed" else 0  # float16's loss scale starts too high on purpose
        if failures == steps > allowance:
            raise TrainingError(f"training diverged: no step from {step - steps} to {step} was finite. {_ADVICE}")
        if step and not (row["spread"] < _DIVERGED and math.isfinite(row["mmd2"])):
            raise TrainingError(
                f"training diverged: at step {step} the samples have flown far from the data. {_ADVICE}"
            )
        if self.scorer and step and trainer.is_global_zero:
            row |= self.scorer(module.model)
        had_collapsed = self.collapse()
        self.history.append(row)
        if trainer.is_global_zero:
            self._write(trainer, module.model, row)
            if not had_collapsed and (message := self.collapse()):
                self.console.print(f"warning: {message}")

    def _write(self, trainer: lightning.Trainer, model: Model, row: dict[str, float]) -> None:
        step, status = trainer.global_step, f"{self.label} {row['mmd2']:.2e}"
        self.bar.update(self.task, description=status)
        if not self.console.is_terminal:
            left = self.bar.tasks[0].time_remaining
            self.console.print(f"step {step}/{trainer.max_steps}  {status}" + (f"  {left:.0f} s left" if left else ""))
        for logger in trainer.loggers:
            logger.log_metrics({key: value for key, value in row.items() if key != "step"}, step)
        write_csv(self.folder.path / "metrics.csv", self.history)
        if model.domain.is_images:
            picture = pictures.image_grid(model.sample(64, seed=0))
        else:
            picture = pictures.point_plot(model.sample(2000, seed=0), model.domain.to_data_units(self.held_out))
        for name in (f"step-{step:07d}.png", "latest.png"):
            pictures.save_picture(picture, self.folder.samples / name)
        if step % (10 * self.every) == 0 or step == trainer.max_steps:
            pictures.save_picture(pictures.loss_plot(self.history), self.folder.path / "loss.png")
