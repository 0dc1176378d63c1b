import pytest
import torch
from support import commands

from mmdgen.run.plan import make_plan

pytestmark = pytest.mark.usefixtures("workdir")


@pytest.mark.parametrize("command", ["train", "sample ring", "eval ring --data ring", "flow --config gaussians"])
@pytest.mark.parametrize("device, message", [("cuda:99", "does not work here"), ("tpu", "no device 'tpu'")])
def test_every_command_probes_its_device(command, device, message, workdir, capsys):
    assert commands.mmdgen(*command.split(), "--device", device) == 2
    assert message in capsys.readouterr().err
    assert not list(workdir.iterdir())


@pytest.mark.parametrize(
    "variable, rank, given, expected",
    [("LOCAL_RANK", 2, 4, "cuda:2"), ("SLURM_LOCALID", 3, 4, "cuda:3"), ("LOCAL_RANK", 0, [2, 3], "cuda:2")],
)
def test_a_rank_tries_only_its_own_gpu(variable, rank, given, expected, gpus, monkeypatch):
    monkeypatch.setenv(variable, str(rank))
    assert make_plan({"trainer": {"devices": given}}).device == torch.device("cuda")
    assert gpus == [expected]
