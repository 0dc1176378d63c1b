"""`FlowModule`, which wires the parts of training to Lightning's hooks."""

import copy
import math
import warnings
from pathlib import Path
from typing import Any, cast

import lightning
import numpy as np
import torch
from torch import Tensor, nn

from mmdgen.data.module import DataModule, Turn
from mmdgen.dataset import DataOptions, Dataset
from mmdgen.errors import InputError
from mmdgen.flow import NoisyFlow
from mmdgen.formats import model_file
from mmdgen.lineage import UNPUBLISHED
from mmdgen.model import Domain, Flatten, Model
from mmdgen.model.generator import WeightedGenerator, latent_dim_of
from mmdgen.randomness import derive, seeded
from mmdgen.sums import many_calls
from mmdgen.training import checkpointing, validation
from mmdgen.training.feature_space import FeatureSpace
from mmdgen.training.objective import Objective, Term
from mmdgen.training.optimiser import Optimiser
from mmdgen.training.options import TrainingOptions
from mmdgen.training.preparation import Preparation
from mmdgen.training.ranks import Ranks
from mmdgen.training.real_batches import RealBatches, first_batch
from mmdgen.training.selection import Selection
from mmdgen.training.step import Clock, Parts, Step, make_step

_MATCHED_CONDITIONS, _FINISHING_ROWS = 200_000, 40_000


