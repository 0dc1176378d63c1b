# Images, with the features of ResNet-18 added (downloads 47 MB)
version: 1
preset: images
encoders:
  - class_path: mmdgen.nets.Pixels
  - class_path: mmdgen.nets.Edges
  - class_path: mmdgen.nets.Timm
    init_args: {name: resnet18.tv_in1k, size: 64, stages: [1, 2], groups: [mean, spread, cells]}
