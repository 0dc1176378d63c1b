"""Reading a run's measurements for divergence and collapse."""

import math

from mmdgen.errors import TrainingError

Row = dict[str, float]

_COLLAPSED, _DIVERGED = 0.05, 100.0  # distances between generated samples, where the data's is 1
_SETTLING_STEPS = 200  # a new generator may start out nearly constant
_ADVICE = "Lower --lr, include a wide bandwidth (about 1) in the kernel, or try --trainer.precision 32-true."


def check_not_diverged(before: Row, row: Row, precision: str) -> None:
    """Raise a `TrainingError` if the steps between two reports have ruined the generator."""
    step, steps = row["step"], row["step"] - before["step"]
    allowance = 20 if precision == "16-mixed" else 0  # float16's loss scale starts too high on purpose
    if row["skipped_steps"] - before["skipped_steps"] == steps > allowance:
        raise TrainingError(f"training diverged: no step from {before['step']} to {step} was finite. {_ADVICE}")
    if not (row["spread"] < _DIVERGED and math.isfinite(row["mmd2"])):
        raise TrainingError(f"training diverged: at step {step} the samples have flown far from the data. {_ADVICE}")


def collapse(row: Row) -> str | None:
    """Return what to tell the user, if the samples at a report were nearly all the same."""
    if row["step"] < _SETTLING_STEPS or row["spread"] >= _COLLAPSED:
        return None
    return (
        f"the generator has collapsed: its samples are {row['spread']:.1e} as far apart as the data's. "
        "Lower --lr, raise --batch_size, or include a narrow bandwidth in the kernel."
    )
