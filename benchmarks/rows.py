"""Training one row of a benchmark's table: some settings, as they would be typed after ``mmdgen train``."""

import tempfile
from pathlib import Path
from typing import Any

import mmdgen
from mmdgen.cli.main import read_settings
from mmdgen.cli.startup import keep_freed_memory
from mmdgen.formats.config import read_config
from mmdgen.nets import Model


def train_row(data: Any, words: list[str], **defaults: Any) -> tuple[Model, int]:
    """The model and its number of steps. The row's own settings win over ``defaults``."""
    keep_freed_memory()
    settings = defaults | read_settings(words)
    if "steps" in settings:
        settings.pop("minutes", None)
    with tempfile.TemporaryDirectory() as out:
        model = mmdgen.train(data, out=out, progress=False, **settings)
        return model, read_config(Path(out, "config.yaml"))["steps"]
