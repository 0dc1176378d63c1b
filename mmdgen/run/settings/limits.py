"""The largest values that settings may have. Past them, a typing slip would cost minutes and all memory."""

from typing import Any

from mmdgen.errors import InputError

LIMITS = {
    **dict.fromkeys(["batch_size", "real_batch_size", "num_features", "particles", "n"], 100_000),
    **dict.fromkeys(["clusters", "problems_per_step", "latent_dim", "width", "hidden", "num_landmarks", "dim"], 16_384),
    **dict.fromkeys(["first", "second", "size", "grid", "updates", "seeds"], 1024),
}
MAX_PARAMETERS = 500_000_000


def check_limits(settings: Any, name: str = "") -> None:
    """Refuse a setting, or an argument of one of our classes, that is past its limit."""
    if isinstance(settings, list):
        for item in settings:
            check_limits(item, name)
    elif isinstance(settings, dict) and str(settings.get("class_path", "mmdgen.")).startswith("mmdgen."):
        for key, value in settings.items():
            inner = name if key == "init_args" else f"{name}.{key}".lstrip(".")
            if isinstance(value, int) and value > LIMITS.get(key, value):
                raise InputError(f"{inner} is {value:,}, past the limit of {LIMITS[key]:,}.")
            check_limits(value, inner)
