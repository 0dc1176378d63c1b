"""The Lightning callbacks of a run: its time budget, its check for copies, its reports and its saves."""
