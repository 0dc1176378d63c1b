from types import SimpleNamespace

import numpy as np
import pytest
import torch

from mmdgen.run.assembly import assemble
from mmdgen.run.plan import make_plan

pytestmark = pytest.mark.usefixtures("workdir")


def test_the_presets_batch_and_the_cache_fit_a_small_gpu_and_the_users_batch_stands(gpus, hub, monkeypatch):
    images = np.random.default_rng(0).integers(256, size=(4, 128, 128, 3), dtype=np.uint8)

    def batches(**settings):
        run = assemble(plan := make_plan({"data": images, **settings}))
        written = plan.config.written(run.settings)
        assert written["batch_size"] == run.module.options.batch_size
        return written["batch_size"], written["real_batch_size"]

    assert batches() == (128, 512)
    assert batches(real_batch_size=1024) == (128, 1024)
    assert batches(batch_size=256) == (256, 1024)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=24e9))
    assert batches() == (256, 1024)


def test_the_cache_leaves_a_step_its_memory():
    from mmdgen.training.memory import cache_budget

    assert [cache_budget(free, step=6e9) for free in (80e9, 10e9, 7e9)] == [40e9, 2e9, 0]
