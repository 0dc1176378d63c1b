"""The Lightning module that regresses a generator onto its particle targets."""

import copy
import math
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn

from mmdgen import pretrained
from mmdgen.data import Batch, DataModule, loaders
from mmdgen.discrepancy import mmd2
from mmdgen.errors import InputError, require_positive
from mmdgen.flow import NoisyFlow
from mmdgen.kernels import Laplace
from mmdgen.nets import Model, Pixels
from mmdgen.nets.domain import Domain
from mmdgen.nets.model import generate, latent_dim_of
from mmdgen.randomness import derive, seeded
from mmdgen.training.features import Features, encode
from mmdgen.training.ranks import Ranks

_WARM_UP_STEPS = 200
_CALIBRATION_ROWS = 1024


class FlowModule(lightning.LightningModule):
    """Trains a generator: encode its samples, move them with the flow, and regress onto where they went.

    The flow runs in a space where two real samples are 1 apart, so its bandwidths are free of
    units, and its noise level is read as the length of the whole noise vector. The generator
    itself learns standardised points, or images in [0, 1]: sample through `model`.

    It takes batches from an `mmdgen.data.DataModule`, or from any loader of tensors (or of tuples
    that start with one). With such a loader, scales come from the first batch and labels are unused.

    Args:
        generator: A module from latents to samples, with an attribute ``latent_dim``; or a loaded
            model, to train it further.
        flow: Makes the targets.
        encoders: Frozen modules that map samples to ``(n, d)`` or ``(n, groups, d)``, or to a list
            of those. Each group is its own two-sample problem. By default, the samples themselves.
        batch_size: Generated samples a step, over all devices together.
        lr: Adam's peak learning rate. It warms up, then falls linearly to 0.
        ema: The decay of the averaged weights, which are the ones that are sampled and saved.
        seed: With the step, it decides the latents, the noise and the random features.
        feature_cache_mb: Real images are encoded once if their features fit in this much memory.
            By default 512 MB on a CPU, and half of the free memory on a GPU.
        compile: Run the generator and the encoders through `torch.compile`.
    """

    def __init__(
        self,
        generator: nn.Module,
        flow: NoisyFlow,
        encoders: list[nn.Module] | None = None,
        batch_size: int = 256,
        lr: float = 3e-3,
        ema: float = 0.995,
        seed: int = 0,
        feature_cache_mb: float | None = None,
        compile: bool = False,
    ) -> None:
        super().__init__()
        require_positive(lr=lr)
        if batch_size < 2 or not 0 <= ema < 1:
            raise InputError(f"batch_size must be at least 2 and ema in [0, 1), but they are {batch_size} and {ema}.")
        self.trained = generator.domain if isinstance(generator, Model) else None
        self.trained_on = generator.encoders if isinstance(generator, Model) else []
        self.generator = (generator.generator if isinstance(generator, Model) else generator).train()
        self.averaged = copy.deepcopy(self.generator).requires_grad_(False)
        self.features = Features([Pixels()] if encoders is None else encoders)
        self.flow, self.latent_dim = flow, latent_dim_of(self.generator)
        self.batch_size, self.lr, self.ema, self.seed = batch_size, lr, ema, seed
        self.feature_cache_mb = feature_cache_mb
        self.domain: Domain | None = None
        self.skipped: Tensor
        self.register_buffer("skipped", torch.zeros(()))  # steps whose gradient was not finite
        self._particles: Callable = torch.compile(FlowModule._encoded) if compile else FlowModule._encoded

    @property
    def model(self) -> Model:
        """The averaged generator, ready to sample in the data's units."""
        if self.domain is None:
            raise InputError("this module has not seen any data yet. Fit it first.")
        names = {encoder.pretrained_name for encoder in self.features.modules() if hasattr(encoder, "pretrained_name")}
        return Model(self.averaged, self.domain, sorted({*self.trained_on, *map(str, names)}))

    def export(self, path: str | Path, half: bool = False) -> None:
        """Write the averaged generator as a ``.safetensors`` file for `mmdgen.load`."""
        pretrained.save(self.model, path, half)

    def check(self, data: DataModule) -> None:
        """Raise an `InputError` unless the generator and the encoders fit ``data``. Fitting calls this too."""
        if self.trained:
            data.follow(self.trained)
        self.domain = data.domain
        problems = min(sum(weight > 0 for weight in self.domain.label_weights), data.problems_per_step)
        if self.batch_size < 2 * problems:
            raise InputError(f"batch_size is {self.batch_size}, but {problems} problems a step need {2 * problems}.")
        self._check_generator()
        with torch.no_grad():
            for encoder in self.features.encoders:
                encode(encoder, data.rows(data.split[0][:2]).to(self.device))

    def on_fit_start(self) -> None:
        # The encoders and the averaged generator are meant to be in that mode.
        warnings.filterwarnings("ignore", r"Found \d+ module\(s\) in eval mode")
        self._prepare()
        if self.trainer.accumulate_grad_batches != 1:
            raise InputError("accumulating gradients does not make a larger batch for this loss. Raise batch_size.")
        if self.batch_size < self.trainer.world_size:
            raise InputError(f"batch_size is {self.batch_size}, less than one sample for each device.")

    def on_train_start(self) -> None:
        data = getattr(self.trainer, "datamodule", None)
        if isinstance(data, DataModule) and data.units.is_images and not self.features.table:
            rows = len(data.samples.values)
            budget = torch.cuda.mem_get_info(self.device)[0] / 2 if self.device.type == "cuda" else 512e6
            budget = budget if self.feature_cache_mb is None else 1e6 * self.feature_cache_mb
            fits = self.trainer.strategy.reduce_boolean_decision(self.features.table_bytes(rows) <= budget)
            if fits and rows < (self._total_steps or math.inf) * data.batch_size:
                with self.trainer.precision_plugin.forward_context():
                    self.features.tabulate((chunk.to(self.device) for chunk in data.stream(np.arange(rows))), rows)

    def on_validation_start(self) -> None:
        self._prepare()

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        values, index, chosen = self._unpack(batch)
        ranks = Ranks(self.global_rank, self.trainer.world_size)
        with seeded(derive(self.seed, "step", self.global_step), self.device):
            problems = 1 if chosen is None else len(chosen)
            latents = torch.randn(self.batch_size // problems * problems, self.latent_dim, device=self.device)
            labels = None if chosen is None else chosen.repeat_interleave(self.batch_size // problems)
            mine = ranks.share(len(latents))
            particles = self._particles(self, latents[mine], None if labels is None else labels[mine])
            noise = self.flow.noise(self.global_step, self._total_steps)
            errors = []
            # The witness couples the whole batch, so it sees every rank's particles.
            for x, every_x, y in zip(
                particles, ranks.gather(particles, len(latents)), self._real(values, index, ranks)
            ):
                xs, ys = (rearrange(block, "(c n) g d -> c g n d", c=problems) for block in (every_x, y))
                target = self.flow.target(xs, ys, beta=noise / math.sqrt(x.shape[-1]))
                errors.append((x - rearrange(target, "c g n d -> (c n) g d")[mine]).square().sum() / x.shape[1])
        return torch.stack(errors).mean() * ranks.count / len(latents)  # DDP averages over ranks

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        values = self._unpack(batch)[0]
        self.log("mmd2", self.measure(values)["mmd2"], prog_bar=True, batch_size=len(values), sync_dist=True)

    @torch.no_grad()
    def measure(self, real: Tensor) -> dict[str, float]:
        """Compare the averaged generator with real samples in the network's units.

        The loss of a balanced head is nearly constant, so progress is read from ``mmd2``: unbiased,
        under a fixed kernel, and averaged over groups. ``spread`` is the distance between generated
        samples, where the data's is 1.
        """
        model, count = self.model.eval(), max(len(real), 256)
        with seeded(derive(self.seed, "monitor"), self.device):
            fake = [_as_shown(model(z)) for z in torch.randn(count, self.latent_dim, device=self.device).split(128)]
        xs, ys = ([torch.cat(b).transpose(0, 1) for b in zip(*map(self.features, c))] for c in (fake, real.split(128)))
        distances = [mmd2(x, y, Laplace([0.05, 0.2, 1.0]), unbiased=True).mean() for x, y in zip(xs, ys)]
        spreads = [(2 * x.var(1).sum(-1)).mean().sqrt() for x in xs]
        return {"mmd2": torch.stack(distances).mean().item(), "spread": torch.stack(spreads).mean().item()}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.generator.parameters(), self.lr, betas=(0.9, 0.99), fused=True)

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        step, total = self.global_step, self._total_steps
        for group in optimizer.param_groups:  # a function of the step, so a longer run follows its new total
            group["lr"] = self.lr * min(1, (step + 1) / _WARM_UP_STEPS) * (1 - step / total if total else 1)
        if scaler := getattr(self.trainer.precision_plugin, "scaler", None):
            scaler.unscale_(optimizer)  # Lightning leaves that to a fused optimiser, which is too late to clip
        failed = (~nn.utils.clip_grad_norm_(self.generator.parameters(), 1.0).isfinite()).float()
        self.skipped += failed
        if not scaler:
            optimizer.found_inf = failed  # a fused optimiser then skips the step, and the host need not wait

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        decay = min(self.ema, self.global_step / (self.global_step + 20))
        super().optimizer_step(*args, **kwargs)
        with torch.no_grad():
            update = torch.optim.swa_utils.get_ema_multi_avg_fn(decay)
            update(list(self.averaged.parameters()), list(self.generator.parameters()), None)
            for averaged, current in zip(self.averaged.buffers(), self.generator.buffers()):
                averaged.copy_(current)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        header, weights = pretrained.describe(self.model), self.averaged.state_dict()
        checkpoint["mmdgen"] = {"header": header, "weights": weights, "scaling": self.features.scaling}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.domain = Domain(**checkpoint["mmdgen"]["header"]["domain"])
        self.features.scaling = checkpoint["mmdgen"]["scaling"]

    @property
    def _total_steps(self) -> int | None:
        if self.trainer.max_steps > 0:
            return self.trainer.max_steps
        total = self.trainer.estimated_stepping_batches
        return int(total) if 0 < total < math.inf else None

    def _prepare(self) -> None:
        self.flow.head.to(self.device)
        self.features.scaling = [(a.to(self.device), b.to(self.device)) for a, b in self.features.scaling]
        if isinstance(data := getattr(self.trainer, "datamodule", None), DataModule):
            self.check(data)
            if not self.features.scaling:
                chunks = data.stream(data.split[0][:_CALIBRATION_ROWS])
                self.features.calibrate([chunk.to(self.device) for chunk in chunks])

    @torch.no_grad()
    def _check_generator(self) -> None:
        assert self.domain is not None
        count = len(self.domain.label_weights)
        labels = torch.full((2,), count - 1, device=self.device) if count else None
        shape = generate(self.averaged.eval(), torch.zeros(2, self.latent_dim, device=self.device), labels).shape[1:]
        if list(shape) != self.domain.shape:
            raise InputError(
                f"the generator makes samples of shape {list(shape)}, but the data's is {self.domain.shape}."
            )

    def _unpack(self, batch: Any) -> tuple[Tensor, Tensor | None, Tensor | None]:
        if isinstance(batch, Batch):
            if self.domain is None:
                raise InputError("give the trainer the data module itself, not its loader.")
            return batch
        values = batch if isinstance(batch, Tensor) else batch[0]
        if self.trainer.world_size > 1:  # such a loader gives each rank its own part of the batch
            values = self.trainer.strategy.all_gather(values).flatten(0, 1)
        if self.domain is None:
            self.domain = loaders.describe_batch(values)
            self._check_generator()
        values = loaders.to_network_units(values, self.domain)
        if not self.features.scaling:
            self.features.calibrate([values])
        return values, None, None

    def _encoded(self, latents: Tensor, labels: Tensor | None) -> list[Tensor]:
        return self.features(_as_shown(generate(self.generator, latents, labels)))

    @torch.no_grad()
    def _real(self, values: Tensor, index: Tensor | None, ranks: Ranks) -> list[Tensor]:
        if self.features.table and index is not None:
            return self.features.look_up(index)
        if len(values) < ranks.count:
            return self.features(values)
        return ranks.gather(self.features(values[ranks.share(len(values))]), len(values))


def _as_shown(samples: Tensor) -> Tensor:
    """Clamp images as sampling does, or the generator learns to match features with values nobody sees."""
    return samples.clamp(0, 1) if samples.ndim == 4 else samples
