# The photos preset, with a learned critic on each feature map in place of its witnesses
version: 1
preset: photos
real_batch_size: 32
encoders:  # the critic does better on these maps than on the preset's
  - class_path: mmdgen.nets.Pixels
    init_args: {size: 16}
  - class_path: mmdgen.nets.Timm
    init_args: {name: convnext_atto.d2_in1k, size: 64, stages: [0, 1, 2, 3], groups: [cells, positions], grid: 4}
head:
  class_path: projected.Critic
terms:
  - blocks: positions
    weight: 1.0
noise: 0.0
lr: 0.002
trainer:
  callbacks:
    - class_path: projected.WithoutMomentum
