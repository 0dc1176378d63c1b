"""Whole jobs: settings, the run folder, and `train`, `evaluate` and `run_flow`. The commands are wrappers of these."""
