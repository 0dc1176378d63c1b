import lightning
import numpy as np

from mmdgen import NoisyFlow
from mmdgen.heads import Exact
from mmdgen.kernels import Laplace

RNG = np.random.default_rng(0)


def flow():
    return NoisyFlow(Exact(Laplace([0.2, 1.0]), leave_out=True, balance=True), noise=0.01)


def trainer(**options):
    quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
    return lightning.Trainer(**{"accelerator": "cpu", "devices": 1, "limit_val_batches": 0, **quiet, **options})


def squares(count):
    """Images of one bright square, anywhere."""
    images = np.zeros((count, 16, 16), np.uint8)
    for image, (row, column) in zip(images, RNG.integers(8, size=(count, 2))):
        image[row : row + 8, column : column + 8] = 220
    return images
