import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import commands
from support.paths import ROOT, STORED

import mmdgen

pytestmark = pytest.mark.usefixtures("workdir")


def test_a_default_run_prints_only_its_own_lines_and_fills_its_folder(workdir):
    command = [
        sys.executable,
        ROOT / "train.py",
        "--steps",
        "200",
        "--report_every",
        "100",
        "--trainer.accelerator",
        "cpu",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    first, *progress, last = done.stdout.splitlines()
    assert done.stderr == ""
    assert first == "ring: 100,000 points with 2 columns; preset points; cpu, float32"
    assert [line.split()[1] for line in progress] == ["0/200", "100/200", "200/200"]
    assert last.endswith("sample it with: mmdgen sample runs/ring")
    run = workdir / "runs" / "ring"
    assert {p.name for p in run.glob("[!.]*")} == {
        "generator.safetensors",
        "last.ckpt",
        "config.yaml",
        "metrics.csv",
        "loss.png",
        "README.md",
        "samples",
    }
    scores = [float(row["mmd2"]) for row in csv.DictReader((run / "metrics.csv").read_text().splitlines())]
    assert scores[-1] < scores[0] / 5


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"], ["list"]])
def test_help_and_list_do_not_import_torch(arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "mmdgen", *arguments], capture_output=True, text=True, check=True
    )
    assert "torch" not in done.stderr
    assert "preset" in done.stdout


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--data", "absent.npy"], "no file or folder 'absent.npy'"),
        (["--data", "rnig"], "not one of: ring"),
        (["--data", "nan.npy"], "first in row 3"),
        (["--data", "shape.npy"], "has shape (4, 2, 2, 2, 2)"),
        (["--data", "typo.yaml"], "not a .npy file"),
        (["--data", ""], "data is empty"),
        (["--out", ""], "out is empty"),
        (["--minutes", "1", "--steps", "5"], "not both"),
        (["--minutes", "-1"], "minutes must be positive"),
        (["--size", "32"], "size is for images"),
        (["--clusters", "0"], "clusters must be positive"),
        (["--batch_size", "4"], "needs 2 samples for each of 8"),
        (["--batch_size", "1000000000"], "batch_size is 1,000,000,000, past the limit of 100,000"),
        (["--clusters", "1000000"], "past the limit"),
        (["--generator.latent_dim", "1000000000"], "generator.latent_dim is"),
        (["--generator.width", "1000000"], "past the limit"),
        (["--generator.width", "16000"], "parameters, past the limit"),
        (["--head", "nystrom", "--head.num_landmarks", "99999"], "past the limit"),
        (["--flips", "true"], "flips are for images"),
        (["--lr"], "--lr needs a value"),
        (["--config", "nothing"], "neither a file nor a preset"),
        (["--config", "typo.yaml"], "learning_rate"),
        (["--config", "twice.yaml"], "'lr' is set twice"),
        (["--config", "empty.yaml"], "is empty"),
        (["--config", "blank.yaml"], "'lr' has no value"),
        (["--ema", "null"], "ema"),
        (["--generator", "null"], "generator"),
        (["--head", "sinkorn"], "Use exact, random-features"),
        (["--config", "tab.yaml"], "line 2"),
        (["--config", "newer.yaml"], "config version 2"),
        (["--config", "images"], "ConvNet makes images"),
        (["--stpes", "5"], "--stpes"),
        (["--head.kernel.bandwith", "5"], "bandwith"),
        (["--head.kernel.bandwidth", "-1"], "bandwidth must be positive"),
        (["--head.kernel", "nowhere.Kernel"], "nowhere"),
        (["--steps", "0"], "steps must be positive"),
        (["--lr", "fast"], "lr"),
        (["--conditional", "true"], "needs labels"),
        (["--noise", "Adaptive"], "particles only"),
        (["--init", "absent"], "no model at 'absent'"),
        (["--trainer.devices", "0"], "devices"),
        (["--out", "nan.npy/run"], "not a writable folder"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_no_folder(arguments, message, workdir, capsys):
    np.save("nan.npy", [0, 1, 2, np.nan])
    np.save("shape.npy", np.zeros((4, 2, 2, 2, 2)))
    files = {"typo": "learning_rate: 0.1", "twice": "lr: 0.1\nlr: 0.2", "newer": "version: 2"}
    for name, text in (files | {"empty": "", "blank": "lr:", "tab": "generator:\n\twidth: 8"}).items():
        Path(f"{name}.yaml").write_text(text)
    assert commands.train(*arguments) == 2
    error = capsys.readouterr().err
    assert error.startswith("error: ")
    assert message in error
    assert not (workdir / "runs").exists()


@pytest.mark.parametrize("command", ["eval ring --data ring -n", "flow --config gaussians --particles"])
def test_other_commands_refuse_a_billion(command, capsys):
    assert commands.mmdgen(*command.split(), 10**9) == 2
    assert "past the limit" in capsys.readouterr().err


def test_a_negative_condition_with_an_exponent_is_a_number():
    model = STORED / "v2/pairs"
    assert commands.mmdgen("sample", model, "--condition", "-1e-3", "-.2", "--out", "a.npy", "-n", 5) == 0
    np.testing.assert_array_equal(np.load("a.npy"), mmdgen.load(model).sample(5, 0, condition=[-1e-3, -0.2]))
