"""The options of `FlowModule`."""

from dataclasses import dataclass, field

from mmdgen.errors import InputError, require_not_negative, require_positive, require_share
from mmdgen.options import MAY_CHANGE, OF_THE_CALL
from mmdgen.training.objective import Term


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """The keyword arguments of `FlowModule`. Each is also a setting of a run.

    Args:
        batch_size: Generated samples in a step, over all devices together.
        lr: Adam's peak learning rate.
        ema: The decay of the exponential moving average of the weights, which is what is sampled and saved.
        seed: With the step's number, it decides the latents, the noise and the random features.
        terms: The parts of the loss. By default one, with the flow's own head.
        muon: Train hidden matrices and convolutions with `Muon`, at this multiple of ``lr``.
        weight_decay: Each step shrinks the weights by this times the learning rate, as in AdamW.
        warm_up: The steps over which the learning rate rises.
        hold: The share of the run after which the learning rate starts to fall, linearly to 0.
        paired: The share of the run in which each real sample has a latent of its own, whose output is pulled towards
            it. A model that is trained further does without, and one with conditions takes a shorter one.
        dissolve: The last share of the paired start in which those latents dissolve into noise. Until then the pull
            is whole. With 0, it fades throughout, and the latents stay as they are.
        particles: With conditions, how many generated samples share each real one's. It must be even.
        likelihood: For a `ConditionalGenerator`, the weight of the log score beside the flow's loss.
        feature_cache_mb: Real samples are encoded once, by as many encoders as fit in this much memory. By default
            1 GB on a CPU, and on a GPU half of the free memory, or less if a step needs more.
        compile: Run the generator and the encoders through `torch.compile`.
        cuda_graph: On one GPU, replay the whole step as a CUDA graph, if the networks are mmdgen's, the heads are
            `Exact` or `Whitened`, and the precision is not float16. With None, the kernels must be mmdgen's too.
            Hooks around the backward pass then see no gradients, and later changes to these parts have no effect.
    """

    batch_size: int = field(default=256, metadata=MAY_CHANGE)
    lr: float = 3e-3
    ema: float = 0.995
    seed: int = 0
    terms: list[Term] | None = None
    muon: float | None = None
    weight_decay: float = 0.0
    warm_up: int = 200
    hold: float = 0.0
    paired: float = 0.0
    dissolve: float = 0.0
    particles: int = 2
    likelihood: float = 1.0
    feature_cache_mb: float | None = field(default=None, metadata=MAY_CHANGE)
    compile: bool = field(default=False, metadata=OF_THE_CALL)
    cuda_graph: bool | None = field(default=False, metadata=OF_THE_CALL)

    def __post_init__(self) -> None:
        require_positive(lr=self.lr, warm_up=self.warm_up, muon=1 if self.muon is None else self.muon)
        require_share(ema=self.ema, hold=self.hold, paired=self.paired, dissolve=self.dissolve)
        if self.particles < 2 or self.particles % 2:
            raise InputError(f"particles must be an even number, but is {self.particles}.")
        require_not_negative(weight_decay=self.weight_decay, likelihood=self.likelihood)
