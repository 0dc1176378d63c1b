"""Stopping, resuming, and protecting a run folder."""

import errno
import os
import signal
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
from commands import contents, same_weights, start, state, train, wait_for

from mmdgen import load
from mmdgen.run_folder import RunFolder
from mmdgen.training import FlowModule

pytestmark = pytest.mark.usefixtures("workdir")


class Interrupt(lightning.Callback):
    def __init__(self, step: int, number: int = signal.SIGINT) -> None:
        self.step, self.number = step, number

    def on_before_backward(self, trainer, *args):
        if trainer.global_step + 1 == self.step:
            signal.raise_signal(self.number)


def interrupt(step, number=signal.SIGINT):
    return (
        "--trainer.callbacks",
        f"[{{class_path: test_runs.Interrupt, init_args: {{step: {step}, number: {number:d}}}}}]",
    )


@pytest.mark.parametrize("data", ["ring", "images.npy"])
def test_a_run_stopped_by_signals_resumes_bit_for_bit(data, workdir, capsys):
    np.save("images.npy", np.random.default_rng(0).integers(256, size=(50, 16, 16), dtype=np.uint8))
    run = ("--data", data, "--steps", 105, "--head", "random-features", "--head.num_features", 16, "--report_every", 50)
    assert train(*run, "--out", "whole") == 0
    for step, number in [(7, signal.SIGINT), (100, signal.SIGTERM)]:  # the second is at the end of an epoch
        assert train(*run, "--out", "parts", *interrupt(step, number)) == 128 + number
        assert f"saved at step {step};" in capsys.readouterr().out
        torch.testing.assert_close(load("parts").sample(3, seed=0), load("parts/last.ckpt").sample(3, seed=0))
    assert train(*run, "--out", "parts") == 0
    assert "resuming from step 100\n" in capsys.readouterr().out
    assert same_weights(workdir / "whole", workdir / "parts")
    assert Path("whole/metrics.csv").read_text() == Path("parts/metrics.csv").read_text()


def test_a_killed_run_resumes_bit_for_bit_and_a_live_one_keeps_others_out(workdir, capsys):
    run = "--steps", 400, "--save_every_seconds", 0
    process = start(*run)
    wait_for(workdir / "runs/ring/last.ckpt", process)
    process.send_signal(signal.SIGSTOP)
    assert train(*run) == 2
    assert "another process is training" in capsys.readouterr().err
    process.kill()
    process.communicate()
    assert train("--steps", 400) == 0
    assert "resuming from step" in capsys.readouterr().out
    assert train("--steps", 400, "--out", "whole") == 0
    assert same_weights(workdir / "whole", workdir / "runs/ring")


def test_more_steps_extend_a_finished_run_on_the_new_schedule(workdir, capsys):
    assert train("--steps", 60, "--lr", 0.01) == 0
    before = contents(workdir / "runs")
    Path("runs/ring/generator.safetensors").unlink()
    assert train("--steps", 60, "--lr", 0.01) == 0
    assert "has already finished" in capsys.readouterr().out
    assert contents(workdir / "runs") == before
    assert train("--steps", 400, "--lr", 0.01, "--report_every", 70, *interrupt(201)) == 130
    checkpoint = torch.load("runs/ring/last.ckpt")
    assert checkpoint["optimizer_states"][0]["param_groups"][0]["lr"] == pytest.approx(0.005)


def test_other_settings_or_data_are_refused_and_nothing_is_touched(workdir, capsys):
    np.save("a.npy", np.arange(50))
    assert train("--data", "a.npy", "--steps", 2, "--out", "run") == 0
    before = contents(workdir / "run")
    for arguments, message in [
        (["--lr", 0.5], "lr is"),
        (["--head.kernel.bandwidth", 2], "head.kernel.bandwidth is"),
        (["--head", "sinkhorn"], "head is mmdgen.heads.Exact there and mmdgen.heads.Sinkhorn here"),
        (["--data", "ring"], "other data: a.npy"),
    ]:
        assert train("--data", "a.npy", "--steps", 4, "--out", "run", *arguments) == 2
        assert message in capsys.readouterr().err
    Path("a.npy").rename("moved.npy")
    np.save("a.npy", np.arange(50) ** 2)
    assert train("--data", "a.npy", "--steps", 4, "--out", "run") == 2
    assert contents(workdir / "run") == before
    assert train("--data", "moved.npy", "--steps", 4, "--out", "run") == 0


@pytest.mark.parametrize("name", ["thesis.tex", "config.yaml"])
def test_a_folder_of_other_files_is_refused(name, workdir):
    Path(name).write_text("lr: 0.1")
    assert train("--steps", 1, "--out", ".") == 2
    assert contents(workdir) == {workdir / name: b"lr: 0.1"}


def test_a_full_disk_leaves_the_last_good_checkpoint(workdir, monkeypatch, capsys):
    def half_written(path, data):
        with path.open("wb") as file:
            file.write(data[: len(data) // 2])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))

    assert train("--steps", 2) == 0
    before = Path("runs/ring/last.ckpt").read_bytes()
    monkeypatch.setattr(Path, "write_bytes", half_written)
    assert train("--steps", 4) == 1
    assert "No space left" in capsys.readouterr().err
    assert Path("runs/ring/last.ckpt").read_bytes() == before
    assert not list(workdir.rglob("*partial*"))


def test_a_damaged_checkpoint_is_reported_and_not_restarted(capsys):
    assert train("--steps", 2) == 0
    checkpoint = RunFolder("runs/ring").checkpoint
    checkpoint.write_bytes(checkpoint.read_bytes()[:999])
    assert train("--steps", 4) == 2
    assert "truncated" in capsys.readouterr().err


@pytest.mark.parametrize("lr", [10, 1e30])
def test_divergence_is_reported(lr, workdir, capsys):
    assert train("--steps", 100, "--lr", lr, "--report_every", 10, "--save_every_seconds", 0) == 1
    assert "training diverged" in capsys.readouterr().err
    assert all(tensor.isfinite().all() for tensor in state(workdir / "runs/ring").values())


class Stuck(torch.nn.Module):
    latent_dim = 2

    def __init__(self, width: int = 0) -> None:
        super().__init__()
        self.point = torch.nn.Parameter(torch.zeros(2))

    def forward(self, latents):
        return self.point + 0 * latents


def test_collapse_is_reported(capsys):
    assert train("--steps", 200, "--generator", "test_runs.Stuck") == 1
    assert "collapsed" in capsys.readouterr().err


def test_running_out_of_memory_names_the_setting(monkeypatch, capsys):
    def exhaust(*args):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(FlowModule, "training_step", exhaust)
    assert train("--steps", 2) == 1
    assert "Lower --batch_size (now 32)" in capsys.readouterr().err
    assert train("--steps", 2, "--batch_size", 16) == 1  # nothing was saved, so the folder takes the new setting
    assert "(now 16)" in capsys.readouterr().err
