"""Whether a command may continue the run that a folder holds."""

import shlex
from typing import Any

from mmdgen import pretrained
from mmdgen.cli import config
from mmdgen.errors import InputError
from mmdgen.run_folder import RunFolder

MAY_CHANGE = {
    *("version", "preset", "data", "out", "steps", "cache_dir", "feature_cache_mb", "compile", "trainer"),
    *("report_every", "save_every_seconds", "score_network"),
}  # the data is compared by its contents, not by its path


def check_same_settings(folder: RunFolder, plain: dict[str, Any]) -> None:
    """Refuse settings that define another model than the folder's, and name the differences."""
    if not folder.config.exists():
        return
    stored = config.read_yaml(folder.config)
    if "preset" not in stored or "out" not in stored:
        raise InputError(f"'{folder.config}' was not written by a run, and would be overwritten. Choose another --out.")
    if not folder.checkpoint.exists() and not folder.generator.exists():
        return  # it stopped before its first save, so there is nothing to lose
    old, new = ({k: v for k, v in c.items() if k not in MAY_CHANGE} for c in (stored, plain))
    if found := config.differences(old, new):
        data = config.differences(stored.get("data"), plain["data"], "data")
        raise InputError(
            "\n  ".join([f"'{folder.path}' holds a run with other settings:", *data, *found])
            + f"\nChoose another --out, or resume that run with --config {shlex.quote(str(folder.config))}"
        )


def steps_done(folder: RunFolder, fingerprint: str) -> int:
    """The step that the folder's run has reached, provided that it is on the same data."""
    if not folder.checkpoint.exists():
        if folder.generator.exists():
            raise InputError(f"'{folder.path}' holds a model but no last.ckpt to resume from. Choose another --out.")
        return 0
    checkpoint = pretrained.read_checkpoint(folder.checkpoint)
    if checkpoint.get("mmdgen_data") != fingerprint:
        name = config.read_yaml(folder.config).get("data")
        raise InputError(
            f"'{folder.path}' holds a run on other data: {name}, as it was then. "
            f"Choose another --out; add --init {shlex.quote(str(folder.path))} to start from that model."
        )
    return checkpoint["global_step"]
