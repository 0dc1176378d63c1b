"""The networks in whose features generators are scored. `classify` maps those features to class scores."""

import functools

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from mmdgen.data import DataModule
from mmdgen.nets.backbones import Backbone
from mmdgen.resources import cache_folder


class FashionJudge(nn.Module):
    """A small classifier of Fashion-MNIST, trained on first use and then kept in the cache folder."""

    name = "fashion-judge"

    def __init__(self, data: DataModule) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(
            *(nn.Conv2d(1, 32, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Conv2d(32, 64, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Flatten(), nn.Dropout(0.25), nn.Linear(64 * 7 * 7, 128), nn.ReLU()),
        )
        self.classify = nn.Linear(128, 10)
        path = cache_folder() / f"{self.name}.safetensors"
        if not path.exists():
            self._fit(data)
            save_file(self.state_dict(), path)
        self.load_state_dict(load_file(path))
        self.eval().requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        return self.body((2 * images - 1).contiguous(memory_format=torch.channels_last))

    def _fit(self, data: DataModule, steps: int = 2500) -> None:
        optimizer = torch.optim.Adam(self.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=steps)
        for index in torch.randint(60_000, (steps, 128)).numpy():
            optimizer.zero_grad()
            labels = torch.from_numpy(data.samples.labels[index])
            nn.functional.cross_entropy(self.classify(self(data.rows(index))), labels).backward()
            optimizer.step()
            schedule.step()


class PhotoJudge(nn.Module):
    """DINOv2 at 70 pixels. Its classifier is a ridge regression on 3,000 training images."""

    name = "vit_small_patch14_dinov2.lvd142m"

    def __init__(self, data: DataModule) -> None:
        super().__init__()
        self.data, self.backbone = data, Backbone(self.name, 70)

    def forward(self, images: Tensor) -> Tensor:
        return self.backbone.network(self.backbone.prepare(images))

    def classify(self, features: Tensor) -> Tensor:
        centre, weights = self._ridge
        return (features - centre) @ weights

    @functools.cached_property
    def _ridge(self) -> tuple[Tensor, Tensor]:
        rows = self.data.partition.train[:3000]
        x = torch.cat([self(chunk) for chunk in self.data.stream(rows)])
        y = nn.functional.one_hot(torch.from_numpy(self.data.samples.labels[rows])).float()
        x = x - (centre := x.mean(0))
        return centre, torch.linalg.solve(x.T @ x + len(x) * torch.eye(x.shape[1]), x.T @ y)
