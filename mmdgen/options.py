"""Marks for the fields of option classes, which say what becomes of a setting when its run resumes.

A field without a mark decides the model, so a run that resumes with another value is refused.
"""

import dataclasses
from typing import Any

MAY_CHANGE = {"resuming": "may change"}
"""A run keeps the stored value, unless it is given another."""

OF_THE_CALL = {"resuming": "of the call"}
"""The setting belongs to one machine or one call, so a run does not take it from its folder."""


def marked(kind: Any, *marks: dict[str, str]) -> list[str]:
    """Return the names of a dataclass's fields that have any of these marks."""
    return [field.name for field in dataclasses.fields(kind) if field.metadata in marks]


def values_of(settings: Any, kind: Any) -> dict[str, Any]:
    """Return the values that ``settings`` has for the fields of the dataclass ``kind``."""
    return {field.name: getattr(settings, field.name) for field in dataclasses.fields(kind)}
