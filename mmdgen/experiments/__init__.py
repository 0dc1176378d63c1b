"""The experiments of Arbel et al. (2019), which need no generator. Each is a dataclass with a ``run`` method."""

from mmdgen.experiments.particles import Particles
from mmdgen.experiments.student_teacher import StudentTeacher

__all__ = ["Particles", "StudentTeacher"]
