# A blob of particles spreads along a toy shape (--data takes any toy, or a .npy file)
version: 1
experiment: particles
data: spiral
particles: 300
start_std: 0.3
head:
  class_path: mmdgen.heads.Exact
  init_args:
    kernel:
      class_path: mmdgen.kernels.Gaussian
      init_args: {bandwidth: 0.4}
step_size: 1.5
noise:
  class_path: mmdgen.schedules.LinearToZero
  init_args: {beta: 0.6, steps: 3000}
steps: 4000
