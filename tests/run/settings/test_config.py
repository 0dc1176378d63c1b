from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image
from support import commands

from mmdgen.resources import shipped

pytestmark = pytest.mark.usefixtures("workdir")
RNG = np.random.default_rng(0)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_as_people_type_it(encoding, capsys):
    text = "# réglages\r\nversion: '1'\r\nlr: 1e-3\r\n"
    text += "conditional: No\r\nnoise: 1e-2\r\nhead:\r\n  kernel:\r\n    bandwidth: [1e-1, 1]\r\n"
    Path("mine.yaml").write_bytes(text.encode(encoding))
    assert commands.train("--config", "mine.yaml", "--dry-run") == 0
    resolved = yaml.safe_load(capsys.readouterr().out)
    assert (resolved["lr"], resolved["noise"], resolved["conditional"]) == (0.001, 0.01, False)
    assert resolved["head"]["init_args"]["kernel"]["init_args"]["bandwidth"] == [0.1, 1]


@pytest.mark.parametrize("preset", shipped("configs", ".yaml"))
def test_every_preset_resolves_to_an_mmd_head_with_noise(preset, capsys):
    assert commands.mmdgen("train", "--config", preset, "--dry-run") == 0
    resolved = yaml.safe_load(capsys.readouterr().out)
    if preset == "chain":  # whose particles stay in place
        assert (resolved["head"]["class_path"], resolved["noise"]) == ("mmdgen.heads.Discrete", 0)
        return
    assert resolved["head"]["class_path"] == "mmdgen.heads.Exact"
    assert resolved["noise"]["init_args"]["beta"] > 0


@pytest.mark.filterwarnings("error")
def test_another_kernel_keeps_the_presets_bandwidths(capsys):
    assert commands.train("--head.kernel", "Matern", "--head.kernel.nu", 2.5, "--dry-run") == 0
    kernel = yaml.safe_load(capsys.readouterr().out)["head"]["init_args"]["kernel"]
    assert kernel == {"class_path": "mmdgen.kernels.Matern", "init_args": {"bandwidth": [0.03, 0.12, 2.0], "nu": 2.5}}


def test_the_saved_config_repeats_the_run(workdir):
    assert (
        commands.train(
            "--data", "moons", "--steps", 5, "--seed", 3, "--head", "nystrom", "--head.num_landmarks", 9, "--out", "a"
        )
        == 0
    )
    assert commands.mmdgen("train", "--config", "a/config.yaml", "--out", "b") == 0
    assert commands.same_weights(workdir / "a", workdir / "b")


@pytest.mark.parametrize(
    "head, name",
    [("random-features", "RandomFeatures"), ("Nystrom", "Nystrom"), ("sinkhorn", "Sinkhorn"), ("learned", "Learned")],
)
def test_each_head_is_one_setting_away(head, name, pictures):
    assert commands.train("--data", pictures, "--steps", 2, "--head", head, "--out", "run") == 0
    assert yaml.safe_load(Path("run/config.yaml").read_text())["head"]["class_path"] == f"mmdgen.heads.{name}"


def test_paths_that_look_like_numbers_stay_as_typed(workdir):
    Path("0123").mkdir()
    for i, image in enumerate(RNG.integers(256, size=(4, 8, 8), dtype=np.uint8)):
        Image.fromarray(image).save(f"0123/{i}.png")
    Path("mine.yaml").write_text("data: 0123\nout: 2024.10\ncache_dir: 1e3\nsteps: 1")
    assert commands.train("--config", "mine.yaml") == 0
    assert (
        commands.train("--data", "0123", "--init", "2024.10", "--cache_dir", "0x10", "--out", "1_0", "--steps", 1) == 0
    )
    assert commands.train("--out", "1_0", "--steps", 2) == 0
    assert {path.name for path in workdir.iterdir()} == {"0123", "mine.yaml", "2024.10", "1e3", "0x10", "1_0"}
