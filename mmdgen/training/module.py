"""The Lightning module that regresses a generator onto its particle targets."""

import copy
import dataclasses
import functools
import math
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch
from torch import Tensor, nn

from mmdgen.data import DataModule, loaders
from mmdgen.data.base import Turn
from mmdgen.errors import InputError
from mmdgen.flow import NoisyFlow
from mmdgen.formats import model_file
from mmdgen.formats.checkpoint import upgrade
from mmdgen.formats.versions import CHECKPOINT_VERSION
from mmdgen.nets import Model, Pixels, TableNet
from mmdgen.nets.domain import Domain
from mmdgen.nets.model import generate, latent_dim_of
from mmdgen.randomness import derive, seeded
from mmdgen.training import progress, replay
from mmdgen.training.calibration import calibrated
from mmdgen.training.draws import Drawn, Draws
from mmdgen.training.feed import Feed, Real, partition_state
from mmdgen.training.objective import Objective, Term
from mmdgen.training.optimiser import Optimiser
from mmdgen.training.pairing import Pairing
from mmdgen.training.preparation import Preparation
from mmdgen.training.ranks import Ranks
from mmdgen.training.space import Space
from mmdgen.training.state import make_room


class FlowModule(lightning.LightningModule):
    """Trains a generator: encode its samples, move them with the flow, and regress onto where they went.

    The flow runs in a space where two real samples are 1 apart, so its bandwidths are free of
    units, and its noise level is read as the length of the whole noise vector. The generator
    itself learns standardised points, or images in [0, 1]: sample through `model`.

    It takes an `mmdgen.data.DataModule`, or any loader of tensors (or of tuples that start with
    one). With such a loader, scales come from the first batch and labels are unused.

    Args:
        generator: A module from latents to samples, with an attribute ``latent_dim``; or a loaded
            model, to train it further.
        flow: Makes the targets.
        encoders: Frozen modules that map samples to ``(n, d)`` or ``(n, groups, d)``, or to a list
            of those. Each group is its own two-sample problem. By default, the samples themselves.
        batch_size: Generated samples a step, over all devices together.
        lr: Adam's peak learning rate.
        ema: The decay of the averaged weights, which are the ones that are sampled and saved.
        seed: With the step, it decides the latents, the noise and the random features.
        feature_cache_mb: Real samples are encoded once, by as many encoders as fit in this much memory.
            By default 1 GB on a CPU, and on a GPU half of the free memory, or less if a step needs more.
        compile: Run the generator and the encoders through `torch.compile`.
        terms: The parts of the loss. By default one, with the flow's head.
        muon: Train hidden matrices and convolutions with `Muon`, at this multiple of ``lr``.
        warm_up: Steps over which the learning rate rises.
        hold: The share of the run before it starts to fall, linearly to 0.
        paired: The share of the run that has a paired start (see `Pairing`). A loaded model does without.
        cuda_graph: On one GPU, replay the whole step as a CUDA graph, if the networks are mmdgen's, the heads are
            `Exact` or `Whitened`, and the precision is not float16. With None, the kernels must be mmdgen's too.
            Hooks around the backward pass then see no gradients, and later changes to these parts have no effect.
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
        terms: list[Term] | None = None,
        muon: float | None = None,
        warm_up: int = 200,
        hold: float = 0.0,
        paired: float = 0.0,
        cuda_graph: bool | None = False,
    ) -> None:
        super().__init__()
        start = generator if isinstance(generator, Model) else None
        given = start.generator if start else generator
        self.generator: nn.Module = getattr(given, "_orig_mod", given).train()  # torch.compile wraps a module
        self.averaged = copy.deepcopy(self.generator).requires_grad_(False)
        self.space = Space([Pixels()] if encoders is None else encoders)
        self.objective = Objective(flow, [Term()] if terms is None else terms)
        self.optimiser = Optimiser(lr, ema, muon, warm_up, hold)
        self.latent_dim = latent_dim_of(self.generator)
        self.draws = Draws(batch_size, self.latent_dim, seed, Pairing(paired))
        self.seed, self.feature_cache_mb = seed, feature_cache_mb
        self.domain: Domain | None = start.domain if start else None
        self.trained_on = {*(start.encoders if start else ()), *self.space.pretrained_names}
        self._model: list[Model] = []  # until the weights change; in a list, so that it is not stored again
        self.register_load_state_dict_post_hook(FlowModule._forget_model)
        self._feed: Feed | None = None
        self._source: DataModule | None = None
        self._stored_partition: dict[str, Any] = {}
        self._generate = functools.partial(generate, given)
        self.cuda_graph = cuda_graph
        self._graph: replay.Replayed | None = None
        self._particles: Callable = torch.compile(self._encoded) if compile else self._encoded

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        step, total, ranks = self.global_step, self._total_steps, self._ranks
        noise, flow_seed = self.flow.noise(step, total), derive(self.seed, "flow", step)
        with seeded(derive(self.seed, "networks", step * ranks.count + ranks.rank), self.device):
            real = self._real(batch)
            drawn = self.draws.at(step, total, real, ranks)
            if drawn.partners is not None and self.draws.pairing.is_regressing(step, total):
                targets = self.feed.real.values(self.draws.partner_rows(real, ranks))
                return drawn.regression_loss(self._generate(*drawn.inputs), targets) * ranks.count
            if replayed := self._replayed:
                with seeded(flow_seed, self.device):
                    return replayed(drawn, float(noise), self.optimiser.rate(step, total), self.optimiser.decay(step))
            x = ranks.gather(self._particles(*drawn.inputs), drawn.size)  # the witness couples the whole batch
        with seeded(flow_seed, self.device):
            return self._loss(drawn, x, noise) * ranks.count  # DDP averages over ranks

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        real = None if isinstance(batch, Turn) else self.space.groups(self._real(batch).blocks)
        self.log("mmd2", self.measure(real)["mmd2"], prog_bar=True, batch_size=1, sync_dist=True)

    @torch.no_grad()
    def measure(self, real: list[Tensor] | None = None) -> dict[str, float]:
        """`progress.measure` for the averaged generator, by default against the held-out rows."""
        with seeded(derive(self.seed, "monitor"), self.device):
            conditions = self.feed.data.condition_rows(self.feed.measured_rows)
            given = None if conditions is None else torch.from_numpy(conditions)
            return progress.measure(
                Model(self.averaged, self.feed.domain), self.space, real or self.feed.measured, given
            )

    @property
    def batch_size(self) -> int:
        return self.draws.batch_size

    @property
    def flow(self) -> NoisyFlow:
        return self.objective.flow

    @property
    def feed(self) -> Feed:
        if self._feed is None:
            raise InputError("give the trainer the data module itself, not its loader.")
        return self._feed

    @property
    def held_out(self) -> np.ndarray | None:
        """The rows that are not trained on, once that is known."""
        return self._feed.partition.held_out if self._feed else None

    @property
    def model(self) -> Model:
        """The averaged generator, ready to sample in the data's units."""
        if not self._model:
            self._model.append(self.model_of(self.averaged))
        return self._model[0]

    def model_of(self, generator: nn.Module, rough: bool = False) -> Model:
        """A generator for this module's data, with its quantiles mapped onto the data's, perhaps only roughly."""
        if self.domain is None:
            raise InputError("this module has not seen any data yet. Fit it first.")
        model = Model(generator, self.domain, sorted(self.trained_on))
        conditions = self._feed.data.condition_rows(self._feed.partition.train) if self._feed else None
        if self.domain.condition_mean and conditions is None:
            return model
        model.usual_conditions = conditions
        model.domain = calibrated(model, rough)
        model.domain.prepare()
        return model

    def export(self, path: str | Path, half: bool = False) -> None:
        """Write the averaged generator as a ``.safetensors`` file for `mmdgen.load`."""
        model_file.save(self.model, path, half)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimiser.build(self.generator)

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        if not self._replayed:
            super().backward(loss, *args, **kwargs)

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        for group in optimizer.param_groups:
            group["lr"] = self.optimiser.rate(self.global_step, self._total_steps)
        self.optimiser.clip_or_skip(optimizer, self._scaler)

    def optimizer_step(self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Any = None) -> None:
        if self._replayed:  # `training_step` then does it all
            optimizer_closure()
        else:
            decay = self.optimiser.decay(self.global_step)
            super().optimizer_step(epoch, batch_idx, optimizer, optimizer_closure)
            self.optimiser.average(self.averaged, self.generator, decay)
        self._forget_model()

    def on_train_start(self) -> None:
        self._graph = None
        plain = self.cuda_graph is not False and self._source and self._ranks.count == 1 and not self._scaler
        networks = [self.generator, *self.space.encoders]
        if plain and replay.is_replayable(networks, self.objective.heads, any_kernel=bool(self.cuda_graph)):
            recorder = replay.recorder_for(self.device)
            self._graph = replay.Replayed(self._whole_step, recorder, self.device) if recorder else None

    def on_train_end(self) -> None:
        self._graph = None

    def on_fit_start(self) -> None:
        # The encoders and the averaged generator are meant to be in that mode.
        warnings.filterwarnings("ignore", r"Found \d+ module\(s\) in eval mode")
        if self.trainer.accumulate_grad_batches != 1:
            raise InputError("accumulating gradients does not make a larger batch for this loss. Raise batch_size.")
        self.on_validation_start()

    def on_validation_start(self) -> None:
        data = getattr(self.trainer, "datamodule", None)
        if isinstance(data, DataModule) and (data is not self._source or self.feed.real.device != self.device):
            self._prepare(
                data.following(self.domain, bool(self._stored_partition)) if self.domain else data,
                self.feature_cache_mb,
            )
            self._source = data

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["mmdgen"] = {
            "version": CHECKPOINT_VERSION,
            "header": model_file.describe(self.model),
            "holds_positions": self.space.holds_positions,
            "flips": self.feed.data.has_mirror_images,
            "partition": partition_state(self.feed),
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        upgrade(checkpoint, Path("the checkpoint"))
        stored, state = checkpoint["mmdgen"], checkpoint["state_dict"]
        self.domain, self._stored_partition = Domain.from_header(stored["header"]["domain"]), stored["partition"]
        self.trained_on |= set(stored["header"]["encoders"])
        self._feed = self._source = None
        self.space.make_scales(len(stored["holds_positions"]))
        self.objective.arrange(stored["holds_positions"])
        if not any(key.startswith("objective.") for key in state):  # the heads are then as they were given
            state |= self.objective.state_dict(prefix="objective.")
        make_room(self.space, state, "space.")
        make_room(self.objective, state, "objective.")

    @property
    def _ddp_params_and_buffers_to_ignore(self) -> list[str]:
        """DDP reads this. Heads learn from the whole batch in `observe`, so it has nothing of theirs to average."""
        return [name for name, _ in self.objective.named_parameters("objective", remove_duplicate=False)]

    @property
    def _ranks(self) -> Ranks:
        return Ranks(self.global_rank, self.trainer.world_size)

    @property
    def _total_steps(self) -> int | None:
        total = self.trainer.max_steps if self.trainer.max_steps > 0 else self.trainer.estimated_stepping_batches
        return int(total) if 0 < total < math.inf else None

    @property
    def _scaler(self) -> torch.amp.GradScaler | None:
        return getattr(self.trainer.precision_plugin, "scaler", None)

    @property
    def _replayed(self) -> replay.Replayed | None:
        """The CUDA graph that takes this step, if there is one."""
        if self._graph is None or self.draws.pairing.is_regressing(self.global_step, self._total_steps):
            return None
        return self._graph

    def _loss(self, drawn: Drawn, x: list[Tensor], noise: float | Tensor) -> Tensor:
        return self.objective(*drawn.blocks(x, self.space), drawn.real.problems, noise) + drawn.pull_loss(x, self.space)

    def _whole_step(self, drawn: Drawn, noise: Tensor, rate: Tensor, decay: Tensor) -> Tensor:
        loss = self._loss(drawn, self._particles(*drawn.inputs), noise)
        self.optimiser.descend(self.trainer.optimizers[0], loss, rate)
        self.optimiser.average(self.averaged, self.generator, decay)
        return loss.detach()

    def _prepare(self, data: DataModule, cache_mb: float | None) -> None:
        autocast = self.trainer.precision_plugin.forward_context
        parts = self.averaged, self.space, self.objective, self._ranks, self.device, autocast
        preparation = Preparation(*parts, cache_mb, self.batch_size, paired=self.draws.pairing.share > 0)
        self._feed = preparation.feed(data, self.domain, self._stored_partition)
        resumed, self._stored_partition = bool(self._stored_partition), {}
        if not resumed and not self._feed.domain.condition_mean:
            preparation.fit_generator(self._feed, self.generator)
        inherits = self.domain and (self.domain.fields or isinstance(self.generator, TableNet))  # levels, or copulas
        if self.domain and inherits and not self.domain.least_records:
            self._feed.domain = dataclasses.replace(self._feed.domain, least_records=0)
        self.domain = self.domain if resumed and isinstance(data, loaders.FirstBatch) else self._feed.domain
        self._forget_model()
        problems = self._feed.batches.problems
        if self.batch_size // problems < 2 or self.batch_size // problems * problems < self._ranks.count:
            raise InputError(
                f"batch_size is {self.batch_size}, but it needs 2 samples for each of {problems} problem(s) "
                "a step, and 1 for each device."
            )

    def _forget_model(self, *_: Any) -> None:
        self._model.clear()

    def _real(self, batch: Any) -> Real:
        if isinstance(batch, Turn):
            return self.feed.at(self.global_step, self._ranks)
        values = loaders.samples_of(batch)
        if self._feed is None:
            self._prepare(loaders.FirstBatch(self._ranks.concatenate(values)), cache_mb=0)
        assert self.domain is not None
        with torch.no_grad():
            blocks = self.space(loaders.to_network_units(values, self.domain))
        return Real(dict(enumerate(map(self._ranks.concatenate, blocks))))

    def _encoded(self, latents: Tensor, labels: Tensor | None) -> list[Tensor]:
        return self.space(self._generate(latents, labels))
