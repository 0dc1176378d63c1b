version: 1
experiment: particles
data: normal
particles: 100
start_mean: 10.0
start_std: 0.5
head:
  class_path: mmdgen.heads.Exact
  init_args:
    kernel:
      class_path: mmdgen.kernels.Gaussian
      init_args:
        bandwidth: 6.3246
    leave_out: false
    balance: false
    equalise: 0.0
step_size: 5.0
noise:
  class_path: mmdgen.schedules.Constant
  init_args:
    beta: 15.0
    until: 8000
steps: 2
seed: 0
seeds: 1
