"""Periodic checkpoints, and stopping cleanly on a signal."""

import signal
import time
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from mmdgen.errors import TrainingError
from mmdgen.pretrained import read_checkpoint
from mmdgen.run_folder import RunFolder
from mmdgen.training.module import FlowModule


class AtomicCheckpoints(TorchCheckpointIO):
    """Lightning's own writer is not atomic across file systems, and can swallow a `PermissionError`."""

    def __init__(self, folder: RunFolder) -> None:
        super().__init__()
        self.folder = folder

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        self.folder.write_checkpoint(checkpoint)

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(self.folder.checkpoint)


class Saver(lightning.Callback):
    """Saves and exports every so many seconds, at the last step, and on SIGINT or SIGTERM.

    A signal lets the step finish and then ends training on every rank. A second Ctrl-C stops at once.

    Attributes:
        signal: The number of the signal that stopped training, or 0.
    """

    def __init__(self, folder: RunFolder, every_seconds: float, fingerprint: str) -> None:
        self.folder, self.every_seconds, self.fingerprint = folder, every_seconds, fingerprint
        self.signal, self._received, self._saved_at = 0, 0, time.monotonic()

    def on_fit_start(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._receive)
        # Lightning's own SIGTERM handler exits 0 without saving, and hangs several ranks by starting a
        # broadcast. It has no switch, and replacing it afterwards would leave a gap.
        trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]

    def _receive(self, number: int, frame: Any) -> None:
        if number == self._received == signal.SIGINT and not torch.distributed.is_initialized():
            raise KeyboardInterrupt  # not with several ranks: their launcher may repeat the first one
        self._received = number

    def on_train_batch_end(self, trainer: lightning.Trainer, pl_module: Any, *args: Any) -> None:
        stop, due = self._received, time.monotonic() - self._saved_at >= self.every_seconds
        if trainer.world_size > 1:  # ranks must agree, and agreeing makes the host wait, so not at every step
            stop, due = self._agree(stop, due, pl_module.device) if trainer.global_step % 10 == 0 else (0, False)
        if stop or due or trainer.global_step == trainer.max_steps:
            self._save(trainer, pl_module)
        if stop and trainer.global_step < trainer.max_steps:
            self.signal, trainer.should_stop = stop, True

    def on_save_checkpoint(self, trainer: lightning.Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["mmdgen_data"] = self.fingerprint

    def _agree(self, stop: int, due: bool, device: torch.device) -> tuple[int, bool]:
        votes = torch.tensor([stop, due], device=device)
        torch.distributed.all_reduce(votes, torch.distributed.ReduceOp.MAX)
        return int(votes[0]), bool(votes[1])

    def _save(self, trainer: lightning.Trainer, module: FlowModule) -> None:
        if not all(tensor.isfinite().all() for tensor in module.state_dict().values()):
            raise TrainingError("the generator is no longer finite, so the last checkpoint was kept. Lower --lr.")
        trainer.save_checkpoint(self.folder.checkpoint, weights_only=False)
        if trainer.is_global_zero:
            module.export(self.folder.generator)
        self._saved_at = time.monotonic()
