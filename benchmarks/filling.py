"""Filled cells and given values, on the tables of ``tables.py``.

    python benchmarks/filling.py --splits tables/ --data adult shoppers magic

A tenth of the cells of 1,000 test rows are emptied, and drawn ten times by ``model.fill`` and by scikit-learn's
``IterativeImputer``: with its posterior draws, and with trees, which give a point. Numbers are scored by the CRPS in
standard deviations, and categories by the Brier score, each without the bias of few draws. Lower is better.

Then the level of any category that is nearest to 3% is given, and so are three common values at once. The score is the
AUC against the test and training rows that have those values, where 0.5 is best; beside it is that of samples on
which the values are merely written.
"""

import argparse
import functools
import itertools
import time
from pathlib import Path

import numpy as np
import pandas as pd
from rows import train_row
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingClassifier
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from table_peers import as_numbers, is_number
from tables import auc, read

DRAWS = 10


def score(draws: np.ndarray, truth: np.ndarray, holes: np.ndarray, train: pd.DataFrame) -> str:
    """The CRPS and the Brier score of ``draws`` ``(draws, rows, columns)``. Both are E d(x, y) - E d(x, x') / 2."""
    found = {True: [], False: []}
    for j, (_, column) in enumerate(train.items()):
        x, y = draws[:, holes[:, j], j], truth[holes[:, j], j]

        def distance(a, b, column=column):
            return np.abs(a - b) / column.std() if is_number(column) else 2.0 * (a != b)

        spread = distance(x[:, None], x).sum((0, 1)).mean() / max(1, len(x) * (len(x) - 1))
        found[is_number(column)].append(distance(x, y).mean() - spread / 2)
    return f"{np.mean(found[True]):.3f} | {np.mean(found[False]):.3f}"


def imputed(train: pd.DataFrame, rows: pd.DataFrame, with_trees: bool, one_hot: bool) -> np.ndarray:
    """A category is its level's number, or with ``one_hot`` a column for each level but the first."""
    counts = [0 if is_number(column) else column.nunique() for _, column in train.items()]

    def coded(frame: pd.DataFrame) -> list[np.ndarray]:
        columns = zip(as_numbers(frame, train).T[:, :, None], counts)
        return [(x == np.arange(1, k)) + 0 * x if k and one_hot else x for x, k in columns]

    def decoded(x: np.ndarray, count: int) -> np.ndarray:
        if count and one_hot:
            return np.hstack([1 - x.sum(1, keepdims=True), x]).argmax(1)
        return x[:, 0].round() if count else x[:, 0]

    real, known = np.hstack(parts := coded(train))[:10_000], np.hstack(coded(rows))
    trees = ExtraTreesRegressor(10, min_samples_leaf=5, max_features=0.5, random_state=0) if with_trees else None
    bounds = {"min_value": real.min(0) - 1e-6, "max_value": real.max(0) + 1e-6}
    imputer = IterativeImputer(trees, sample_posterior=not with_trees, max_iter=3, random_state=0, **bounds).fit(real)
    ends = np.cumsum([part.shape[1] for part in parts])[:-1]
    draws = (np.split(imputer.transform(known), ends, axis=1) for _ in range(1 if with_trees else DRAWS))
    return np.array([np.stack(list(map(decoded, each, counts)), axis=1) for each in draws])


def filling_rows(name: str, model, train: pd.DataFrame, test: pd.DataFrame) -> None:
    test = test[:1000]
    holes = np.random.default_rng(0).random(test.shape) < 0.1
    rows = test.astype({name: object for name in test if not is_number(test[name])}).mask(holes)
    ways = {"mmdgen": lambda: np.array([as_numbers(model.fill(rows, seed=i), train) for i in range(DRAWS)])}
    for with_trees, one_hot in itertools.product((False, True), repeat=2):
        way = f"IterativeImputer, {'trees' if with_trees else 'posterior'}{', one-hot' * one_hot}"
        ways[way] = functools.partial(imputed, train, rows, with_trees, one_hot)
    for way, draw in ways.items():
        start, draws = time.process_time(), draw()
        seconds, found = time.process_time() - start, score(draws, as_numbers(test, train), holes, train)
        print(f"| {name} | {way} | {seconds:.0f} | {found} |", flush=True)


def given_rows(name: str, model, train: pd.DataFrame, test: pd.DataFrame) -> None:
    real = pd.concat([train, test])
    few = [column for column in real if real[column].nunique() <= 20]
    shares = pd.concat({column: real[column].value_counts(normalize=True) for column in few})
    common = real[few[-3:]].value_counts()
    cases = [dict([(shares - 0.03).abs().idxmin()]), dict(zip(few[-3:], common.index[min(2, len(common) - 1)]))]
    booster = HistGradientBoostingClassifier(max_iter=60, early_stopping=False)
    for given in cases:
        having = real[(real[list(given)] == pd.Series(given)).all(axis=1)][:2000]
        start, made = time.process_time(), model.sample_table(len(having), seed=0, given=given)
        seconds, written = time.process_time() - start, model.sample_table(len(having), seed=0).assign(**given)
        found = " | ".join(
            f"{auc(booster, as_numbers(having, train), as_numbers(rows, train)):.3f}" for rows in (made, written)
        )
        values = ", ".join(f"{column}={value}" for column, value in given.items())
        print(f"| {name} | {values} ({len(having)} rows) | {seconds:.1f} | {found} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", nargs="+", default=["wage", "bikeshare", "juice"], help="names, or CSV files")
    parser.add_argument("--splits", type=Path, help="a folder of published splits")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print(
        "| table | way, or given values | CPU seconds | CRPS, or AUC | Brier score, or AUC if written on |\n"
        + "| --- " * 5
        + "|"
    )
    for name in args.data:
        train, test = read(name, args.splits)
        model, _ = train_row(train, [], seed=args.seed, device="cpu")
        filling_rows(name, model, train, test)
        given_rows(name, model, train, test)


if __name__ == "__main__":
    main()
