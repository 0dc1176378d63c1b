"""Telling a header from a first record. A model stores column names, so a record taken for one would leak."""

import re
from collections import Counter
from typing import Literal

import numpy as np
import pandas as pd

from mmdgen.tables.cells import EMPTY, LONGEST, is_date, is_number

_ROWS_LOOKED_AT = 200


def first_row_is(cells: pd.DataFrame) -> Literal["names", "a record", "unclear"]:
    """Decide by a vote: a cell unlike the numbers, dates or codes below it is a name, and one like them is data."""
    first, body = cells.iloc[0], cells.iloc[1:]
    body = body[~(body == first).all(axis=1)]  # a repeated header, or a duplicate of the record
    votes = {j: _vote(first.iloc[j], body.iloc[:, j]) for j in range(len(first)) if first.iloc[j].lower() not in EMPTY}
    numeric = [j for j, vote in votes.items() if vote == "number"]
    if numeric and _are_labels(first.iloc[numeric], body.iloc[:_ROWS_LOOKED_AT, numeric], set(votes.values())):
        votes |= dict.fromkeys(numeric, "name")
    count = Counter(votes.values())
    for_a_record = count["number"] + count["alike"] + count["recurs"]
    if not for_a_record:
        return "names"
    if not count["name"]:
        return "unclear" if count["text"] or count["recurs"] == for_a_record else "a record"
    return "unclear" if for_a_record > count["name"] or count["recurs"] >= count["name"] else "names"


def _vote(cell: str, below: pd.Series) -> str:
    forms = Counter(_form(text) for text in below.iloc[:_ROWS_LOOKED_AT] if text.lower() not in EMPTY)
    own, (usual, count) = _form(cell), forms.most_common(1)[0] if forms else (_form(cell), 0)
    if usual != "text" and count >= 0.8 * forms.total():
        return "name" if own != usual else "number" if own == "number" else "alike"
    # A column of ticks may hold nothing but its own name.
    return "recurs" if (below == cell).any() and not below.isin([cell, ""]).all() else "text"


def _form(text: str) -> str:
    if len(text) > LONGEST:
        return "text"
    if is_number(text):
        return "number"
    if is_date(text):
        return "date"
    if text.lower() in ("true", "false"):
        return "boolean"
    return "email" if "@" in text else re.sub(r"\d+", "0", text) if re.search(r"\d", text) else "text"


def _are_labels(cells: pd.Series, below: pd.DataFrame, votes: set[str]) -> bool:
    """Return whether numbers in the first row are column names: a count from left to right, years, or a scale."""

    def as_numbers(texts: pd.Series) -> pd.Series:
        return pd.to_numeric(texts.str.replace(",", "."), errors="coerce").astype(float)

    numbers, others = as_numbers(cells).to_numpy(), below.apply(as_numbers)
    steps = np.diff(numbers)
    if votes & {"alike", "recurs"} and "name" not in votes or not (steps > 0).all():  # noqa: RUF021
        return False
    unlike = ((numbers < others.min().to_numpy()) | (numbers > others.max().to_numpy())).mean() > 0.5
    if len(steps) and (steps == 1).all() and (votes == {"number"} or len(numbers) > 2):
        return True
    if ((numbers % 1 == 0) & (numbers >= 1800) & (numbers <= 2100)).all():
        return "name" in votes or len(numbers) > 2 or (len(numbers) == 2 and unlike)
    return len(numbers) > 3 and unlike and steps.max() < 3 * steps.min()
