"""From loaded samples to a frozen `Dataset`: fitting the codec, and splitting the rows."""

from mmdgen.dataset.dataset import Dataset
from mmdgen.dataset.options import DataOptions
from mmdgen.dataset.partition import Partition
from mmdgen.dataset.preparing import prepare

__all__ = ["DataOptions", "Dataset", "Partition", "prepare"]
