# Points and toys: an MLP and the exact head
version: 1
steps: 6000
batch_size: 256
real_batch_size: 256
lr: 0.006
generator:
  class_path: mmdgen.nets.MLP
  init_args: {width: 64, depth: 5}
encoders:
  - class_path: mmdgen.nets.Pixels
head: exact
noise:
  class_path: mmdgen.schedules.LinearToZero
  init_args: {beta: 0.003}
report_every: 500
