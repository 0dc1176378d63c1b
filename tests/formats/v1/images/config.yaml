version: 1
preset: images
data: run/pictures
out: run
steps: 3
seed: 0
init: null
conditional: true
clusters: 4
problems_per_step: 8
size: null
fallback_size: 32
cache_dir: null
batch_size: 8
real_batch_size: 8
lr: 0.002
ema: 0.995
head:
  class_path: mmdgen.heads.Exact
  init_args:
    kernel:
      class_path: mmdgen.kernels.Laplace
      init_args:
        bandwidth:
        - 0.05
        - 0.2
        - 1.0
    leave_out: true
    balance: true
    equalise: 0.5
step_size: 1.0
updates: 1
noise:
  class_path: mmdgen.schedules.LinearToZero
  init_args:
    beta: 0.05
    steps: null
encoders:
- class_path: mmdgen.nets.Pixels
- class_path: mmdgen.nets.Edges
  init_args:
    first: 8
    second: 48
feature_cache_mb: null
compile: false
report_every: 1000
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
  class_path: mmdgen.nets.ConvNet
  init_args:
    latent_dim: 4
    hidden: 4
    depth: 2
    width: 2
    blocks: 1
