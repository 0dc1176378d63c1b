# The stall and the escape of Figure 1, with the authors' densely coupled student at a fifth of its size
version: 1
experiment: student-teacher
student: dense
dim: 50
particles: 200
epochs: 5000
step_size: 0.03
noise: 1.0
halve_every: 700
