"""A new kind of data in one file: closed curves in the plane, which the generator makes as Fourier coefficients.

Run this file, or from its folder:

    mmdgen train --data curves.Petals --out runs/petals
    mmdgen sample runs/petals --modality curves.Curves --out petals.svg
    mmdgen eval runs/petals --modality curves.Curves --data curves.Petals
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image, ImageDraw

import mmdgen
from mmdgen.data import DataModule, Samples
from mmdgen.writers import Writer

HARMONICS = 8


def waves(points):
    """A constant, cosines and sines at evenly spaced points of one turn, as orthonormal rows."""
    angles = torch.arange(1, HARMONICS + 1)[:, None] * torch.arange(points) * 2 * math.pi / points
    return torch.nn.functional.normalize(torch.cat([torch.ones(1, points), angles.cos(), angles.sin()]))


@dataclass(frozen=True)
class FourierCodec(mmdgen.Codec):
    """Curves ``(n, points, 2)`` to their lowest harmonics and back. So every sample is smooth and closed."""

    points: int
    scale: float

    @classmethod
    def fit(cls, samples):
        points, scale = samples.values.shape[1], float(samples.values.std(0).mean())
        return cls(shape=[2 * HARMONICS + 1, 2], points=points, scale=scale * points**0.5)

    def encode(self, values):
        return waves(self.points) @ torch.tensor(values, dtype=torch.float32) / self.scale

    def decode(self, output):
        return waves(self.points).to(output).T @ output * self.scale

    def describe(self):
        return f"closed curves of {self.points} points"


def on_a_sheet(curves, cell=100):
    """The curves' points in pixels, each curve in a cell of a square sheet; and the sheet's side."""
    side, places = math.ceil(len(curves) ** 0.5), torch.arange(len(curves))
    centres = torch.stack([places % side, places // side], dim=1)[:, None] + 0.5
    return (cell * (centres + 0.45 * curves.cpu() / curves.abs().max().item())).flatten(1).tolist(), cell * side


def write_svg(order, path):
    outlines, side = on_a_sheet(order.samples())
    shapes = "".join(f'<polygon points="{" ".join(f"{x:.1f}" for x in outline)}"/>' for outline in outlines)
    path.write_text(f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {side} {side}">{shapes}</svg>')


class Curves(mmdgen.Modality):
    """Only ``name``, ``codec`` and ``plot`` are needed. The rest shows how to change a default."""

    name, codec = "curves", FourierCodec
    settings = {"steps": 1500, "generator": {"latent_dim": 4}}  # noqa: RUF012

    def plot(self, samples, real=None):
        outlines, side = on_a_sheet(samples)
        sheet = Image.new("RGB", (side, side), "white")
        for outline in outlines:
            ImageDraw.Draw(sheet).polygon(outline, fill="#f3c6d8", outline="#8c2f59")
        return sheet

    def writers(self, model):
        return super().writers(model) | {".svg": Writer(write_svg, most=4096)}


class Petals(DataModule):
    """Outlines of flowers with 3, 4 or 5 petals, of any size and depth, turned any way."""

    def load(self):
        rng, angles = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 64, endpoint=False)
        size, depth, turn = rng.uniform([20, 0.15, 0], [40, 0.45, 2 * np.pi], (5000, 3)).T[..., None]
        radii = size * (1 + depth * np.cos(rng.integers(3, 6, (5000, 1)) * angles + turn))
        return Samples(np.stack([radii * np.cos(angles), radii * np.sin(angles)], axis=2), modality=Curves())


if __name__ == "__main__":
    model = mmdgen.train(Petals())
    model.picture().save("petals.png")
    print(mmdgen.evaluate(model, Petals())["generated"])
