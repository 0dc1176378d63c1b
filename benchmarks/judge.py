"""The networks in whose features generators are scored."""

import functools
from collections.abc import Iterable

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from mmdgen.dataset import Dataset
from mmdgen.images.backbones import Backbone
from mmdgen.metrics import distances
from mmdgen.nets import Model
from mmdgen.resources import cache_folder


class Judge(nn.Module):
    """Compares so many ``samples`` with so many training images, its ``references``.

    `forward` maps images to features, and `classify` maps those to class distances.
    """

    name: str
    data: Dataset
    samples: int
    references: int

    def of(self, model: Model, guidance: float = 0.0) -> str:
        """The Fréchet distance, precision and recall, as cells of a table."""
        if self.name.partition(".")[0] in (name.partition(".")[0] for name in model.encoders):
            raise SystemExit(f"this row trains on {self.name}, so that network cannot judge it")
        return self._cells(self.features(model.stream(self.samples, seed=0, guidance=guidance)))

    def of_held_out(self) -> str:
        return self._cells(self.held_out)

    def label_agreement(self, model: Model, guidance: float = 0.0) -> float:
        agreed = [
            self.classify(self.features(model.stream(self.samples // 10, c, name, guidance=guidance))).argmax(1) == c
            for c, name in enumerate(model.domain.classes)
        ]
        return torch.cat(agreed).double().mean().item()

    def real_label_agreement(self) -> float:
        labels = self.data.samples.labels[self.data.partition.held_out[: self.samples]]
        return (self.classify(self.held_out).argmax(1).numpy() == labels).mean()

    @torch.no_grad()
    def features(self, batches: Iterable[Tensor]) -> Tensor:
        return torch.cat([self((255 * part).round() / 255) for batch in batches for part in batch.split(50)])

    @functools.cached_property
    def real(self) -> Tensor:
        """The references' features, which are kept in the cache folder."""
        fingerprint = self.data.samples.fingerprint(with_labels=False)[:12]
        path = cache_folder() / f"{self.name}-{fingerprint}-{self.references}.safetensors"
        if not path.exists():
            save_file({"real": self.features(self.data.stream(self.data.partition.train[: self.references]))}, path)
        return load_file(path)["real"]

    @functools.cached_property
    def held_out(self) -> Tensor:
        """The features of as many held-out images as there are samples, or of all."""
        return self.features(self.data.stream(self.data.partition.held_out[: self.samples]))

    def _cells(self, features: Tensor) -> str:
        precision, recall = distances.precision_recall(features, self.real)
        return f"{distances.frechet_distance(features, self.real):.1f} | {precision:.3f} | {recall:.3f}"


class FashionJudge(Judge):
    """A small classifier of Fashion-MNIST, trained on first use and then kept in the cache folder."""

    name, samples, references = "fashion-judge", 10_000, 10_000

    def __init__(self, data: Dataset) -> None:
        super().__init__()
        self.data = data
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

    def _fit(self, data: Dataset, steps: int = 2500) -> None:
        optimizer = torch.optim.Adam(self.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=steps)
        for index in torch.randint(60_000, (steps, 128)).numpy():
            optimizer.zero_grad()
            labels = torch.from_numpy(data.samples.labels[index])
            nn.functional.cross_entropy(self.classify(self(data.rows(index))), labels).backward()
            optimizer.step()
            schedule.step()


class PhotoJudge(Judge):
    """A timm network at some size. Its classifier is a ridge regression on the references."""

    samples, references = 1000, 2600

    def __init__(self, data: Dataset, name: str, size: int) -> None:
        super().__init__()
        self.data, self.name, self.backbone = data, name, Backbone(name, size)

    @classmethod
    def dinov2(cls, data: Dataset) -> "PhotoJudge":
        """DINOv2 at 70 pixels, or at 126 for images of 128 and up."""
        return cls(data, "vit_small_patch14_dinov2.lvd142m", 126 if min(data.domain.shape[1:]) >= 128 else 70)

    def forward(self, images: Tensor) -> Tensor:
        if list(images.shape[2:]) != (size := self.data.domain.shape[1:]):  # a larger model is judged at this size
            images = nn.functional.interpolate(images, size, mode="bicubic", antialias=True).clamp(0, 1)
        return self.backbone.network(self.backbone.prepare(images))

    def classify(self, features: Tensor) -> Tensor:
        centre, weights = self._ridge
        return (features - centre) @ weights

    @functools.cached_property
    def _ridge(self) -> tuple[Tensor, Tensor]:
        rows, x = self.data.partition.train[: self.references], self.real
        y = nn.functional.one_hot(torch.from_numpy(self.data.samples.labels[rows])).float()
        x = x - (centre := x.mean(0))
        return centre, torch.linalg.solve(x.T @ x + len(x) * torch.eye(x.shape[1]), x.T @ y)