class FlowModule(lightning.LightningModule):
    """Trains a generator: encode its samples, move them with the flow, and regress onto where they went.

    The flow runs in a feature space in which two real samples are 1 apart, so its bandwidths are free of units, and
    its noise level is the length of the whole noise vector. The generator itself works in network units, such as
    standardised points: sample through `model`.

    It takes an `mmdgen.data.DataModule`, or any loader of tensors (or of tuples that start with one). With such a
    loader, units come from the first batch and labels are unused.

    Args:
        generator: A module from latents to samples, with an attribute ``latent_dim``; or a loaded model, to train it
            further.
        flow: Moves the samples.
        encoders: Frozen modules that map samples to features, as `Encoder` describes. By default, the samples are
            their own features.
        options: The fields of `TrainingOptions`, such as ``batch_size`` and ``lr``.

    Attributes:
        ema_generator: The exponential moving average of the generator, which is what is sampled and saved.
            With conditions, and in a chain, it is that average as it was when it did best on the held-out rows.
        selection: In those cases, the running average, and the step and the score of the best one.
        domain: What the generator makes, once that is known.
        is_rehearsal: If set when training starts, the steps are only for timing: the heads' state is left as it is,
            and the quick first steps of a paired start are left out.
    """

    def __init__(
        self, generator: nn.Module, flow: NoisyFlow, encoders: list[nn.Module] | None = None, **options: Any
    ) -> None:
        super().__init__()
        self.options, start = TrainingOptions(**options), generator if isinstance(generator, Model) else None
        given = start.generator if start else generator
        latent_dim_of(given)  # refuses one that does not say
        self.generator: nn.Module = getattr(given, "_orig_mod", given).train()  # torch.compile wraps a module
        self.ema_generator = copy.deepcopy(self.generator).requires_grad_(False)
        self.space = FeatureSpace([Flatten()] if encoders is None else encoders)
        self.objective = Objective(flow, [Term()] if self.options.terms is None else self.options.terms)
        self.optimiser = Optimiser(self.options)
        self.domain: Domain | None = start.domain if start else None
        self.trained_on = {*(start.encoders if start else ()), *self.space.pretrained_names}
        self.bases = [start.published_as or UNPUBLISHED, *start.bases] if start else []
        self.is_rehearsal = False
        self.selection: Selection | None = None
        self._parts = Parts(given, self.generator, self.ema_generator, self.space, self.objective, self.optimiser)
        self._model: list[Model] = []  # until the weights change; in a list, so that it is not stored again
        self._source: DataModule | None = None
        self._real: RealBatches | None = None
        self._resumed: dict[str, Any] = {}  # mmdgen's part of a checkpoint, until the data is there to go with it
        self._step: Step | None = None
        self.register_load_state_dict_post_hook(FlowModule._forget_model)

    @property
    def flow(self) -> NoisyFlow:
        """The flow that was given."""
        return self.objective.flow

    @property
    def real(self) -> RealBatches:
        """The training data, with its clusters, its batches and their cached features."""
        if self._real is None:
            raise InputError("give the trainer the data module itself, not its loader.")
        return self._real

    @property
    def held_out(self) -> np.ndarray | None:
        """The rows that are not trained on, once the module has seen its data."""
        return self._real.data.partition.held_out if self._real else None

    @property
    def model(self) -> Model:
        """The generator with its EMA weights, as a `Model` that samples in the data's units."""
        if not self._model:
            self._model.append(self.model_of(self.ema_generator))
        return self._model[0]

    def model_of(self, generator: nn.Module, rough: bool = False) -> Model:
        """Wrap a ``generator`` as a `Model` with this module's domain. If ``rough``, match its codec less exactly."""
        if self.domain is None:
            raise InputError("this module has not seen any data yet. Fit it first.")
        model = self.domain.modality.model(generator, self.domain, sorted(self.trained_on))
        model.bases = self.bases
        if not self.domain.conditions.width:
            model.match_codec(rough)
        elif self._real:
            data = self._real.data
            model.usual_conditions = data.condition_rows(data.partition.train[:_MATCHED_CONDITIONS])
            model.match_codec(rough)
            model.usual_conditions = data.condition_rows(data.validation_rows)  # as real held-out samples have
        return model

    def export(self, path: str | Path, half: bool = False) -> None:
        """Write `model` as a ``.safetensors`` file for `mmdgen.load`, with float16 weights if ``half``."""
        model_file.save(self.model, path, half)

    def measure(self, real: list[Tensor] | None = None) -> dict[str, float]:
        """Return the ``mmd2`` and ``spread`` of the EMA generator, against ``real`` features or the held-out rows'."""
        return validation.measure(self.ema_generator, self.real, real, self.options.seed)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        with many_calls(False):  # so that a run which resumes takes the same paths. Its flow says otherwise
            return self._current_step(batch, self._clock)

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        real = None if isinstance(batch, Turn) else self.space.groups(self.real.of_loader(batch, self._ranks).blocks)
        self.log("mmd2", self.measure(real)["mmd2"], prog_bar=True, batch_size=1, sync_dist=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimiser.build(self.generator, self.trainer.precision)

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        if not self._current_step.includes_update(self._clock):
            super().backward(loss, *args, **kwargs)

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        for group in optimizer.param_groups:
            group["lr"] = self.optimiser.rate(*self._clock)
        self.optimiser.clip_or_skip(optimizer, self._scaler)

    def optimizer_step(self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Any = None) -> None:
        if self._current_step.includes_update(clock := self._clock):
            optimizer_closure()
        else:
            super().optimizer_step(epoch, batch_idx, optimizer, optimizer_closure)
            self.optimiser.update_ema(
                self._current_step.parts.ema_generator, self.generator, self.optimiser.decay(clock.step)
            )
        if self.selection and not self.is_rehearsal and self.selection.is_due(clock.step + 1, clock.total):
            self._select(self.selection, clock.step + 1)
        self._forget_model()

    def on_fit_start(self) -> None:
        # The encoders and the moving average are meant to be in that mode.
        warnings.filterwarnings("ignore", r"Found \d+ module\(s\) in eval mode")
        if self.trainer.accumulate_grad_batches != 1:
            raise InputError("accumulating gradients does not make a larger batch for this loss. Raise batch_size.")
        self._step = None
        self.on_validation_start()

    def on_train_end(self) -> None:
        self._step = None  # which frees a CUDA graph's memory

    def on_validation_start(self) -> None:
        data = getattr(self.trainer, "datamodule", None)
        if isinstance(data, DataModule) and (data is not self._source or self.real.features.device != self.device):
            if self._resumed:
                self.domain = checkpointing.stored_domain(self._resumed, data.data_modality())
            self._prepare(data.prepared(self.domain, bool(self._resumed)), data.data_options())
            self._source = data

    def on_train_batch_start(self, batch: Any, *args: Any) -> None:
        if self._real is None and not isinstance(batch, Turn):
            self._prepare(first_batch(batch, self._ranks, self.domain, bool(self._resumed)), None)

    on_validation_batch_start = on_train_batch_start  # type: ignore[assignment]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["mmdgen"] = checkpointing.own_part(self.model, self.space, self.real.data)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._resumed = checkpointing.make_ready(checkpoint, self.space, self.objective)
        self.domain = checkpointing.stored_domain(self._resumed, None)
        self.selection = Selection(self.ema_generator) if "selection.step" in checkpoint["state_dict"] else None
        self.trained_on |= set(self._resumed["header"]["encoders"])
        self.bases = list(self._resumed["header"].get("bases", []))
        self._real = self._source = None

    @property
    def _ddp_params_and_buffers_to_ignore(self) -> list[str]:
        """DDP reads this. Heads learn from the whole batch in `observe`, so it has nothing of theirs to average."""
        return [name for name, _ in self.objective.named_parameters("objective", remove_duplicate=False)]

    @property
    def _ranks(self) -> Ranks:
        return Ranks(self.global_rank, self.trainer.world_size)

    @property
    def _clock(self) -> Clock:
        total = self.trainer.max_steps if self.trainer.max_steps > 0 else self.trainer.estimated_stepping_batches
        return Clock(self.global_step, int(total) if 0 < total < math.inf else None)

    @property
    def _scaler(self) -> torch.amp.GradScaler | None:
        return getattr(self.trainer.precision_plugin, "scaler", None)

    @property
    def _current_step(self) -> Step:
        if self._step is None:
            optimizer = self.trainer.optimizers[0] if self._source and not self._scaler else None
            running = self.selection.running if self.selection and not self.is_rehearsal else self.ema_generator
            parts = self._parts._replace(ema_generator=running)
            self._step = make_step(parts, self.real, self.options, self._ranks, optimizer, self.is_rehearsal)
        return self._step

    @many_calls(False)
    def _prepare(self, data: Dataset, batches: DataOptions | None) -> None:
        autocast, is_resumed = self.trainer.precision_plugin.forward_context, bool(self._resumed and self.selection)
        preparation = Preparation(self._parts, self.options, self._ranks, self.device, autocast)
        self._real = preparation.real_batches(data, batches, self.domain, self._resumed.get("partition"))
        self.domain, self._resumed = self._real.data.domain, {}
        if (self.domain.conditions.width or self._real.weighted) and not is_resumed:
            with torch.inference_mode(False):
                self.selection = Selection(self.ema_generator)
        self._forget_model()

    @many_calls(False)
    def _select(self, selection: Selection, step: int) -> None:
        if self.real.weighted:
            running, exported = cast(WeightedGenerator, selection.running), cast(WeightedGenerator, self.ema_generator)
            exported.keep(running, self._ranks.from_first(running.scores(self.real.weighted.held_out).cpu()))
            if step == self._clock.total:
                exported.finish(tuple(part[:_FINISHING_ROWS] for part in self.real.weighted.training))
            return
        loss = self._current_step.conditional
        assert loss is not None
        with seeded(derive(self.options.seed, "monitor"), self.device):  # the same draws each time compare best
            score = loss.held_out_score(selection.running)
        selection.offer(self._ranks.from_first(score), step, self.ema_generator)

    def _forget_model(self, *_: Any) -> None:
        self._model.clear()
