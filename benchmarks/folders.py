"""Time and memory to read folders of small PNGs: python benchmarks/folders.py 50000 500000"""

import io
import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from mmdgen.data import ImageDataModule


def megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def main() -> None:
    rng, files = np.random.default_rng(0), [io.BytesIO() for _ in range(100)]
    for file in files:
        Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8)).resize((32, 32)).save(file, "PNG")
    print("| 32x32 colour images | first read, s | from the cache, s | peak added MB | cache on disk, MB |")
    print("| --- " * 5 + "|")
    for count in map(int, sys.argv[1:] or [50_000]):
        with tempfile.TemporaryDirectory() as root:
            for i in range(count):
                path = Path(root, "images", str(i // 5000), f"{i}.png")
                if i % 5000 == 0:
                    path.parent.mkdir(parents=True)
                path.write_bytes(files[i % 100].getvalue())
            Path("/proc/self/clear_refs").write_text("5")  # resets the peak
            before, seconds = megabytes("VmRSS"), []
            for _ in range(2):
                start = time.perf_counter()
                size = ImageDataModule(Path(root, "images"), cache_dir=root).load().values.nbytes
                seconds.append(time.perf_counter() - start)
            added = megabytes("VmHWM") - before
            print(f"| {count:,} | {seconds[0]:.1f} | {seconds[1]:.1f} | {added:.0f} | {size / 1e6:,.0f} |")


if __name__ == "__main__":
    main()
