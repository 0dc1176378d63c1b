# The shipped cifar10 checkpoint (conditional; for a GPU)
version: 1
preset: photos-gpu
data: cifar10
conditional: true
steps: 13500
clusters: 100
head:
  init_args: {guidance: 0.4}
