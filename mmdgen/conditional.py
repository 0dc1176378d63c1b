"""The conditional flow, which trains a generator of ``x`` given ``c`` from a single real ``x`` for each ``c``."""

import torch
from torch import Tensor

from mmdgen.errors import InputError
from mmdgen.flow import NoisyFlow, witness_gap
from mmdgen.heads import Head, Witness
from mmdgen.heads.base import as_samples, as_weights
from mmdgen.schedules import Schedule


class ConditionalFlow(NoisyFlow):
    """A `NoisyFlow` in which each condition is a two-sample problem of its own.

    ``x`` ``(..., n, d)`` holds ``n`` particles that were generated for one condition, and ``y`` ``(..., 1, d)`` the
    real sample that had it. The real sample attracts the particles, and they repel each other. Without that
    repulsion, a generator learns to return one point for each condition.

    The first and the second half of the particles must be independent draws. Each half is moved by the witness of the
    other half and ``y``, so no particle meets itself, and `loss` is an unbiased gradient of a strictly proper score:
    in expectation, it is least for the true conditional law alone, however many numbers a condition has.

    ``x_weights`` ``(..., n)`` let a generator put one particle in each mode, in each half, and learn the modes'
    probabilities through the weights. Places follow the witness's gradient, and weights its value.

    It takes the arguments of `NoisyFlow`. The head's ``leave_out``, ``balance`` and ``equalise`` have no effect:
    the first is not needed, and the others would bias the spread.

    Example:
        >>> from mmdgen.heads import Exact
        >>> from mmdgen.kernels import Energy
        >>> flow, spread = ConditionalFlow(Exact(Energy())), torch.tensor(0.1, requires_grad=True)
        >>> c = torch.randn(1000, 1, 1)
        >>> flow.loss(c + spread * torch.randn(1000, 4, 1), c + torch.randn(1000, 1, 1)).backward()
        >>> bool(spread.grad < 0)  # the spread is too small, so a step of descent widens it
        True
    """

    def __init__(self, head: Head, step_size: float = 1.0, noise: float | Schedule = 0.0, updates: int = 1) -> None:
        if not head.suits_conditions or head.has_state:
            raise InputError(
                f"the {type(head).__name__} head is biased when there is only one real sample, and would shrink the "
                "spread. Use Exact or RandomFeatures."
            )
        super().__init__(head, step_size, noise, updates)

    @torch.no_grad()
    def update(self, x: Tensor, y: Tensor, beta: float | Tensor, **weights: Tensor | None) -> Tensor:
        witness, halves = self._crossed(x, y, weights)
        noised = halves + beta * torch.randn_like(halves) if isinstance(beta, Tensor) or beta else halves
        return torch.add(halves, witness.grad(noised), alpha=-self.step_size).flatten(-3, -2)

    def loss(
        self,
        x: Tensor,
        y: Tensor,
        beta: float | Tensor | None = None,
        labels: Tensor | None = None,
        **weights: Tensor | None,
    ) -> Tensor:
        """As `NoisyFlow.loss`. With no noise and one update, its gradient is that of ``step_size`` times `gap`."""
        if (own := weights.get("x_weights")) is not None and own.shape[-1] % 2 == 0:  # each half counts the same
            halves = own.unflatten(-1, (2, -1))
            weights["x_weights"] = (halves / halves.sum(-1, keepdim=True)).flatten(-2)
        return super().loss(x, y, beta, labels, **weights)

    def gap(self, x: Tensor, y: Tensor, **weights: Tensor | None) -> Tensor:
        """The mean kernel score: an unbiased estimate of the MMD² between each condition's law and its real sample.

        Lower is better, so it compares generators on held-out pairs. Only the weights get a gradient from it.
        """
        with torch.no_grad():
            witness, halves = self._crossed(x, y, weights)
        return witness_gap(witness, halves, as_samples(x, y)[1].unsqueeze(-3), _halved(x, y, weights))

    def _crossed(self, x: Tensor, y: Tensor, weights: dict[str, Tensor | None]) -> tuple[Witness, Tensor]:
        """Return the halves of ``x``, as ``(..., 2, n / 2, d)``, and for each the witness of the other."""
        x, y = as_samples(x, y)
        if x.shape[-2] % 2:
            raise InputError(f"each condition needs an even number of particles, but x has shape {tuple(x.shape)}.")
        halves, halved = x.unflatten(-2, (2, -1)), _halved(x, y, weights)
        swapped = {name: each.flip(-2) for name, each in halved.items()}
        return self.head(halves.flip(-3), y.unsqueeze(-3), **swapped), halves


def _halved(x: Tensor, y: Tensor, weights: dict[str, Tensor | None]) -> dict[str, Tensor]:
    """Return the weights that were given, with a dimension for the two halves of ``x``."""
    halved = {}
    if (own := as_weights(weights.get("x_weights"), x, "x_weights")) is not None:
        halved["x_weights"] = own.unflatten(-1, (2, -1))
    if (real := as_weights(weights.get("y_weights"), y, "y_weights")) is not None:
        halved["y_weights"] = real.unsqueeze(-2)
    return halved
