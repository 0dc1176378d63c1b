"""Reaching the Hugging Face hub, or finding out quickly that it cannot be reached."""

import contextlib
import threading
from pathlib import Path

from mmdgen.errors import DownloadError

_PATIENCE = 10.0  # seconds, as the hub's own client has for one attempt


def cached(repository: str, *files: str) -> Path | None:
    """Return the first of some ``files`` of a repository that is in the hub's local cache, if any is."""
    from huggingface_hub import try_to_load_from_cache

    found = (try_to_load_from_cache(repository, file) for file in files)
    return next((Path(path) for path in found if isinstance(path, str)), None)


def is_silent(repository: str, file: str) -> bool:
    """Return whether the hub fails to answer in ten seconds. Its own client would go on retrying for minutes."""
    from huggingface_hub import constants, hf_hub_url

    return not constants.HF_HUB_OFFLINE and not _answers(hf_hub_url(repository, file))


def download(name: str, file: str) -> Path:
    """Download a ``file`` of ``owner/name`` or ``owner/name@revision``. Offline, return the cached one."""
    from huggingface_hub import hf_hub_download

    repository, _, revision = name.partition("@")
    try:
        offline = is_silent(repository, file)
        return Path(hf_hub_download(repository, file, revision=revision or None, local_files_only=offline))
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
