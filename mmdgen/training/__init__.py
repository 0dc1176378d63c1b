"""The Lightning module, and the callbacks that keep a run folder."""

from mmdgen.training.module import FlowModule

__all__ = ["FlowModule"]
