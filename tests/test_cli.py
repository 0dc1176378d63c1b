import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from commands import mmdgen, same_weights, train
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mmdgen import InputError, load
from mmdgen.resources import shipped

pytestmark = pytest.mark.usefixtures("workdir")
ROOT = Path(__file__).parent.parent
RNG = np.random.default_rng(0)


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


def test_a_users_point_cloud_gets_its_modes_and_their_weights_in_its_own_units():
    centres, shares, units = (np.array([[0, 0], [2, 0], [0, 2], [-2, -2]]), [0.55, 0.25, 0.15, 0.05], [1e-3, 1e6])
    points = centres[RNG.choice(4, 5000, p=shares)] + 0.05 * RNG.standard_normal((5000, 2))
    np.save("cloud.npy", np.column_stack([points * units + [7, 0], np.full(5000, 42)]))
    assert mmdgen("train", "--data", "cloud.npy", "--steps", 2000, "--trainer.accelerator", "cpu") == 0
    assert mmdgen("sample", "runs/cloud", "-n", 10_000, "--out", "out.npy") == 0
    samples = np.load("out.npy")
    near = np.linalg.norm(((samples[:, :2] - [7, 0]) / units)[:, None] - centres, axis=-1) < 0.2
    assert near.mean(0) == pytest.approx(shares, abs=0.03)
    assert (samples[:, 2] == 42).all()
    assert mmdgen("eval", "runs/cloud", "--data", "cloud.npy") == 0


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
    assert train(*arguments) == 2
    error = capsys.readouterr().err
    assert error.startswith("error: ")
    assert message in error
    assert not (workdir / "runs").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_as_people_type_it(encoding, capsys):
    text = "# réglages\r\nversion: '1'\r\nlr: 1e-3\r\n"
    text += "conditional: No\r\nnoise: 1e-2\r\nhead:\r\n  kernel:\r\n    bandwidth: [1e-1, 1]\r\n"
    Path("mine.yaml").write_bytes(text.encode(encoding))
    assert train("--config", "mine.yaml", "--dry-run") == 0
    resolved = yaml.safe_load(capsys.readouterr().out)
    assert (resolved["lr"], resolved["noise"], resolved["conditional"]) == (0.001, 0.01, False)
    assert resolved["head"]["init_args"]["kernel"]["init_args"]["bandwidth"] == [0.1, 1]


@pytest.mark.parametrize("preset", shipped("configs", ".yaml"))
def test_every_preset_resolves_to_an_mmd_head_with_noise(preset, capsys):
    assert mmdgen("train", "--config", preset, "--dry-run") == 0
    resolved = yaml.safe_load(capsys.readouterr().out)
    assert resolved["head"]["class_path"] == "mmdgen.heads.Exact"
    assert resolved["noise"]["init_args"]["beta"] > 0


@pytest.mark.filterwarnings("error")
def test_another_kernel_keeps_the_presets_bandwidths(capsys):
    assert train("--head.kernel", "Matern", "--head.kernel.nu", 2.5, "--dry-run") == 0
    kernel = yaml.safe_load(capsys.readouterr().out)["head"]["init_args"]["kernel"]
    assert kernel == {"class_path": "mmdgen.kernels.Matern", "init_args": {"bandwidth": [0.03, 0.12, 2.0], "nu": 2.5}}


def test_the_saved_config_repeats_the_run(workdir):
    assert (
        train(
            "--data", "moons", "--steps", 5, "--seed", 3, "--head", "nystrom", "--head.num_landmarks", 9, "--out", "a"
        )
        == 0
    )
    assert mmdgen("train", "--config", "a/config.yaml", "--out", "b") == 0
    assert same_weights(workdir / "a", workdir / "b")


@pytest.mark.parametrize(
    "head, name",
    [("random-features", "RandomFeatures"), ("Nystrom", "Nystrom"), ("sinkhorn", "Sinkhorn"), ("learned", "Learned")],
)
def test_each_head_is_one_setting_away(head, name, pictures):
    assert train("--data", pictures, "--steps", 2, "--head", head, "--out", "run") == 0
    assert yaml.safe_load(Path("run/config.yaml").read_text())["head"]["class_path"] == f"mmdgen.heads.{name}"


def test_a_small_folder_trains_conditionally_and_samples_in_every_form(pictures, capsys):
    assert (
        train(
            "--data", pictures, "--steps", 3, "--conditional", "true", "--out", "run", "--trainer.logger", "tensorboard"
        )
        == 0
    )
    assert capsys.readouterr().out.startswith("my [red] photos: 6 colour images of 22x18 in 2 classes; preset photos")
    assert list(Path("run/tensorboard").glob("events.*"))
    for out in ("grid.png", "many/", "array.npy", "walk.gif"):
        assert mmdgen("sample", "run", "-n", 5, "--class", "dögs", "--out", out) == 0
    array = np.load("array.npy")
    expected = load("run").sample(5, seed=0, label=1).movedim(1, -1)
    assert array.dtype == np.uint8
    assert np.abs(array - 255 * expected.numpy()).max() < 1
    np.testing.assert_array_equal(np.asarray(Image.open("many/000004.png")), array[4])
    assert Image.open("walk.gif").n_frames > 30
    for arguments in (["--out", "many/"], ["--class", "cows"], ["-n", 0], ["-n", 10**6], ["--out", "a.doc"]):
        assert mmdgen("sample", "run", *arguments) == 2
    assert train("--data", pictures, "--steps", 1, "--init", "run", "--lr", 1e-9, "--out", "further") == 0
    torch.testing.assert_close(load("further").sample(5, seed=0, label=1).movedim(1, -1), expected)


