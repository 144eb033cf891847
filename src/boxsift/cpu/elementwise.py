"""Runs a function of one item over many."""

import functools
from collections.abc import Callable
from typing import Any

from boxsift.cpu.runtime.crew import DONE, Part
from boxsift.cpu.runtime.launcher import launch
from boxsift.jit.kernel import Kernel
from boxsift.jit.program import Program

body: Any = None  # each variant has its own


def for_each(record: Any, part: Part) -> int:
    for item in range(part.start, part.stop):
        body(record, item)
    return DONE


@functools.cache
def elementwise_kernel(function: Callable[..., None]) -> Kernel:
    return Kernel(for_each, like=function, body=function)


def plan_elementwise(
    program: Program, function: Callable[..., None], record: tuple[Any, ...], items: int, nanoseconds: float = 2
) -> None:
    """Adds `function(record, item)` for each item, in no order. `nanoseconds` is a guess at one item's time."""
    launch(program, elementwise_kernel(function), record, items, nanoseconds)
