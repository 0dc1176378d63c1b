# Colour images on a CPU, from 15 minutes: the layouts preset, with DINO beside the ConvNeXt (downloads 102 MB)
version: 1
preset: layouts
steps: 3000
batch_size: 32
real_batch_size: 256
generator:
  init_args: {blocks: 2}
head:
  init_args: {guidance: 0}
encoders:
  - class_path: mmdgen.nets.Pixels
    init_args: {size: 16}
  - class_path: mmdgen.nets.Timm
    init_args: {name: vit_small_patch16_224.dino, size: 64, stages: [5, 8], groups: [mean, cells], grid: 4, emphasis: 3}
  - class_path: mmdgen.nets.Timm
    init_args: {name: convnext_atto.d2_in1k, size: auto, stages: [1, 2, 3], groups: [cells, positions], grid: 4}
terms:
  - blocks: groups
    weight: 1.6
  - blocks: positions
    weight: 1.0
    head:
      class_path: mmdgen.heads.Whitened
      init_args: {balance: true, bfloat16: true}
