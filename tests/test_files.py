import sys

import pytest

from mmdgen import files

pytestmark = pytest.mark.usefixtures("workdir")


@pytest.mark.parametrize(
    "platform, typed", [("win32", r'sample "my runs\a&b" c\d'), ("linux", r"sample 'my runs\a&b' 'c\d'")]
)
def test_a_printed_command_suits_the_shell(platform, typed, monkeypatch):
    monkeypatch.setattr(sys, "platform", platform)
    assert files.as_command("sample", r"my runs\a&b", r"c\d") == typed
