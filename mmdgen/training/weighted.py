"""The loss of a `WeightedGenerator`, whose particles stay in place while their weights follow the witness."""

import numpy as np
import torch
from torch import Tensor

from mmdgen.dataset import Dataset
from mmdgen.errors import InputError
from mmdgen.heads import Discrete
from mmdgen.model.generator import WeightedGenerator
from mmdgen.sums.precision import full_precision
from mmdgen.training.objective import Objective

_MOST_NUMBERS = 2**26  # in the training rows. A larger set is trained on a random part


class WeightedLoss:
    """Holds the real rows in the generator's own form, and compares its weighted particles with them."""

    def __init__(self, generator: WeightedGenerator, objective: Objective, data: Dataset, device: torch.device) -> None:
        if len(objective.holds_positions) > 1 or not all(isinstance(head, Discrete) for head in objective.heads):
            raise InputError(
                f"{type(generator).__name__} takes the head mmdgen.heads.Discrete, and no encoders. "
                "For others, give --config tables."
            )
        self.objective, self._grams, self._was_noisy = objective, dict[tuple[int, int], Tensor](), False

        def examples(rows: np.ndarray) -> tuple[Tensor, ...]:
            values = torch.from_numpy(np.asarray(data.samples.values[rows], np.float64))
            labels = torch.from_numpy(data.class_numbers(rows)) if data.domain.classes else None
            return tuple(part.to(device) for part in generator.examples(values, labels))

        self.training = examples(data.partition.train[: _MOST_NUMBERS // data.samples.values[0].size])
        self.held_out = examples(data.validation_rows)

    def __call__(self, generator: WeightedGenerator, places: Tensor, noise: float) -> Tensor:
        """Return the loss on the training rows at some ``places``: the witness's mean under the weights."""
        total, count = torch.zeros(()), 0
        batch = tuple(part[places] for part in self.training)
        for i, (points, parts, weights, real) in enumerate(generator.problems(batch)):
            for j, (flow, _, share) in enumerate(self.objective.uses):
                assert isinstance(flow.head, Discrete)
                with full_precision(weights.device):
                    if parts is not None and (noise or (i, j) not in self._grams or self._was_noisy):
                        self._grams[i, j] = flow.head.gram(points, parts, noise)
                    witness = flow.head.at_places(weights, real, self._grams.get((i, j)))
                # Its gradient is that of the weights alone, and its value the whitened MMD².
                total = total + share * flow.step_size * ((weights * witness).sum() - (real * witness).sum())
            count += weights.shape[0] * weights.shape[1]
        self._was_noisy = bool(noise)
        return total / count
