"""Candidates meet the grid a batch at a time, and most are dropped by the first block under their centre.

That screening has no branches, and no candidate waits for another, so the processor overlaps their work and their
cache misses. Only those that are left need a full search, in order.
"""

from typing import Any, NamedTuple

from boxsift.cpu.blocks import LANES, block_bytes, hits, words_of
from boxsift.cpu.grid import BLOCKS_USED, Grid, block_at, bucket_of, cell
from boxsift.cpu.memory import prefetch_four
from boxsift.geometry.overlap import no_core
from boxsift.geometry.shapes import ROTATED, Shape, real
from boxsift.jit.primitives import advance, f32, i32, i64, pointer, trailing_zeros
from boxsift.jit.records import Floats, Ints, Longs

BATCH = 64  # a bit each in an int64
BATCH_BYTES = BATCH * (2 * 8 + 2 * 4 + 5 * 4 + 5 * 8)
CACHED_BLOCKS = 2000  # a grid with more is worth prefetching


class Batch(NamedTuple):
    keys: Longs
    groups: Longs
    homes: Ints  # the bucket under each centre
    lanes: Ints  # those of its first block that hit
    results: Floats  # for selection: each shape as it would be returned, which may not be as it is measured
    sides: Any  # each of a shape's numbers, for all slots


def make_batch(memory: int) -> Batch:
    keys, homes = pointer(memory, i64), pointer(memory + 16 * BATCH, i32)
    results, sides = pointer(memory + 24 * BATCH, f32), pointer(memory + 44 * BATCH, real)
    return Batch(keys, advance(keys, BATCH), homes, advance(homes, BATCH), results, sides)


def stage(batch: Batch, slot: int, key: int, shape: Shape, group: int) -> None:
    sides = advance(batch.sides, slot)
    batch.keys[slot], batch.groups[slot] = key, group
    sides[0], sides[BATCH], sides[2 * BATCH], sides[3 * BATCH] = shape[:4]
    if ROTATED:
        sides[4 * BATCH] = shape[4]


def staged_shape(batch: Batch, slot: int) -> Shape:
    sides = advance(batch.sides, slot)
    return sides[0], sides[BATCH], sides[2 * BATCH], sides[3 * BATCH], sides[4 * BATCH] if ROTATED else real(0)


def home_block(batch: Batch, slot: int, grid: Grid) -> int:
    return block_at(grid, grid.heads[batch.homes[slot]])


def find_homes(batch: Batch, count: int, grid: Grid) -> None:
    for slot in range(count):
        shape = staged_shape(batch, slot)
        x, y = (shape[0], shape[1]) if ROTATED else ((shape[0] + shape[2]) * f32(0.5), (shape[1] + shape[3]) * f32(0.5))
        column, row = cell(f32(x), grid.x_scale), cell(f32(y), grid.y_scale)
        batch.homes[slot] = bucket_of(grid, batch.groups[slot], 0, column, row)
    if grid.state[BLOCKS_USED] > CACHED_BLOCKS:
        for slot in range(count):
            prefetch_four(home_block(batch, slot, grid), (block_bytes() - 1) // 3)


def survivors(batch: Batch, count: int, grid: Grid, wants_best: bool) -> int:
    """A bit for each staged candidate that needs a full search."""
    find_homes(batch, count, grid)
    if ROTATED or wants_best:  # a hit would not settle the matter
        return (1 << count) - 1 if count < BATCH else -1
    for slot in range(count):
        batch.lanes[slot] = hits(home_block(batch, slot, grid), staged_shape(batch, slot), no_core(), grid.rule)
    slots = 0
    for slot in range(count):  # a loop of its own: together they would be too long to overlap
        place = words_of(home_block(batch, slot, grid))[trailing_zeros(batch.lanes[slot] | 1 << LANES - 1)]
        slots |= ((batch.lanes[slot] == 0) | (grid.groups[place] != batch.groups[slot])) << slot
    return slots
