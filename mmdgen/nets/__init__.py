"""Generators and encoders."""

from mmdgen.nets.encoders import Edges, Pixels, Timm
from mmdgen.nets.generators import MLP, ConvNet, PhotoNet
from mmdgen.nets.model import Model

__all__ = ["MLP", "ConvNet", "Edges", "Model", "PhotoNet", "Pixels", "Timm"]
