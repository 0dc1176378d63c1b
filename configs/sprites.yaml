# Transparent pictures, such as icons and sprites: the layouts preset, with more weight on the pixels themselves
version: 1
preset: layouts
steps: 2500
batch_size: 32
real_batch_size: 128
lr: 0.005
ema: 0.99
generator:
  init_args: {latent_dim: 8}
encoders:
  - class_path: mmdgen.nets.Pixels
    init_args: {size: 32, emphasis: 2}
  - class_path: mmdgen.nets.Pixels
    init_args: {grid: 4}
  - class_path: mmdgen.nets.Timm
    init_args: {name: convnext_atto.d2_in1k, size: 64, stages: [0, 1, 2], groups: [cells, positions], grid: 4}
head:
  init_args: {guidance: 0.3}
terms:
  - blocks: groups
  - blocks: positions
    weight: 0.2
    head:
      class_path: mmdgen.heads.Whitened
      init_args: {num_features: 256, balance: true, bfloat16: true}
