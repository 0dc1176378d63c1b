"""Scores for generators, each beside what held-out real data scores."""

from mmdgen.metrics.networks import load_network
from mmdgen.metrics.reports import ImageScorer, score_points

__all__ = ["ImageScorer", "load_network", "score_points"]
