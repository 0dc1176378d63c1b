# What --head NAME means for points. Two real samples are 1 apart.
exact:
  class_path: mmdgen.heads.Exact
  init_args:
    kernel: &laplace
      class_path: mmdgen.kernels.Laplace
      init_args: {bandwidth: [0.03, 0.12, 2.0]}
    leave_out: true
    balance: true
random-features:
  class_path: mmdgen.heads.RandomFeatures
  init_args:
    kernel:
      class_path: mmdgen.kernels.Gaussian
      init_args: {bandwidth: [0.03, 0.15, 0.7]}
    num_features: 256
    balance: true
nystrom:
  class_path: mmdgen.heads.Nystrom
  init_args: {kernel: *laplace, num_landmarks: 128, balance: true}
sinkhorn:
  class_path: mmdgen.heads.Sinkhorn
  init_args: {epsilon: 0.01, iterations: 5}
learned:
  class_path: mmdgen.heads.Learned
  init_args: {kernel: *laplace, leave_out: true, balance: true}
