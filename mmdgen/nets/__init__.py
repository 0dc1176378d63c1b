"""Generators and encoders."""

from mmdgen.nets.encoders import Edges, Encoder, Pixels, Timm
from mmdgen.nets.generators import MLP, ConvNet, PhotoNet
from mmdgen.nets.grain import GrainNet
from mmdgen.nets.model import Model
from mmdgen.nets.tabular import Subsets, TableNet

__all__ = [
    "MLP",
    "ConvNet",
    "Edges",
    "Encoder",
    "GrainNet",
    "Model",
    "PhotoNet",
    "Pixels",
    "Subsets",
    "TableNet",
    "Timm",
]
