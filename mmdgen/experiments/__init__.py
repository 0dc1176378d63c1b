"""The paper's flows of bare particles. Each experiment is a dataclass of settings with a ``run`` method."""

from mmdgen.experiments.particles import Particles
from mmdgen.experiments.student_teacher import StudentTeacher

__all__ = ["Particles", "StudentTeacher"]
