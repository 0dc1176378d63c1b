"""The steps from samples to a `Dataset`: choose the classes, fit the codec, and split the rows."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from mmdgen import privacy
from mmdgen.dataset.dataset import Dataset
from mmdgen.dataset.options import DataOptions
from mmdgen.dataset.partition import Partition, split_rows
from mmdgen.errors import InputError
from mmdgen.model import Conditions, Domain
from mmdgen.samples import Samples

if TYPE_CHECKING:
    from mmdgen.modality import Modality


def prepare(
    modality: "Modality", samples: Samples, options: DataOptions, trained: Domain | None = None, resuming: bool = False
) -> Dataset:
    """Make checked samples ready to train on or to score against.

    Args:
        trained: The domain of a model that is to be trained further. It decides the number and the order of the labels.
        resuming: Whether that model's own run goes on, which keeps its codec and its choice of classes.
    """
    if options.conditional is False:
        samples = replace(samples, conditions=None)
    if trained:
        samples, options = _following(modality, samples, options, trained, resuming)
    by_class = bool(options.conditional) and (samples.labels is not None or samples.conditions is None)
    if by_class and samples.labels is None:
        raise InputError("a conditional generator needs labels: class subfolders, or a data set that has them.")
    if by_class and not resuming and options.smallest_class > 1:
        samples = _without_small_classes(modality, samples, options.smallest_class)
    if options.clusters > 1 and samples.conditions is not None:
        raise InputError("with conditions, clusters must be 1: a cluster's share would depend on them.")

    classes = samples.classes if by_class else []
    if resuming and trained and trained.modality.name == modality.name and trained.codec.suits(samples):
        codec, conditions = trained.codec, trained.conditions
    else:
        codec, conditions = modality.codec.fit(replace(samples, classes=classes)), Conditions.fit(samples)
    if trained and conditions.width:  # the generator's inputs must keep their meaning
        conditions = trained.conditions if resuming else trained.conditions.widened(conditions)
    partition = _partition(modality, samples, by_class, options)
    weights = _even_weights(partition, options.clusters) if by_class or options.clusters > 1 else []
    return Dataset(samples, Domain(modality, codec, classes, weights, conditions), partition)


def _following(
    modality: "Modality", samples: Samples, options: DataOptions, model: Domain, resuming: bool
) -> tuple[Samples, DataOptions]:
    """Give the samples a trained model's order of classes, and the options its number of labels."""
    if not resuming:
        modality.check_trainable(samples, model.codec)
    own, given = set(model.classes), set(samples.classes)
    if own and (own == given or (resuming and own < given)):  # a run that resumes may have left some out
        samples = samples.with_classes(model.classes)
    labels, count = len(model.label_weights), len(samples.classes)
    conditional = 0 < count == len(model.classes) if options.conditional is None else options.conditional
    if conditional and count > labels:
        raise InputError(f"the model has room for {labels} classes, but the data has {count}.")
    if bool(model.conditions.width) != (samples.conditions is not None):
        raise InputError("the model and the data must both have conditions, or neither.")
    return samples, replace(options, conditional=conditional, clusters=1 if model.conditions.width else max(1, labels))


def _without_small_classes(modality: "Modality", samples: Samples, smallest: int) -> Samples:
    """Leave out classes that could only be learned by heart. If all are that small, leave out only the very least."""
    rows = (np.flatnonzero(samples.labels == number) for number in range(len(samples.classes)))
    sizes = {name: modality.count_different(samples, own, smallest) for name, own in zip(samples.classes, rows)}
    if max(sizes.values()) < smallest:
        smallest = min(smallest, 2 if samples.records is None else privacy.LEAST_RECORDS)
    if not (small := {name: size for name, size in sizes.items() if size < smallest}):
        return samples
    if not (kept := [name for name in samples.classes if name not in small]):
        raise InputError(
            "every class has so few samples that a generator could only copy them. Leave out --conditional."
        )
    return samples.with_classes(kept).with_note(privacy.classes_left_out(small))


def _partition(modality: "Modality", samples: Samples, by_class: bool, options: DataOptions) -> Partition:
    train, held_out = split_rows(samples, modality.duplicates)
    labels = samples.labels[train].astype(np.int64) if by_class and samples.labels is not None else np.zeros_like(train)
    if by_class and (empty := set(range(len(samples.classes))) - set(labels.tolist())):
        raise InputError(f"class {samples.classes[min(empty)]!r} has no training samples.")
    partition = Partition(train, held_out, labels)
    mirrored = np.isin(labels, modality.mirrored_labels(samples, partition, options.flips) if options.flips else [])
    return partition.with_mirror_images(len(samples.values), mirrored) if mirrored.any() else partition


def _even_weights(by_class: Partition, clusters: int) -> list[float]:
    """Share each class's frequency evenly among its labels. Training finds the clusters, and their true shares."""
    shares = np.bincount(by_class.labels) / len(by_class.labels)
    each = max(1, clusters // len(shares))
    return np.repeat(shares / each, each).tolist() + [0.0] * (clusters - each * len(shares))
