import errno
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from support import commands
from support.callbacks import interrupt

from mmdgen import load
from mmdgen.run.folder import RunFolder

pytestmark = pytest.mark.usefixtures("workdir")


@pytest.fixture
def hang_ups():
    """They count, even if the tests themselves run under nohup."""
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, before)


@pytest.mark.usefixtures("hang_ups")
def test_a_run_under_nohup_outlives_a_hang_up(capsys):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    assert commands.train("--data", "ring", "--steps", 4, *interrupt(2, signal.SIGHUP)) == 0
    assert "step 4/4" in capsys.readouterr().out


@pytest.mark.usefixtures("hang_ups")
@pytest.mark.parametrize("data", ["ring", "images.npy"])
def test_a_run_stopped_by_signals_resumes_bit_for_bit(data, workdir, capsys):
    np.save("images.npy", np.random.default_rng(0).integers(256, size=(50, 16, 16), dtype=np.uint8))
    run = ("--data", data, "--steps", 105, "--head", "random-features", "--head.num_features", 16, "--report_every", 50)
    assert commands.train(*run, "--out", "whole") == 0
    for step, number in [
        (7, signal.SIGINT),
        (20, signal.SIGHUP),
        (100, signal.SIGTERM),
    ]:  # the last is at the end of an epoch
        assert commands.train(*run, "--out", "parts", *interrupt(step, number)) == 128 + number
        assert f"saved at step {step};" in capsys.readouterr().out
        torch.testing.assert_close(load("parts").sample(3, seed=0), load("parts/last.ckpt").sample(3, seed=0))
    assert commands.train(*run, "--out", "parts") == 0
    assert "resuming from step 100\n" in capsys.readouterr().out
    assert commands.same_weights(workdir / "whole", workdir / "parts")
    assert Path("whole/metrics.csv").read_text() == Path("parts/metrics.csv").read_text()


def test_a_killed_run_resumes_bit_for_bit_and_a_live_one_keeps_others_out(workdir, capsys):
    run = "--steps", 400, "--save_every_seconds", 0
    process = commands.start(*run)
    commands.wait_for(workdir / "runs/ring/last.ckpt", process)
    process.send_signal(signal.SIGSTOP)
    assert commands.train(*run) == 2
    assert "another process is training" in capsys.readouterr().err
    process.kill()
    process.communicate()
    assert commands.train("--steps", 400) == 0
    assert "resuming from step" in capsys.readouterr().out
    assert commands.train("--steps", 400, "--out", "whole") == 0
    assert commands.same_weights(workdir / "whole", workdir / "runs/ring")


def test_a_full_disk_leaves_the_last_good_checkpoint(workdir, monkeypatch, capsys):
    def half_written(path, data):
        with path.open("wb") as file:
            file.write(data[: len(data) // 2])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))

    assert commands.train("--steps", 2) == 0
    before = Path("runs/ring/last.ckpt").read_bytes()
    monkeypatch.setattr(Path, "write_bytes", half_written)
    assert commands.train("--steps", 4) == 1
    assert "No space left" in capsys.readouterr().err
    assert Path("runs/ring/last.ckpt").read_bytes() == before
    assert not list(workdir.rglob("*partial*"))


def test_a_damaged_checkpoint_is_reported_and_not_restarted(capsys):
    assert commands.train("--steps", 2) == 0
    checkpoint = RunFolder("runs/ring").checkpoint
    checkpoint.write_bytes(checkpoint.read_bytes()[:999])
    assert commands.train("--steps", 4) == 2
    assert "truncated" in capsys.readouterr().err
