"""Whole jobs, which the commands wrap: `train`, `evaluate` and `run_flow`, with their settings and the run folder."""
