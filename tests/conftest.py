import signal
import sys

import pytest


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    """A fresh working directory, for commands that are run in this process."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    for number, handler in handlers.items():
        signal.signal(number, handler)
    sys.modules.pop("mine", None)
