"""Lightning data modules for toys, arrays, image folders and named data sets."""

from mmdgen.data.base import DataModule
from mmdgen.data.samples import Samples
from mmdgen.data.sources import ArrayDataModule, ImageDataModule, ToyDataModule

__all__ = ["ArrayDataModule", "DataModule", "ImageDataModule", "Samples", "ToyDataModule"]
