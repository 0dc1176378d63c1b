"""The peers of ``tables.py``. Each takes training rows, a count and a seed, and returns so many rows.

    pip install arfpy mostlyai-engine xgboost

Numbers that a peer makes are moved to the nearest that occurs in the data, so that none loses by its rounding.
"""

import contextlib
import io
import logging
import warnings

import numpy as np
import pandas as pd


def is_number(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"


def as_numbers(frame: pd.DataFrame, like: pd.DataFrame) -> np.ndarray:
    def numbers(name: str) -> pd.Series:
        if is_number(like[name]):
            return frame[name]
        return frame[name].map({value: i for i, value in enumerate(sorted(like[name].unique()))})

    return np.stack([numbers(name).astype(float) for name in like], axis=1)


def snapped(rows: pd.DataFrame, train: pd.DataFrame) -> pd.DataFrame:
    def column(name: str) -> np.ndarray:
        if not is_number(train[name]):
            levels = {str(level): level for level in train[name].unique()}
            return rows[name].astype(str).map(levels).fillna(train[name].mode()[0]).to_numpy()
        seen = np.unique(train[name])
        return seen[np.searchsorted((seen[1:] + seen[:-1]) / 2, rows[name].astype(float))]

    return pd.DataFrame({name: column(name) for name in train}).astype(train.dtypes)


def argn(train: pd.DataFrame, count: int, seed: int) -> pd.DataFrame:
    """TabularARGN (Tiwald et al., 2025), with up to two minutes of training."""
    from mostlyai.engine import TabularARGN

    logging.disable(logging.WARNING)
    texts = train.astype({name: str for name in train if not is_number(train[name])})
    with warnings.catch_warnings(action="ignore"):
        model = TabularARGN(verbose=0, random_state=seed, max_training_time=2).fit(texts)
        return snapped(model.sample(n_samples=count), train)


def arf(train: pd.DataFrame, count: int, seed: int) -> pd.DataFrame:
    """Adversarial random forests (Watson et al., 2023), at the defaults of ``arfpy``."""
    from arfpy import arf as package

    np.random.seed(seed)
    np.in1d = np.isin  # which it still calls, and NumPy has dropped
    levels = train.astype({name: "category" for name in train if not is_number(train[name])})
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        model = package.arf(
            levels.set_axis(range(levels.shape[1]), axis=1), verbose=False
        )  # it looks names up by place
        model.forde()
        return snapped(model.forge(count).set_axis(train.columns, axis=1), train)


def cart(train: pd.DataFrame, count: int, seed: int) -> pd.DataFrame:
    """Sequential trees, as in synthpop (Nowok et al., 2016): each cell is that of a real row in the same leaf."""
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    rng, real = np.random.default_rng(seed), as_numbers(train, train)
    donors = np.empty((count, real.shape[1]), int)
    donors[:, 0] = rng.integers(len(real), size=count)
    for j, name in enumerate(train.columns[1:], 1):
        kind = DecisionTreeRegressor if is_number(train[name]) else DecisionTreeClassifier
        tree = kind(min_samples_leaf=5, random_state=seed).fit(real[:, :j], real[:, j])
        leaves, wanted = tree.apply(real[:, :j]), tree.apply(np.take_along_axis(real[:, :j], donors[:, :j], axis=0))
        order = leaves.argsort()
        donors[:, j] = order[
            rng.integers(leaves[order].searchsorted(wanted), leaves[order].searchsorted(wanted, "right"))
        ]
    return pd.DataFrame({name: train[name].to_numpy()[rows] for name, rows in zip(train, donors.T)}).astype(
        train.dtypes
    )


PEERS = {"argn": argn, "arf": arf, "cart": cart}
