"""Noise schedules: the standard deviation ``beta`` of the injected noise, step by step."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from mmdgen.errors import InputError, require_positive

Probe = Callable[[float], float]
"""Maps a trial ``beta`` to ``mean |grad f(x + beta u)|² / (MMD² / 2)`` at the current particles ``x``."""


@dataclass
class Schedule:
    """The base class of noise schedules, which give ``beta`` for each step. A subclass writes ``__call__``.

    Args:
        beta: The noise level at step 0.
    """

    beta: float

    def __post_init__(self) -> None:
        if not 0 <= self.beta < math.inf:
            raise InputError(f"noise must be 0 or more, but is {self.beta}.")

    def __call__(self, step: int, total: int | None = None, probe: Probe | None = None) -> float:
        """The noise level at ``step``, counted from 0, of ``total`` steps if known. `Adaptive` alone uses ``probe``."""
        raise NotImplementedError


@dataclass
class Constant(Schedule):
    """Noise of ``beta`` at every step, or only before the step ``until``.

    Args:
        until: The first step without noise.
    """

    until: int | None = None

    def __call__(self, step: int, total: int | None = None, probe: Probe | None = None) -> float:
        return self.beta if self.until is None or step < self.until else 0.0


@dataclass
class Halving(Schedule):
    """Noise of ``beta * 0.5 ** (step // every)``, as in the experiments of Arbel et al. (2019).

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
    """Noise of ``beta / sqrt(step + 1)``. Its squares sum to infinity, as the proof of Arbel et al. requires."""

    def __call__(self, step: int, total: int | None = None, probe: Probe | None = None) -> float:
        return self.beta / math.sqrt(step + 1)


@dataclass
class LinearToZero(Schedule):
    """Noise of ``beta * (1 - step / steps)``, which falls in a straight line to 0 and stays there.

    Args:
        steps: The step at which it reaches 0. By default, the length of the run.
    """

    steps: int | None = None

    def __call__(self, step: int, total: int | None = None, probe: Probe | None = None) -> float:
        end = self.steps or total
        if end is None:
            raise InputError("LinearToZero does not know the length of your loop. Give it steps=, the number of steps.")
        return self.beta * max(0.0, 1 - step / end)


@dataclass
class Adaptive(Schedule):
    """Noise that rises when the flow stalls, after Proposition 8 of Arbel et al. (2019). Not for training.

    It takes the largest level ``b`` in ``beta * {4, 2, ..., 1/16}`` at which
    ``beta⁴ * mean |grad f(x + b u)|² >= constant * b² * MMD² / 2``, or 0 if there is none. Here ``f`` is the
    witness and ``u`` is standard normal. When the length of the run is known, its last fifth has no noise.

    Args:
        beta: The kernel's bandwidth.
        constant: Smaller values allow more noise. The proposition's own, 32 in two dimensions, never allows any.
        every: Steps between choices of the level.
    """

    constant: float = 0.03
    every: int = 50

    def __post_init__(self) -> None:
        require_positive(beta=self.beta, constant=self.constant, every=self.every)
        self._level = 0.0

    def __call__(self, step: int, total: int | None = None, probe: Probe | None = None) -> float:
        if probe is None:
            raise InputError("the Adaptive schedule is for flows of particles only. Train with another schedule.")
        if total is not None and step >= 0.8 * total:
            return 0.0
        if step % self.every == 0:
            levels = (self.beta * 2.0**power for power in range(2, -5, -1))
            self._level = next((b for b in levels if self.beta**4 * probe(b) >= self.constant * b**2), 0.0)
        return self._level
