"""Runs a function of one item over many."""

import functools
from collections.abc import Callable
from typing import Any

from boxsift.cuda.primitives import block_index, thread_index
from boxsift.cuda.runtime.launcher import CudaKernel, launch
from boxsift.jit.program import Program

THREADS = 256

body: Any = None  # each variant has its own


def for_each(record: Any, items: int) -> None:
    item = block_index() * THREADS + thread_index()
    if item < items:
        body(record, item)


@functools.cache
def elementwise_kernel(function: Callable[..., None]) -> CudaKernel:
    return CudaKernel(for_each, THREADS, like=function, body=function)


def plan_elementwise(
    program: Program, function: Callable[..., None], record: tuple[Any, ...], items: int, nanoseconds: float = 2
) -> None:
    """Adds `function(record, item)` for each item, in no order. Only the CPU has a use for `nanoseconds`."""
    launch(program, elementwise_kernel(function), record, -(-items // THREADS), items)
