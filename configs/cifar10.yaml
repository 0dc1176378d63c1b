# The shipped cifar10 checkpoint (conditional; 90 minutes on one core)
version: 1
data: cifar10
conditional: true
steps: 48000
batch_size: 40
real_batch_size: 128
problems_per_step: 4
clusters: 100
lr: 0.001
ema: 0.998
generator:
  class_path: mmdgen.nets.PhotoNet
  init_args: {latent_dim: 64, width: 192}
encoders:
  - class_path: mmdgen.nets.Pixels
  - class_path: mmdgen.nets.Timm
    init_args: {name: convnext_atto.d2_in1k, size: 64, stages: [1, 2, 3], groups: [cells], grid: 4}
head:  # no leave_out: the slightly weaker repulsion draws samples towards what is typical
  class_path: mmdgen.heads.Exact
  init_args:
    kernel:
      class_path: mmdgen.kernels.InverseMultiquadric
      init_args: {bandwidth: 0.7}
    balance: true
noise:
  class_path: mmdgen.schedules.LinearToZero
  init_args: {beta: 0.05}
report_every: 2500
trainer:
  precision: bf16-mixed  # slow on a CPU without bfloat16 instructions: use 32-true there
