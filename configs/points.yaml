# Points and toys: an MLP and the exact head
version: 1
steps: 5000
batch_size: 256
real_batch_size: 256
lr: 0.006
generator:
  class_path: mmdgen.nets.MLP
encoders:
  - class_path: mmdgen.nets.Pixels
head: exact
step_size: 0.01
updates: 2
noise:
  class_path: mmdgen.schedules.LinearToZero
  init_args: {beta: 0.01}
report_every: 500
