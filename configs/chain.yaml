# Tables: a column at a time, each from weighted particles, with the table's relations kept
version: 1
steps: 2500
most_passes: 150
batch_size: 256
smallest_class: 8
lr: 0.005
weight_decay: 0.2
warm_up: 30
hold: 0.33
ema: 0.98
generator:
  class_path: mmdgen.nets.Chain
encoders:
  - class_path: mmdgen.nets.Pixels
head:
  class_path: mmdgen.heads.Discrete
  init_args:
    kernel:
      class_path: mmdgen.kernels.Laplace
      init_args: {bandwidth: [0.03, 0.15, 1.0]}
noise: 0.0
report_every: 2500
