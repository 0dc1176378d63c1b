"""Sharing compiled work among as many threads as torch uses."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import pairwise

import torch

_SHARE = 2**23  # the fewest arithmetic operations, some tenths of a millisecond, worth waking a thread for


def count(operations: int) -> int:
    """How many threads should share this much arithmetic."""
    return max(1, min(torch.get_num_threads(), operations // _SHARE))


def spans(length: int, parts: int) -> list[tuple[int, int]]:
    """The starts and ends of ``parts`` nearly equal pieces of ``range(length)``."""
    return list(pairwise(length * part // parts for part in range(parts + 1)))


def run(tasks: Sequence[Callable[[], object]]) -> None:
    """Run tasks at once, the first on this thread, and wait for them all. Each must write to memory of its own."""
    if len(tasks) == 1:
        tasks[0]()
        return
    pool = _pool(torch.get_num_threads(), os.getpid())  # a forked process has none of its parent's threads
    futures = [pool.submit(task) for task in tasks[1:]]
    try:
        tasks[0]()
    finally:
        wait(futures)
    for future in futures:
        future.result()


@functools.lru_cache(maxsize=1)
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads - 1, thread_name_prefix="mmdgen-sums")
