# The shipped cifar10 checkpoint (conditional; 90 minutes on one core)
version: 1
preset: photos
data: cifar10
conditional: true
steps: 48000
batch_size: 40
real_batch_size: 128
clusters: 100
lr: 0.001
ema: 0.998
generator:
  init_args: {latent_dim: 64, width: 192}
feature_cache_mb: 1000
report_every: 2500
trainer:
  precision: bf16-mixed  # slow on a CPU without bfloat16 instructions: use 32-true there
