# What --head NAME means for images. Two real samples are 1 apart.
exact:
  class_path: mmdgen.heads.Exact
  init_args:
    kernel: &laplace
      class_path: mmdgen.kernels.Laplace
      init_args: {bandwidth: [0.05, 0.2, 1.0]}
    leave_out: true
    balance: true
    equalise: 0.5
random-features:
  class_path: mmdgen.heads.RandomFeatures
  init_args:
    kernel:
      class_path: mmdgen.kernels.Gaussian
      init_args: {bandwidth: [0.25, 0.8]}
    num_features: 192
    balance: true
nystrom:
  class_path: mmdgen.heads.Nystrom
  init_args: {kernel: *laplace, num_landmarks: 128, balance: true}
sinkhorn:
  class_path: mmdgen.heads.Sinkhorn
  init_args: {epsilon: 0.03, iterations: 3, leave_out: true}
learned:
  class_path: mmdgen.heads.Learned
  init_args: {kernel: *laplace, leave_out: true, balance: true}
