# Points with conditions: a mixture for two columns at a time, with a conditional flow for each real pair
version: 1
steps: 5000
most_passes: 200
batch_size: 384
smallest_class: 8
lr: 0.005
weight_decay: 2.0
warm_up: 50
hold: 0.23
ema: 0.99
generator:
  class_path: mmdgen.nets.MixtureNet
encoders:
  - class_path: mmdgen.nets.Pixels
head:
  class_path: mmdgen.heads.Exact
  init_args:
    kernel:
      class_path: mmdgen.kernels.Laplace
      init_args: {bandwidth: [0.05, 0.3, 2.0]}
noise:
  class_path: mmdgen.schedules.LinearToZero
  init_args: {beta: 0.005}
report_every: 2500
