"""The folder that holds a run: who may write to it, and what may resume from it."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mmdgen.errors import InputError
from mmdgen.files import PARTIAL, write_text
from mmdgen.formats.config import config_text, is_whole, read_config
from mmdgen.resources import RUN_MARK, is_run_folder
from mmdgen.run.card import write_ignore_list


class RunFolder:
    """The files of one run. Each is written whole or not at all."""

    def __init__(self, path: str | os.PathLike) -> None:
        self.path = Path(path).expanduser()
        self.config, self.checkpoint = self.path / "config.yaml", self.path / "last.ckpt"
        self.generator, self.samples = self.path / "generator.safetensors", self.path / "samples"
        self._seen = self._stamp()

    def check_usable(self) -> None:
        """Refuse a folder that cannot be written, or that holds files which no run wrote."""
        existing = next(p for p in (self.path, *self.path.absolute().parents) if p.exists())
        if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
            raise InputError(
                f"cannot write to '{self.path}': '{existing}' is not a writable folder. Choose another --out."
            )
        if (found := next(self.path.glob("[!.]*"), None)) and not self._is_ours():
            raise InputError(
                f"'{self.path}' is not a run folder, and holds files such as '{found.name}'. Choose another --out."
            )

    def stored_settings(self) -> dict[str, Any] | None:
        """Return the config of the run that has saved here, or None if no run has, so that nothing could be lost."""
        if not self.config.is_file() or not (self.checkpoint.exists() or self.generator.exists()):
            return None
        config = read_config(self.config)
        return config if is_whole(config) else None

    @contextlib.contextmanager
    def locked(self, private: bool = False) -> Iterator[None]:
        """Create the folder, and keep other processes out of it. The lock dies with its process.

        A new folder is for its owner alone if it is ``private``.
        """
        created = [p for p in (self.path, *self.path.absolute().parents) if not p.exists()]
        self.path.mkdir(0o700 if private else 0o777, parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock", blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(
                f"another process is training in '{self.path}'. Wait for it, or choose another --out."
            ) from None
        try:
            if self._stamp() != self._seen:
                raise InputError(f"another process has just been training in '{self.path}'. Try again.")
            for litter in (*self.path.glob(PARTIAL), *self.samples.glob(PARTIAL)):
                litter.unlink()
            yield
        finally:
            lock.release()
            if created and not self.config.exists():  # it failed before it began
                with contextlib.suppress(OSError):
                    Path(lock.lock_file).unlink(missing_ok=True)
                    for path in created:
                        path.rmdir()

    def write_config(self, config: dict[str, Any]) -> None:
        (self.path / RUN_MARK).touch()
        write_text(self.config, config_text(config))

    def protect(self) -> None:
        """Keep the training state and the plots of real rows from other users, and out of git and of uploads."""
        write_ignore_list(self.path)
        self.samples.mkdir(0o700, exist_ok=True)
        for path in filter(Path.exists, (self.checkpoint, self.samples, self.path / "tensorboard")):
            with contextlib.suppress(PermissionError):  # some file systems have no permissions to change
                path.chmod(0o700 if path.is_dir() else 0o600)

    def _is_ours(self) -> bool:
        if not is_run_folder({file.name for file in self.path.iterdir()}):
            return False
        config = read_config(self.config)
        return is_whole(config) or {"version", "experiment", "seeds"} <= set(config)

    def _stamp(self) -> list[int | None]:
        return [path.stat().st_mtime_ns if path.is_file() else None for path in (self.config, self.checkpoint)]
