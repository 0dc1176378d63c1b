"""A layout's particles as tensors for the network. Columns of about one size make a group, and are padded alike."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from mmdgen.tables.chain.layout import Bins, Layout, Link

_SIZES = (6, 20, 48, 80, 128, 256)  # the largest in each group but the last
_TENTS = (4, 12)  # how many cover the ranks of a column, at each of two scales
_FEW_BINS = 8
_OWN_PART = 0.25  # of an ordered particle's vector, beside what it shares with its neighbours
_STRAY = 0.01  # the share of a column's prior that ignores the linear fit
_FAR = 30.0  # a normal score that stands for infinity


class Group(nn.Module):
    """The fixed tensors of some columns, each with a first axis for the column and a second for its particles.

    Attributes:
        basis: Smooth functions of a particle's rank, from which neighbours get similar vectors.
        own_part: The factor on the vector that a particle has to itself.
        ranks: From 0 to 1 within each binning.
        binning: The number of an ordered particle's binning. Each other particle has a negative number of its own.
        scores: The normal score of a particle's rank, or 0 for an empty cell.
        edges: The normal scores of the edges of a column's own bins.
        fitted: The prior weight that the linear fit spreads over those bins.
        prior: The rest of each particle's prior weight.
        closed: Minus infinity for a particle that is never made, and otherwise 0.
        inputs: ``(columns, binnings)``: the column's own inputs. ``is_input`` tells them from padding.
        firsts: The row of the column's first particle in a table of all groups' particles.
    """

    basis: Tensor
    own_part: Tensor
    ranks: Tensor
    binning: Tensor
    scores: Tensor
    edges: Tensor
    fitted: Tensor
    prior: Tensor
    closed: Tensor
    inputs: Tensor
    is_input: Tensor
    firsts: Tensor

    def __init__(self, links: list[Link]) -> None:
        super().__init__()
        self.is_ordered, columns = not links[0].ranks, [_describe(link) for link in links]
        for name in columns[0]:
            parts, padding = (
                [column[name] for column in columns],
                {"edges": _FAR, "closed": -math.inf, "prior": 1}.get(name, 0),
            )
            shape = [max(sides) for sides in zip(*(part.shape for part in parts))]
            padded = [
                functional.pad(
                    part,
                    [n for side, full in zip(part.shape[::-1], shape[::-1]) for n in (0, full - side)],
                    value=padding,
                )
                for part in parts
            ]
            self.register_buffer(name, torch.stack(padded).float(), persistent=False)


def _describe(link: Link) -> dict[str, Tensor]:
    own = link.binnings[0]
    ranks = [_ranks(bins, link.ranks) for bins in link.binnings]
    is_smooth = [not link.ranks and bins.size > _FEW_BINS for bins in link.binnings]
    parts = [
        bins.weight * math.prod(1 - b.weight for b in link.binnings[i + 1 :]) for i, bins in enumerate(link.binnings)
    ]
    parts = [1e-3, 1.0] if link.is_anchored else parts
    shares = [
        functional.pad(bins.below.diff() * part * (1 - link.empty), (0, 1)) for bins, part in zip(link.binnings, parts)
    ]
    shares[0][-1] = link.empty
    closed = torch.cat(shares) <= 0
    fitted = 0.0 if link.ranks else (1 - _STRAY) * parts[0] * (1 - link.empty)
    shares[0][:-1] = shares[0][:-1] * (1 if link.ranks else _STRAY)
    numbers = torch.cat(
        [functional.pad(torch.full((bins.size - 1,), i), (0, 1), value=-1) for i, bins in enumerate(link.binnings)]
    )
    bases = [_basis(*each, not link.ranks) for each in zip(link.binnings, ranks, is_smooth)]
    return {
        "basis": torch.block_diag(*(functional.pad(basis, (0, 0, 0, 1)) for basis in bases)),
        "own_part": torch.cat(
            [
                functional.pad(torch.full_like(r, _OWN_PART if smooth else 1), (0, 1), value=1)
                for r, smooth in zip(ranks, is_smooth)
            ]
        )[:, None],
        "ranks": torch.cat([functional.pad(each, (0, 1)) for each in ranks])[:, None],
        "binning": torch.where((numbers < 0) | bool(link.ranks), -1 - torch.arange(link.size), numbers),
        "scores": torch.cat([functional.pad(_normal_scores(each).clamp(-4, 4), (0, 1)) for each in ranks]),
        "edges": _normal_scores(own.below)[None],
        "fitted": torch.tensor([[fitted]]),
        "prior": torch.cat(shares).clamp_min(1e-20)[None],
        "closed": torch.zeros(link.size).masked_fill(closed, -math.inf)[None],
    }


def _ranks(bins: Bins, order: list[int]) -> Tensor:
    """Return the share of a column below the middle of each bin, with a category's levels taken in some ``order``."""
    places = torch.tensor(order) if order else torch.arange(bins.size - 1)
    shares = bins.below.diff()[places.argsort()]
    return (shares.cumsum(0) - shares / 2)[places]


