"""The threads that share large calls. Numba's own would kill a forked child, and data loaders fork."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def get_num_threads() -> int:
    """How many CPU threads a large call may use."""
    return _count


def set_num_threads(count: int) -> None:
    """Sets how many CPU threads a large call may use, the caller's included. The default is one a core."""
    global _count
    if not isinstance(count, int) or count < 1:
        raise ValueError(f"count must be a positive integer, got {count!r}")
    _count = count


@functools.lru_cache(maxsize=1)
def _pool(process: int, workers: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child inherits the pool without its threads."""
    return ThreadPoolExecutor(workers, thread_name_prefix="boxsift")


def spread(task: Callable[[int, int], int], items: int, most_parts: int) -> list[int]:
    """Runs `task(start, stop)` over even parts of `items`, and returns once all have ended."""
    threads = _count
    parts = min(threads, most_parts)
    first, *rest = pairwise(items * part // parts for part in range(parts + 1))
    futures = []
    try:
        for bounds in rest:
            try:
                futures.append(_pool(os.getpid(), threads - 1).submit(task, *bounds))
            except RuntimeError:  # the interpreter is shutting down, but `atexit` handlers may still call
                break
        results = [task(*bounds) for bounds in (first, *rest[len(futures) :])]
    finally:
        _outlast(futures)
    return results + [future.result() for future in futures]


def _outlast(futures: list) -> None:
    """Waits even through Ctrl-C, which would otherwise free the arrays that the other threads are writing."""
    try:
        for future in futures:
            future.exception()
    except KeyboardInterrupt:
        _outlast(futures)
        raise
