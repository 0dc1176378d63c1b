# Grey images on a GPU: the images preset with a larger network and batch
version: 1
preset: images
batch_size: 512
real_batch_size: 1024
problems_per_step: 16
clusters: 320
lr: 0.002
ema: 0.999
generator:
  init_args: {latent_dim: 64, hidden: 256, width: 128}
