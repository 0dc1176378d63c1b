version: 1
preset: images
data: run/icons
out: run
steps: 3
minutes: null
most_passes: null
seed: 0
init: null
conditional: null
label_column: null
clusters: 1
problems_per_step: 8
smallest_class: 8
flips: false
size: 8
fallback_size: 32
cache_dir: null
batch_size: 8
real_batch_size: 8
lr: 0.004
ema: 0.99
muon: 1.4
warm_up: 50
hold: 0.33
paired: 0.5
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
terms: null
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
feature_cache_mb: null
compile: false
cuda_graph: null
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
