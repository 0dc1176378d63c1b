"""Noise schedules: the standard deviation ``beta`` of the injected noise, step by step."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from mmdgen.errors import InputError, require_positive

Probe = Callable[[float], float]
"""Maps a trial ``beta`` to ``mean |grad f(x + beta u)|² / F`` at the current particles."""


@dataclass
class Schedule:
    """The base class. A subclass writes `__call__`.

    Args:
        beta: The noise level at step 0.
    """

    beta: float

    def __post_init__(self) -> None:
        if not 0 <= self.beta < math.inf:
            raise InputError(f"noise must be 0 or more, but is {self.beta}.")

    def __call__(self, step: int, total: int | None = None, probe: Probe | None = None) -> float:
        """The noise level at ``step``, counted from 0, in a run of ``total`` steps if that is known."""
        raise NotImplementedError


@dataclass
class Constant(Schedule):
    """``beta`` throughout, or until a given step and 0 from then on.

    Args:
        until: The first step without noise.
    """

    until: int | None = None

    def __call__(self, step: int, total: int | None = None, probe: Probe | None = None) -> float:
        return self.beta if self.until is None or step < self.until else 0.0


@dataclass
class Halving(Schedule):
    """Halves at fixed intervals, as in the paper's experiments.

    Args:
        every: Steps between halvings.

    Example:
        >>> [Halving(1.0, every=2)(step) for step in range(5)]
        [1.0, 1.0, 0.5, 0.5, 0.25]
    """

    every: int = 1000

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(every=self.every)

    def __call__(self, step: int, total: int | None = None, probe: Probe | None = None) -> float:
        return self.beta * 0.5 ** (step // self.every)


@dataclass
class InverseSqrt(Schedule):
    """``beta / sqrt(step + 1)``. Its squares have a divergent sum, as the paper's proof requires."""

    def __call__(self, step: int, total: int | None = None, probe: Probe | None = None) -> float:
        return self.beta / math.sqrt(step + 1)


@dataclass
class LinearToZero(Schedule):
    """Falls in a straight line to 0.

    Args:
        steps: Where it reaches 0. By default, at the end of the run.
    """

    steps: int | None = None

    def __call__(self, step: int, total: int | None = None, probe: Probe | None = None) -> float:
        end = self.steps or total
        if end is None:
            raise InputError("LinearToZero cannot tell how long your loop is. Give it steps=...")
        return self.beta * max(0.0, 1 - step / end)


@dataclass
class Adaptive(Schedule):
    """Raises the noise when the flow stalls, after Proposition 8 of the paper. For particles only.

    It takes the largest level ``b`` in ``beta * {4, 2, ..., 1/16}`` at which
    ``beta⁴ * mean |grad f(x + b u)|² >= constant * b² * F``, or 0 if there is none. When the length
    of the run is known, its last fifth has no noise.

    Args:
        beta: The kernel's bandwidth.
        constant: The proposition's own value, 32 in two dimensions, never lets noise in.
        every: Steps between choices.
    """

    constant: float = 0.03
    every: int = 50

    def __post_init__(self) -> None:
        require_positive(beta=self.beta, constant=self.constant, every=self.every)
        self._level = 0.0

    def __call__(self, step: int, total: int | None = None, probe: Probe | None = None) -> float:
        if probe is None:
            raise InputError("the Adaptive schedule moves particles only. Train with a fixed schedule.")
        if total is not None and step >= 0.8 * total:
            return 0.0
        if step % self.every == 0:
            levels = (self.beta * 2.0**power for power in range(2, -5, -1))
            self._level = next((b for b in levels if self.beta**4 * probe(b) >= self.constant * b**2), 0.0)
        return self._level
