version: 1
preset: photos
data: pictures
out: run
steps: 3
minutes: null
most_passes: null
seed: 0
init: null
conditional: null
label_column: null
clusters: 20
problems_per_step: 4
smallest_class: 8
flips: true
size: null
fallback_size: 64
cache_dir: null
batch_size: 8
real_batch_size: 8
lr: 0.005
ema: 0.99
muon: 1.4
warm_up: 50
hold: 0.33
paired: 0.6
head:
  class_path: mmdgen.heads.Exact
  init_args:
    kernel:
      class_path: mmdgen.kernels.InverseMultiquadric
      init_args:
        bandwidth: 0.7
    leave_out: true
    balance: true
    equalise: 0.0
terms:
- head: null
  weight: 1.0
  blocks: groups
- head:
    class_path: mmdgen.heads.Whitened
    init_args:
      num_features: 8
      decay: 0.8
      ridge: 0.05
      balance: false
  weight: 1.0
  blocks: positions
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
    size: 16
- class_path: mmdgen.nets.Timm
  init_args:
    name: convnext_atto.d2_in1k
    size: 16
    stages:
    - 1
    groups:
    - cells
    - positions
    grid: 4
    weights: null
feature_cache_mb: null
compile: false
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
  class_path: mmdgen.nets.GrainNet
  init_args:
    latent_dim: 4
    hidden: 16
    width: 2
    grown: 0
