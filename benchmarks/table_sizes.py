"""Time and memory of a default run on a CSV file as its rows and columns grow, and of sampling a million rows from it.

python benchmarks/table_sizes.py 10000x10 100000x10 10000x100
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd


def table(rows: int, columns: int) -> pd.DataFrame:
    """Skewed numbers, counts and categories, all tied to a few hidden factors."""
    rng = np.random.default_rng(0)
    normal = rng.standard_normal((rows, 3)) @ rng.standard_normal((3, columns)) / 2 + rng.standard_normal(
        (rows, columns)
    )
    kinds = [
        lambda x: np.exp(x).round(2),
        lambda x: np.exp(x).astype(int),
        lambda x: np.array(list("abcd"))[np.digitize(x, [-1, 0, 1])],
    ]
    return pd.DataFrame({f"column {j}": kinds[j % 3](normal[:, j]) for j in range(columns)})


def measured(folder: str, *words: str) -> str:
    process = subprocess.Popen(
        [sys.executable, "-m", "mmdgen", *words, "--device", "cpu"], cwd=folder, stdout=subprocess.DEVNULL
    )
    _, status, used = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"mmdgen {words[0]} failed")
    return f"{used.ru_utime + used.ru_stime:.0f} | {used.ru_maxrss / 1e3:,.0f}"


def main() -> None:
    print(
        "| rows | columns | training: CPU seconds | peak MB | sampling: CPU seconds | peak MB |\n" + "| --- " * 6 + "|"
    )
    for size in sys.argv[1:]:
        rows, columns = map(int, size.split("x"))
        with tempfile.TemporaryDirectory() as folder:
            table(rows, columns).to_csv(Path(folder, "table.csv"), index=False)
            training = measured(folder, "train", "--data", "table.csv")
            sampling = measured(folder, "sample", "runs/table", "-n", "1000000", "--out", "rows.parquet")
        print(f"| {rows:,} | {columns} | {training} | {sampling} |", flush=True)


if __name__ == "__main__":
    main()
