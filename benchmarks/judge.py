"""A small classifier, trained on real images, in whose features generators are scored."""

from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn


class Judge(nn.Module):
    """Maps 28x28 grey images in [0, 1] to 128 features, and `classify` maps those to class scores."""

    name = "fashion-judge"

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *(nn.Conv2d(1, 32, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Conv2d(32, 64, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Flatten(), nn.Dropout(0.25), nn.Linear(64 * 7 * 7, 128), nn.ReLU()),
        )
        self.classify = nn.Linear(128, 10)

    def forward(self, images: Tensor) -> Tensor:
        return self.body((2 * images - 1).contiguous(memory_format=torch.channels_last))


def trained_judge(images: Tensor, labels: Tensor, path: Path, steps: int = 2500) -> Judge:
    """The judge stored at ``path``. If there is none, train it on uint8 ``images`` and store it."""
    torch.manual_seed(0)
    judge = Judge()
    if not path.exists():
        optimizer = torch.optim.Adam(judge.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=steps)
        for index in torch.randint(len(images), (steps, 128)):
            optimizer.zero_grad()
            nn.functional.cross_entropy(judge.classify(judge(images[index] / 255)), labels[index]).backward()
            optimizer.step()
            schedule.step()
        path.parent.mkdir(parents=True, exist_ok=True)
        save_file(judge.state_dict(), path)
    judge.load_state_dict(load_file(path))
    return judge.eval().requires_grad_(False)
