import torch
from torch import nn

import mmdgen


def clothes(count, seed):
    return mmdgen.load("fashion-mnist").sample(count, seed)


def as_bytes(images):
    return (255 * images[:, 0]).round().byte().numpy()


class Shelf(nn.Module):
    """Hands out stored samples: those of ``secret`` for the labels in ``leaking``, and those of ``fresh`` otherwise."""

    latent_dim = 1

    def __init__(self, fresh, secret, leaking=(0,), num_classes=0):
        super().__init__()
        self.shift, self.num_classes = nn.Parameter(torch.zeros(())), num_classes
        self.register_buffer("fresh", fresh)
        self.register_buffer("secret", secret)
        self.register_buffer("leaks", torch.tensor([label in leaking for label in range(max(1, num_classes))]))

    def forward(self, latents, labels=None):
        index = (latents[:, 0].abs() * 1e5).long()
        leaks = self.leaks[0 * index if labels is None else labels].view(-1, *[1] * (self.fresh.ndim - 1))
        return (
            torch.where(leaks, self.secret[index % len(self.secret)], self.fresh[index % len(self.fresh)])
            + 0 * self.shift
        )


def mixed(fresh, secret, share):
    """A generator of which a share of the samples are ``secret`` ones."""
    count = round(20_000 * share)
    both = torch.cat([part[torch.randint(len(part), (n,))] for part, n in [(secret, count), (fresh, 20_000 - count)]])
    return Shelf(*[both[torch.randperm(len(both))]] * 2)


class Copier(Shelf):
    def __init__(self):
        super().__init__(*[clothes(12, seed=1)] * 2)


def copy_finder(data):
    return data.domain.modality.copy_finder(data.prepared())
