"""The fused path: kernel sums in float32 on a CUDA GPU, in Triton programs. `fused` is its entry."""
