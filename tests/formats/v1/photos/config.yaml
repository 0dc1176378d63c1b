version: 1
preset: photos
data: pictures
out: runs/pictures
steps: 3
seed: 0
init: null
conditional: false
clusters: 40
problems_per_step: 4
size: null
fallback_size: 32
cache_dir: null
batch_size: 32
real_batch_size: 96
lr: 0.002
ema: 0.995
head:
  class_path: mmdgen.heads.Exact
  init_args:
    kernel:
      class_path: mmdgen.kernels.InverseMultiquadric
      init_args:
        bandwidth: 0.7
    leave_out: false
    balance: true
    equalise: 0.0
step_size: 1.0
updates: 1
noise:
  class_path: mmdgen.schedules.LinearToZero
  init_args:
    beta: 0.05
    steps: null
encoders:
- class_path: mmdgen.nets.Pixels
- class_path: mmdgen.nets.Timm
  init_args:
    name: convnext_atto.d2_in1k
    size: 64
    stages:
    - 1
    - 2
    - 3
    groups:
    - cells
    grid: 4
    weights: null
feature_cache_mb: null
compile: false
report_every: 500
save_every_seconds: 60.0
score_network: null
trainer:
  accelerator: auto
  devices: null
  num_nodes: null
  precision: auto
  logger: null
  callbacks: []
generator:
  class_path: mmdgen.nets.PhotoNet
  init_args:
    latent_dim: 16
    hidden: 4
    width: 2
