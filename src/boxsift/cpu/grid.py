"""The boxes kept so far, filed so that a candidate meets only those near it.

Cores (see `overlap.core`) go into a hashed grid, on the finest level where they span at most two cells a
side. A cell is a chain of blocks, and a block holds eight cores that one vector comparison screens together.
"""

import math
from typing import Any, NamedTuple

from boxsift.cpu.primitives import at_least, at_most
from boxsift.geometry.overlap import Core, Rule, is_empty, suppresses
from boxsift.geometry.shapes import Shape, load_shape, real, shape_size, store_shape
from boxsift.jit.primitives import advance, f32, fmax, fmin, i32, i64, leading_zeros, pointer, trailing_zeros, u64
from boxsift.jit.records import F32, I64, Address, Floats, Ints, Longs

NONE = -1
LANES = 8
# A block, in 32-bit words: each of the cores' four sides, their places in the kept list, and two more words.
PLACES, FILLED, NEXT, BLOCK_WORDS = 4 * LANES, 5 * LANES, 5 * LANES + 1, 5 * LANES + 2
LEVEL_SHIFT = 3  # a level's cells are 8 times as wide as those below
CELL_CORES = 12.0  # the finest cells are this many typical cores wide, which fills about half a block
FEW_BOXES = 128  # so few share one cell
SAMPLES = 15  # cores measured to find a typical one
FAR = 2.0**30
BLOCKS_USED, TOP_LEVEL = range(2)


class Grid(NamedTuple):
    state: Longs
    groups: Longs  # of the kept boxes
    shapes: Address
    heads: Ints  # each bucket's latest block
    blocks: Address
    hash_shift: I64
    x_scale: F32  # cells per unit
    y_scale: F32


