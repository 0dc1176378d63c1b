# Colour images on a GPU, in the features of DINOv2 alone (downloads 88 MB)
version: 1
preset: photos-gpu
encoders:
  - class_path: mmdgen.nets.Pixels
    init_args: {size: 16}
  - class_path: mmdgen.nets.Timm
    init_args: {name: vit_small_patch14_dinov2.lvd142m, size: 126, stages: [2, 5, 8, 11], groups: [mean, cells, positions], grid: 3, emphasis: 6}
