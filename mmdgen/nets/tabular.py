"""The generator and the encoder for tables."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

from mmdgen import privacy
from mmdgen.errors import InputError, require_positive
from mmdgen.nets.encoders import Encoder
from mmdgen.nets.generators import MAX_DEPTH, with_labels
from mmdgen.randomness import seeded

_KNOTS, _ROWS_PER_VALUE = 16, 4  # the second is what a discrete column has, on average
_STEEP = 20.0
_SLOPE = 0.01  # keeps a gradient, and an order, where the map is flat
_BINS = 8
_MOST_COMPARED = 200  # columns, for their dependence


class TableNet(nn.Module):
    """A residual network for points with many columns.

    `fit` starts it as a Gaussian copula for each label: correlated normal numbers, which pass through a few of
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

    @torch.no_grad()
    def fit(self, samples: Tensor, label: int) -> None:
        """Set one label's copula from its real samples, each of which is another record's. See `mmdgen.privacy`."""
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
    """Left singular vectors and their values: all of a small matrix, and at least ``count`` of a large one."""
    if min(matrix.shape) <= 4 * count:
        return torch.linalg.svd(matrix, full_matrices=False)[:2]
    with seeded(0):
        return torch.svd_lowrank(matrix, 2 * count, niter=3)[:2]


def _middles(count: int) -> Tensor:
    return (torch.arange(count) + 0.5) / count


def _interpolate(quantiles: Tensor, shares: Tensor, steepness: Tensor) -> Tensor:
    """Along the last dimension, from quantiles at the middles of equal bins.

    With a ``steepness`` of 1 the line goes on past both ends. With more it makes steps, whose
    gradient is still that line's.
    """
    count = quantiles.shape[-1]
    places = shares * count - 0.5
    below = places.detach().floor().clamp(0, count - 2).long()
    low, high, part = quantiles.gather(-1, below), quantiles.gather(-1, below + 1), places - below
    stepped = torch.where(steepness > 1, ((part - 0.5) * steepness + 0.5).clamp(0, 1), part)
    return low + (high - low) * (stepped.detach() + (part - part.detach()))


class Subsets(Encoder):
    """A group for each of some small sets of columns that depend on each other.

    A kernel on whole rows blurs what ties two or three columns together, and that is what a decision
    tree sees first. Every column is in some group, while there are enough groups.

    Args:
        size: Columns in a group.
        count: Groups, at most.
    """

    cheap = True
    columns: Tensor

    def __init__(self, size: int = 3, count: int = 32) -> None:
        super().__init__()
        require_positive(size=size, count=count)
        self.size, self.count = size, count
        self.register_buffer("columns", torch.empty(0, dtype=torch.long))

    def fit(self, samples: Tensor) -> None:
        if samples.ndim != 2:
            raise InputError("the Subsets encoder is for points.")
        dependence = _dependence(samples[:, :_MOST_COMPARED].cpu())
        unused, size = dependence.clone(), min(self.size, len(dependence))
        seeds = dependence.amax(1).argsort(descending=True, stable=True).tolist()
        groups: set[tuple[int, ...]] = set()
        for seed in itertools.islice(itertools.cycle(seeds), 4 * self.count):
            group = [seed]
            while len(group) < size:
                group.append(int(unused[group].sum(0).index_fill(0, torch.tensor(group), -1).argmax()))
            unused[torch.tensor(group)[:, None], group] *= 0.5  # so that the next group looks elsewhere
            if len(groups) < self.count:
                groups.add(tuple(sorted(group)))
        self.columns = torch.tensor(sorted(groups), device=samples.device)

    def forward(self, samples: Tensor) -> Tensor:
        return samples.index_select(1, self.columns.flatten()).unflatten(1, self.columns.shape)


def _dependence(samples: Tensor) -> Tensor:
    """The mutual information of each pair of columns, cut into bins by rank. It is 0 on the diagonal."""
    columns = samples.T.contiguous()
    bins = torch.searchsorted(columns.sort().values, columns).T * _BINS // len(samples)
    member = functional.one_hot(bins, _BINS).flatten(1).float()
    joint, alone = member.T @ member / len(samples), member.mean(0)
    terms = torch.xlogy(joint, joint / (alone[:, None] * alone).clamp_min(1e-12))
    return terms.view(len(columns), _BINS, len(columns), _BINS).sum((1, 3)).fill_diagonal_(0)
