"""Keeping a run from exporting a generator that reproduces its training samples."""

import copy
import dataclasses
from typing import Any

import lightning
from torch import Tensor

from mmdgen.metrics.copies import CopyFinder, Finding, what_would_show
from mmdgen.model import Model
from mmdgen.training import FlowModule

_CHECKS = 5  # the fewest in a run
_SOONEST = 100  # the fewest steps between checks
_SIGHTINGS = 10  # the most generated samples between checks, for each row of the data


class MemorisationCheck(lightning.Callback):
    """Checks the generator's moving average for copies as training goes, and keeps the last one that made none.

    Checks fall on steps that depend on the settings alone, so what a run exports does not depend on
    where it was stopped. Every rank makes them, and they change nothing in training.

    Attributes:
        latest: What the last check found.
        clean_step: The step of the last check that found no copying, or 0.
    """

    def __init__(self, finder: CopyFinder, allow_copies: bool) -> None:
        self.finder, self.allow_copies = finder, allow_copies
        self.latest: Finding | None = None
        self.checked_step = self.clean_step = 0
        self._clean: dict[str, Tensor] = {}

    def state_dict(self) -> dict[str, Any]:
        latest = self.latest and dataclasses.asdict(self.latest)
        return {
            "latest": latest,
            "checked_step": self.checked_step,
            "clean_step": self.clean_step,
            "clean": self._clean,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.latest = state_dict["latest"] and Finding(**state_dict["latest"])
        self.checked_step, self.clean_step = state_dict["checked_step"], state_dict["clean_step"]
        self._clean = state_dict["clean"]

    def on_train_start(self, trainer: lightning.Trainer, pl_module: Any) -> None:
        if self.clean_step == trainer.global_step > 0:
            self._clean = copy.deepcopy(pl_module.ema_generator.state_dict())

    def on_train_batch_end(self, trainer: lightning.Trainer, pl_module: Any, *args: Any) -> None:
        step, total = trainer.global_step, trainer.max_steps
        if self.latest is None or step % self.interval(pl_module, total) == 0 or step == total:
            self.check(pl_module, step)
        if step == total == self.clean_step:
            self._clean = {}  # the checkpoint has these weights already

    def interval(self, module: FlowModule, total: int) -> int:
        """Return the steps between checks, which are fewer for data that could sooner be learned by heart."""
        rows = module.real.smallest_class * max(1, len(module.real.data.domain.classes))
        return int(max(_SOONEST, min(_SIGHTINGS * rows // module.options.batch_size, total // _CHECKS)))

    def examine(self, module: FlowModule) -> Finding:
        """Look for copies among the samples of the moving average, and remember nothing."""
        model = module.model_of(module.ema_generator, rough=True)
        return self.finder.examine(model, held_out=module.held_out)

    def check(self, module: FlowModule, step: int) -> None:
        """Examine the moving average as it is at ``step``, and keep its weights if it does not copy."""
        self.latest, self.checked_step = self.examine(module), step
        if not self.latest.is_copying:
            self.clean_step, self._clean = step, copy.deepcopy(module.ema_generator.state_dict())

    def model(self, module: FlowModule, finding: Finding | None = None, rough: bool = False) -> Model | None:
        """Return the model that may be shown and exported, if there is one, given a ``finding`` or the latest."""
        finding = finding or self.latest
        if self.allow_copies or finding is None or not finding.is_copying:
            model = module.model_of(module.ema_generator, rough=True) if rough else module.model
            model.copies = bool(finding and finding.is_copying)
            return model
        if not self._clean:
            return None
        generator = copy.deepcopy(module.ema_generator)
        generator.load_state_dict(self._clean)
        return module.model_of(generator, rough)

    def verdict(self, finding: Finding) -> str:
        """Say what was found about the final generator, and which model was exported."""
        if not finding.is_copying:
            seen = f"{finding}, as held-out ones can be" if finding.copies else f"none in {finding.samples} samples"
            power = "" if finding.visible_rate is None else f"; {what_would_show(finding.visible_rate)}"
            return f"no copying of the data was found ({seen}{power})"
        if self.allow_copies:
            return f"it COPIES the data ({finding}), so do not share it"
        if not self._clean:
            return f"the generator copies the data ({finding}), and did at every check, so no model was exported"
        kept = f"the model is that of step {self.clean_step}, which did not, and has learned less"
        return f"the generator came to copy the data ({finding}), so {kept}"
