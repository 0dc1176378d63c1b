"""`Reading`: the settings that say how a table is to be read."""

import codecs
from dataclasses import dataclass

from mmdgen.errors import InputError

DECLARED_KINDS = ("category", "number", "integer", "date", "key", "drop")


@dataclass(frozen=True)
class Reading:
    """The `DataOptions` of the same names, which describes them.

    Args:
        as_version_2: Read a file as version 0.2 did, which guessed more, for a run that it began.
    """

    label_column: str | None = None
    columns: dict[str, str] | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal_mark: str | None = None
    date_format: str | None = None
    sheet: str | None = None
    as_version_2: bool = False

    def __post_init__(self) -> None:
        for name, kind in (self.columns or {}).items():
            if kind not in DECLARED_KINDS:
                raise InputError(f"column {name!r} cannot be a {kind!r}. Give one of: {', '.join(DECLARED_KINDS)}.")
        if self.decimal_mark not in (None, ".", ","):
            raise InputError(f"decimal_mark must be '.' or ',', not {self.decimal_mark!r}.")
        if self.separator is not None and len(self.delimiter or "") != 1:
            raise InputError(f"separator must be one character, or 'tab', not {self.separator!r}.")
        try:
            "".encode(self.codec)
        except LookupError:
            raise InputError(f"there is no encoding {self.encoding!r}. Give one such as cp1252 or utf-16.") from None

    @property
    def delimiter(self) -> str | None:
        return "\t" if self.separator in ("tab", "\\t") else self.separator

    @property
    def codec(self) -> str:
        """The name of the text's encoding. UTF-8 may have a byte-order mark."""
        return "utf-8-sig" if codecs.lookup(self.encoding or "utf-8").name == "utf-8" else str(self.encoding)

    @property
    def declared(self) -> dict[str, str]:
        """The kinds that the user has given, by each column's name as text."""
        kinds = {str(name): kind for name, kind in (self.columns or {}).items()}
        return kinds if self.label_column is None else kinds | {str(self.label_column): "category"}
