# Figure 1 at the paper's size, with the authors' densely coupled student (over two hours)
version: 1
experiment: student-teacher
student: dense
dim: 50
particles: 1000
epochs: 10000
step_size: 0.05
noise: 1.0
halve_every: 1000
