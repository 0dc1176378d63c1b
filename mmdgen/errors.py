"""The errors that the command line reports as a message, without a traceback."""

import contextlib
import logging
import re
import signal
import warnings
from collections.abc import Iterator

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


class InputError(ValueError):
    """Data, a file or a setting cannot be used. The message names the cause and the remedy."""

    def __str__(self) -> str:
        return "\n".join(map(printable, super().__str__().split("\n")))


class ColumnError(InputError):
    """A table lacks a column of a trained model, or has another kind of values in it."""


class DownloadError(InputError):
    """A pretrained network is neither in the cache nor within reach."""


class TrainingError(RuntimeError):
    """A run cannot go on. The message says what to try."""


class ConditionWarning(UserWarning):
    """A condition lies so far outside the training data that its samples cannot be trusted."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped a run. The same call resumes it.

    Attributes:
        signal: Which signal it was.
    """

    def __init__(self, number: int, detail: str) -> None:
        self.signal = signal.Signals(number)
        super().__init__(f"stopped by {self.signal.name} {detail}")


def require_positive(**values: float) -> None:
    """Raise an `InputError` that names the first value that is not a finite number above 0."""
    for name, value in values.items():
        if not 0 < value < float("inf"):
            raise InputError(f"{name} must be positive, but is {value}.")


def require_not_negative(**values: float) -> None:
    """Raise an `InputError` that names the first value that is not a finite number of 0 or more."""
    for name, value in values.items():
        if not 0 <= value < float("inf"):
            raise InputError(f"{name} must be 0 or more, but is {value}.")


def require_share(**values: float) -> None:
    """Raise an `InputError` that names the first value that is below 0, or not below 1."""
    for name, value in values.items():
        if not 0 <= value < 1:
            raise InputError(f"{name} must be at least 0 and below 1, but is {value}.")


def printable(text: str) -> str:
    """Write out a line's control characters, so that a name from the data cannot steer a terminal."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def counted(count: int, noun: str) -> str:
    """Put a count before a noun, as in ``1 column`` or ``2,000 columns``."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


@contextlib.contextmanager
def quiet(*loggers: str) -> Iterator[None]:
    """For a block, silence all warnings, and all but the errors of some libraries' loggers."""
    levels = {logger: logger.level for logger in map(logging.getLogger, loggers)}
    try:
        for logger in levels:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
