"""Lightning data modules for toys, arrays, tables, image folders and named data sets."""

from mmdgen.data.base import DataModule
from mmdgen.data.samples import Samples
from mmdgen.data.sources import ArrayDataModule, ImageDataModule, TableDataModule, ToyDataModule

__all__ = ["ArrayDataModule", "DataModule", "ImageDataModule", "Samples", "TableDataModule", "ToyDataModule"]
