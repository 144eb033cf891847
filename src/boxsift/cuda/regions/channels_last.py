"""Copies a feature map to channels-last. Each block turns a square of channels and cells in shared memory.

Listing the taps takes as long as copying a small map, and neither needs the other, so one launch does both.
"""

from typing import Any, NamedTuple

from boxsift.cuda.primitives import barrier, block_index, shared, thread_index
from boxsift.cuda.runtime.launcher import CudaKernel, launch
from boxsift.geometry.indices import split
from boxsift.geometry.pooling import Relayout
from boxsift.geometry.sampling import Sampling, list_taps
from boxsift.geometry.views import FLOAT32, locate
from boxsift.jit.primitives import i32, pointer, u16, u32
from boxsift.jit.program import Program

THREADS, RESIDENTS = 256, 4
SIDE = 64
PITCH = SIDE + 1  # odd, so that a column spreads over all banks
ROWS = THREADS // SIDE


class Preparation(NamedTuple):
    copy: Relayout
    sampling: Sampling


def copy_square(job: Relayout, block: int, word: Any) -> None:
    """`word` is an integer type as wide as the map's dtype."""
    rest, across = split(block, (job.width + SIDE - 1) // SIDE)
    rest, y = split(rest, job.height)
    down, image = split(rest, job.images)
    first_cell, first_channel = across * SIDE, down * SIDE
    cells, channels = i32(min(job.width - first_cell, SIDE)), i32(min(job.channels - first_channel, SIDE))
    square = shared(0, u32)
    row, column = split(thread_index(), SIDE)

    source = locate(job.source, image, first_channel + row, y) + (first_cell + column) * job.source.stride3
    for turn in range(0, SIDE, ROWS):
        is_inside = (i32(column) < cells) & (i32(row + turn) < channels)
        square[(row + turn) * PITCH + column] = u32(pointer(source, word)[0]) if is_inside else u32(0)
        source += ROWS * job.source.stride1
    barrier()
    target = locate(job.target, image, first_channel + column, y) + (first_cell + row) * job.target.stride3
    for turn in range(0, SIDE, ROWS):
        value = word(square[column * PITCH + row + turn])
        if (i32(column) < channels) & (i32(row + turn) < cells):
            pointer(target, word)[0] = value
        target += ROWS * job.target.stride3


def copy_and_list_taps(job: Preparation, lines: int) -> None:
    block, item = block_index() - (lines + THREADS - 1) // THREADS, block_index() * THREADS + thread_index()
    if block < 0:
        if item < lines:
            list_taps(job.sampling, item)
    elif job.copy.source.dtype == FLOAT32:
        copy_square(job.copy, block, u32)
    else:
        copy_square(job.copy, block, u16)


COPY_AND_LIST_TAPS = CudaKernel(copy_and_list_taps, THREADS, 4 * SIDE * PITCH, RESIDENTS)


def plan_copy_and_taps(program: Program, copy: Relayout, sampling: Sampling, lines: int) -> None:
    """Adds the copy, and `list_taps` for so many lines."""
    squares = copy.images * -(-copy.channels // SIDE) * copy.height * -(-copy.width // SIDE)
    launch(program, COPY_AND_LIST_TAPS, Preparation(copy, sampling), -(-lines // THREADS) + squares, lines)
