"""Sample a shipped checkpoint, a row for each class."""

import torch
from torchvision.utils import save_image

import mmdgen

model = mmdgen.load("fashion-mnist")
rows = [model.sample(12, seed=0, label=name) for name in model.domain.classes]
save_image(torch.cat(rows), "fashion.png", nrow=12)
print("wrote fashion.png:", ", ".join(model.domain.classes))
