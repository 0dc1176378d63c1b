# The shipped fashion-mnist checkpoint (conditional; 75 minutes on one core)
version: 1
preset: images
data: fashion-mnist
conditional: true
steps: 70000
batch_size: 128
real_batch_size: 256
clusters: 320
lr: 0.002
muon: null
warm_up: 200
hold: 0
paired: 0
ema: 0.999
generator:
  init_args: {latent_dim: 64, hidden: 256, width: 64}
encoders:
  - class_path: mmdgen.nets.Pixels
  - class_path: mmdgen.nets.Edges
    init_args: {second: 64}
feature_cache_mb: 1000
report_every: 2500
