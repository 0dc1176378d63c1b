# Tables, and points with over 32 columns: a residual network, on whole rows and on small sets of columns
version: 1
steps: 2000
most_passes: 150
batch_size: 192
real_batch_size: 256
problems_per_step: 8
clusters: 300
smallest_class: 8
lr: 0.002
muon: 1.0
warm_up: 50
hold: 0.2
ema: 0.99
generator:
  class_path: mmdgen.nets.TableNet
encoders:
  - class_path: mmdgen.nets.Pixels
  - class_path: mmdgen.nets.Subsets
head:
  class_path: mmdgen.heads.Exact
  init_args:
    kernel:
      class_path: mmdgen.kernels.Laplace
      init_args: {bandwidth: [0.05, 0.2, 1.0]}
    leave_out: true
    balance: true
noise:
  class_path: mmdgen.schedules.LinearToZero
  init_args: {beta: 0.005}
report_every: 1000
