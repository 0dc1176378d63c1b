version: 1
preset: images
data: classes.zip
out: run
real_batch_size: 16
seed: 0
conditional: true
clusters: 2
problems_per_step: 8
smallest_class: 8
flips: false
size: null
fallback_size: 32
label_column: null
batch_size: 16
lr: 0.004
ema: 0.99
terms: null
muon: 1.4
warm_up: 50
hold: 0.33
paired: 0.5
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
- class_path: mmdgen.nets.Edges
  init_args:
    first: 8
    second: 48
report_every: 1000
save_every_seconds: 60.0
score_network: null
allow_copies: false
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
    width: 4
    blocks: 0
