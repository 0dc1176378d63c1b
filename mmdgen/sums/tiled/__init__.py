"""The tiled path: kernel sums in plain PyTorch, for any kernel on any device. `blockwise` is its entry."""
