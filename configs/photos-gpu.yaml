# Colour images on a GPU: the photos preset at 128 pixels, with a larger network and batch
version: 1
preset: photos
steps: 40000
batch_size: 256
real_batch_size: 1024
problems_per_step: 8
clusters: 40
fallback_size: 128
lr: 0.002
warm_up: 200
ema: 0.999
paired: 0.3
generator:
  init_args: {latent_dim: 64, hidden: 512, width: 512}
report_every: 2000
