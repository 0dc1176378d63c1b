"""The folder that holds a run: who may write to it, and what may resume from it."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import yaml
from filelock import FileLock, Timeout

from mmdgen.errors import InputError
from mmdgen.files import replacing, write_text


class RunFolder:
    """The files of one run. Each is written whole or not at all."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config, self.checkpoint = self.path / "config.yaml", self.path / "last.ckpt"
        self.generator, self.samples = self.path / "generator.safetensors", self.path / "samples"

    def check_usable(self) -> None:
        """Refuse a folder that cannot be written, or that holds something other than a run."""
        existing = next(p for p in (self.path, *self.path.absolute().parents) if p.exists())
        if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
            raise InputError(
                f"cannot write to '{self.path}': '{existing}' is not a writable folder. Choose another --out."
            )
        if not self.config.exists() and (found := next(self.path.glob("[!.]*"), None)):
            raise InputError(
                f"'{self.path}' is not a run folder, and holds files such as '{found.name}'. Choose another --out."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder, and keep other processes out of it. The lock dies with its process."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock", blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(
                f"another process is training in '{self.path}'. Wait for it, or choose another --out."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def write_config(self, config: dict[str, Any]) -> None:
        write_text(self.config, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))

    def write_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        buffer = io.BytesIO()  # written by Python, so that a full disk raises a plain OSError
        torch.save(checkpoint, buffer)
        with replacing(self.checkpoint) as partial:
            partial.write_bytes(buffer.getbuffer())
