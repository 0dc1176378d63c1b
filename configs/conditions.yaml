# Points with conditions: a mixture for two columns at a time, with a conditional flow for each real pair
version: 1
steps: 5000
most_passes: 100
batch_size: 128
real_batch_size: 128
smallest_class: 8
lr: 0.01
weight_decay: 1.0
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
