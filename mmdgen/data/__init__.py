"""Lightning data modules for toys, arrays, image folders and named data sets."""

from mmdgen.data.base import Batch, DataModule
from mmdgen.data.modules import ArrayDataModule, ImageDataModule, ToyDataModule
from mmdgen.data.samples import Samples

__all__ = ["ArrayDataModule", "Batch", "DataModule", "ImageDataModule", "Samples", "ToyDataModule"]
