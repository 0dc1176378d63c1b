version: 1
preset: images
data: run/bands.npy
out: run
real_batch_size: 8
seed: 0
conditional: null
clusters: 1
problems_per_step: 8
smallest_class: 8
flips: false
size: null
fallback_size: 32
alpha: null
background: null
palette: null
label_column: null
columns: null
encoding: null
separator: null
decimal_mark: null
date_format: null
sheet: null
conditions: null
batch_size: 8
lr: 0.004
ema: 0.99
terms: null
muon: 1.4
weight_decay: 0.0
warm_up: 50
hold: 0.33
paired: 0.5
dissolve: 0.0
particles: 2
likelihood: 1.0
feature_cache_mb: null
compile: false
cuda_graph: null
steps: 3
minutes: null
most_passes: null
init: null
cache_dir: null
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
    guidance: 0.0
step_size: 1.0
updates: 1
noise:
  class_path: mmdgen.schedules.LinearToZero
  init_args:
    beta: 0.05
    steps: null
encoders:
- class_path: mmdgen.nets.Pixels
  init_args:
    size: null
    grid: 1
    emphasis: 1.0
report_every: 1000
save_every_seconds: 60.0
score_network: null
allow_copies: true
device: auto
trainer:
  accelerator: auto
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
    blocks: 0
    alpha: false
