# Figure 1 at the paper's size (half an hour)
version: 1
experiment: student-teacher
dim: 50
particles: 1000
epochs: 10000
step_size: 0.1
noise: 1.0
halve_every: 1000
baselines: [diffusion, ksd]
diffusion: 0.001
noise_sweep: [3.0]
diffusion_sweep: [0.01]