def bucket_bits(capacity: int) -> int:
    return 64 - leading_zeros(capacity // 4 + 32)


def grid_bytes(capacity: int) -> int:
    """Enough for `capacity` boxes in four cells each, with a part-filled block in every bucket."""
    buckets = 1 << bucket_bits(capacity)
    return 16 + 8 * (1 + shape_size()) * capacity + 4 * buckets + 4 * BLOCK_WORDS * (buckets + 4 * capacity // LANES)


def median(values: Any, count: int) -> Any:
    """Of a handful of values."""
    for i in range(count):
        below = 0
        for j in range(count):
            below += (values[j] < values[i]) | ((values[j] == values[i]) & (j < i))
        if below == count // 2:
            return values[i]
    return values[0]


def note_sample(sizes: Floats, samples: int, region: Core) -> int:
    """Adds a core to the SAMPLES widths and heights in `sizes`, and returns how many there now are."""
    if not (region[2] - region[0] > f32(0) and region[3] - region[1] > f32(0)):
        return samples
    sizes[samples], sizes[SAMPLES + samples] = region[2] - region[0], region[3] - region[1]
    return samples + 1


def empty_grid(memory: int, capacity: int, sizes: Floats, samples: int) -> Grid:
    """A grid in `grid_bytes(capacity)` of memory. Any cell size is correct; the samples only make it quick."""
    x_scale = y_scale = f32(0)
    if samples:
        x_scale = f32(1 / CELL_CORES) / median(sizes, samples)
        y_scale = f32(1 / CELL_CORES) / median(advance(sizes, SAMPLES), samples)
    bits, shapes = bucket_bits(capacity), memory + 16 + 8 * capacity
    heads = shapes + 8 * shape_size() * capacity
    state, groups = pointer(memory, i64), pointer(memory + 16, i64)
    grid = Grid(state, groups, shapes, pointer(heads, i32), heads + (4 << bits), 64 - bits, x_scale, y_scale)
    state[BLOCKS_USED], state[TOP_LEVEL] = 0, 0
    for bucket in range(1 << bits):
        grid.heads[bucket] = NONE
    return grid


def cell(coordinate: float, scale: float) -> int:
    """Never negative, so that the coarsest level has one cell."""
    return i64(math.floor(fmin(f32(FAR), fmax(f32(-FAR), coordinate * scale)))) + i64(FAR)


def cells_of(grid: Grid, region: Core) -> tuple[int, int, int, int]:
    left, right = cell(region[0], grid.x_scale), cell(region[2], grid.x_scale)
    return left, cell(region[1], grid.y_scale), right, cell(region[3], grid.y_scale)


def on_level(cells: tuple[int, int, int, int], level: int) -> tuple[int, int, int, int]:
    shift = LEVEL_SHIFT * level
    return cells[0] >> shift, cells[1] >> shift, cells[2] >> shift, cells[3] >> shift


def level_of(cells: tuple[int, int, int, int]) -> int:
    level, (left, top, right, bottom) = 0, cells
    while max(right - left, bottom - top) > 1:
        level += 1
        left, top, right, bottom = on_level(cells, level)
    return level


def bucket_of(grid: Grid, group: int, level: int, x: int, y: int) -> int:
    mixed = x * 0x61C8864680B583EB + y * 0x3C6EF372FE94F82B + ((group ^ group >> 32) * 16 + level) * 0x2545F4914F6CDD1D
    return i64(u64(mixed) >> u64(grid.hash_shift))


def block_at(grid: Grid, block: int) -> tuple[Floats, Ints]:
    address = grid.blocks + 4 * BLOCK_WORDS * block
    return pointer(address, f32), pointer(address, i32)


def keep(grid: Grid, place: int, shape: Shape, region: Core, group: int) -> None:
    if is_empty(region):
        return
    store_shape(pointer(grid.shapes, real), place, shape)
    grid.groups[place] = group
    cells = cells_of(grid, region)
    level = level_of(cells)
    grid.state[TOP_LEVEL] = max(grid.state[TOP_LEVEL], level)
    left, top, right, bottom = on_level(cells, level)
    for y in range(top, bottom + 1):
        for x in range(left, right + 1):
            file_core(grid, bucket_of(grid, group, level, x, y), place, region)


def file_core(grid: Grid, bucket: int, place: int, region: Core) -> None:
    block = i64(grid.heads[bucket])
    if block == NONE or block_at(grid, block)[1][FILLED] == LANES:
        previous, block = block, grid.state[BLOCKS_USED]
        words = block_at(grid, block)[1]
        words[FILLED], words[NEXT], grid.heads[bucket], grid.state[BLOCKS_USED] = 0, previous, block, block + 1
    sides, words = block_at(grid, block)
    lane = words[FILLED]
    sides[lane], sides[LANES + lane], sides[2 * LANES + lane], sides[3 * LANES + lane] = region
    words[PLACES + lane], words[FILLED] = place, lane + 1


class Query(NamedTuple):
    shape: Any
    region: Any
    group: I64
    rule: Rule
    wants_best: Any  # otherwise any suppressor will do


def search_block(grid: Grid, block: int, query: Query, found: int) -> int:
    """The place of a suppressor in this block that is better than `found`, or else `found`."""
    (sides, words), (left, top, right, bottom) = block_at(grid, block), query.region
    near = at_most(sides, LANES, right) & at_most(advance(sides, LANES), LANES, bottom)
    near &= at_least(advance(sides, 2 * LANES), LANES, left) & at_least(advance(sides, 3 * LANES), LANES, top)
    near &= (1 << words[FILLED]) - 1
    while near:
        place = i64(words[PLACES + trailing_zeros(near)])
        is_rival = u64(place) < u64(found) and grid.groups[place] == query.group
        if is_rival and suppresses(load_shape(pointer(grid.shapes, real), place), query.shape, query.rule):
            return place
        near &= near - 1
    return found


def search_all(grid: Grid, query: Query) -> int:
    found = NONE
    for block in range(grid.state[BLOCKS_USED]):
        found = search_block(grid, block, query, found)
        if found != NONE and not query.wants_best:
            break
    return found


def suppressor(grid: Grid, query: Query) -> int:
    """The place in the kept list of a box that suppresses this one, or NONE."""
    if is_empty(query.region):
        return NONE
    cells, levels, found = cells_of(grid, query.region), grid.state[TOP_LEVEL] + 1, NONE
    level = min(level_of(cells), levels - 1)  # boxes of its own size are the likeliest
    for _ in range(levels):
        left, top, right, bottom = on_level(cells, level)
        if (right - left + 1) * (bottom - top + 1) > grid.state[BLOCKS_USED] + 4:
            return search_all(grid, query)
        for y in range(top, bottom + 1):
            for x in range(left, right + 1):
                block = i64(grid.heads[bucket_of(grid, query.group, level, x, y)])
                while block != NONE:
                    found = search_block(grid, block, query, found)
                    if found != NONE and not query.wants_best:
                        return found
                    block = i64(block_at(grid, block)[1][NEXT])
        level = level + 1 if level + 1 < levels else 0
    return found
