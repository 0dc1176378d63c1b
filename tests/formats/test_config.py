import json
from pathlib import Path

import pytest
from support import commands

pytestmark = pytest.mark.usefixtures("workdir")


def aliases(levels):
    lists = [f"&a{i} [{', '.join([f'*a{i - 1}' if i else '1'] * 9)}]" for i in range(levels)]
    return f"[{', '.join(lists)}]"


@pytest.mark.parametrize(
    "value, cause",
    [
        (aliases(6), "past the limit of 100,000 values"),
        ("[" * 3000 + "]" * 3000, "nested more than"),
        ("&a [*a]", "holds itself"),
        ("[&a0 []" + "".join(f", &a{i + 1} [*a{i}]" for i in range(100)) + "]", "nested more than"),
        ("9" * 5000, "digits"),
    ],
    ids=["aliases", "deep", "self-referring", "deep by aliases", "long number"],
)
@pytest.mark.parametrize("place", ["file", "quoted", "command line"])
def test_settings_that_are_too_large(value, cause, place, capsys):
    Path("c.yaml").write_text(f"seed: {json.dumps(value) if place == 'quoted' else value}\n")
    arguments = ["--terms", value] if place == "command line" else ["--config", "c.yaml"]
    assert commands.mmdgen("train", "--dry-run", *arguments) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    "text", ["seed: 2024-13-45", "seed: !!int x", "seed: !!bool x", "? [a]\n: 1", "seed: 2024-01-01"]
)
def test_settings_that_cannot_be_built(text, capsys):
    Path("c.yaml").write_text(text)
    assert commands.mmdgen("train", "--dry-run", "--config", "c.yaml") == 2
    assert capsys.readouterr().err.startswith("error: ")
