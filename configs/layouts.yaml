# Colour images on a CPU: the photos preset, with a generator that starts from the layouts of the data
version: 1
preset: photos
real_batch_size: 256
problems_per_step: 8
clusters: 256
paired: 0.9
dissolve: 0.45
generator:
  class_path: mmdgen.nets.LayoutNet
