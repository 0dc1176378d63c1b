"""Reaching the Hugging Face hub, or finding out quickly that it cannot be reached."""

import contextlib
import threading
from collections.abc import Iterator

_PATIENCE = 3.0  # seconds


@contextlib.contextmanager
def without_waiting(repository: str | None, file: str = "model.safetensors") -> Iterator[None]:
    """Keep the hub client offline if ``file`` is in its cache, or if the hub does not answer.

    Left alone, the client retries for a minute, and for many if packets are dropped.
    """
    import huggingface_hub
    from huggingface_hub import constants

    before = constants.HF_HUB_OFFLINE
    if repository and not before:
        cached = isinstance(huggingface_hub.try_to_load_from_cache(repository, file), str)
        constants.HF_HUB_OFFLINE = cached or not _answers(huggingface_hub.hf_hub_url(repository, file))
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = before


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
