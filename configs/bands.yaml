# Images with 2, or 4 and more bands, and masks (no download)
version: 1
preset: images
encoders:
  - class_path: mmdgen.nets.Pixels
  - class_path: mmdgen.nets.Edges
    init_args: {first: 16}
  - class_path: mmdgen.nets.Patches
terms:
  - blocks: groups
  - blocks: positions
    weight: 0.5
    head:
      class_path: mmdgen.heads.Whitened
      init_args: {num_features: 192, balance: true}
