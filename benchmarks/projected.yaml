# The photos preset, with a learned critic on each feature map in place of its witnesses
version: 1
preset: photos
real_batch_size: 32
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
