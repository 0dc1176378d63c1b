import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import commands
from support.paths import ROOT


@pytest.fixture(autouse=True)
def _loopback(workdir, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_nameindex()[0][1])
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def finish(process):
    output = process.communicate(timeout=180)[0]
    return process.returncode, output


def test_two_nodes_under_torchrun_give_the_gradient_of_one_process(workdir):
    shutil.copy(ROOT / "tests/support/recorder.py", workdir)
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
    nodes = [commands.start(*run, "--out", "two", launcher=f"{torchrun} --node-rank {rank}".split()) for rank in (0, 1)]
    (code, output), (other_code, other_output) = map(finish, nodes)
    assert (code, other_code) == (0, 0), output + other_output
    assert "cpu x 2" in output
    assert "preset" not in other_output
    assert commands.train(*run, "--out", "one") == 0
    one, two = (torch.load(f"gradient-{ranks}.pt") for ranks in (1, 2))
    assert (one - two).norm() < 1e-4 * one.norm()


def test_a_stopped_two_rank_run_resumes_bit_for_bit_with_its_heads_state_equal_on_both(workdir, monkeypatch):
    shutil.copy(ROOT / "tests/support/recorder.py", workdir)
    monkeypatch.setenv("SLURM_NTASKS", "1")  # a batch job, in which we start the second process ourselves
    run = (
        "--trainer.devices",
        2,
        "--steps",
        40,
        "--terms",
        "[{head: {class_path: recorder.Memory}}, "
        "{head: {class_path: Learned, init_args: {kernel: {class_path: Laplace}}}}]",
        "--trainer.callbacks",
        "[recorder.HeadStates]",
    )
    process = commands.start(*run, "--out", "parts")
    commands.wait_for(workdir / "parts/samples/latest.png", process)
    process.send_signal(signal.SIGTERM)  # to the first rank alone
    code, output = finish(process)
    assert (code, output.count("stopped by SIGTERM")) == (143, 1), output
    code, output = finish(commands.start(*run, "--out", "parts"))
    assert (code, output.count("resuming from step")) == (0, 1), output
    assert finish(commands.start(*run, "--out", "whole"))[0] == 0
    assert commands.same_weights(workdir / "parts", workdir / "whole")
    assert "cpu x 2" in output
    first, second = (torch.load(f"heads-{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert first["flows.0.head.gap"].all()


def test_two_ranks_keep_to_a_time_budget_and_score_without_deadlock(workdir):
    np.save("images.npy", np.random.default_rng(0).integers(256, size=(100, 8, 8), dtype=np.uint8))
    Path("script.py").write_text(
        f"import sys; sys.path.append({str(ROOT / 'tests')!r})\n"
        "import mmdgen, timm; from support import fake_hub; timm.create_model = fake_hub.fetch\n"
        "model = mmdgen.train('images.npy', minutes=0.01, score_network='test_resnet', trainer={'devices': 2})\n"
        "assert model.sample(2).shape == (2, 1, 8, 8)"
    )
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stderr
    assert "frechet[test_resnet]" in Path("runs/images/metrics.csv").read_text()
