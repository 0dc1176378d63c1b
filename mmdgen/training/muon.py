"""Muon (Jordan et al., 2024) for a network's hidden matrices and convolutions, with Adam for the rest."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from mmdgen.sums.precision import full_precision

_NARROWEST = 16  # a narrower matrix is an input or an output layer
_POLYNOMIAL, _ROUNDS = (3.4445, -4.775, 2.0315), 4


class Muon(torch.optim.AdamW):
    """An optimiser that moves each hidden matrix along its momentum with all singular values made about equal.

    Such an update is scaled to the size of Adam's, so the two rates are alike. `torch.optim.Muon`
    takes no convolutions, and always computes in bfloat16, which many CPUs only emulate. Like a fused Adam,
    this skips a step when its ``found_inf`` is 1.

    Args:
        network: The module to train. Its embeddings, vectors and narrow matrices get Adam.
        lr: Adam's rate.
        ratio: Muon's rate over Adam's.
        weight_decay: As in AdamW.
        bfloat16: Equalise the singular values in that type.
    """

    def __init__(
        self,
        network: nn.Module,
        lr: float,
        ratio: float = 1.0,
        betas: tuple = (0.9, 0.99),
        weight_decay: float = 0.0,
        bfloat16: bool = False,
    ) -> None:
        super().__init__(network.parameters(), lr, betas, weight_decay=weight_decay, fused=True)
        tables = {id(part.weight) for part in network.modules() if isinstance(part, nn.Embedding)}
        self.ratio, self.bfloat16 = ratio, bfloat16
        self.matrices = [
            p
            for p in network.parameters()
            if p.ndim > 1 and min(p.flatten(1).shape) >= _NARROWEST and id(p) not in tables
        ]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        with torch.no_grad():
            gradients = {matrix: matrix.grad for matrix in self.matrices if matrix.grad is not None}
            for matrix, gradient in gradients.items():
                self._update(matrix, gradient)
                matrix.grad = None  # so that Adam passes it by
            super().step()
            for matrix, gradient in gradients.items():
                matrix.grad = gradient
        return loss

    def _update(self, matrix: Tensor, gradient: Tensor) -> None:
        group, state = self.param_groups[0], self.state[matrix]
        if not state:
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(matrix))  # Adam looks for a step on loading
        momentum, beta = state["momentum"], group["betas"][0]
        skipped = getattr(self, "found_inf", None)
        taken = matrix.new_ones(()) if skipped is None else 1 - skipped.to(matrix).reshape(())
        gradient = gradient.nan_to_num(0, 0, 0)
        momentum.lerp_(gradient, (1 - beta) * taken)
        ahead = gradient.lerp_(momentum, beta).movedim(1, -1).flatten(1)  # a view, if the channels are last
        direction = orthogonalise(ahead, self.bfloat16)
        size = group["lr"] * self.ratio * 0.2 * max(direction.shape) ** 0.5
        if group["weight_decay"]:
            matrix.mul_(1 - taken * group["lr"] * group["weight_decay"])
        matrix.addcmul_(direction.view(matrix.movedim(1, -1).shape).movedim(-1, 1), taken * size, value=-1)


def orthogonalise(matrix: Tensor, bfloat16: bool = False) -> Tensor:
    """Return a matrix with the same singular vectors, and singular values near 1, by Newton-Schulz iteration."""
    with full_precision(matrix.device):
        x = matrix / (matrix.norm() + 1e-12)
        if not bfloat16:
            return _iterated(x, _ROUNDS)
        # Each round magnifies the rounding in a Gram matrix twelvefold, so a fresh one is taken halfway.
        return _iterated(_iterated(x.bfloat16(), _ROUNDS // 2), _ROUNDS // 2)


def _iterated(x: Tensor, rounds: int) -> Tensor:
    """The iteration runs on the smaller Gram matrix, so the long side is multiplied only twice."""
    (a, b, c), is_tall = _POLYNOMIAL, len(x) > x.shape[1]
    gram, product = x.T @ x if is_tall else x @ x.T, None
    for done in range(1, rounds + 1):
        factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal().add_(a)
        product = factor if product is None else factor @ product
        gram = factor @ gram @ factor if done < rounds else gram
    assert product is not None
    return x @ product.T if is_tall else product @ x
