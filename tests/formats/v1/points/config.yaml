version: 1
preset: points
data: run/points.npy
out: run
steps: 3
seed: 0
init: null
conditional: false
clusters: 2
problems_per_step: 8
size: null
fallback_size: 32
cache_dir: null
batch_size: 8
real_batch_size: 8
lr: 0.01
ema: 0.995
head:
  class_path: mmdgen.heads.Exact
  init_args:
    kernel:
      class_path: mmdgen.kernels.Laplace
      init_args:
        bandwidth:
        - 0.03
        - 0.12
        - 2.0
    leave_out: true
    balance: true
    equalise: 0.0
step_size: 1.0
updates: 1
noise:
  class_path: mmdgen.schedules.LinearToZero
  init_args:
    beta: 0.005
    steps: null
encoders:
- class_path: mmdgen.nets.Pixels
feature_cache_mb: null
compile: false
report_every: 500
save_every_seconds: 60.0
score_network: null
trainer:
  accelerator: cpu
  devices: null
  num_nodes: null
  precision: auto
  logger: null
  callbacks: []
generator:
  class_path: mmdgen.nets.MLP
  init_args:
    latent_dim: null
    width: 4
    depth: 4
