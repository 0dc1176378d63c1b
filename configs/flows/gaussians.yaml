# From N((10, 10), 0.25 I) to N(0, I): the plain flow stalls, the noisy one converges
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
      init_args: {bandwidth: 6.3246}  # a variance of 40
step_size: 5.0
noise:
  class_path: mmdgen.schedules.Constant
  init_args: {beta: 15.0, until: 8000}
steps: 16000
