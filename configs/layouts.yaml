# Colour images on a CPU: the photos preset, with a generator that starts from the layouts of the data
version: 1
preset: photos
steps: 6000
batch_size: 24
real_batch_size: 192
problems_per_step: 8
clusters: 256
lr: 0.007
ema: 0.995
paired: 0.9
dissolve: 0.45
generator:
  class_path: mmdgen.nets.LayoutNet
head:
  init_args: {guidance: 0.15}
