"""Generators of tables side by side, on the splits and by the protocol of the TabPC paper (arXiv 2603.23016).

    python benchmarks/tables.py "" argn arf cart --splits tables/ --data adult default shoppers magic beijing
    python benchmarks/tables.py "" "--config tables" --data bikeshare college my.csv --seeds 0 1

Each argument is a row: settings for ``mmdgen train``, or a peer of ``table_peers.py``. ``--splits`` is a folder with
``NAME-train.csv`` and ``NAME-test.csv``. Other names come with the packages ``ISLP`` and ``statsmodels``, and 30% of
their complete rows are the test split. For every score, 0.5 is best.

- ``published``: the AUC of a default XGBoost that tells training rows from as many samples, over three folds. It
  rewards copying, so read it beside the next two.
- ``held-out``: the AUC of scikit-learn's gradient boosting against test rows, averaged over several sets of samples.
- ``nearer``: the share of samples that are nearer to training rows than to as many test rows.
"""

import argparse
import importlib.util
import itertools
import shlex
import time
from pathlib import Path

import numpy as np
import pandas as pd
from rows import train_row
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.model_selection import StratifiedKFold, cross_val_score
from table_peers import PEERS, as_numbers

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
FOLDS = StratifiedKFold(3, shuffle=True, random_state=0)
TEST_ROWS, SCORED = 3000, 6000


def read(name: str, splits: Path | None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows to train on, and up to 3,000 to test against."""
    if splits and (splits / f"{name}-train.csv").exists():
        train, test = (pd.read_csv(splits / f"{name}-{part}.csv", skipinitialspace=True) for part in ("train", "test"))
        return train, test.sample(frac=1, random_state=0, ignore_index=True)[:TEST_ROWS]
    package, file = NAMED.get(name, (None, name))
    frame = pd.read_csv(Path(importlib.util.find_spec(package).origin).parent / file if package else file)
    frame = frame[RAND.split()] if name == "rand" else frame.drop(columns="ID", errors="ignore")
    frame = frame.dropna().sample(frac=1, random_state=0, ignore_index=True)
    frame = frame.apply(lambda column: column if column.dtype.kind in "iufb" else column.str.strip())
    count = min(TEST_ROWS, int(0.3 * len(frame)))
    return frame[count:].reset_index(drop=True), frame[:count]


def auc(classifier, real: np.ndarray, fake: np.ndarray) -> float:
    x, y = np.concatenate([real, fake]), np.arange(len(real) + len(fake)) >= len(real)
    return cross_val_score(classifier, x, y, cv=FOLDS, scoring="roc_auc").mean()


def scores(fake: pd.DataFrame, train: pd.DataFrame, test: pd.DataFrame) -> list[float]:
    from xgboost import XGBClassifier

    everything = pd.get_dummies(pd.concat([train, test, fake])).to_numpy(float)
    real, held_out, made = np.split(everything, [len(train), len(train) + len(test)])
    parts, rng = (
        [slice(i, i + len(test)) for i in range(0, SCORED - len(test) + 1, len(test))],
        np.random.default_rng(0),
    )
    booster, span = HistGradientBoostingClassifier(max_iter=60, early_stopping=False), np.ptp(real, axis=0).clip(1e-9)

    def nearer(rows: np.ndarray) -> float:  # by the L1 distance, with columns scaled to their range, as TabDiff has it
        sets = real[rng.choice(len(real), len(test), replace=False)], held_out
        a, b = (pairwise_distances_argmin_min(rows / span, each / span, metric="manhattan")[1] for each in sets)
        return np.mean((a < b) + (a == b) / 2)

    return [
        auc(XGBClassifier(n_jobs=1), real, made[: len(real)]),
        np.mean([auc(booster, as_numbers(test, train), as_numbers(fake[part], train)) for part in parts]),
        np.mean([nearer(rows) for rows in np.array_split(made[:SCORED], 12)]),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", default=["", *PEERS])
    parser.add_argument("--data", nargs="+", default=list(NAMED), help="names, or CSV files")
    parser.add_argument("--splits", type=Path, help="a folder of published splits")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    args = parser.parse_intermixed_args()
    print("| table | row | seed | CPU seconds | published | held-out | nearer |\n" + "| --- " * 7 + "|")
    for name, row, seed in itertools.product(args.data, args.rows, args.seeds):
        (train, test), start = read(name, args.splits), time.process_time()
        count = max(len(train), SCORED)
        if row in PEERS:
            fake = PEERS[row](train, count, seed)
        else:
            fake = train_row(train, shlex.split(row), seed=seed, device="cpu")[0].sample_table(count, seed=seed)
        seconds, found = time.process_time() - start, " | ".join(f"{x:.3f}" for x in scores(fake, train, test))
        print(f"| {name} | {row or 'mmdgen'} | {seed} | {seconds:.0f} | {found} |", flush=True)


if __name__ == "__main__":
    main()
