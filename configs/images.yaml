# Grey images on a CPU: a small network, and features that need no download
version: 1
steps: 15000
batch_size: 64
real_batch_size: 128
clusters: 160
smallest_class: 8
lr: 0.004
muon: 1.4
warm_up: 50
hold: 0.33
ema: 0.99
paired: 0.5
generator:
  class_path: mmdgen.nets.ConvNet
encoders:
  - class_path: mmdgen.nets.Pixels
  - class_path: mmdgen.nets.Edges
head: exact
noise:
  class_path: mmdgen.schedules.LinearToZero
  init_args: {beta: 0.05}
report_every: 1000
