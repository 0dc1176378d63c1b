"""From what the user typed to a run's `Settings`: `request`, laid over a preset or a stored run, gives a `config`."""
