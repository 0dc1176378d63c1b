"""Domains that are written out by hand, for models that no run has made."""

from mmdgen.images.codec import ImageCodec
from mmdgen.modalities import MODALITIES
from mmdgen.model import Domain
from mmdgen.vectors.codec import VectorCodec


def of_images(side, *labels):
    return Domain(MODALITIES["images"], ImageCodec([3, side, side], [side, side, 3], "uint8"), *labels)


def of_points(dtype, mean, scale, *labels):
    return Domain(MODALITIES["vectors"], VectorCodec([len(mean)], [len(mean)], dtype, mean, scale), *labels)
