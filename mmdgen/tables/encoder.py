"""The encoder for tables: small sets of columns."""

import itertools

import torch
from torch import Tensor
from torch.nn import functional

from mmdgen.errors import InputError, require_positive
from mmdgen.model import Encoder

_BINS = 8
_MOST_COMPARED = 200  # columns, for their dependence


class Subsets(Encoder):
    """An encoder with a group of features for each of some small sets of dependent columns.

    A kernel on whole rows blurs what ties two or three columns together, and that is what a decision
    tree sees first. Every column is in some group, while there are enough groups.

    Args:
        size: Columns in a group.
        count: The most groups.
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
    """Return the mutual information of each pair of columns, binned by rank, with 0 on the diagonal."""
    columns = samples.T.contiguous()
    bins = torch.searchsorted(columns.sort().values, columns).T * _BINS // len(samples)
    member = functional.one_hot(bins, _BINS).flatten(1).float()
    joint, alone = member.T @ member / len(samples), member.mean(0)
    terms = torch.xlogy(joint, joint / (alone[:, None] * alone).clamp_min(1e-12))
    return terms.view(len(columns), _BINS, len(columns), _BINS).sum((1, 3)).fill_diagonal_(0)
