version: 1
preset: tables
data: visits.csv
out: run
real_batch_size: 16
seed: 0
conditional: null
clusters: 300
problems_per_step: 8
smallest_class: 8
flips: false
size: null
fallback_size: 32
label_column: ward
batch_size: 16
lr: 0.002
ema: 0.99
terms: null
muon: 1.0
warm_up: 50
hold: 0.2
paired: 0.0
feature_cache_mb: null
compile: false
cuda_graph: null
steps: 3
minutes: null
most_passes: 150.0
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
    equalise: 0.0
    guidance: 0.0
step_size: 1.0
updates: 1
noise:
  class_path: mmdgen.schedules.LinearToZero
  init_args:
    beta: 0.005
    steps: null
encoders:
- class_path: mmdgen.nets.Pixels
  init_args:
    size: null
- class_path: mmdgen.nets.Subsets
  init_args:
    size: 3
    count: 32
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
  class_path: mmdgen.nets.TableNet
  init_args:
    latent_dim: null
    width: 4
    depth: 3
