# With --init, a last stage for photographs of up to 64 pixels: the encoder sees them enlarged
version: 1
preset: photos
steps: 350
lr: 0.002
warm_up: 20
encoders:
  - class_path: mmdgen.nets.Pixels
    init_args: {size: 16}
  - class_path: mmdgen.nets.Timm
    init_args: {name: convnext_atto.d2_in1k, size: 112, stages: [1, 2, 3], groups: [cells, positions], grid: 4}
