"""The generator and the encoder for tables."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

from mmdgen.errors import InputError, require_positive
from mmdgen.nets.encoders import Encoder
from mmdgen.nets.generators import MAX_DEPTH, with_labels

_BINS = 8
_MOST_COMPARED = 200  # columns, for their dependence


class TableNet(nn.Module):
    """A residual network for points with many columns.

    Each column also gets noise of its own, with a learned gain, so samples have full rank however wide they are.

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
        self.embed = nn.Linear(self.code_dim, width)
        self.classes = nn.Embedding(num_classes, width) if num_classes else None
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.out = nn.Linear(width, columns)
        self.gain = nn.Parameter(torch.full((columns,), 0.1))

    def forward(self, latents: Tensor, labels: Tensor | None = None) -> Tensor:
        code, noise = latents[:, : self.code_dim], latents[:, self.code_dim :]
        x = with_labels(self.embed(code), self.classes, labels)
        for layer in self.layers:
            x = x + layer(functional.layer_norm(x, x.shape[1:]).relu())
        return torch.addcmul(self.out(x.relu()).float(), self.gain, noise)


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
