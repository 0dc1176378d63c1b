import csv
import json

import pytest
from PIL import Image

from mmdgen.cli.main import main
from mmdgen.resources import shipped


@pytest.mark.parametrize("preset", shipped("configs/flows", ".yaml"))
def test_every_flow_preset_writes_its_files(preset, tmp_path):
    short = ["--steps", "4"] if preset in ("gaussians", "spiral") else ["--epochs", "2", "--ksd_epochs", "2"]
    assert main(["flow", "--config", preset, "--out", str(tmp_path), *short]) == 0
    with Image.open(tmp_path / "flow.gif") as gif, Image.open(tmp_path / "mmd2.png") as plot:
        assert gif.n_frames > 1
        assert plot.width == {"gaussians": 600, "spiral": 600, "figure1": 1200, "figure1-paper": 1200}.get(preset, 800)
    methods = {row["method"] for row in csv.DictReader((tmp_path / "metrics.csv").read_text().splitlines())}
    assert methods == {"plain", "noisy", *(["diffusion", "ksd"] if preset in ("figure1", "figure1-paper") else [])}
    summary = json.loads((tmp_path / "summary.json").read_text())
    finals = summary.get("final_mmd2") or summary["final_test_error"]
    assert summary["median_ratio"] == pytest.approx(finals["plain"][0] / finals["noisy"][0])


def test_a_flow_repeats_from_its_saved_config_and_keeps_other_results(tmp_path, capsys):
    out = ["--out", str(tmp_path)]
    assert main(["flow", "--config", "gaussians", "--steps", "2", *out]) == 0
    first = (tmp_path / "metrics.csv").read_text()
    assert main(["flow", "--config", str(tmp_path / "config.yaml"), *out]) == 0
    assert main(["flow", "--config", "gaussians", "--steps", "3", *out]) == 2
    assert "steps is 2 there and 3 here" in capsys.readouterr().err
    assert (tmp_path / "metrics.csv").read_text() == first
