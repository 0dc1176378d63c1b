"""The generator for points with conditions."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from mmdgen.errors import InputError, require_positive
from mmdgen.model.generator import MAX_DEPTH, ConditionalGenerator, Problems
from mmdgen.regression import fit_ridge

_MOST_BLOCKS = 8  # wider points get blocks of more than two columns
_ANYWHERE = 1e30
_NARROWEST = -7.0  # the logarithm of a branch's least scale, where the linear fit's residuals have scale 1
_TRIES = 4  # draws of each block, of which the first within the data's limits is taken
_STRAY = 1e-4  # the share of rows that the likelihood allows to lie anywhere, so that an outlier cannot dominate it


class _Branches(NamedTuple):
    """Gaussians over one block of columns, with shapes ``(networks, n, branches, columns)``."""

    log_weights: Tensor  # without the last dimension
    centres: Tensor
    log_scales: Tensor
    shears: Tensor  # how much of the first column's noise each column gets too

    def picked(self, picks: Tensor) -> "_Branches":
        """Mix the networks evenly, and return the branch that each standard normal number ``(n, k, 1)`` picks."""
        log_weights, *parts = (part.transpose(0, 1).flatten(1, 2) for part in self)
        below = log_weights.softmax(1).cumsum(1)[:, None, :-1]
        chosen = ((1 + torch.erf(picks / 2**0.5)) / 2 > below).sum(-1, keepdim=True)
        return _Branches(log_weights, *(part.gather(1, chosen.expand(-1, -1, part.shape[2])) for part in parts))

    def draw(self, noise: Tensor) -> Tensor:
        return self.centres + self.log_scales.exp() * (noise + self.shears * noise[..., :1])


class MixtureNet(ConditionalGenerator):
    """A generator of points given conditions, which makes two columns at a time.

    It starts as a linear regression with Gaussian residuals, and networks learn what that misses. From the condition
    and the columns before it, a network sets the weight, centre and covariance of several Gaussian *branches* for each
    pair of columns. A latent picks one branch, so separate modes need no bridge between them. A draw beyond the
    data's range, such as a prior's box, is drawn again.

    Args:
        shape: The number of columns, alone or in a list.
        conditions: How many inputs the encoded condition takes.
        num_classes: How many classes it takes too; 0 for none.
        width: Units in each hidden layer.
        depth: Gated residual layers.
        branches: Gaussians for each pair of columns. By default 8, or 12 if there is only one pair.
        members: Networks that are trained side by side and then mixed, which averages out some of their errors.
    """

    slopes: Tensor
    intercepts: Tensor
    factor: Tensor
    steps: Tensor
    limits: Tensor

    def __init__(
        self,
        shape: int | list[int],
        conditions: int,
        num_classes: int = 0,
        width: int = 64,
        depth: int = 3,
        branches: int | None = None,
        members: int = 2,
    ) -> None:
        super().__init__()
        shape = [shape] if isinstance(shape, int) else list(shape)
        branches = (12 if shape[0] <= 2 else 8) if branches is None else branches
        if len(shape) != 1 or not conditions or max(depth, branches, members) > MAX_DEPTH:
            raise InputError(
                f"MixtureNet makes points given conditions, with up to {MAX_DEPTH} layers, branches and members. "
                f"It was given samples of shape {shape} and {conditions} conditions."
            )
        require_positive(conditions=conditions, width=width, depth=depth, branches=branches, members=members)
        sizes = dict(width=width, depth=depth, branches=branches, members=members)
        self.init_args = dict(shape=shape, conditions=conditions, num_classes=num_classes, **sizes)
        self.columns, self.conditions, self.num_classes, self.members = shape[0], conditions, num_classes, members
        self.block = min(self.columns, max(2, math.ceil(self.columns / _MOST_BLOCKS)))
        self.blocks = self.problems_per_pair = math.ceil(self.columns / self.block)
        self.code_dim = conditions + self.blocks * _TRIES * self.block
        self.latent_dim = self.code_dim + self.blocks * _TRIES  # the last ones pick the branch of each draw
        given, networks = conditions + num_classes, self.blocks * members
        self.embed = _Linears(networks, given + (self.blocks - 1) * self.block, width, gain=1.0)
        self.layers = nn.ModuleList(_Linears(networks, width, 2 * width, gain=0.6) for _ in range(depth))
        self.out = _Linears(networks, width, branches * 3 * self.block, gain=0.0)
        with torch.no_grad():  # branches that were all alike would stay so
            self.out.bias.view(networks, branches, -1)[..., : self.block].normal_(0, 0.2)
        self.register_buffer("slopes", torch.zeros(given, self.columns))
        self.register_buffer("intercepts", torch.zeros(self.columns))
        self.register_buffer("factor", torch.zeros(self.columns, self.columns))
        self.register_buffer("steps", torch.zeros(self.columns))
        self.register_buffer("limits", torch.tensor([[-_ANYWHERE], [_ANYWHERE]]).repeat(1, self.columns))
        self.factor.diagonal().fill_(1)

    @torch.no_grad()
    def fit_pairs(self, samples: Tensor, conditions: Tensor, labels: Tensor | None) -> None:
        gaps = samples.sort(0).values.diff(dim=0)
        is_discrete = ((gaps > 0).sum(0) < len(samples) / 4) & (gaps > 0).any(0)
        steps = gaps.where(gaps > 0, torch.inf).amin(0).where(is_discrete, 0)
        slopes, intercepts, residuals = fit_ridge(self._given(conditions, labels), samples)
        variances = steps.cpu().double() ** 2 / 12 + 1e-6 * residuals.var(0) + 1e-10
        factor = torch.linalg.cholesky(residuals.T @ residuals / len(residuals) + variances.diag())
        for name, value in dict(slopes=slopes, intercepts=intercepts, factor=factor, steps=steps).items():
            getattr(self, name).copy_(value.float())

    def keep_within(self, limits: Tensor) -> None:
        self.limits.copy_(limits.clamp(-_ANYWHERE, _ANYWHERE))

    def forward(self, latents: Tensor, labels: Tensor | None = None) -> Tensor:
        conditions, noise, picks = latents.tensor_split([self.conditions, self.latent_dim - self.blocks * _TRIES], 1)
        given, made = self._given(conditions, labels), list[Tensor]()
        noise, picks = noise.unflatten(1, (self.blocks, _TRIES, -1)), picks.unflatten(1, (self.blocks, _TRIES, 1))
        samples, low, high = given @ self.slopes + self.intercepts, *self.limits
        for number in range(self.blocks):
            networks = slice(number * self.members, (number + 1) * self.members)
            own = slice(number * self.block, (number + 1) * self.block)
            draws = (
                self._branches(torch.cat([given, *made], dim=1), networks)
                .picked(picks[:, number])
                .draw(noise[:, number])
            )
            factor = self.factor[:, own].T  # triangular, so the block's own columns are final once it is added
            tried = samples[:, None, own] + draws[..., : len(factor)] @ factor[:, own]
            outside = ((tried - tried.clamp(low[own], high[own])).abs() > self.steps[own] / 2).any(-1)
            first = (outside * _TRIES + torch.arange(_TRIES, device=given.device)).argmin(1)
            made.append(draws.gather(1, first[:, None, None].expand(-1, 1, self.block))[:, 0])
            samples = samples + made[-1][:, : len(factor)] @ factor
        return samples

    def problems(self, samples: Tensor, conditions: Tensor, labels: Tensor | None) -> Problems:
        given, spare = self._given(conditions, labels), (0, self.blocks * self.block - self.columns)
        samples = samples + self.steps * (
            torch.rand_like(samples) - 0.5
        )  # a whole number stands for all that round to it
        residuals = samples - given @ self.slopes - self.intercepts
        white = functional.pad(torch.linalg.solve_triangular(self.factor.T, residuals, upper=True, left=False), spare)
        places = torch.arange(self.embed.weight.shape[1], device=given.device)
        numbers = torch.arange(self.blocks, device=given.device).repeat_interleave(self.members)
        known = places < given.shape[1] + self.block * numbers[:, None, None]  # the real columns before each block
        branches = self._branches(torch.cat([given, white[:, : -self.block]], dim=1) * known, slice(None))
        y = white.unflatten(1, (self.blocks, 1, self.block)).transpose(0, 1)[numbers]
        used = functional.pad(torch.ones_like(self.steps), spare).view(self.blocks, 1, 1, self.block)[numbers]

        scaled = (y - branches.centres) * (-branches.log_scales).exp()
        costs = (
            (scaled - branches.shears * scaled[..., :1]).square() / 2 + branches.log_scales + math.log(2 * math.pi) / 2
        )
        log_density = (branches.log_weights - (costs * used).sum(-1)).logsumexp(-1)
        stray = math.log(_STRAY) - ((y.square().log1p() + math.log(math.pi)) * used).sum((-2, -1))
        noise = torch.randn(2, *branches.centres.shape, device=given.device)
        x = torch.cat((branches.draw(noise) * used).unbind(), dim=2)
        return Problems(x, y, branches.log_weights.exp().repeat(1, 1, 2), log_density.logaddexp(stray))

    def _given(self, conditions: Tensor, labels: Tensor | None) -> Tensor:
        if (labels is None) != (self.num_classes == 0):
            raise InputError(
                "the generator's num_classes must be the number of the data's labels, or 0 if it has none."
            )
        if labels is None:
            return conditions
        return torch.cat([conditions, (labels[:, None] == torch.arange(self.num_classes, device=labels.device))], dim=1)

    def _branches(self, inputs: Tensor, networks: slice) -> _Branches:
        x = self.embed(inputs, networks)
        for layer in self.layers:
            gate, value = layer(functional.layer_norm(x, x.shape[-1:]), networks).chunk(2, dim=-1)
            x = torch.addcmul(x, functional.silu(gate), value)
        out = self.out(functional.layer_norm(x, x.shape[-1:]), networks).float().unflatten(2, (-1, 3 * self.block))
        centres, log_scales, logits, shears = out.split([self.block, self.block, 1, self.block - 1], dim=-1)
        log_scales = log_scales.clamp(_NARROWEST, -_NARROWEST)
        return _Branches(logits[..., 0].log_softmax(-1), centres, log_scales, functional.pad(shears, (1, 0)))


class _Linears(nn.Module):
    """A linear layer for each of several networks, all applied in one batched product."""

    def __init__(self, networks: int, inputs: int, outputs: int, gain: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(networks, inputs, outputs).normal_().mul_(gain / inputs**0.5))
        self.bias = nn.Parameter(torch.zeros(networks, 1, outputs))

    def forward(self, x: Tensor, networks: slice) -> Tensor:
        """Map ``(networks, n, inputs)``, or the first inputs ``(n, k)`` that these networks share, to their outputs."""
        weight, bias = (
            (self.weight, self.bias) if networks == slice(None) else (self.weight[networks], self.bias[networks])
        )
        if x.ndim == 2:
            x, weight = x.expand(len(weight), -1, -1), weight[:, : x.shape[1]]
        return torch.baddbmm(bias, x, weight)
