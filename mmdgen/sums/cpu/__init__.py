"""The compiled path: kernel sums in float32 on a CPU, in loops that Numba compiles. `compiled` is its entry."""
