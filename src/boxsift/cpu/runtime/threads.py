"""Starts the helpers of `crew`. Numba's threads would kill a forked child, and data loaders fork.

They come from CPython's portable C API, and never enter the interpreter: they need no GIL, and hold up no exit.
"""

import ctypes
import os
import threading
from collections.abc import Callable

from boxsift.cpu.runtime.crew import LINE_WORDS, LOCK, NUMBER, SERVE
from boxsift.cpu.runtime.loader import load

MOST_THREADS = 256

_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_board: int
_seats: int
_hiring: threading.Lock


def get_num_threads() -> int:
    """How many CPU threads a large call may use."""
    return _count


def set_num_threads(count: int) -> None:
    """Sets how many CPU threads a large call may use, the caller's included. The default is one a core."""
    global _count
    if not isinstance(count, int) or count < 1:
        raise ValueError(f"count must be a positive integer, got {count!r}")
    _count = count


def _c_function(name: str, parameters: int) -> Callable[..., int]:
    return ctypes.PYFUNCTYPE(ctypes.c_ssize_t, *[ctypes.c_ssize_t] * parameters)((name, ctypes.pythonapi))


def _clear_board() -> None:
    """A forked child has none of its parent's helpers. The memory is never freed, as they outlive every object."""
    global _board, _seats, _hiring
    _board, _seats, _hiring = _c_function("PyMem_RawCalloc", 2)(1 + MOST_THREADS, 8 * LINE_WORDS), 0, threading.Lock()


def _hire(count: int) -> None:
    """If a thread cannot be started, the others take its parts."""
    global _seats
    with _hiring:
        while _seats < count:
            number, lock = _seats, _c_function("PyThread_allocate_lock", 0)()
            _c_function("PyThread_acquire_lock", 2)(lock, True)
            seat = (ctypes.c_int64 * LINE_WORDS).from_address(_board + 8 * LINE_WORDS * (1 + number))
            seat[LOCK], seat[NUMBER] = lock, number
            _seats += 1  # first, so that Ctrl-C cannot put two threads in one seat
            if number:
                _c_function("PyThread_start_new_thread", 2)(load(SERVE), ctypes.addressof(seat))


def muster(wanted: int) -> tuple[int, int]:
    """How many threads there are for so many parts, and the address of their board."""
    count = min(wanted, _count, MOST_THREADS)
    if count > _seats:
        _hire(count)
    return count, _board


_clear_board()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_clear_board)
