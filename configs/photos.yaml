# Colour images, in the features of a small ConvNeXt (downloads 15 MB)
version: 1
steps: 4000
batch_size: 32
real_batch_size: 384
problems_per_step: 4
clusters: 20
smallest_class: 8
flips: auto
fallback_size: 64
lr: 0.005
muon: 1.4
warm_up: 50
hold: 0.33
ema: 0.99
paired: 0.6
generator:
  class_path: mmdgen.nets.GrainNet
encoders:
  - class_path: mmdgen.nets.Pixels
    init_args: {size: 16}
  - class_path: mmdgen.nets.Timm
    init_args: {name: convnext_atto.d2_in1k, size: auto, stages: [1, 2, 3], groups: [cells, positions], grid: 4}
head:
  class_path: mmdgen.heads.Exact
  init_args:
    kernel:
      class_path: mmdgen.kernels.InverseMultiquadric
      init_args: {bandwidth: 0.7}
    leave_out: true
    balance: true
terms:
  - blocks: groups
  - blocks: positions
    weight: 1.2
    head:
      class_path: mmdgen.heads.Whitened
      init_args: {balance: true, bfloat16: true}
noise:
  class_path: mmdgen.schedules.LinearToZero
  init_args: {beta: 0.05}
report_every: 500
