"""Bringing a model's header from versions 1 to 3 of its format to version 4, to which 5 only adds keys."""

from dataclasses import asdict
from typing import Any

from mmdgen.tables.fields import Field


def upgraded_header(header: dict[str, Any], version: int) -> dict[str, Any]:
    """Return a header whose ``domain`` had the fields of all kinds side by side, with a ``kind`` and a ``codec``."""
    old = header["domain"]
    classes, codec = old.get("classes", []), {key: old[key] for key in ("shape", "row_shape", "dtype")}
    if len(old["shape"]) == 3:
        kind, white = "images", 255.0 if old["dtype"] == "uint8" else 1.0
        codec["value_range"] = [0.0, white] if version == 1 else old["value_range"]
        codec["channels_first"] = old.get("channels_first", False)
    else:
        kind = "tables" if old.get("fields") else "vectors"
        codec |= {"mean": old["mean"], "scale": old["scale"], "marginals": old.get("marginals", [])}
        codec["least_records"] = old.get("least_records", 0)
    if kind == "tables":  # version 2 kept a level for a class that it left out
        fields = (Field.from_header(each) for each in old["fields"])
        codec["fields"] = [asdict(each.with_levels(classes) if each.is_label and classes else each) for each in fields]
    moments = zip(old.get("condition_mean", []), old.get("condition_scale", []), strict=True)
    conditions = [{"mean": mean, "scale": scale or 1.0} for mean, scale in moments]
    labels = {"classes": classes, "label_weights": old.get("label_weights", []), "conditions": conditions}
    return {"copies": False} | header | {"domain": {"kind": kind, "codec": codec, **labels}}
