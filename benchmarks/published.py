"""FD-DINOv2 from fewer pictures than the published 50,000, beside real pictures at the same count.

    python benchmarks/published.py cifar10 --data train/ -n 3000

The samples, and ``n`` training pictures, are each compared with ``n`` other training pictures. The distance's bias
falls as 1 / n (Chong and Forsyth, 2020), so a line through its values on subsets estimates it at the published counts.
"""

import argparse
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

import mmdgen
from mmdgen.cli.startup import keep_freed_memory
from mmdgen.data import ImageDataModule
from mmdgen.images.feature_cache import remembered_features
from mmdgen.images.judges import DINOV2, load_network
from mmdgen.metrics.distances import frechet_distance, precision_recall
from mmdgen.metrics.report import PUBLISHED_SAMPLES


def extrapolated(features: Tensor, reference: Tensor) -> float:
    """Subsets stay larger than the features are wide, since the bias follows another law below that."""
    counts = np.linspace(len(features) / 2, len(features), 5).astype(int)
    subsets = ((n, *(each[torch.randperm(len(each))[:n]] for each in (features, reference))) for n in counts.repeat(3))
    inverses, distances = zip(*((1 / n, frechet_distance(a, b)) for n, a, b in subsets))
    return float(np.polyval(np.polyfit(inverses, distances, 1), 1 / PUBLISHED_SAMPLES))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--data", required=True)
    parser.add_argument("-n", type=int, default=3000)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    keep_freed_memory()
    torch.manual_seed(0)
    data, judge = ImageDataModule(args.data).prepared(), load_network(DINOV2).to(args.device)
    if 2 * args.n > len(data.partition.train):
        parser.error(f"-n is at most half of the {len(data.partition.train):,} training pictures")

    @torch.no_grad()
    def features(batches: Iterable[Tensor]) -> Tensor:
        parts = (part for batch in batches for part in batch.split(8 if args.device == "cpu" else 256))
        return torch.cat([judge(part.to(args.device)) for part in parts])

    def real(rows: np.ndarray) -> Tensor:
        return remembered_features(judge, data, rows, lambda: features(data.stream(rows, 256)))

    def report(name: str, found: Tensor) -> None:
        precision, recall = precision_recall(found, reference)
        distances = f"{frechet_distance(found, reference):.0f} | {extrapolated(found, reference):.0f}"
        print(f"| {name} | {distances} | {precision:.3f} | {recall:.3f} |", flush=True)

    reference = real(data.partition.train[: args.n])
    print(f"| | Fréchet distance at {args.n:,} | Estimated at {PUBLISHED_SAMPLES:,} | Precision | Recall |")
    report("Other training pictures", real(data.partition.train[args.n : 2 * args.n]))
    for name in args.models:
        report(name, features(mmdgen.load(name).to(args.device).stream(args.n, seed=0)))


if __name__ == "__main__":
    main()