def test_the_kind_of_data_chooses_the_preset(pictures, capsys):
    Path("scans").mkdir()
    for i, image in enumerate(grey := RNG.integers(256, size=(40, 16, 16), dtype=np.uint8)):
        Image.fromarray(image).convert("RGB").save(f"scans/{i}.jpg")
    Path("scans/0.jpg").write_bytes(b"")
    arrays = {"grey": grey, "one": grey[..., None], "rgb": np.stack([grey, ~grey, grey], -1), "rows": grey[:, 0]}
    for name, array in arrays.items():
        np.save(name, array)
    expected = {
        "photos": [pictures, "cifar10", "rgb.npy"],
        "images": ["scans", "fashion-mnist", "grey.npy", "one.npy"],
        "points": ["ring", "rows.npy"],
    }
    for preset, sources in expected.items():
        for source in sources:
            assert train("--data", source, "--dry-run") == 0
            assert yaml.safe_load(capsys.readouterr().out)["preset"] == preset, source


def test_offline_colour_data_is_refused_with_the_ways_out(pictures, hub, capsys):
    hub.online = False
    assert train("--data", pictures, "--steps", 1) == 2
    error = capsys.readouterr().err
    assert error.startswith("error: could not download convnext_atto")
    assert "--encoders.weights" in error
    assert "--config images" in error
    assert train("--data", pictures, "--steps", 1, "--config", "photos-gpu") == 2
    assert "copy ~/.cache/huggingface" in capsys.readouterr().err
    assert not Path("runs").exists()
    assert train("--data", pictures, "--steps", 1, "--config", "images") == 0


def test_paths_that_look_like_numbers_stay_as_typed(workdir):
    Path("0123").mkdir()
    for i, image in enumerate(RNG.integers(256, size=(4, 8, 8), dtype=np.uint8)):
        Image.fromarray(image).save(f"0123/{i}.png")
    Path("mine.yaml").write_text("data: 0123\nout: 2024.10\ncache_dir: 1e3\nsteps: 1")
    assert train("--config", "mine.yaml") == 0
    assert train("--data", "0123", "--init", "2024.10", "--cache_dir", "0x10", "--out", "1_0", "--steps", 1) == 0
    assert train("--out", "1_0", "--steps", 2) == 0
    assert {path.name for path in workdir.iterdir()} == {"0123", "mine.yaml", "2024.10", "1e3", "0x10", "1_0"}


@pytest.mark.parametrize("command", ["eval ring --data ring -n", "flow --config gaussians --particles"])
def test_other_commands_refuse_a_billion(command, capsys):
    assert mmdgen(*command.split(), 10**9) == 2
    assert "past the limit" in capsys.readouterr().err


def test_tensorboard_gets_scalars_pictures_and_settings():
    assert train("--steps", 2, "--trainer.logger", "tensorboard") == 0
    events = EventAccumulator("runs/ring/tensorboard").Reload()
    assert [event.step for event in events.Images("samples")] == [0, 2]
    assert events.Scalars("spread")[-1].step == 2
    assert b"batch_size: 32" in events.Tensors("settings/text_summary")[0].tensor_proto.string_val[0]


@pytest.mark.parametrize("command", ["train", "sample ring", "eval ring --data ring", "flow --config gaussians"])
@pytest.mark.parametrize("device, message", [("cuda:99", "does not work here"), ("tpu", "no device 'tpu'")])
def test_every_command_probes_its_device(command, device, message, workdir, capsys):
    assert mmdgen(*command.split(), "--device", device) == 2
    assert message in capsys.readouterr().err
    assert not list(workdir.iterdir())


MINE = """
import numpy as np, torch
from mmdgen.data import DataModule, Samples
from mmdgen.kernels import RadialKernel

class Rough(RadialKernel):
    def profile(self, sq_dist):
        return 1 / (1 + sq_dist.sqrt())

class Net(torch.nn.Module):
    def __init__(self, shape, width: int = 8):
        super().__init__()
        self.latent_dim, self.layer = width, torch.nn.Linear(width, shape[0])

    def forward(self, latents):
        return self.layer(latents)

class Squares(torch.nn.Module):
    def forward(self, points):
        return [points, points**2]

class Line(DataModule):
    def load(self):
        return Samples(np.linspace(100, 200, 300))
"""


def test_classes_from_a_file_in_the_working_directory(workdir, capsys):
    Path("mine.py").write_text(MINE)
    Path("run.yaml").write_text("data: mine.Line\nhead: {kernel: {class_path: mine.Rough}}\nencoders: [mine.Squares]")
    assert train("--config", "run.yaml", "--steps", 500, "--out", "kernel") == 0
    assert (
        train("--config", "run.yaml", "--generator", "mine.Net", "--generator.width", 3, "--steps", 2, "--out", "net")
        == 0
    )
    assert capsys.readouterr().out.endswith("mmdgen sample net --generator mine.Net\n")
    assert mmdgen("sample", "net", "--generator", "mine.Net", "--out", "line.npy") == 0
    assert np.load("line.npy").shape == (2000,)
    del sys.modules["mine"]
    Path("mine.py").write_text("raise SystemExit('a file was allowed to import this')")
    assert load("kernel").sample(2000).mean().item() == pytest.approx(150, abs=8)
    for model in ("net", "net/last.ckpt"):
        with pytest.raises(InputError, match=r"--generator module\.Class"):
            load(model)
