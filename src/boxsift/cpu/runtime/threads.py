"""The threads that share large calls. Numba's own would kill a forked child, and data loaders fork."""

import contextlib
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
    futures = {}
    try:
        with contextlib.suppress(RuntimeError):  # the interpreter is ending, but `atexit` handlers may still call
            for bounds in rest:
                futures[bounds] = _pool(os.getpid(), threads - 1).submit(task, *bounds)
        results = [task(*first)]
        for bounds in reversed(rest):  # a part that no thread has taken up by now is not worth waiting for
            if bounds not in futures or futures[bounds].cancel():
                futures.pop(bounds, None)
                results.append(task(*bounds))
    finally:
        _outlast([future for future in futures.values() if not future.cancel()])
    return results + [future.result() for future in futures.values()]


def _outlast(futures: list) -> None:
    """Waits even through Ctrl-C, which would otherwise free the arrays that the other threads are writing."""
    try:
        for future in futures:
            future.exception()
    except KeyboardInterrupt:
        _outlast(futures)
        raise
