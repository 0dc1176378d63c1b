"""The noisy particle update, and the loss that trains a generator with it."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from mmdgen.errors import require_positive
from mmdgen.heads import Head
from mmdgen.heads.base import as_samples
from mmdgen.schedules import Constant, Schedule
from mmdgen.sums.precision import full_precision


class NoisyFlow(nn.Module):
    """The update ``x <- x - step_size * grad f(x + beta * u)`` of Arbel et al. (2019).

    ``u`` is standard normal, from torch's global generator. Only the query is noised: the witness
    ``f`` is built from the clean particles, so a sample that matches the data stays put.

    Particles ``x`` have shape ``(..., n, d)`` and data ``y`` have shape ``(..., m, d)``.

    Args:
        head: Builds the witness.
        step_size: The factor on the gradient.
        noise: ``beta`` in data units, or a schedule. Each call of `step`, `target` or `loss`
            advances the schedule by one, and `run` starts it afresh.
        updates: How many updates make a `target`.

    Example:
        >>> from mmdgen.heads import Exact
        >>> from mmdgen.kernels import Gaussian
        >>> flow = NoisyFlow(Exact(Gaussian(bandwidth=2.0)), step_size=0.5, noise=0.1)
        >>> flow.run(torch.zeros(1, 1), torch.ones(1, 1), steps=200).round(decimals=3)
        tensor([[1.]])
    """

    def __init__(self, head: Head, step_size: float = 1.0, noise: float | Schedule = 0.0, updates: int = 1) -> None:
        super().__init__()
        require_positive(step_size=step_size, updates=updates)
        self.head, self.step_size, self.updates = head, step_size, updates
        self.noise = noise if isinstance(noise, Schedule) else Constant(noise)
        self.calls = 0

    @torch.no_grad()
    def update(self, x: Tensor, y: Tensor, beta: float) -> Tensor:
        """One update at a given noise level."""
        witness = self.head(x, y)
        # Drawing into strided memory, as a batch of groups has, is several times slower.
        offset = beta * torch.randn_like(witness.particles, memory_format=torch.contiguous_format) if beta else None
        return torch.add(witness.particles, witness.grad_at_particles(offset), alpha=-self.step_size)

    def step(self, x: Tensor, y: Tensor) -> Tensor:
        """One update at the schedule's next noise level. Returns the moved particles."""
        self._observe(x, y)
        return self.update(x, y, self._next_beta(x, y))

    def run(self, x: Tensor, y: Tensor, steps: int, callback: Callable[[int, Tensor], None] | None = None) -> Tensor:
        """Make ``steps`` updates. After each, ``callback`` gets their number so far and the particles."""
        self.calls = 0
        for step in range(steps):
            self._observe(x, y)
            x = self.update(x, y, self._next_beta(x, y, total=steps))
            if callback is not None:
                callback(step + 1, x)
        return x

    def target(self, x: Tensor, y: Tensor, beta: float | None = None, labels: Tensor | None = None) -> Tensor:
        """Where ``updates`` updates take the particles.

        Args:
            beta: Overrides the schedule.
            labels: For the head's `observe`.
        """
        self._observe(x, y, labels)
        beta = self._next_beta(x, y) if beta is None else beta
        for _ in range(self.updates):
            x = self.update(x, y, beta)
        return x

    def loss(self, x: Tensor, y: Tensor, beta: float | None = None, labels: Tensor | None = None) -> Tensor:
        """``mean |x - target|²``, with the target detached.

        With no noise and one update, its gradient is that of ``step_size * MMD²``.
        """
        error = x - self.target(x, y, beta, labels)
        return error.square().sum() / error.shape[:-1].numel()

    def _observe(self, x: Tensor, y: Tensor, labels: Tensor | None = None) -> None:
        if self.head.has_state:
            with full_precision(x.device):
                self.head.observe(*as_samples(x.detach(), y.detach()), labels)

    def _next_beta(self, x: Tensor, y: Tensor, total: int | None = None) -> float:
        @torch.no_grad()
        def probe(beta: float) -> float:
            witness = self.head(x, y)
            energy = (witness(x).mean() - witness(y).mean()) / 2
            force = witness.grad_at_particles(beta * torch.randn_like(witness.particles))
            return (force.square().sum(-1).mean() / energy).item() if energy > 0 else 0.0

        self.calls += 1
        return self.noise(self.calls - 1, total, probe)


class DiffusionFlow(NoisyFlow):
    """The paper's comparison: a plain update, then noise added to the particles themselves.

    Unlike injected noise, this moves the optimum away from the data.
    """

    @torch.no_grad()
    def update(self, x: Tensor, y: Tensor, beta: float) -> Tensor:
        moved = super().update(x, y, 0.0)
        return moved + beta * torch.randn_like(moved)
