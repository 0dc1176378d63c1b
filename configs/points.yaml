# Points and toys: an MLP and the exact head
version: 1
steps: 6000
batch_size: 256
real_batch_size: 256
clusters: 48
smallest_class: 8
lr: 0.01
generator:
  class_path: mmdgen.nets.MLP
encoders:
  - class_path: mmdgen.nets.Pixels
head: exact
noise:
  class_path: mmdgen.schedules.LinearToZero
  init_args: {beta: 0.005}
report_every: 500
