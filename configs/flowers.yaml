# The shipped flowers checkpoint (conditional; for a GPU). Give it --data flower_photos/
version: 1
preset: photos-gpu
conditional: true
size: 128
steps: 8000
head:
  init_args: {guidance: 0.3}
