"""Generators of tables side by side: how well a classifier tells their rows from held-out real ones.

    python benchmarks/tables.py "" ctgan tvae --data bikeshare wage
    python benchmarks/tables.py "" "--clusters 1" --data my.csv

Each argument is a row: settings for ``mmdgen train``, or a model of the ``ctgan`` package at its defaults.
Those are given the better of two clean-ups: each value snapped to one that occurs, or each column's
quantiles mapped onto the data's. The named tables come with the packages ``ISLP`` and ``statsmodels``.
"""

import argparse
import importlib.util
import shlex
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from rows import train_row
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict

RAND = "site coins income xage female educdec outpdol drugdol suppdol mentdol inpdol totadm mentvis mdvis notmdvis"
RAND += " num mhi disea child hlthg"
NAMED = {
    "bikeshare": ("ISLP", "data/Bikeshare.csv"),
    "rand": ("statsmodels", "datasets/randhie/src/randhie.csv"),
    "wage": ("ISLP", "data/Wage.csv"),
    "credit": ("ISLP", "data/Credit.csv"),
    "college": ("ISLP", "data/College.csv"),
    "juice": ("ISLP", "data/OJ.csv"),
}


def read(name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The complete rows, shuffled: those to train on, and 30% (at most 3,000) to test against."""
    package, file = NAMED.get(name, (None, name))
    frame = pd.read_csv(Path(importlib.util.find_spec(package).origin).parent / file if package else file)
    frame = frame[RAND.split()] if name == "rand" else frame.drop(columns="ID", errors="ignore")
    frame = frame.dropna().sample(frac=1, random_state=0, ignore_index=True)
    frame = frame.apply(lambda column: column if column.dtype.kind in "iuf" else column.str.strip())
    count = min(3000, int(0.3 * len(frame)))
    return frame[count:], frame[:count]


def as_numbers(frame: pd.DataFrame, like: pd.DataFrame) -> np.ndarray:
    def numbers(name: str) -> pd.Series:
        if like[name].dtype.kind in "iuf":
            return frame[name]
        return frame[name].map({value: i for i, value in enumerate(sorted(like[name].unique()))})

    return np.stack([numbers(name).astype(float) for name in like], axis=1)


def auc(real: np.ndarray, fake: np.ndarray) -> float:
    x, y = np.concatenate([real, fake]), np.arange(len(real) + len(fake)) >= len(real)
    model, folds = (
        HistGradientBoostingClassifier(max_iter=60, early_stopping=False),
        StratifiedKFold(3, shuffle=True, random_state=0),
    )
    return roc_auc_score(y, cross_val_predict(model, x, y, cv=folds, method="predict_proba")[:, 1])


def nearest(rows: np.ndarray, train: np.ndarray) -> float:
    """The median distance to the nearest training row, with the columns standardised."""
    a, b = (torch.from_numpy((x - train.mean(0)) / train.std(0).clip(1e-12)) for x in (rows[:1000], train))
    return torch.cdist(a, b).amin(1).nanmedian().item()


def peer(name: str, train: pd.DataFrame, count: int, seed: int) -> list[np.ndarray]:
    import ctgan

    model = ctgan.CTGAN() if name == "ctgan" else ctgan.TVAE()
    model.set_random_state(seed)
    model.fit(
        train, [column for column in train if train[column].dtype.kind not in "iuf" or train[column].nunique() <= 24]
    )
    rows, real = as_numbers(model.sample(count), train), as_numbers(train, train)
    snapped, mapped = np.empty_like(rows), np.empty_like(rows)
    for j, (column, seen) in enumerate(zip(rows.T, map(np.unique, real.T))):
        snapped[:, j] = seen[np.searchsorted((seen[1:] + seen[:-1]) / 2, column)]
        mapped[:, j] = np.quantile(real[:, j], (column.argsort().argsort() + 0.5) / count, method="inverted_cdf")
    return [snapped, mapped]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", default=["", "tvae", "ctgan"])
    parser.add_argument("--data", nargs="+", default=list(NAMED), help="names, or CSV files")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_intermixed_args()
    print(
        "| table | row | CPU seconds | AUC | nearest training row, over that of held-out rows |\n" + "| --- " * 5 + "|"
    )
    for name in args.data:
        train, test = read(name)
        real, held_out = as_numbers(train, train), as_numbers(test, train)
        for row in args.rows:
            start = time.process_time()
            if row in ("ctgan", "tvae"):
                versions = peer(row, train, len(test), args.seed)
            else:
                model, _ = train_row(train, shlex.split(row), seed=args.seed, device="cpu")
                versions = [as_numbers(model.sample_table(len(test), seed=0), train)]
            seconds = time.process_time() - start
            score, best = min(((auc(held_out, rows), rows) for rows in versions), key=lambda pair: pair[0])
            ratio = nearest(best, real) / nearest(held_out, real)
            print(f"| {name} | {row or 'default'} | {seconds:.0f} | {score:.3f} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
