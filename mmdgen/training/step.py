"""One training step, from its number to its loss."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mmdgen.data.module import Turn
from mmdgen.model.generator import ConditionalGenerator, WeightedGenerator, generate, latent_dim_of
from mmdgen.randomness import derive, seeded
from mmdgen.training import cuda_graph
from mmdgen.training.conditional import ConditionalLoss
from mmdgen.training.feature_space import FeatureSpace
from mmdgen.training.latents import LatentSampler, StepInputs
from mmdgen.training.objective import Objective
from mmdgen.training.optimiser import Optimiser
from mmdgen.training.options import TrainingOptions
from mmdgen.training.pairing import Pairing
from mmdgen.training.ranks import Ranks
from mmdgen.training.real_batches import RealBatches

_PAIRED_WITH_CONDITIONS = 0.4  # of the usual paired start, since a generator comes to prefer codes to conditions


class Clock(NamedTuple):
    """How many steps have been taken, and how many there will be if that is known."""

    step: int
    total: int | None


class Parts(NamedTuple):
    """The modules that a `FlowModule` owns. ``called`` is the generator, or the user's compiled wrapper of it."""

    called: nn.Module
    generator: nn.Module
    ema_generator: nn.Module
    space: FeatureSpace
    objective: Objective
    optimiser: Optimiser


class Step:
    """Computes a step's loss. All that is random in it comes from the seed and the step's number."""

    def __init__(
        self, parts: Parts, real: RealBatches, options: TrainingOptions, ranks: Ranks, pairing: Pairing
    ) -> None:
        self.parts, self.real, self.ranks, self.pairing, self.seed = parts, real, ranks, pairing, options.seed
        self.device = real.features.device
        has_conditions = bool(real.data.domain.conditions.width)
        self.conditional = ConditionalLoss(parts.objective, real, options) if has_conditions else None
        particles = options.particles if has_conditions else 1
        self.sampler = LatentSampler(options.batch_size, latent_dim_of(parts.generator), options.seed, particles)
        self._particles: Callable = torch.compile(self._features) if options.compile else self._features

    def includes_update(self, clock: Clock) -> bool:
        """Return whether calling the step also runs the backward pass and the update, which Lightning then must not."""
        return False

    def __call__(self, batch: Any, clock: Clock) -> Tensor:
        """Return the loss for one item of a loader. It is multiplied by the number of ranks, as DDP averages."""
        ranks, step = self.ranks, clock.step
        with seeded(derive(self.seed, "networks", step * ranks.count + ranks.rank), self.device):
            real = self.real.at(step, ranks) if isinstance(batch, Turn) else self.real.of_loader(batch, ranks)
            inputs = self.sampler.at(step, self.pairing.pull(*clock), real, ranks, self.pairing.code_share(*clock))
            if real.codes is None or not self.pairing.is_regressing(*clock):
                return self._flow_step(inputs, clock)
            targets = self.real.features.values(self.sampler.partner_rows(real, ranks))
            samples = generate(self.parts.called, inputs.latents, inputs.labels)
            return inputs.regression_loss(samples, targets) * ranks.count

    def _flow_step(self, inputs: StepInputs, clock: Clock) -> Tensor:
        x = self.ranks.gather(self._particles(inputs.latents, inputs.labels), inputs.size)  # the witness needs all
        with seeded(derive(self.seed, "flow", clock.step), self.device):
            return self._loss(inputs, x, self.parts.objective.flow.noise(*clock)) * self.ranks.count

    def _features(self, latents: Tensor, labels: Tensor | None) -> list[Tensor]:
        return self.parts.space(generate(self.parts.called, latents, labels))

    def _loss(self, inputs: StepInputs, x: list[Tensor], noise: float | Tensor) -> Tensor:
        if self.conditional and inputs.siblings > 1:
            return self.conditional(inputs, x, noise)
        space, real = self.parts.space, inputs.real
        generated = space.append_conditions(dict(enumerate(x)), inputs.conditions)
        loss = self.parts.objective(
            generated, space.append_conditions(real.blocks, real.conditions), real.labels, noise
        )
        return loss + inputs.pull_loss(x, space)


