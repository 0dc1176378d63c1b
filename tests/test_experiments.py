import csv
import json

import pytest
import torch
from PIL import Image

from mmdgen import NoisyFlow, mmd2
from mmdgen.cli.main import main
from mmdgen.experiments.dense_student import DenseStudent
from mmdgen.experiments.neurons import Neurons
from mmdgen.heads import Exact, FeatureMap
from mmdgen.kernels import Gaussian
from mmdgen.resources import shipped
from mmdgen.schedules import Adaptive, Constant


def final_mmd2(x, y, kernel, step_size, noise, steps):
    """Leading dimensions are independent flows, so five seeds run as one batch."""
    return mmd2(NoisyFlow(Exact(kernel), step_size, noise).run(x, y, steps), y, kernel)


def test_noise_ends_100_times_below_the_plain_flow_between_gaussians():
    x, y = torch.randn(2, 5, 100, 2, dtype=torch.float64)
    plain, noisy = (
        final_mmd2(10 + x / 2, y, Gaussian(40**0.5), 5.0, noise, 16_000) for noise in (0.0, Constant(15.0, 8000))
    )
    assert (plain > 100 * noisy).all()


@pytest.mark.parametrize(
    "start, variance, step_size, corners", [(10, 40, 10.0, False), (5, 4, 4.0, False), (0, 1, 2.0, True)]
)
def test_the_adaptive_schedule_beats_the_plain_flow(start, variance, step_size, corners):
    x, y = torch.randn(2, 100, 2, dtype=torch.float64)
    if corners:
        y = 0.3 * y + torch.tensor([[2, 2], [2, -2], [-2, 2], [-2, -2]]).repeat(25, 1)
    h = variance**0.5
    plain, adaptive = (
        final_mmd2(start + x / 2, y, Gaussian(h), step_size, noise, 4000) for noise in (0.0, Adaptive(h))
    )
    assert adaptive < plain / 2


def test_the_neurons_closed_forms_match_autograd():
    inputs, particles = torch.randn(7, 4, dtype=torch.float64), torch.randn(5, 15, dtype=torch.float64)
    neurons, coefficients = Neurons(inputs), torch.randn(1, 7, dtype=torch.float64)
    w, a = particles[2, :12].reshape(3, 4), particles[2, 12:]
    torch.testing.assert_close(neurons(particles, inputs)[2, 1], torch.exp(-((a @ (w @ inputs[1]).relu()) ** 2) / 4))
    expected = FeatureMap.gradient(neurons, particles, inputs, coefficients)
    torch.testing.assert_close(neurons.gradient(particles, inputs, coefficients), expected)
    torch.testing.assert_close(neurons.gram(particles, inputs), FeatureMap.gram(neurons, particles, inputs))


def test_the_dense_student_steps_along_its_residuals_times_the_noised_slopes():
    student, inputs, targets = DenseStudent(4, 3, 2), torch.randn(7, 4) / 4, torch.rand(7)

    def responses(first, second):
        return torch.exp(-(((inputs.double() @ first.T).relu() @ second.T) ** 2) / 4)

    clean = [w.double() for w in student.weights]
    torch.manual_seed(1)
    noised = [(w + 0.3 * torch.randn(w.shape)).requires_grad_() for w in clean]
    slopes = torch.autograd.grad(((responses(*clean).mean(1) - targets) * responses(*noised).sum(1)).mean(), noised)
    torch.manual_seed(1)
    student.step(inputs, targets, step_size=0.5, beta=0.3)
    torch.testing.assert_close(student.weights, [(w - 0.5 * slope).float() for w, slope in zip(clean, slopes)])


def test_an_epoch_draws_every_input_once():
    neurons = Neurons(torch.arange(12.0)[:, None])
    first, second = (torch.cat([neurons.draw(4, None) for _ in range(3)]).flatten().tolist() for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(12))
    assert first != second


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
