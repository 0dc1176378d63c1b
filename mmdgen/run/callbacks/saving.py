"""Periodic checkpoints, and stopping cleanly on a signal."""

import contextlib
import copy
import time
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from mmdgen.errors import TrainingError
from mmdgen.formats import model_file
from mmdgen.formats.checkpoint import write_checkpoint
from mmdgen.model import Model
from mmdgen.run.callbacks.memorisation import MemorisationCheck
from mmdgen.run.card import write_card
from mmdgen.run.folder import RunFolder
from mmdgen.run.process import Signals
from mmdgen.training import FlowModule


class Checkpoints(TorchCheckpointIO):
    """Hands Lightning the checkpoint that the run has read, and writes new ones atomically.

    Lightning's own writer is not atomic across file systems, and can swallow a `PermissionError`.
    """

    def __init__(self, resumed: dict[str, Any] | None) -> None:
        super().__init__()
        self.resumed = resumed

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_checkpoint(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        assert self.resumed is not None
        return copy.deepcopy(self.resumed)  # an optimiser goes on to change the tensors that it is given


class Saver(lightning.Callback):
    """Saves and exports every so many seconds, and saves whenever training ends.

    A signal lets the step finish and then ends training on every rank.

    Attributes:
        signal: The number of the signal that stopped training, or 0.
    """

    def __init__(
        self,
        folder: RunFolder,
        every_seconds: float,
        digests: dict[str, str],
        signals: Signals,
        check: MemorisationCheck,
    ) -> None:
        self.folder, self.every_seconds, self.digests, self.signals = folder, every_seconds, digests, signals
        self.check, self.signal, self._saved_at = check, 0, time.monotonic()

    def on_train_batch_start(self, *args: Any) -> None:
        self.signals.can_wait = True

    def on_train_batch_end(self, trainer: lightning.Trainer, pl_module: Any, *args: Any) -> None:
        stop, due = self.signals.received, time.monotonic() - self._saved_at >= self.every_seconds
        if trainer.world_size > 1:  # ranks must agree, and agreeing makes the host wait, so not at every step
            stop, due = self._agree(stop, due, pl_module.device) if trainer.global_step % 10 == 0 else (0, False)
        if stop and trainer.global_step < trainer.max_steps:
            self.signal, trainer.should_stop = stop, True
        elif due:
            self.save(trainer, pl_module, final=False)

    def on_train_end(self, trainer: lightning.Trainer, pl_module: Any) -> None:
        self.save(trainer, pl_module, final=True)

    def on_save_checkpoint(self, trainer: lightning.Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["mmdgen_digests"] = self.digests

    def _agree(self, stop: int, due: bool, device: torch.device) -> tuple[int, bool]:
        votes = torch.tensor([stop, due], device=device)
        torch.distributed.all_reduce(votes, torch.distributed.ReduceOp.MAX)
        return int(votes[0]), bool(votes[1])

    def save(self, trainer: lightning.Trainer, module: FlowModule, final: bool) -> None:
        weights = (*module.generator.state_dict().values(), *module.ema_generator.state_dict().values())
        if not all(tensor.isfinite().all() for tensor in weights):
            raise TrainingError("the generator is no longer finite, so the last checkpoint was kept. Lower --lr.")
        # On Windows, a file cannot be replaced while another program holds it. The next save makes up for that.
        may_wait = not final and trainer.world_size == 1
        with contextlib.suppress(*[PermissionError] if may_wait else []):
            trainer.save_checkpoint(self.folder.checkpoint, weights_only=False)
            if trainer.is_global_zero and not final:
                self.export(self.check.model(module))
        self._saved_at = time.monotonic()

    def export(self, model: Model | None) -> None:
        """Write a model and its card to the folder. With None, whatever was exported earlier stays."""
        if model is None:
            return
        if model.copies:  # the card must never say less than is true of the file beside it
            write_card(self.folder.path, model)
        model_file.save(model, self.folder.generator)
        write_card(self.folder.path, model)
