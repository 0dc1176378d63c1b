"""The real hub client, against a local socket that stands for a hub out of reach."""

import socket

import pytest
from huggingface_hub import constants

from mmdgen.errors import DownloadError
from mmdgen.nets import Timm, hub


@pytest.mark.parametrize("listens", [False, True], ids=["refused", "silent"])
def test_a_hub_out_of_reach_is_not_retried(listens, monkeypatch, tmp_path):
    monkeypatch.setattr(hub, "_PATIENCE", 0.2)
    monkeypatch.setattr("time.sleep", pytest.fail)  # which the client does between its attempts
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listens:
            server.listen()
        url = f"http://127.0.0.1:{server.getsockname()[1]}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url)
        with pytest.raises(DownloadError):
            Timm("convnext_atto.d2_in1k")
    assert constants.HF_HUB_OFFLINE is False
