"""Train a generator with the flow's loss in a plain PyTorch loop. Bandwidths and noise are in data units here."""

import torch
from torch import nn

import mmdgen
from mmdgen.heads import Exact
from mmdgen.kernels import Laplace

torch.manual_seed(0)
data = nn.functional.normalize(torch.randn(2000, 2), dim=1)  # a circle
generator = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2))
kernel = Laplace(bandwidth=[0.1, 0.4, 2.0])
flow = mmdgen.NoisyFlow(Exact(kernel, leave_out=True, balance=True), noise=0.01)
optimizer = torch.optim.Adam(generator.parameters(), lr=2e-3)

before = mmdgen.mmd2(generator(torch.randn(2000, 2)), data, kernel)
for _ in range(500):
    optimizer.zero_grad()
    flow.loss(generator(torch.randn(128, 2)), data[torch.randint(len(data), (256,))]).backward()
    optimizer.step()
print(f"MMD² fell from {before:.4f} to {mmdgen.mmd2(generator(torch.randn(2000, 2)), data, kernel):.4f}")
