# Colour images on a GPU: 128 pixels, a deeper generator, and DINO beside the ConvNeXt (downloads 102 MB)
version: 1
preset: photos
steps: 10000
batch_size: 256
real_batch_size: 1024
problems_per_step: 8
fallback_size: 128
lr: 0.003
warm_up: 100
ema: 0.998
paired: 0.1
generator:
  init_args: {latent_dim: 64, width: 384, blocks: 1}
encoders:
  - class_path: mmdgen.nets.Pixels
    init_args: {size: 16}
  - class_path: mmdgen.nets.Timm
    init_args: {name: vit_small_patch16_224.dino, size: 128, stages: [5, 8, 11], groups: [mean, cells], grid: 4, emphasis: 6}
  - class_path: mmdgen.nets.Timm
    init_args: {name: convnext_atto.d2_in1k, size: auto, stages: [1, 2, 3], groups: [cells, positions], grid: 4}
terms:
  - blocks: groups
    weight: 2.5
  - blocks: positions
    weight: 0.6
    head:
      class_path: mmdgen.heads.Whitened
      init_args: {balance: true, decay: 0.95, bfloat16: true}
report_every: 1000
