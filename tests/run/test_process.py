import logging
import random
import signal
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
from support import commands
from support.callbacks import Interrupt
from support.commands import QUICK, train_small
from support.data import POINTS

import mmdgen
from mmdgen import InputError, load

pytestmark = pytest.mark.usefixtures("workdir")


def test_runs_in_two_threads_get_the_weights_that_they_get_alone():
    points = np.random.default_rng(0).random((300, 2))

    def train(out, seed, barrier=None):
        if barrier:
            barrier.wait()
        mmdgen.train(points, out=out, seed=seed, **QUICK | {"steps": 60})

    barrier = threading.Barrier(2)
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(train, f"beside{seed}", seed, barrier) for seed in (0, 1)]
        while not all(run.done() for run in runs):
            mmdgen.load("ring")
    for seed, run in enumerate(runs):
        run.result()
        train(f"alone{seed}", seed)
        assert commands.same_weights(Path(f"alone{seed}"), Path(f"beside{seed}"))


class Restless(lightning.Callback):
    def on_train_start(self, *args):
        random.random(), np.random.random(), torch.rand(1)


def test_the_process_is_left_as_it_was_found(capsys):
    def process():
        handlers = [signal.getsignal(number) for number in signal.valid_signals()]
        randomness = random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]
        level = logging.getLogger("lightning.pytorch").level
        return handlers, list(sys.path), list(warnings.filters), randomness, torch.get_rng_state().tolist(), level

    assert callable(mmdgen.evaluate)  # importing it is not what is tested
    before = process()
    model = train_small(POINTS, steps=2, progress=False, trainer={"callbacks": [Restless()]})
    mmdgen.evaluate(model, POINTS)
    with pytest.raises(InputError, match="stpes"):
        train_small(POINTS, stpes=2)
    with pytest.raises(mmdgen.TrainingError):
        train_small(POINTS, steps=20, lr=1e30, out="diverges", progress=False)
    assert process() == before
    assert capsys.readouterr() == ("", "")


def test_a_signal_in_the_last_step_lets_the_run_finish_and_then_reaches_the_caller(workdir):
    from mmdgen import Interrupted, train

    with pytest.raises(Interrupted, match="after the run had finished"):
        train("ring", steps=2, trainer={"callbacks": [Interrupt(2)]}, progress=False)
    assert load("runs/ring").sample(1).shape == (1, 2)
