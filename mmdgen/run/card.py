"""A model card, and what else makes a run's folder fit to be uploaded as it is."""

import json
from pathlib import Path

from mmdgen.files import write_text
from mmdgen.nets import Model

# Git and the Hugging Face hub both heed this, so the training state and all pictures stay behind.
_ONLY_THE_MODEL = "*\n!.gitignore\n!README.md\n!generator.safetensors\n"


def write_card(folder: Path, model: Model) -> None:
    """Write ``README.md`` and ``.gitignore``, unless they exist: the user may have added to them."""
    for name, text in [("README.md", _card(model)), (".gitignore", _ONLY_THE_MODEL)]:
        if not (folder / name).exists():
            write_text(folder / name, text)


def _card(model: Model) -> str:
    domain, parameters = model.domain, sum(parameter.numel() for parameter in model.parameters())
    if domain.is_images:
        makes = f"{'grey' if domain.shape[0] == 1 else 'colour'} images of {domain.shape[2]} x {domain.shape[1]} pixels"
    else:
        makes = f"{'rows' if domain.fields else 'points'} with {len(domain.fields or domain.column_names)} column(s)"
    facts = {
        "columns": [field.name for field in domain.fields],
        "classes": domain.classes,
        "pretrained encoders": model.encoders,
    }
    listed = "".join(f"    {name}: {json.dumps(items, ensure_ascii=False)}\n" for name, items in facts.items() if items)
    condition = f", condition={[0.0] * len(domain.condition_mean)}" if domain.condition_mean else ""
    return f"""---
library_name: mmdgen
tags: [mmdgen]
---

# A one-step generator

It makes {makes}. It is a `{type(model.generator).__name__}` of {parameters:,} parameters, trained by the noisy MMD
gradient flow.

{listed}
```python
import mmdgen

model = mmdgen.load("hf:OWNER/NAME")
samples = model.{"sample_table" if domain.fields else "sample"}(64, seed=0{condition})
```

Before you share it, say here what it was trained on, and under which licence.
"""
