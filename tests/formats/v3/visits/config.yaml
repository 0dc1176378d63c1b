version: 1
preset: tables
data: visits.csv
out: run
steps: 3
minutes: null
most_passes: 150.0
seed: 0
init: null
conditional: null
label_column: ward
clusters: 300
problems_per_step: 8
smallest_class: 8
flips: false
size: null
fallback_size: 32
cache_dir: null
batch_size: 16
real_batch_size: 16
lr: 0.002
ema: 0.99
muon: 1.0
warm_up: 50
hold: 0.2
paired: 0.0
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
terms: null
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
feature_cache_mb: null
compile: false
cuda_graph: null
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
