"""A deep kernel that is trained adversarially, as in an MMD GAN."""

import torch
from torch import Tensor, nn

from mmdgen.errors import InputError, require_positive
from mmdgen.heads.base import Head, Witness, combine
from mmdgen.heads.exact import Exact
from mmdgen.kernels import Kernel

_DECAY = 0.99  # of the running squared gradient


class Learned(Head):
    """The exact witness of the deep kernel ``k(phi(a), phi(b))``, where ``phi(a)`` is ``a`` joined to ``network(a)``.

    At every step of a flow, the network takes one RMSprop step towards a larger MMD² between the samples. Its
    outputs are scaled so that two points are typically 1 apart, so it cannot raise the MMD² just by growing
    them. Since ``phi`` keeps the point itself, the network cannot hide a difference from the kernel.

    Args:
        kernel: Any kernel.
        network: Maps ``(..., d)`` to ``(..., features)``. By default, two small layers.
        lr: The network's learning rate.
        leave_out: As for `Exact`, and so is ``balance``.
    """

    scale: Tensor
    squares: Tensor

    def __init__(
        self,
        kernel: Kernel,
        network: nn.Module | None = None,
        lr: float = 1e-3,
        leave_out: bool = False,
        balance: bool = False,
    ) -> None:
        super().__init__()
        require_positive(lr=lr)
        self.init_args = dict(kernel=kernel, network=network, lr=lr, leave_out=leave_out, balance=balance)
        self.network = nn.Sequential(nn.LazyLinear(64), nn.SiLU(), nn.Linear(64, 16)) if network is None else network
        self.inner, self.lr, self.balance = Exact(kernel, leave_out, balance), lr, balance
        self.register_buffer("scale", torch.empty(0))
        self.register_buffer("squares", torch.empty(0))

    def observe(self, x: Tensor, y: Tensor, labels: Tensor | None = None) -> None:
        with torch.enable_grad():
            fake, real = (self._raw(points) for points in (x, y))
            parameters = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
            scale = (2 * torch.cat([fake, real], dim=-2).var(-2).sum(-1).mean() + 1e-12).rsqrt()
            fake, real = torch.cat([x, scale * fake], dim=-1), torch.cat([y, scale * real], dim=-1)
            witness = self.inner(fake, real)
            mmd2 = witness(fake).mean() - witness(real).mean()
            gradients = torch.autograd.grad(mmd2, parameters, materialize_grads=True)
        with torch.no_grad():
            slope = torch.cat([gradient.flatten() for gradient in gradients]).nan_to_num(0, 0, 0)
            self.squares = self.squares.lerp(slope**2, 1 - _DECAY) if self.squares.numel() else slope**2
            steps = (self.lr * slope / (self.squares.sqrt() + 1e-12)).split([p.numel() for p in parameters])
            for parameter, step in zip(parameters, steps):
                parameter.add_(step.view(parameter.shape))
            self.scale = scale.nan_to_num(1.0)

    def features(self, z: Tensor) -> Tensor:
        """Map points ``(..., d)`` to ``phi``, ``(..., d + features)``: each point, then the network's scaled output."""
        return torch.cat([z, self.scale * self._raw(z)], dim=-1)

    def witness(self, x: Tensor, y: Tensor) -> Witness:
        if not self.scale.numel():
            raise InputError("the Learned head has seen nothing yet. Use it in a flow, or call observe(x, y) first.")
        return _LearnedWitness(self, x, y)

    def _raw(self, z: Tensor) -> Tensor:
        # Points are about 1 apart, but a network expects each coordinate to vary by about 1.
        return self.network(z.to(next(self.network.parameters()).dtype) * z.shape[-1] ** 0.5).to(z.dtype)


class _LearnedWitness(Witness):
    def __init__(self, head: Learned, x: Tensor, y: Tensor) -> None:
        super().__init__(x)
        self.head, self.inner = head, head.inner(head.features(x), head.features(y))

    def _value(self, z: Tensor) -> Tensor:
        return self.inner(self.head.features(z))

    def _gradient(self, z: Tensor) -> Tensor:
        features, pull_back = torch.func.vjp(self.head.features, z)[:2]
        return pull_back(self.inner.grad(features))[0]

    def _force(self, offset: Tensor | None) -> Tensor:
        features, pull_back = torch.func.vjp(self.head.features, self._shifted(offset))[:2]
        force = self.inner.grad_at_particles(None if offset is None else features - self.inner.particles)
        return combine([1.0], pull_back(force), self.head.balance)
