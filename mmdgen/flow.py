"""The noisy MMD gradient flow: the update of particles, and the loss that trains a generator with it."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from mmdgen.errors import require_positive
from mmdgen.heads import Head, Witness
from mmdgen.heads.base import as_samples, as_weights
from mmdgen.schedules import Constant, Schedule
from mmdgen.sums import many_calls
from mmdgen.sums.precision import full_precision

_LONG_RUN = 100  # from this many steps, compiling the kernel's sums saves time, however few the particles


class NoisyFlow(nn.Module):
    """The noisy MMD gradient flow of Arbel et al. (2019): ``x <- x - step_size * grad f(x + beta * u)``.

    ``f`` is the witness function of the particles ``x`` ``(..., n, d)`` and the data ``y`` ``(..., m, d)``, and ``u``
    is standard normal, from torch's global generator. Noise only shifts where the gradient is read: ``f`` is built
    from the clean particles, so particles that match the data stay put.

    Every method takes the keywords ``x_weights`` ``(..., n)`` and ``y_weights`` ``(..., m)``, a weight for each point.

    Args:
        head: Estimates the witness, such as `mmdgen.heads.Exact`.
        step_size: The factor on the gradient.
        noise: ``beta`` in data units, or a schedule. Each call of `step`, `target` or `loss`
            advances the schedule by one, and `run` starts it afresh.
        updates: How many updates `target` and `loss` make.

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
    def update(self, x: Tensor, y: Tensor, beta: float | Tensor, **weights: Tensor | None) -> Tensor:
        """The particles after one update at noise level ``beta``. Neither the schedule nor the head changes."""
        witness = self.head(x, y, **weights)
        offset = None
        if isinstance(beta, Tensor) or beta:  # testing a tensor for 0 would make the host wait for a GPU
            # Drawing into strided memory, as a batch of groups has, is several times slower.
            offset = torch.randn_like(witness.particles, memory_format=torch.contiguous_format).mul_(beta)
        return torch.add(witness.particles, witness.grad_at_particles(offset), alpha=-self.step_size)

    def step(self, x: Tensor, y: Tensor, **weights: Tensor | None) -> Tensor:
        """The particles ``(..., n, d)`` after one update at the schedule's next noise level."""
        self._observe(x, y)
        return self.update(x, y, self._next_beta(x, y, weights), **weights)

    def run(
        self,
        x: Tensor,
        y: Tensor,
        steps: int,
        callback: Callable[[int, Tensor], None] | None = None,
        **weights: Tensor | None,
    ) -> Tensor:
        """The particles after ``steps`` updates. After each, ``callback`` gets the count so far and the particles."""
        self.calls = 0
        for step in range(steps):
            with many_calls() if steps >= _LONG_RUN else nullcontext():
                self._observe(x, y)
                x = self.update(x, y, self._next_beta(x, y, weights, total=steps), **weights)
            if callback is not None:
                callback(step + 1, x)
        return x

    def target(
        self,
        x: Tensor,
        y: Tensor,
        beta: float | Tensor | None = None,
        labels: Tensor | None = None,
        **weights: Tensor | None,
    ) -> Tensor:
        """The particles after ``updates`` updates at one noise level, with no gradient: the target of `loss`.

        Args:
            beta: A noise level to use in place of the schedule's, which then does not advance.
            labels: The class or cluster of each problem, passed to `mmdgen.heads.Head.observe`.
        """
        self._observe(x, y, labels)
        beta = self._next_beta(x, y, weights) if beta is None else beta
        for _ in range(self.updates):
            x = self.update(x, y, beta, **weights)
        return x

    def loss(
        self,
        x: Tensor,
        y: Tensor,
        beta: float | Tensor | None = None,
        labels: Tensor | None = None,
        **weights: Tensor | None,
    ) -> Tensor:
        """The scalar ``mean_i |x_i - target_i|²`` that trains whatever generated ``x``. Arguments are as for `target`.

        With no noise and one update, its gradient by ``x`` and by the weights is that of ``step_size * MMD²``.
        It runs inside `mmdgen.sums.many_calls`, so its first call may compile the kernel.
        """
        with many_calls():
            squares = (x - self.target(x, y, beta, labels, **weights)).square()
            x_weights = as_weights(weights.get("x_weights"), squares, "x_weights")
            if x_weights is not None:
                squares = squares * x_weights.detach()[..., None]
            loss = squares.sum() / squares.shape[:-1].numel()
            if not any(isinstance(w, Tensor) and w.requires_grad for w in weights.values()):
                return loss
            slope = 2 * self.step_size * self.gap(x, y, **weights)  # with the witness held fixed, it has half of MMD²'s
            return loss + (slope - slope.detach())

    def gap(self, x: Tensor, y: Tensor, **weights: Tensor | None) -> Tensor:
        """The witness's mean over ``x`` less its mean over ``y``, which is the MMD². Only weights get a gradient."""
        with torch.no_grad():
            witness = self.head(x, y, **weights)
        return witness_gap(witness, x, y, weights)

    def _observe(self, x: Tensor, y: Tensor, labels: Tensor | None = None) -> None:
        if self.head.has_state:
            x, y = as_samples(x, y)
            with full_precision(x.device):
                self.head.observe(x.detach(), y.detach(), labels)

    def _next_beta(self, x: Tensor, y: Tensor, weights: dict[str, Tensor | None], total: int | None = None) -> float:
        @torch.no_grad()
        def probe(beta: float) -> float:
            witness = self.head(x, y, **weights)
            energy = witness_gap(witness, x, y, weights) / 2
            force = witness.grad_at_particles(beta * torch.randn_like(witness.particles))
            power = _mean(force.square().sum(-1), weights.get("x_weights"))
            return (power / energy).item() if energy > 0 else 0.0

        self.calls += 1
        return self.noise(self.calls - 1, total, probe)


def witness_gap(witness: Witness, x: Tensor, y: Tensor, weights: Mapping[str, Tensor | None]) -> Tensor:
    """The witness's mean over ``x`` less its mean over ``y``, with a gradient by the weights alone."""
    with torch.no_grad():
        at_x, at_y = witness(torch.cat(as_samples(x, y), dim=-2)).split([x.shape[-2], y.shape[-2]], dim=-1)
    return _mean(at_x, weights.get("x_weights")) - _mean(at_y, weights.get("y_weights"))


def _mean(values: Tensor, weights: Tensor | None) -> Tensor:
    weights = as_weights(weights, values[..., None], "weights")
    return (values if weights is None else values * weights).mean()


class DiffusionFlow(NoisyFlow):
    """The baseline ``x <- x - step_size * grad f(x) + beta * u``, which adds noise to the particles themselves.

    Unlike in `NoisyFlow`, whose arguments it takes, particles that match the data do not stay put.
    """

    @torch.no_grad()
    def update(self, x: Tensor, y: Tensor, beta: float | Tensor, **weights: Tensor | None) -> Tensor:
        moved = super().update(x, y, 0.0, **weights)
        return moved + beta * torch.randn_like(moved)
