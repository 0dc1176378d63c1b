"""Reaching the Hugging Face hub, or finding out quickly that it cannot be reached."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path

from mmdgen.errors import DownloadError

_PATIENCE = 3.0  # seconds


@contextlib.contextmanager
def without_waiting(
    repository: str | None, file: str = "model.safetensors", may_change: bool = False
) -> Iterator[None]:
    """Keep the hub client offline if the hub does not answer, or has no need to: ``file`` is cached, and final.

    Left alone, the client retries for a minute, and for many if packets are dropped.
    """
    import huggingface_hub
    from huggingface_hub import constants

    before = constants.HF_HUB_OFFLINE
    if repository and not before:
        cached = not may_change and isinstance(huggingface_hub.try_to_load_from_cache(repository, file), str)
        constants.HF_HUB_OFFLINE = cached or not _answers(huggingface_hub.hf_hub_url(repository, file))
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = before


def download(name: str, file: str) -> Path:
    """The latest ``file`` of ``owner/name`` or ``owner/name@revision``, or offline the cached one."""
    import huggingface_hub

    repository, _, revision = name.partition("@")
    try:
        with without_waiting(repository, file, may_change=True):
            return Path(huggingface_hub.hf_hub_download(repository, file, revision=revision or None))
    except Exception as error:  # the client and its HTTP library share no error type
        reason = " ".join(str(error).split()).partition(". ")[0][:200]
        raise DownloadError(f"could not get {file} from '{name}' on the Hugging Face hub ({reason}).") from error


def _answers(url: str) -> bool:
    from huggingface_hub import get_session

    answered = threading.Event()

    def ask() -> None:
        with contextlib.suppress(Exception):  # the client's versions use different HTTP libraries
            if get_session().head(url, timeout=_PATIENCE).status_code < 500:
                answered.set()

    thread = threading.Thread(target=ask, daemon=True)  # a name lookup has no timeout of its own
    thread.start()
    thread.join(_PATIENCE)
    return answered.is_set()
