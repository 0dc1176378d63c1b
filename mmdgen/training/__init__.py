"""The Lightning module, and the parts that it wires together."""

from mmdgen.training.module import FlowModule
from mmdgen.training.muon import Muon
from mmdgen.training.objective import Term
from mmdgen.training.options import TrainingOptions

__all__ = ["FlowModule", "Muon", "Term", "TrainingOptions"]
