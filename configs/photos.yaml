# Colour images, in the features of a small ConvNeXt (downloads 15 MB)
version: 1
steps: 6000
batch_size: 32
real_batch_size: 96
problems_per_step: 4
clusters: 40
lr: 0.002
generator:
  class_path: mmdgen.nets.PhotoNet
  init_args: {latent_dim: 16}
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
report_every: 500
