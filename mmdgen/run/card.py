"""A model card, and what else makes a run's folder fit to be uploaded as it is."""

import json
import re
from pathlib import Path

from mmdgen.errors import printable
from mmdgen.files import PARTIAL, replacing
from mmdgen.importing import is_ours
from mmdgen.lineage import CREDITS, credit_files
from mmdgen.model import Model
from mmdgen.resources import RUN_MARK

_NOT_SHARED = ("*.ckpt", "/samples/", "/tensorboard/", "/lightning_logs/", "/config.yaml", "/metrics.csv", "/loss.png")
_IGNORE_MARKS = "# mmdgen: training state and plots of the data are not for sharing", "# end of mmdgen's lines"
_WARNING_MARKS = "<!-- mmdgen: warnings -->", "<!-- end of mmdgen's warnings -->"
_ONLY_THE_MODEL = "*\n!.gitignore\n!README.md\n!generator.safetensors\n"  # version 0.2's list, which hid a licence too


def write_ignore_list(folder: Path) -> None:
    """End the folder's ``.gitignore``, which git and the Hugging Face hub both heed, with what must stay behind."""
    path, lines = folder / ".gitignore", [*_NOT_SHARED, "/.lock", f"/{RUN_MARK}", PARTIAL]
    own = _without(_read(path).replace("\r\n", "\n").removeprefix(_ONLY_THE_MODEL), _IGNORE_MARKS).rstrip("\n")
    _write(path, "\n".join([*filter(None, [own]), _IGNORE_MARKS[0], *lines, _IGNORE_MARKS[1], ""]))


def write_card(folder: Path, model: Model) -> None:
    """Write ``README.md``. If it exists, the user may have added to it, so only its warnings are brought up to date."""
    path = folder / "README.md"
    text = _without(_read(path), _WARNING_MARKS) if path.exists() else _card(model)
    if found := model.warnings():
        heading = re.search(r"^# .*\n\s*\n", text, re.MULTILINE)
        place = heading.end() if heading else len(text)
        block = "\n".join([_WARNING_MARKS[0], *(f"**Warning: {each}.**\n" for each in found), _WARNING_MARKS[1], ""])
        text = text[:place] + block + text[place:]
    _write(path, text)
    for credits in credit_files(model.bases):
        if not (folder / credits.name).exists():
            _write(folder / credits.name, _read(credits))


def _without(text: str, marks: tuple[str, str]) -> str:
    return re.sub(f"{re.escape(marks[0])}.*?{re.escape(marks[1])}\r?\n?", "", text, flags=re.DOTALL)


def _read(path: Path) -> str:
    return path.read_bytes().decode("utf-8", "surrogateescape") if path.exists() else ""


def _write(path: Path, text: str) -> None:
    if text != _read(path):
        with replacing(path) as partial:
            partial.write_bytes(text.encode("utf-8", "surrogateescape"))


def _card(model: Model) -> str:
    domain, parameters = model.domain, sum(parameter.numel() for parameter in model.parameters())
    facts = domain.codec.facts() | {"classes": domain.classes, "pretrained encoders": model.encoders}
    facts |= {"trained from": model.bases}
    listed = "".join(
        f"    {name}: {printable(json.dumps(items, ensure_ascii=False))}\n" for name, items in facts.items() if items
    )
    condition = f", condition={domain.conditions.example()!a}" if domain.conditions.width else ""
    kind = type(domain.modality)
    own = "" if is_ours(kind) else f", modality={kind.__name__}()"
    on_the_hub = re.fullmatch(r"hf:([\w.-]+/[\w.-]+)(@.*)?", model.bases[0], re.ASCII) if model.bases else None
    base = f'base_model: "{on_the_hub[1]}"\n' if on_the_hub else ""
    credits = "".join(
        f"\nIt starts from mmdgen's `{name}`, which learned from {CREDITS[name]}.\n"
        for name in CREDITS
        if name in model.bases
    )
    return f"""---
library_name: mmdgen
tags: [mmdgen]
{base}---

# A one-step generator

It makes {domain.codec.describe()}. It is a `{type(model.generator).__name__}` of {parameters:,} parameters, trained by
the noisy maximum mean discrepancy (MMD) gradient flow.

{listed}{credits}
```python
import mmdgen

model = mmdgen.load("hf:OWNER/NAME"{own})
samples = model.{model.sampling_method}(64, seed=0{condition})
```

Before you share it, say here what it was trained on, and under which licence.
"""
