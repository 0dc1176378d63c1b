# The shipped ring checkpoint
version: 1
preset: points
data: ring
