"""Lightning data modules for toys, arrays, tables, image folders and named data sets."""

from mmdgen.data.module import DataModule
from mmdgen.data.sources import ArrayDataModule, ImageDataModule, TableDataModule, ToyDataModule
from mmdgen.samples import Samples

__all__ = ["ArrayDataModule", "DataModule", "ImageDataModule", "Samples", "TableDataModule", "ToyDataModule"]
