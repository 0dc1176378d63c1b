# Colour images, in the features of ResNet-18 (downloads 47 MB)
version: 1
preset: photos
encoders:
  - class_path: mmdgen.nets.Pixels
    init_args: {size: 16}
  - class_path: mmdgen.nets.Timm
    init_args: {name: resnet18.tv_in1k, size: 48, stages: [1, 2, 3], groups: [cells, positions], grid: 3}
