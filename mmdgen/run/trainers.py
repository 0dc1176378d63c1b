"""Lightning trainers for a run's settings and for the way its processes were started."""

import os
from typing import Any

import lightning
import torch
from lightning.fabric.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.strategies import DDPStrategy

from mmdgen.devices import has_fast_bfloat16
from mmdgen.errors import InputError
from mmdgen.run.callbacks.saving import Checkpoints
from mmdgen.run.folder import RunFolder
from mmdgen.run.settings.schema import TrainerSettings


def layout(settings: TrainerSettings) -> tuple[int, int | list[int], int]:
    """Return the number of machines, the devices on each, and the number of processes in all."""
    torchrun = TorchElasticEnvironment.detect()
    per_node = int(os.environ["LOCAL_WORLD_SIZE"]) if torchrun else 1
    nodes = settings.num_nodes or (int(os.environ["WORLD_SIZE"]) // per_node if torchrun else 1)
    devices = per_node if settings.devices is None else settings.devices
    return nodes, devices, nodes * (len(devices) if isinstance(devices, list) else devices)


class TunedSteps(lightning.Callback):
    """Has cuDNN time its algorithms for a step's shapes, but not for the many that set-up and reports use briefly."""

    def on_train_batch_start(self, *_: Any) -> None:
        torch.backends.cudnn.benchmark = True

    def on_train_batch_end(self, *_: Any) -> None:
        torch.backends.cudnn.benchmark = False


def build_trainer(
    settings: TrainerSettings, device: torch.device, folder: RunFolder, checkpoints: Checkpoints, **options: Any
) -> lightning.Trainer:
    """Build a Lightning trainer for a run's devices, and pass ``options`` on to it."""
    torchrun, (nodes, devices, processes) = TorchElasticEnvironment.detect(), layout(settings)
    if device.index is not None:
        if devices != 1:
            raise InputError(f"device is {device}, which is one GPU. For several, give only trainer.devices.")
        devices = [device.index]
    if device.type == "cuda":
        options["callbacks"] = [TunedSteps(), *options.get("callbacks", ())]
    try:
        trainer = lightning.Trainer(
            accelerator=device.type,
            devices=devices,
            num_nodes=nodes,
            strategy=DDPStrategy(broadcast_buffers=False) if processes != 1 else "auto",
            plugins=[checkpoints, TorchElasticEnvironment() if torchrun else _cluster(processes)],
            default_root_dir=folder.path,
            limit_val_batches=0,  # the monitor measures held-out data, and the saver writes checkpoints
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            use_distributed_sampler=False,
            **options,
        )
    except (MisconfigurationException, ValueError, RuntimeError) as error:
        raise InputError(f"the trainer settings do not work here: {error}") from None
    # Lightning's own SIGTERM handler exits 0 without saving, and hangs several ranks by starting a
    # broadcast. It has no switch, and replacing it afterwards would leave a gap.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    return trainer


def build_logger(settings: TrainerSettings, folder: RunFolder) -> Any:
    """Return what `Trainer` takes as its ``logger``: the user's, TensorBoard's, or False."""
    if not isinstance(settings.logger, str):
        return settings.logger or False
    try:
        return TensorBoardLogger(folder.path, "tensorboard", "")
    except ModuleNotFoundError:
        raise InputError("trainer.logger is tensorboard, which is not installed: pip install tensorboard") from None


def describe_devices(trainer: lightning.Trainer) -> str:
    """Name a trainer's devices and precision, as in ``cpu x 2, float32``."""
    device = trainer.strategy.root_device
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    count = f" x {trainer.world_size}" if trainer.world_size > 1 else ""
    return f"{name}{count}, {trainer.precision.replace('32-true', 'float32')}"


def choose_precision(asked: Any, device: torch.device, suits_16_bits: bool, with_backbone: bool) -> Any:
    """Return the precision that was ``asked`` for, or with ``auto``, 16 bits where they make training faster.

    Points stay in float32, since bfloat16's rounding is a third of their noise. A CPU gains only on large
    networks, and only if it has the instructions. Nothing is timed, so a repeated run makes the same choice.
    """
    if asked != "auto":
        return asked
    if device.type == "cuda" and suits_16_bits:
        return "bf16-mixed" if has_fast_bfloat16(device) else "16-mixed"
    if with_backbone and device.type == "cpu" and has_fast_bfloat16(device):
        return "bf16-mixed"
    return "32-true"


def _cluster(processes: int) -> ClusterEnvironment:
    """Use SLURM only if ``srun`` started exactly these processes. Lightning would take any job for a cluster."""
    by_srun = "SLURM_STEP_ID" in os.environ and os.environ.get("SLURM_NTASKS") == str(processes)
    return SLURMEnvironment(auto_requeue=False) if by_srun and processes > 1 else LightningEnvironment()
