# Colour images on a GPU, in the features of DINOv2 (downloads 88 MB)
version: 1
preset: photos-gpu
steps: 10000
batch_size: 1024
real_batch_size: 2048
problems_per_step: 16
clusters: 100
generator:
  init_args: {latent_dim: 128, hidden: 512, width: 512}
encoders:
  - class_path: mmdgen.nets.Pixels
    init_args: {size: 16}
  - class_path: mmdgen.nets.Timm
    init_args: {name: vit_small_patch14_dinov2.lvd142m, size: 98, stages: [2, 5, 8, 11], groups: [mean, spread, cells, positions]}
report_every: 1000
