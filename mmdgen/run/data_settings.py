"""Applying a run's settings to its data module. The user's own is left as it is."""

import dataclasses
from typing import Any

from mmdgen import privacy
from mmdgen.data import DataModule
from mmdgen.errors import InputError, require_positive
from mmdgen.nets.domain import Domain

_SQUARED_ROWS_A_CLUSTER = 200_000  # more clusters would let their quantiles and correlations fit a table's very rows


def for_new_run(data: DataModule, chosen: Any, clusters: int, has_copulas: bool, start: Domain | None) -> DataModule:
    """The data of a run that begins, from nothing or from a model with the domain ``start``.

    Args:
        has_copulas: Whether the generator stores quantiles and correlations for each cluster.
    """
    if chosen.label_column is not None and chosen.conditional is False:
        raise InputError("label_column makes a conditional generator, but conditional is false.")
    conditional = True if chosen.label_column is not None else chosen.conditional
    data = _with_batches(data, chosen).configured(conditional=conditional, flips=chosen.flips)
    if start is not None:
        return _without_small_classes(data.following(start), chosen.smallest_class)
    fit = data.image_fit  # what the user's own data module asks for wins over a preset
    size = fit.size if chosen.size is None else (chosen.size, chosen.size)
    fallback = fit.fallback if fit.has_own_fallback or fit.fallback is None else chosen.fallback_size
    data = data.configured(image_fit=dataclasses.replace(fit, size=size, fallback=fallback))
    if chosen.size is not None and not data.units.is_images:
        raise InputError("size is for images, but the data is points.")
    if has_copulas:
        clusters = min(clusters, max(1, len(data.samples.values) ** 2 // _SQUARED_ROWS_A_CLUSTER))
    return _without_small_classes(
        data.configured(clusters=1 if data.has_conditions() else clusters), chosen.smallest_class
    )


def for_resumed_run(data: DataModule, chosen: Any, domain: Domain, flips: bool) -> DataModule:
    """The data as a run had it, whatever the rules for new runs are by now."""
    conditional = bool(domain.classes or domain.condition_mean)
    data = _with_batches(data, chosen).configured(conditional=conditional, flips=flips).fitted_to(domain)
    if set(domain.classes) < set(data.samples.classes):  # some were left out
        data = data.configured(class_order=domain.classes)
    return data.following(domain, resuming=True)


def _with_batches(data: DataModule, chosen: Any) -> DataModule:
    require_positive(clusters=chosen.clusters, problems_per_step=chosen.problems_per_step)
    return data.configured(
        batch_size=chosen.real_batch_size, seed=chosen.seed, problems_per_step=chosen.problems_per_step
    )


def _without_small_classes(data: DataModule, smallest: int) -> DataModule:
    """A generator could learn those only by heart. If all classes are that small, the search for copies must do."""
    small = data.small_classes(smallest) if data.by_class and smallest > 1 else {}
    if len(small) == len(data.samples.classes):
        least = 2 if data.samples.records is None else privacy.LEAST_RECORDS
        small = {name: count for name, count in small.items() if count < least}
    if not small:
        return data
    if not (kept := [name for name in data.samples.classes if name not in small]):
        raise InputError(
            "every class has so few samples that a generator could only copy them. Leave out --conditional."
        )
    data = data.configured(class_order=kept)
    data.samples.notes = [*data.samples.notes, privacy.classes_left_out(small)]
    return data
