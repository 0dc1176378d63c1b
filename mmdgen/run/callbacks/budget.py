"""Turning a time budget into a number of steps: by a short rehearsal that leaves no trace, and one early correction.

The number is then fixed and stored, so the run resumes as exactly as any other.
"""

import copy
import time
from collections.abc import Callable
from typing import Any

import lightning
import torch

from mmdgen.devices import now
from mmdgen.run.callbacks.monitor import Monitor
from mmdgen.training.ranks import Ranks

ENDLESS = 10**9
"""The total number of steps that a rehearsal is given, so that its schedules stay at their start."""

_SHARE, _SHORTEST, _LONGEST = 0.02, 1.0, 20.0  # of the budget that a rehearsal takes, and its limits in seconds
_UNTIMED_STEPS = 4  # the first ones compile, tune, allocate and record
_TIMED_STEPS = 3  # the fewest
_CHANGED_PARTS = ("generator", "ema_generator", "optimiser")


class Rehearsal(lightning.Callback):
    """Times some steps, a report and a check for copies, and then puts the module back as it was.

    Attributes:
        steps: How many steps, and their reports, would end at ``deadline`` on `time.monotonic`.
        last_step_by: The time by which the last step must be over, to leave time for the export.
    """

    def __init__(self, deadline: float, monitor: Monitor) -> None:
        self.deadline, self.monitor, self.steps = deadline, monitor, 0

    def on_train_start(self, trainer: lightning.Trainer, pl_module: Any) -> None:
        self._first = trainer.global_step + _UNTIMED_STEPS
        self._state = {name: copy.deepcopy(getattr(pl_module, name).state_dict()) for name in _CHANGED_PARTS}
        pl_module.is_rehearsal = True
        self._length = min(max(_SHARE * (self.deadline - time.monotonic()), _SHORTEST), _LONGEST)

    def on_train_batch_end(self, trainer: lightning.Trainer, pl_module: Any, *args: Any) -> None:
        timed = trainer.global_step - self._first
        if timed == 0:
            self._start = now(pl_module.device)
        elif timed >= _TIMED_STEPS and time.monotonic() - self._start >= self._length:
            trainer.should_stop = True
        trainer.should_stop = trainer.strategy.reduce_boolean_decision(trainer.should_stop, all=False)

    def on_train_end(self, trainer: lightning.Trainer, pl_module: Any) -> None:
        step = (now(pl_module.device) - self._start) / (trainer.global_step - self._first)
        _ = pl_module.real.validation, self.monitor.check.finder.criteria  # these are found only once
        report, check, export = (
            _seconds(job, pl_module.device)
            for job in (
                lambda: self.monitor.look(pl_module),
                lambda: self.monitor.check.examine(pl_module),
                lambda: pl_module.model,
            )
        )
        for name, state in self._state.items():
            getattr(pl_module, name).load_state_dict(state)
        pl_module.is_rehearsal = False
        # A report and a check come at each end, and the plot of the history costs about another report.
        self.last_step_by = self.deadline - 2 * report - check - export
        left = self.last_step_by - time.monotonic() - report - check
        between_checks = self.monitor.check.interval(pl_module, int(left / step))
        steps = max(1, int(left / (step + report / self.monitor.every + check / between_checks)))
        self.steps = Ranks(trainer.global_rank, trainer.world_size).from_first(steps)


class Correction(lightning.Callback):
    """Changes the total once, a third of the way through, if the run's own pace would miss the time by over ``slack``.

    Args:
        store: Writes down the new total, and saves.
    """

    def __init__(self, last_step_by: float, slack: float, store: Callable[[int], None]) -> None:
        self.last_step_by, self.slack, self.store = last_step_by, slack, store

    def on_train_start(self, trainer: lightning.Trainer, pl_module: Any) -> None:
        done, left = trainer.global_step, trainer.max_steps - trainer.global_step
        self._first = done + left // 15 + 1  # the first steps of a paired start are faster
        self._last = done + left // 3

    def on_train_batch_end(self, trainer: lightning.Trainer, pl_module: Any, *args: Any) -> None:
        step = trainer.global_step
        if step == self._first:
            self._start = now(pl_module.device)
        elif step == self._last > self._first:
            present = now(pl_module.device)
            pace = (present - self._start) / (step - self._first)
            total = step + max(1, int((self.last_step_by - present) / pace))
            total = total if abs(total - trainer.max_steps) * pace > self.slack else trainer.max_steps
            total = Ranks(trainer.global_rank, trainer.world_size).from_first(total)
            if total != trainer.max_steps:
                trainer.fit_loop.epoch_loop.max_steps = total
                self.store(total)


def _seconds(job: Callable[[], object], device: torch.device) -> float:
    start = now(device)
    job()
    return now(device) - start
