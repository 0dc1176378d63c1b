import http.server
import socket
import threading
import time

import huggingface_hub
import pytest
import safetensors.torch
import timm
import torch
from huggingface_hub import constants, file_download
from support.paths import STORED

import mmdgen
from mmdgen import hub
from mmdgen.errors import DownloadError
from mmdgen.nets import Timm


def point_at(port, monkeypatch):
    url = f"http://127.0.0.1:{port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
    for module in (constants, file_download):  # older clients keep a copy in the second
        monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", url, raising=False)
    assert huggingface_hub.hf_hub_url("owner/name", "file").startswith("http://127.0.0.1:")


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
        point_at(server.getsockname()[1], monkeypatch)
        with pytest.raises(DownloadError):
            Timm("convnext_atto.d2_in1k")
    assert constants.HF_HUB_OFFLINE is False


@pytest.fixture
def served(monkeypatch, tmp_path):
    """A hub with one small network and one of our models. It logs requests, and waits ``delay`` before the first."""
    weights = safetensors.torch.save(timm.create_model("test_resnet").state_dict())
    model = (STORED / "v1/points/generator.safetensors").read_bytes()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.asked.append(self.path)
            time.sleep(server.delay if len(server.asked) == 1 else 0)
            self.body = model if "generator" in self.path else weights
            self.send_response(200)
            for header in [
                ("ETag", str(len(self.body))),
                ("X-Repo-Commit", "a" * 40),
                ("Content-Length", len(self.body)),
            ]:
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.body)

        def log_message(self, *args):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.delay = [], 0
        threading.Thread(target=server.serve_forever, daemon=True).start()
        point_at(server.server_port, monkeypatch)
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10)  # the default, whatever the environment sets
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        yield server
        server.shutdown()


def test_a_slow_hub_is_waited_for(served):
    served.delay = 3.5
    assert mmdgen.load("hf:owner/name").sample(3).shape[0] == 3


def test_a_cached_network_loads_without_asking_and_leaves_the_users_own_downloads_working(served, monkeypatch):
    first, images, create = Timm("test_resnet.r160_in1k"), torch.rand(2, 3, 32, 32), timm.create_model
    served.asked.clear()

    def while_the_user_downloads(*args, **options):
        huggingface_hub.hf_hub_download("owner/name", "generator.safetensors")
        return create(*args, **options)

    monkeypatch.setattr(timm, "create_model", while_the_user_downloads)
    assert torch.equal(Timm("test_resnet.r160_in1k")(images)[0], first(images)[0])
    assert {path.split("/")[1] for path in served.asked} == {"owner"}
