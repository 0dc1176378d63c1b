"""`Domain`: what a generator's samples are, and which classes and conditions it takes."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mmdgen.errors import InputError
from mmdgen.model.codec import CONTRADICTION, Codec, require, require_finite
from mmdgen.model.conditions import Conditions
from mmdgen.model.generator import Label

if TYPE_CHECKING:
    from mmdgen.modality import Modality

_MAX_THRESHOLDS = 2**26  # classes times labels, in the table that picks a label for each sample


@dataclass(frozen=True)
class Domain:
    """All that is needed to turn a generator's output into samples. It is stored with the weights.

    A generator's *label* is the number of a cluster. Each class owns `labels_per_class` consecutive labels, and
    without classes all labels are clusters of the whole data set.

    Args:
        modality: The kind of data.
        codec: Converts between the data's units and the network's.
        classes: The class names of a conditional generator.
        label_weights: The share of the data that has each label. It is empty if the generator takes no labels.
        conditions: The columns of its conditions, if it takes any.
    """

    modality: "Modality" = field(compare=False)
    codec: Codec
    classes: list[str] = field(default_factory=list)
    label_weights: list[float] = field(default_factory=list)
    conditions: Conditions = field(default_factory=Conditions)

    @property
    def shape(self) -> list[int]:
        """The shape of one sample as the generator makes it."""
        return self.codec.shape

    @property
    def labels_per_class(self) -> int:
        """How many clusters each class has room for."""
        return max(1, len(self.label_weights) // max(1, len(self.classes)))

    def as_header(self) -> dict[str, Any]:
        """Return the domain as JSON values, for the model's file."""
        labels = {"classes": self.classes, "label_weights": self.label_weights}
        parts = {"codec": self.codec.as_header(), "conditions": self.conditions.as_header()}
        return {"kind": self.modality.name, **parts, **labels}

    @classmethod
    def from_header(cls, stored: dict[str, Any], modality: "Modality") -> "Domain":
        """Invert `as_header`. The header may be a stranger's, so a wrong value raises a `ValueError` or `TypeError`."""
        codec, conditions = modality.codec.from_header(stored["codec"]), Conditions.from_header(stored["conditions"])
        classes, weights = stored["classes"], stored["label_weights"]
        codec.check(classes)
        require_finite(label_weights=weights)
        require(all(isinstance(name, str) for name in classes), "a class's name is not text")
        require(len(classes) * len(weights) <= _MAX_THRESHOLDS, "its classes are past the limit")
        require(len(classes) <= len(weights) and min(weights, default=0) >= 0, CONTRADICTION)
        return cls(modality, codec, classes, weights, conditions)

    def prepare(self) -> None:
        """Build the cached tensors that sampling needs. `torch.export` could not build them while it traces."""
        self.codec.prepare()
        self.conditions.prepare()
        _ = self._thresholds

    def pick_labels(self, picks: Tensor, label: Label) -> Tensor | None:
        """Choose each sample's label among the clusters of its class, by a standard normal number in ``picks``.

        Rows of weights over the labels, ``(n, labels)``, are returned as they are.
        """
        if not self.label_weights and label is None:
            return None
        label = self.in_turn(label, torch.arange(len(picks))) if isinstance(label, list) else label
        if isinstance(label, Tensor) and label.ndim == 2 and label.is_floating_point():
            return label.to(picks)
        if isinstance(label, Tensor) and self.classes:
            thresholds = self._thresholds.to(picks.device)[self._class_places(label.to(picks.device))]
        else:
            thresholds = self._thresholds.to(picks.device)[-1 if label is None else self.class_number(label)]  # type: ignore[arg-type]
        return (picks.float()[:, None] >= thresholds).sum(1)

    def guided(self, labels: Tensor, guidance: float) -> Tensor:
        """Return rows of weights over the labels that lie ``guidance`` further from the average than ``labels`` do.

        With classes, each row moves by the difference between its class and all the data. Without, it moves by that
        between its cluster and all the data.
        """
        count, shares = len(self.label_weights), torch.tensor(self.label_weights, device=labels.device)
        rows = labels if labels.ndim == 2 else functional.one_hot(labels, count).float()
        own = rows[:, :count]
        if self.classes:
            owners = torch.arange(count, device=labels.device) // self.labels_per_class
            within = (owners[:, None] == owners) * shares
            own = own @ (within / within.sum(1, keepdim=True).clamp_min(1e-12)).to(own)
        return rows + guidance * functional.pad(own - shares / shares.sum(), (0, rows.shape[1] - count))

    def named_classes(self, label: Label) -> list[str]:
        """Return the name of a class, or of each in a list, once each. For None, return all the names."""
        if isinstance(label, Tensor) or label == []:
            raise InputError("give a class by its name or number, or a list of at least one.")
        given: Sequence[int | str] = (
            label if isinstance(label, list) else [label] if label is not None else self.classes or [""]
        )
        return list(dict.fromkeys(self.classes[self.class_number(each)] for each in given))

    def in_turn(self, labels: Sequence[int | str], numbers: Tensor) -> Tensor:
        """Return a tensor of labels for the samples with these ``numbers``, when some classes take turns."""
        if not labels:
            raise InputError("the list of classes is empty.")
        return self.label_numbers(np.array([self.class_number(each) for each in labels]))[numbers % len(labels)]

    def class_number(self, label: int | str) -> int:
        """Return a class's index in `classes`, given its name; or given that index, unless the names are numbers."""
        if not self.classes:
            raise InputError("this generator has no classes. Train one with --conditional true.")
        text = label if isinstance(label, str) else str(operator.index(label))
        for spelling in (str, str.casefold, _without_leading_zeros):
            if spelling(text) in (names := [spelling(name) for name in self.classes]):
                return names.index(spelling(text))
        if text.isdecimal() and int(text) < len(self.classes) and not all(name.isdecimal() for name in self.classes):
            return int(text)
        listed = ", ".join(name if name.isdecimal() else f"{i} {name}" for i, name in enumerate(self.classes[:50]))
        raise InputError(f"there is no class {label!r}. The classes are: {listed}.")

    def label_numbers(self, places: np.ndarray | slice = slice(None)) -> Tensor:
        """Return the numbers by which a tensor of labels names the classes at these ``places`` in `classes`."""
        named = all(name.isdecimal() for name in self.classes)
        return torch.tensor(list(map(int, self.classes) if named else range(len(self.classes))))[places]

    @functools.cached_property
    def _thresholds(self) -> Tensor:
        """The normal quantiles that separate the labels: a row for each class, and a last row for any class."""
        weights = np.array(self.label_weights or [1.0])
        owners = np.arange(len(weights)) // self.labels_per_class
        below = np.stack([*(weights * (owners == number) for number in range(len(self.classes))), weights]).cumsum(1)
        return torch.special.ndtri(torch.from_numpy(below[:, :-1] / below[:, -1:].clip(1e-300))).float()

    def _class_places(self, numbers: Tensor) -> Tensor:
        """Apply `class_number` to a tensor. A -1, for any class, becomes the index of the last row of thresholds."""
        known = torch.cat([self.label_numbers().to(numbers), numbers.new_tensor([-1])])
        matches = numbers.reshape(-1, 1) == known
        if not torch.compiler.is_compiling() and not (found := matches.any(1)).all():
            self.class_number(int(numbers.reshape(-1)[~found][0]))  # which names the classes
        # An exported program cannot raise, so it is given a place past the end, which its runtime refuses.
        return torch.cat([matches, torch.ones_like(matches[:, :1])], dim=1).int().argmax(1)


def _without_leading_zeros(name: str) -> str:
    return str(int(name)) if name.isdecimal() else name
