"""A stand-in for the model hub."""

import timm
import torch

_create_model = timm.create_model


def fetch(name, pretrained, **options):
    """A network whose weights repeat a short pattern: the same in every release, and small when compressed."""
    network, pattern = _create_model(name, **options), (torch.arange(101) ** 2 % 101 - 50) / 500
    for parameter in network.parameters():
        count = parameter.numel()
        parameter.data = pattern.repeat(count // 101 + 1)[:count].view(parameter.shape).clone()
    return network
