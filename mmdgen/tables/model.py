"""`TableModel`: a trained model of a table, which samples DataFrames and fills empty cells."""

import itertools
import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch
from torch import Tensor

from mmdgen.errors import InputError
from mmdgen.model import Inputs, Label, Model, Picks
from mmdgen.tables.chain import conditioning
from mmdgen.tables.chain.generator import Chain
from mmdgen.tables.codec import TableCodec
from mmdgen.tables.fields import Field, made_fields, to_frame, with_index

if TYPE_CHECKING:
    import pandas as pd

_BLOCKS_AT_ONCE = 128  # of latents, since a chain takes many small steps for each batch
_ROWS_A_FRAME = 50_000


class TableModel(Model):
    """A model of a table. `Model.sample` gives its rows as numbers, and `sample_table` as a DataFrame."""

    sampling_method = "sample_table"

    @property
    def fields(self) -> list[Field]:
        """The table's columns."""
        fields = cast(TableCodec, self.domain.codec).fields
        return [field for field in fields if self.domain.classes or not field.is_label]

    @property
    def relations(self) -> list[str]:
        """The relations between columns that samples keep, in words. Only a `Chain` has any."""
        if not isinstance(self.generator, Chain):
            return []
        return [words for kind in self.generator.layout.in_words(made_fields(self.fields)) for words in kind]

    def sample_table(
        self, n: int, *args: Any, given: Mapping[Any, Any] | None = None, **options: Any
    ) -> "pd.DataFrame":
        """Draw ``n`` rows with the training table's columns and types. It also takes the arguments of `Model.sample`.

        Args:
            given: Values that every row must have, by the names of their columns. The other columns are drawn as they
                are among real rows with those values. None stands for an empty cell.

        Raises:
            InputError: The given values are impossible, or too rare to honour.
        """
        import pandas as pd

        return with_index(
            pd.concat(self.frames(n, *args, **dict[str, Any](options, given=given)), ignore_index=True), self.fields
        )

    def frames(
        self,
        n: int,
        seed: int | None = None,
        label: Label = None,
        truncation: float = 1.0,
        condition: Any = None,
        given: Mapping[Any, Any] | None = None,
    ) -> Iterator["pd.DataFrame"]:
        """Yield the rows of `sample_table` a part at a time, with any index among the columns."""
        seed = int(torch.randint(2**62, ())) if seed is None else seed
        inputs = self.inputs(n, seed, label, truncation, condition)
        parts = self._given(n, seed, label, truncation, given) if given else map(self._numbers, self._joined(inputs))
        first, pending = 0, list[Tensor]()
        for part in parts:
            pending.append(part)
            if (count := sum(map(len, pending))) >= min(_ROWS_A_FRAME, n - first):
                yield to_frame(self.fields, torch.cat(pending).numpy(), seed, first)
                first, pending = first + count, []

    def frame_of(self, picks: Picks) -> "pd.DataFrame":
        """Return picked rows as a table, with any index among the columns. Their keys are fresh ones."""
        return to_frame(self.fields, torch.cat(list(map(self._numbers, picks.inputs()))).numpy(), 0, 0)

    def fill(
        self, table: "pd.DataFrame | str | os.PathLike", seed: int | None = None, **reading: Any
    ) -> "pd.DataFrame":
        """Return a table with each empty cell drawn, given the rest of its row. All else about it is unchanged.

        A cell stays empty if the rest of its row demands that, or if the model does not make its column.

        Args:
            table: A DataFrame or a file, with the model's columns.
            reading: For a file, any of ``encoding``, ``separator``, ``decimal_mark``, ``date_format`` and ``sheet``.
        """
        from mmdgen.tables.filling import fill_table

        seed = int(torch.randint(2**62, ())) if seed is None else seed
        chain = self._chain("fill")
        with self.evaluating():
            return fill_table(
                table, self.fields, lambda known, is_known: conditioning.fill(chain, known, is_known, seed), reading
            )

    def forward(self, latents: Tensor, label: Label = None, condition: Tensor | None = None) -> Tensor:
        if isinstance(self.generator, Chain):  # whose output is in the data's units already
            return super().outputs(latents, label, condition)
        return super().forward(latents, label, condition)

    def outputs(self, latents: Tensor, label: Label = None, condition: Tensor | None = None) -> Tensor:
        made = super().outputs(latents, label, condition)
        return self.domain.codec.encode_batch(made).to(latents.device) if isinstance(self.generator, Chain) else made

    def inputs(
        self, n: int, seed: int | None = None, label: Label = None, *args: Any, **options: Any
    ) -> Iterator[Inputs]:
        if label is not None and not self.domain.classes:
            raise InputError("this model has no label column. To fix a column's value, give --given COLUMN=VALUE.")
        return super().inputs(n, seed, label, *args, **options)

    def stream(self, n: int, *args: Any, **options: Any) -> Iterator[Tensor]:
        return (self.decode(*inputs) for inputs in self._joined(self.inputs(n, *args, **options)))

    def match_codec(self, rough: bool = False) -> None:
        if not isinstance(self.generator, Chain):
            super().match_codec(rough)

    def _joined(self, inputs: Iterator[Inputs]) -> Iterator[Inputs]:
        while isinstance(self.generator, Chain) and (batches := list(itertools.islice(inputs, _BLOCKS_AT_ONCE))):
            latents, labels, _ = zip(*batches)
            one_each = isinstance(labels[0], Tensor) and labels[0].ndim
            yield Inputs(torch.cat(latents), torch.cat(labels) if one_each else labels[0], None)
        yield from inputs

    def _numbers(self, inputs: Inputs) -> Tensor:
        """Return the rows for some inputs, with the place of the label among its levels first, if there is one."""
        numbers, first = self.decode(*inputs).cpu().double(), made_fields(self.fields)[0]
        if not first.is_label:
            return numbers
        return torch.cat([torch.from_numpy(first.places_of(self.classes_of([inputs])))[:, None], numbers], dim=1)

    def _given(self, n: int, seed: int, label: Label, truncation: float, given: Mapping[Any, Any]) -> Iterator[Tensor]:
        from mmdgen.tables.filling import read_given

        if isinstance(label, Tensor | list) or truncation != 1:
            raise InputError("given values cannot be combined with truncation, or with a class for each row.")
        chain, fields = self._chain("given"), made_fields(self.fields)
        values = read_given(given, self.fields)
        if label is not None and values.setdefault(0, number := self.domain.class_number(label)) != number:
            raise InputError(f"the class is {label!r}, but another value is given for {fields[0].name!r}.")
        with self.evaluating():
            sampler = conditioning.GivenValues(chain, values, fields)
        for turn in itertools.count():
            with self.evaluating():
                rows = sampler.accepted(np.random.default_rng([seed % 2**64, turn]))[:n]
            yield rows
            if not (n := n - len(rows)):
                return

    def _chain(self, purpose: str) -> Chain:
        if not isinstance(self.generator, Chain):
            raise InputError(
                f"{purpose} needs a Chain, the default generator for tables, but this model is a "
                f"{type(self.generator).__name__}. Train a new one with --config chain."
            )
        return self.generator

    def _repr_png_(self) -> None:
        return None

    def _repr_html_(self) -> str | None:
        return None if self.domain.conditions.width else self.sample_table(10, seed=0).to_html()
