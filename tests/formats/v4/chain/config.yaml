version: 1
preset: chain
data: orders.csv
out: run
real_batch_size: 256
seed: 0
conditional: null
clusters: 1
problems_per_step: 8
smallest_class: 8
flips: false
size: null
fallback_size: 32
label_column: null
columns:
  id: key
encoding: null
separator: null
decimal_mark: null
date_format: null
sheet: null
conditions: null
batch_size: 16
lr: 0.001
ema: 0.98
terms: null
muon: null
weight_decay: 0.2
warm_up: 30
hold: 0.33
paired: 0.0
particles: 2
likelihood: 1.0
feature_cache_mb: null
compile: false
cuda_graph: null
steps: 3
minutes: null
most_passes: 150.0
init: null
cache_dir: null
head:
  class_path: mmdgen.heads.Discrete
  init_args:
    kernel:
      class_path: mmdgen.kernels.Laplace
      init_args:
        bandwidth:
        - 0.03
        - 0.15
        - 1.0
    smoothing: 1.0
    ridge: 1.0e-05
step_size: 1.0
updates: 1
noise: 0.0
encoders:
- class_path: mmdgen.nets.Pixels
  init_args:
    size: null
report_every: 2500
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
  class_path: mmdgen.nets.Chain
  init_args:
    width: 4
    depth: 1
    bins: 6
    dropout: null
