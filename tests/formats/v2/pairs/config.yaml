version: 1
preset: points
data: pairs.npz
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
size: null
fallback_size: 32
cache_dir: null
batch_size: 16
real_batch_size: 16
lr: 0.01
ema: 0.995
muon: null
warm_up: 200
hold: 0.0
paired: 0.0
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
feature_cache_mb: null
compile: false
cuda_graph: null
report_every: 500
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
  class_path: mmdgen.nets.MLP
  init_args:
    latent_dim: null
    width: 4
    depth: 4
