"""Real processes over gloo, on loopback."""

import shutil
import signal
import socket
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import same_weights, start, train, wait_for
from PIL import Image


@pytest.fixture(autouse=True)
def _loopback(workdir, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_nameindex()[0][1])
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def finish(process):
    output = process.communicate(timeout=180)[0]
    return process.returncode, output


def test_two_nodes_under_torchrun_give_the_gradient_of_one_process(workdir):
    shutil.copy(Path(__file__).with_name("recorder.py"), workdir)
    for i, pixels in enumerate(np.random.default_rng(0).integers(256, size=(30, 16, 16), dtype=np.uint8)):
        (workdir / "data" / str(i % 3)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"data/{i % 3}/{i}.png")
    # 33 samples in 3 classes: the ranks' shares are unequal, and one class spans both.
    run = [
        "--data",
        "data",
        "--conditional",
        "true",
        "--batch_size",
        "33",
        "--steps",
        "1",
        "--trainer.callbacks",
        "[recorder.Gradient]",
    ]
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    torchrun = f"-m torch.distributed.run --nnodes 2 --nproc-per-node 1 --master-addr 127.0.0.1 --master-port {port}"
    nodes = [start(*run, "--out", "two", launcher=f"{torchrun} --node-rank {rank}".split()) for rank in (0, 1)]
    (code, output), (other_code, other_output) = map(finish, nodes)
    assert (code, other_code) == (0, 0), output + other_output
    assert "cpu x 2" in output
    assert "preset" not in other_output
    assert train(*run, "--out", "one") == 0
    one, two = (torch.load(f"gradient-{ranks}.pt") for ranks in (1, 2))
    assert (one - two).norm() < 1e-4 * one.norm()


def test_a_stopped_two_rank_run_resumes_bit_for_bit(workdir):
    run = "--trainer.devices", 2, "--steps", 300
    process = start(*run, "--out", "parts")
    wait_for(workdir / "parts/samples/latest.png", process)
    process.send_signal(signal.SIGTERM)  # to the first rank alone
    code, output = finish(process)
    assert (code, output.count("stopped by SIGTERM")) == (143, 1), output
    code, output = finish(start(*run, "--out", "parts"))
    assert (code, output.count("resuming from step")) == (0, 1), output
    assert finish(start(*run, "--out", "whole"))[0] == 0
    assert same_weights(workdir / "parts", workdir / "whole")
