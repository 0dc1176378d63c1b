"""Stopping, resuming, and protecting a run folder."""

import errno
import os
import signal
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
import yaml
from commands import contents, mmdgen, same_weights, start, state, train, wait_for

from mmdgen import load
from mmdgen.data.sources import open_source
from mmdgen.run import presets
from mmdgen.run.folder import RunFolder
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


@pytest.fixture
def hang_ups():
    """They count, even if the tests themselves run under nohup."""
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, before)


@pytest.mark.usefixtures("hang_ups")
def test_a_run_under_nohup_outlives_a_hang_up(capsys):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    assert train("--data", "ring", "--steps", 4, *interrupt(2, signal.SIGHUP)) == 0
    assert "step 4/4" in capsys.readouterr().out


@pytest.mark.usefixtures("hang_ups")
@pytest.mark.parametrize("data", ["ring", "images.npy"])
def test_a_run_stopped_by_signals_resumes_bit_for_bit(data, workdir, capsys):
    np.save("images.npy", np.random.default_rng(0).integers(256, size=(50, 16, 16), dtype=np.uint8))
    run = ("--data", data, "--steps", 105, "--head", "random-features", "--head.num_features", 16, "--report_every", 50)
    assert train(*run, "--out", "whole") == 0
    for step, number in [
        (7, signal.SIGINT),
        (20, signal.SIGHUP),
        (100, signal.SIGTERM),
    ]:  # the last is at the end of an epoch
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


def test_collapse_is_reported_and_again_when_the_command_is_repeated(capsys):
    for _ in range(2):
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


def test_a_run_resumes_from_its_own_settings_when_the_presets_have_changed(workdir, monkeypatch):
    run = "--steps", 6, "--head", "nystrom"
    assert train(*run, "--out", "whole") == 0
    assert train(*run, "--out", "parts", *interrupt(3)) == 130
    stored = yaml.safe_load(Path("parts/config.yaml").read_text())
    del stored["terms"], stored["generator"]["init_args"]["depth"]  # as if these had come later
    Path("parts/config.yaml").write_text(yaml.safe_dump(stored))

    def changed(path, read=presets.read_config):
        return yaml.safe_load(yaml.safe_dump(read(path)).replace("lr: 0.01", "lr: 0.5").replace("128", "7"))

    monkeypatch.setattr(presets, "read_config", changed)
    assert train(*run, "--out", "parts", "--config", "points") == 0
    assert mmdgen("train", "--config", "whole/config.yaml", "--out", "again") == 0
    assert same_weights(workdir / "whole", workdir / "parts")
    assert same_weights(workdir / "whole", workdir / "again")


def test_the_folder_alone_resumes_a_run(capsys):
    assert train("--data", "moons", "--steps", 6, "--lr", 0.003, "--out", "run", *interrupt(3)) == 130
    assert mmdgen("train", "--out", "run") == 0
    assert "resuming from step 3\nstep 6/6" in capsys.readouterr().out


def test_a_callback_that_stops_training_leaves_a_model(capsys):
    timer = "[{class_path: Timer, init_args: {duration: '00:00:00:01'}}]"
    for _ in range(2):  # the second time, the timer has run out before the first step
        assert train("--steps", 10**7, "--trainer.callbacks", timer) == 0
        assert "a callback stopped training" in capsys.readouterr().out
        assert torch.load("runs/ring/last.ckpt")["global_step"] > 0
        torch.testing.assert_close(load("runs/ring").sample(3, seed=0), load("runs/ring/last.ckpt").sample(3, seed=0))


def test_a_closed_pipe_does_not_stop_training():
    process = start("--steps", 40, "--report_every", 10)
    process.stdout.readline()
    process.stdout.close()
    assert process.wait(120) == 0
    assert torch.load("runs/ring/last.ckpt")["global_step"] == 40


def test_a_run_that_never_saved_does_not_choose_the_preset_of_the_next(capsys):
    assert train("--steps", 1, "--out", "run") == 0
    for name in ("last.ckpt", "generator.safetensors"):
        Path("run", name).unlink()
    np.save("images.npy", np.random.default_rng(0).integers(256, size=(9, 8, 8), dtype=np.uint8))
    assert train("--data", "images.npy", "--steps", 1, "--out", "run") == 0
    assert "preset images" in capsys.readouterr().out


def test_the_users_own_copy_of_a_whole_config_is_not_taken_for_a_run(workdir, capsys):
    assert train("--steps", 1, "--dry-run") == 0
    Path("mine").mkdir()
    Path("mine/config.yaml").write_text(capsys.readouterr().out + "# my notes")
    Path("mine/metrics.csv").write_text("my,results")
    before = contents(workdir)
    assert train("--config", "mine/config.yaml", "--out", "mine") == 2
    assert contents(workdir) == before


@pytest.mark.parametrize("variables", [{"SLURM_NTASKS": "4"}, {"SLURM_NTASKS": "4", "SLURM_STEP_ID": "0"}])
def test_a_slurm_job_does_not_set_the_cluster(variables, monkeypatch, capsys):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("lightning.fabric.plugins.environments.MPIEnvironment.detect", pytest.fail)
    assert train("--steps", 1) == 0
    assert "cpu, float32" in capsys.readouterr().out


def test_a_run_folder_named_after_its_data_set_does_not_hide_it(workdir):
    for steps in ("1", "2"):
        assert mmdgen("train", "--data", "ring", "--out", "ring", "--steps", steps) == 0
    assert torch.load("ring/last.ckpt")["global_step"] == 2
    (workdir / "ring").rename("cifar10")
    assert open_source("cifar10")._folder is None
    for hidden in (workdir / "cifar10").glob(".*"):  # as in a copy, or a run of version 0.1
        hidden.unlink()
    assert open_source("cifar10")._folder is None


def test_a_signal_in_the_last_step_lets_the_run_finish_and_then_reaches_the_caller(workdir):
    from mmdgen import Interrupted, load, train

    with pytest.raises(Interrupted, match="after the run had finished"):
        train("ring", steps=2, trainer={"callbacks": [Interrupt(2)]}, progress=False)
    assert load("runs/ring").sample(1).shape == (1, 2)
