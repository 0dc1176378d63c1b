"""The generator for tables and for wide points."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mmdgen import privacy
from mmdgen.errors import InputError, require_positive
from mmdgen.model.generator import MAX_DEPTH, Generator, with_labels
from mmdgen.randomness import seeded

_KNOTS, _ROWS_PER_VALUE = 16, 4  # a column with at least this many rows for each value is discrete
_STEEP = 20.0
_SLOPE = 0.01  # keeps a gradient, and an order, where the map is flat
_SQUARED_ROWS_A_CLUSTER = 200_000  # more clusters would let their quantiles and correlations fit a table's very rows


class TableNet(Generator):
    """A residual network for points with many columns.

    `initialise` starts it as a Gaussian copula for each label: correlated normal numbers, which pass through a few of
    the data's quantiles. The layers add to those numbers, and so learn the dependence that a copula misses.
    Each column has noise of its own too, so samples have full rank however wide they are.

    Args:
        shape: The number of columns, alone or in a list.
        num_classes: How many labels it takes (classes or clusters); 0 for none.
        latent_dim: The width of the code. By default, the number of columns, from 2 to 32.
        width: Units in each hidden layer.
        depth: Residual layers.

    Attributes:
        code_dim: The width of the code.
        latent_dim: The width of the whole input: the code, and then each column's noise.
    """

    stores_statistics = True
    code_dim: int
    loadings: Tensor
    own: Tensor
    knots: Tensor
    steepness: Tensor

    def __init__(
        self,
        shape: int | list[int],
        num_classes: int = 0,
        latent_dim: int | None = None,
        width: int = 192,
        depth: int = 3,
    ) -> None:
        super().__init__()
        self.shape = [shape] if isinstance(shape, int) else list(shape)
        if len(self.shape) != 1 or depth > MAX_DEPTH:
            raise InputError(
                f"TableNet makes points, with up to {MAX_DEPTH} layers. It was given {self.shape} and {depth}."
            )
        (columns,) = self.shape
        self.code_dim = min(32, max(2, columns)) if latent_dim is None else latent_dim
        require_positive(latent_dim=self.code_dim, width=width, depth=depth)
        self.latent_dim = self.code_dim + columns
        self.init_args = dict(
            shape=self.shape, num_classes=num_classes, latent_dim=self.code_dim, width=width, depth=depth
        )
        self.embed = nn.Linear(self.code_dim + columns, width)
        self.classes = nn.Embedding(num_classes, width) if num_classes else None
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.out = nn.Linear(width, columns)
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.out.bias)
        with torch.device("cpu"):  # arithmetic on the meta device is slow to start
            labels, normal = max(1, num_classes), torch.special.ndtri(_middles(_KNOTS))
        self.gain = nn.Parameter(torch.ones(columns))
        self.register_buffer("loadings", torch.zeros(labels, columns, self.code_dim))
        self.register_buffer("own", torch.ones(labels, columns))
        self.register_buffer("knots", torch.empty(labels, columns, _KNOTS).copy_(normal))
        self.register_buffer("steepness", torch.ones(labels, columns, 1))

    @classmethod
    def most_labels(cls, rows: int) -> float:
        return max(1, rows**2 // _SQUARED_ROWS_A_CLUSTER)

    @torch.no_grad()
    def initialise(self, samples: Tensor, label: int) -> None:
        """Fit one label's copula to its real samples, which must be one row of each record (see `mmdgen.privacy`)."""
        columns = samples.cpu().T.contiguous()
        (ordered, order), count = columns.sort(), len(samples)
        discrete = ((ordered.diff() != 0).sum(1, keepdim=True) + 1) * _ROWS_PER_VALUE <= count
        steepness = torch.where(discrete, _STEEP, 1.0)
        quantiles = torch.from_numpy(privacy.block_quantiles(ordered.numpy(), _KNOTS)).to(ordered)
        self.knots[label] = _interpolate(quantiles, _middles(_KNOTS).expand(len(quantiles), -1), steepness)
        self.steepness[label] = steepness

        ranks = torch.searchsorted(ordered, ordered) + torch.searchsorted(ordered, ordered, right=True)
        scores = torch.empty_like(columns).scatter_(1, order, torch.special.ndtri(ranks / (2 * count)).to(columns))
        scores = functional.normalize(scores - scores.mean(1, keepdim=True), eps=1e-3)
        axes, sizes = _leading_factors(scores, self.code_dim)
        kept = min(self.code_dim, len(sizes), count // 2)  # more factors would span the rows themselves
        loadings = axes[:, :kept] * sizes[:kept] * axes[:, :kept].sum(0).sign()
        self.loadings[label] = functional.pad(loadings, (0, self.code_dim - kept))
        self.own[label] = (1 - loadings.square().sum(1)).clamp_min(0).sqrt()

    def forward(self, latents: Tensor, labels: Tensor | None = None) -> Tensor:
        code, noise = latents[:, : self.code_dim], latents[:, self.code_dim :]
        label = torch.zeros_like(code[:, 0], dtype=torch.long) if labels is None else labels
        normal = (self.loadings[label] * code[:, None]).sum(2) + self.gain * self.own[label] * noise
        x = with_labels(self.embed(torch.cat([code, normal], dim=1)), self.classes, labels)
        for layer in self.layers:
            x = x + layer(functional.layer_norm(x, x.shape[1:]).relu())
        normal, knots = normal + self.out(x.relu()).float(), self.knots[label]
        mapped = _interpolate(knots, (1 + torch.erf(normal[..., None] / 2**0.5)) / 2, self.steepness[label])[..., 0]
        return mapped + _SLOPE * (knots[..., -1] - knots[..., 0] + 0.01) * normal


def _leading_factors(matrix: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return left singular vectors and values: all of a small matrix's, and at least ``count`` of a large one's."""
    if min(matrix.shape) <= 4 * count:
        return torch.linalg.svd(matrix, full_matrices=False)[:2]
    with seeded(0):
        return torch.svd_lowrank(matrix, 2 * count, niter=3)[:2]


def _middles(count: int) -> Tensor:
    return (torch.arange(count) + 0.5) / count


def _interpolate(quantiles: Tensor, shares: Tensor, steepness: Tensor) -> Tensor:
    """Evaluate a quantile function at ``shares``, from ``quantiles`` at the middles of equal bins on the last axis.

    With a ``steepness`` of 1 the line goes on past both ends. With more it makes steps, whose
    gradient is still that line's.
    """
    count = quantiles.shape[-1]
    places = shares * count - 0.5
    below = places.detach().floor().clamp(0, count - 2).long()
    low, high, part = quantiles.gather(-1, below), quantiles.gather(-1, below + 1), places - below
    stepped = torch.where(steepness > 1, ((part - 0.5) * steepness + 0.5).clamp(0, 1), part)
    return low + (high - low) * (stepped.detach() + (part - part.detach()))
