import pytest
from support import commands

pytestmark = pytest.mark.usefixtures("workdir")


@pytest.mark.parametrize("lr", [10, 1e30])
def test_divergence_is_reported(lr, workdir, capsys):
    assert commands.train("--steps", 100, "--lr", lr, "--report_every", 10, "--save_every_seconds", 0) == 1
    assert "training diverged" in capsys.readouterr().err
    assert all(tensor.isfinite().all() for tensor in commands.state(workdir / "runs/ring").values())


def test_collapse_is_reported_and_again_when_the_command_is_repeated(capsys):
    for _ in range(2):
        assert commands.train("--steps", 200, "--generator", "support.own_classes.Stuck") == 1
        assert "collapsed" in capsys.readouterr().err
