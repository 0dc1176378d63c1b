"""The options that decide how a data set is read, split and batched."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from mmdgen.errors import InputError, require_positive
from mmdgen.options import MAY_CHANGE

if TYPE_CHECKING:
    from mmdgen.modality import Modality

PIXEL_OPTIONS = ("alpha", "background", "palette")
FILE_OPTIONS = ("encoding", "separator", "decimal_mark", "date_format", "sheet")
TABLE_OPTIONS = ("label_column", "columns", *FILE_OPTIONS)


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """How a data set is read, split and batched. Each field is also a setting of a run.

    Args:
        real_batch_size: Real samples in a step, over all devices together.
        seed: With the step's number, it decides each batch.
        conditional: Train a generator that takes a class. By default, only when training a model further that has
            as many classes as the data. False also ignores conditions.
        clusters: Split the data into at most this many clusters, shared evenly among the classes.
        problems_per_step: How many classes or clusters a step takes, at random. Each is a two-sample problem.
        smallest_class: Leave out any class with fewer different samples, as a generator could only copy it.
        flips: Train on mirror images too. With ``auto``, only where they belong to the same distribution.
        size: Resize and centre-crop images to this many pixels square.
        fallback_size: Without a ``size``, the side of images that are large or differ in size. None keeps any size.
        alpha: Whether the last band of images is opacity. By default, only if their files say so.
        background: A colour to lay transparent pictures over. By default they stay transparent.
        palette: False lets masks and pixel art be blended, as other pictures are.
        label_column: The column of a table that holds the classes.
        columns: What some columns of a table are, by name: ``category``, ``number``, ``integer``,
            ``date``, ``key`` or ``drop``.
        encoding: That of a table's file, if it is not UTF-8.
        separator: The character between a file's cells, or ``tab``. By default it is found from the first lines.
        decimal_mark: ``.`` or ``,``, for a file whose numbers do not show which.
        date_format: How a file's dates are written, in the codes of `time.strptime`.
        sheet: The name of the sheet to read, in a workbook that has several.
        conditions: A file with a row for each sample, which holds what the sample depends on.
    """

    real_batch_size: int = field(default=256, metadata=MAY_CHANGE)
    seed: int = 0
    conditional: bool | None = None
    clusters: int = 1
    problems_per_step: int = 8
    smallest_class: int = 1
    flips: bool | Literal["auto"] = False
    size: int | None = None
    fallback_size: int | None = None
    alpha: bool | None = None
    background: str | None = None
    palette: bool | None = None
    label_column: str | None = None
    columns: dict[str, str] | None = None
    encoding: str | None = field(default=None, metadata=MAY_CHANGE)
    separator: str | None = field(default=None, metadata=MAY_CHANGE)
    decimal_mark: str | None = field(default=None, metadata=MAY_CHANGE)
    date_format: str | None = field(default=None, metadata=MAY_CHANGE)
    sheet: str | None = field(default=None, metadata=MAY_CHANGE)
    conditions: str | None = field(default=None, metadata=MAY_CHANGE)

    def __post_init__(self) -> None:
        require_positive(
            real_batch_size=self.real_batch_size, clusters=self.clusters, problems_per_step=self.problems_per_step
        )

    def for_reading(self, modality: "Modality") -> list[object]:
        """Return the values of a modality's `Modality.own_options`, and refuse any that is another modality's."""
        owners = dict.fromkeys(["size", *PIXEL_OPTIONS], "images") | dict.fromkeys(TABLE_OPTIONS, "tables")
        for name, kind in owners.items():
            if getattr(self, name) is not None and name not in modality.own_options:
                raise InputError(f"{name} is for {kind}, but the data is {modality.name}.")
        return [getattr(self, name) for name in modality.own_options]
