import pytest
import torch
from support import commands

from mmdgen.run.trainers import choose_precision

pytestmark = pytest.mark.usefixtures("workdir")


@pytest.mark.parametrize("variables", [{"SLURM_NTASKS": "4"}, {"SLURM_NTASKS": "4", "SLURM_STEP_ID": "0"}])
def test_a_slurm_job_does_not_set_the_cluster(variables, monkeypatch, capsys):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("lightning.fabric.plugins.environments.MPIEnvironment.detect", pytest.fail)
    assert commands.train("--steps", 1) == 0
    assert "cpu, float32" in capsys.readouterr().out


@pytest.mark.parametrize(
    "device_type, instructions, on_images, with_backbone, expected",
    [
        ("cuda", True, True, False, "bf16-mixed"),
        ("cuda", False, True, False, "16-mixed"),
        ("cuda", True, False, False, "32-true"),
        ("cpu", True, True, True, "bf16-mixed"),
        ("cpu", True, True, False, "32-true"),
        ("cpu", False, True, True, "32-true"),
    ],
)
def test_sixteen_bits_are_automatic_where_they_pay(
    device_type, instructions, on_images, with_backbone, expected, monkeypatch
):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: instructions)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: instructions)
    assert choose_precision("auto", torch.device(device_type), on_images, with_backbone) == expected
    assert choose_precision("32-true", torch.device(device_type), on_images, with_backbone) == "32-true"