class PairStep(Step):
    """The step of a `ConditionalGenerator`. Its problems are independent, so each rank takes its own pairs."""

    def __call__(self, batch: Any, clock: Clock) -> Tensor:
        assert self.conditional and isinstance(self.parts.generator, ConditionalGenerator)
        ranks, rows = self.ranks, self.real.sampler.at(clock.step).rows.numpy()
        own, noise = rows[ranks.share(len(rows))], self.parts.objective.flow.noise(*clock)
        with seeded(derive(self.seed, "networks", clock.step * ranks.count + ranks.rank), self.device):
            return self.conditional.of_pairs(self.parts.generator, own, noise) * (len(own) * ranks.count / len(rows))


class WeightedStep(Step):
    """The step of a `WeightedGenerator`. Each rank takes its own share of some rows, which are drawn evenly."""

    def __call__(self, batch: Any, clock: Clock) -> Tensor:
        loss, generator, ranks = self.real.weighted, self.parts.generator, self.ranks
        assert loss and isinstance(generator, WeightedGenerator)
        with seeded(derive(self.seed, "batch", clock.step), self.device):
            rows = torch.randint(
                len(loss.training[0]), (max(ranks.count, generator.rows_a_step(self.sampler.batch_size)),)
            )
            own, noise = rows[ranks.share(len(rows))], self.parts.objective.flow.noise(*clock)
            return loss(generator, own, noise) * (len(own) * ranks.count / len(rows))


class GraphStep(Step):
    """Replays the loss, the backward pass and the update as one CUDA graph."""

    def __init__(self, *arguments: Any, optimizer: torch.optim.Optimizer, recorder: cuda_graph.Recorder) -> None:
        super().__init__(*arguments)
        self.optimizer, self._graph = optimizer, cuda_graph.Replayed(self._whole_step, recorder, self.device)

    def includes_update(self, clock: Clock) -> bool:
        return not self.pairing.is_regressing(*clock)

    def _flow_step(self, inputs: StepInputs, clock: Clock) -> Tensor:
        if not self.includes_update(clock):
            return super()._flow_step(inputs, clock)
        noise, optimiser = float(self.parts.objective.flow.noise(*clock)), self.parts.optimiser
        with seeded(derive(self.seed, "flow", clock.step), self.device):
            return self._graph(inputs, noise, optimiser.rate(*clock), optimiser.decay(clock.step))

    def _whole_step(self, inputs: StepInputs, noise: Tensor, rate: Tensor, decay: Tensor) -> Tensor:
        loss = self._loss(inputs, self._particles(inputs.latents, inputs.labels), noise)
        self.parts.optimiser.descend(self.optimizer, loss, rate)
        self.parts.optimiser.update_ema(self.parts.ema_generator, self.parts.generator, decay)
        return loss.detach()


def make_step(
    parts: Parts,
    real: RealBatches,
    options: TrainingOptions,
    ranks: Ranks,
    optimizer: torch.optim.Optimizer | None,
    is_rehearsal: bool,
) -> Step:
    """Return a `GraphStep` if the options and the device allow one, and otherwise an ordinary `Step`.

    Args:
        optimizer: The one for a graph to record, or None if the loader or the precision rules a graph out.
        is_rehearsal: Work on a copy of the heads, and leave out the regression at the start of a paired run.
    """
    parts = parts._replace(objective=copy.deepcopy(parts.objective)) if is_rehearsal else parts
    pairing = Pairing(options.paired, not is_rehearsal, options.dissolve)
    if real.data.domain.conditions.width:  # without clusters, regression can drive dark pictures to black for good
        pairing = Pairing(_PAIRED_WITH_CONDITIONS * options.paired, regression=False)
    arguments = parts, real, options, ranks, pairing
    if isinstance(parts.generator, ConditionalGenerator):
        return PairStep(*arguments)
    if isinstance(parts.generator, WeightedGenerator):
        return WeightedStep(*arguments)
    if optimizer is None or options.cuda_graph is False or ranks.count > 1:
        return Step(*arguments)
    networks = [parts.generator, *parts.space.encoders]
    is_known = cuda_graph.is_replayable(networks, parts.objective.heads, any_kernel=bool(options.cuda_graph))
    recorder = cuda_graph.recorder_for(real.features.device) if is_known else None
    return GraphStep(*arguments, optimizer=optimizer, recorder=recorder) if recorder else Step(*arguments)
