"""Running the command line, in this process or in its own."""

import subprocess
import sys
import time

import torch

from mmdgen import train as train_in_python
from mmdgen.cli.main import main

SMALL = ["--batch_size", "32", "--real_batch_size", "32", "--generator.width", "16", "--trainer.accelerator", "cpu"]


def mmdgen(*arguments):
    return main([str(argument) for argument in arguments])


def train(*arguments):
    return mmdgen("train", *SMALL, *arguments)


def start(*arguments, launcher=()):
    command = [sys.executable, *launcher, "-m", "mmdgen", "train", *SMALL, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def wait_for(path, process):
    deadline = time.monotonic() + 120
    while not path.exists():
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)


def state(folder):
    return torch.load(folder / "last.ckpt", weights_only=True)["state_dict"]


def same_weights(a, b):
    return state(a).keys() == state(b).keys() and all(map(torch.equal, state(a).values(), state(b).values()))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


QUICK = {"steps": 1, "batch_size": 32, "real_batch_size": 32, "progress": False}


def train_small(data=None, **settings):
    """`mmdgen.train` with the settings of `train`."""
    small = dict(batch_size=32, real_batch_size=32, generator={"width": 16}, device="cpu")
    return train_in_python(data, **small | settings)