def _normal_scores(shares: Tensor) -> Tensor:
    return torch.special.ndtri(shares.clamp(0, 1)).clamp(-_FAR, _FAR)


def _basis(bins: Bins, ranks: Tensor, is_smooth: bool, is_ordered: bool) -> Tensor:
    """Return ``(bins, functions)``: the rank and the compressed value of each bin, and if ``is_smooth`` also tents."""
    if not is_ordered or bins.values[0] == bins.values[-1]:
        return ranks.new_zeros(len(ranks), 0)
    values, shares = bins.quantile(ranks), bins.below.diff()
    centred = values - shares @ values
    spread = (shares @ (centred / centred.abs().max().clamp_min(1e-300)).square()).sqrt() * centred.abs().max()
    even = (ranks + (torch.arange(len(ranks)) + 0.5) / len(ranks)) / 2  # so that one frequent value takes less room
    tents = [(1 - (even[:, None] * (n - 1) - torch.arange(n)).abs()).clamp_min(0) for n in _TENTS if is_smooth]
    lines = torch.stack([2 * torch.asinh(centred / spread.clamp_min(1e-300) / 2), 12**0.5 * (even - 0.5)], dim=1)
    return torch.cat([lines, *tents], dim=1)


class Place(NamedTuple):
    """Where a column's tensors are."""

    group: int
    member: int  # within that group
    row: int  # among the members of all groups
    inputs: slice  # its binnings, among those of all columns in the chain's order


class Particles(nn.Module):
    """All the groups of a layout. The network's *inputs* are the particles that a row has in each binning.

    Attributes:
        places: For each link of the layout.
        offsets: For each input, the row of its first particle in a table of all groups' particles.
        sees: ``(columns, inputs)``: whether a column comes after an input's. Columns are in the order of their groups.
        scores: `Group.scores`, in the form of such a table.
        owners: The input that each row of such a table belongs to.
    """

    offsets: Tensor
    sees: Tensor
    owners: Tensor
    scores: Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        links = layout.links
        keys = [(not link.ranks, sum(link.size > size for size in _SIZES)) for link in links]
        self.members = [[i for i, own in enumerate(keys) if own == key] for key in sorted(set(keys))]
        self.groups: list[Group] = [Group([links[i] for i in members]) for members in self.members]
        self.registered = nn.ModuleList(self.groups)
        by_row = [(i, g, member) for g, members in enumerate(self.members) for member, i in enumerate(members)]
        ends = torch.tensor([len(link.binnings) for link in links]).cumsum(0).tolist()
        found = {
            i: Place(g, m, row, slice(ends[i] - len(links[i].binnings), ends[i]))
            for row, (i, g, m) in enumerate(by_row)
        }
        self.places = [found[i] for i in range(len(links))]
        firsts = torch.tensor([0, *(self.groups[g].scores.shape[1] for _, g, _ in by_row)]).cumsum(0).tolist()
        offsets = [firsts[place.row] + start for link, place in zip(links, self.places) for start in link.starts]
        for group, members in zip(self.groups, self.members):
            first, end = torch.tensor([[found[i].inputs.start, found[i].inputs.stop] for i in members]).split(1, dim=1)
            inputs = first + torch.arange(int((end - first).max()))
            group.register_buffer("inputs", inputs.minimum(end - 1), persistent=False)
            group.register_buffer("is_input", (inputs < end)[..., None], persistent=False)
            group.register_buffer("firsts", torch.tensor(offsets)[first, None], persistent=False)
        before = torch.tensor([self.places[i].inputs.start for i, _, _ in by_row])
        self.register_buffer("offsets", torch.tensor(offsets), persistent=False)
        rising, order = self.offsets.sort()
        self.register_buffer(
            "owners", order[torch.searchsorted(rising, torch.arange(firsts[-1]), right=True) - 1], persistent=False
        )
        self.register_buffer("sees", torch.arange(ends[-1]) < before[:, None], persistent=False)
        self.register_buffer("scores", torch.cat([group.scores.flatten() for group in self.groups]), persistent=False)
