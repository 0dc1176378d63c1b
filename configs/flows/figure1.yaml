# The three panels of the paper's Figure 1, at a reduced size (minutes)
version: 1
experiment: student-teacher
baselines: [diffusion, ksd]
noise_sweep: [0.03, 0.2, 1.0, 2.0]
diffusion_sweep: [0.001, 0.02, 0.1]
