"""The boxes kept so far, filed so that a candidate meets only those near it.

A box is filed under the cells that its core (see `overlap.core`) touches in a hashed grid, on the finest level where
those are at most two a side. Each bucket is a chain of blocks.
"""

from typing import Any, NamedTuple

from boxsift.cpu.blocks import FILLED, LANES, NEXT, add_lane, block_bytes, clear_block, hits, words_of
from boxsift.cpu.sorting import median
from boxsift.geometry.overlap import Core, Rule, core, is_empty, suppresses
from boxsift.geometry.shapes import ROTATED, Shape, load_shape, real, shape_size, store_shape
from boxsift.jit.primitives import advance, f32, fmax, fmin, i32, i64, leading_zeros, pointer, trailing_zeros, u32, u64
from boxsift.jit.records import F32, I64, Address, Floats, Ints, Longs

NONE = -1
END = 0  # the block that ends every chain. It holds nothing and has no room.
LEVEL_SHIFT = 3  # a level's cells are 8 times as wide as those below
CELL_CORES = 6.0  # the finest cells are this many typical cores wide
FEW_BOXES = 48  # so few share one cell
SAMPLES, BOXES_A_SAMPLE = 15, 32  # at most so many cores are measured to find a typical one
FAR = 2.0**30
BLOCKS_USED, TOP_LEVEL = range(2)


class Grid(NamedTuple):
    state: Longs
    groups: Longs  # of the kept boxes
    shapes: Address  # of the kept boxes, if they are rotated: blocks hold only their hulls
    heads: Ints  # each bucket's first block
    blocks: Address
    hash_shift: I64
    x_scale: F32  # cells per unit
    y_scale: F32
    rule: Rule


def bucket_bits(capacity: int) -> int:
    return 64 - leading_zeros(capacity // 4 + 32)


def shape_bytes(capacity: int) -> int:
    return 8 * shape_size() * capacity if ROTATED else 0


def grid_bytes(capacity: int) -> int:
    """Enough for `capacity` boxes in four cells each, with a part-filled block in every bucket."""
    buckets = 1 << bucket_bits(capacity)
    blocks = 1 + buckets + 4 * capacity // LANES
    return 16 + 8 * capacity + shape_bytes(capacity) + 4 * buckets + block_bytes() * blocks


def samples_for(capacity: int) -> int:
    return min(capacity // BOXES_A_SAMPLE | 1, SAMPLES) if capacity > FEW_BOXES else 0


def note_sample(sizes: Floats, samples: int, region: Core) -> int:
    """Adds a core to the SAMPLES widths and heights in `sizes`, and returns how many there now are."""
    if not (region[2] - region[0] > f32(0) and region[3] - region[1] > f32(0)):
        return samples
    sizes[samples], sizes[SAMPLES + samples] = region[2] - region[0], region[3] - region[1]
    return samples + 1


def empty_grid(memory: int, capacity: int, rule: Rule, sizes: Floats, samples: int) -> Grid:
    """A grid in `grid_bytes(capacity)` of memory. Any cell size is correct; the samples only make it quick."""
    x_scale = y_scale = f32(0)
    if samples:
        x_scale = f32(1 / CELL_CORES) / median(sizes, samples)
        y_scale = f32(1 / CELL_CORES) / median(advance(sizes, SAMPLES), samples)
    bits, shapes = bucket_bits(capacity), memory + 16 + 8 * capacity
    heads = shapes + shape_bytes(capacity)
    state, groups = pointer(memory, i64), pointer(memory + 16, i64)
    grid = Grid(state, groups, shapes, pointer(heads, i32), heads + (4 << bits), 32 - bits, x_scale, y_scale, rule)
    state[BLOCKS_USED], state[TOP_LEVEL] = 1, 0
    clear_block(block_at(grid, END), LANES, END)
    for bucket in range(1 << bits):
        grid.heads[bucket] = END
    return grid


def cell(coordinate: float, scale: float) -> int:
    """Never negative, so that the coarsest level has one cell."""
    return i64(i32(fmin(f32(FAR), fmax(f32(-FAR), coordinate * scale)))) + i64(FAR)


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
    """In 32 bits, which vectorises. The multipliers of x and y spread any patch of cells evenly (the R2 sequence)."""
    mixed = x * 0xC13FA9A9 + y * 0x91E10DA5 + (group ^ group >> 32) * 0x9E3779B9 + level * 0x2545F491
    return i64(u32(mixed) >> u32(grid.hash_shift & 31))


def block_at(grid: Grid, block: int) -> int:
    return grid.blocks + block_bytes() * block


class Query(NamedTuple):
    shape: Any
    region: Any
    cells: Any
    group: I64


def make_query(grid: Grid, shape: Shape, group: int) -> Query:
    region = core(shape, grid.rule)
    return Query(shape, region, cells_of(grid, region), group)


def keep(grid: Grid, place: int, query: Query) -> None:
    if is_empty(query.region):
        return
    if ROTATED:
        store_shape(pointer(grid.shapes, real), place, query.shape)
    grid.groups[place] = query.group
    level = level_of(query.cells)
    grid.state[TOP_LEVEL] = max(grid.state[TOP_LEVEL], level)
    left, top, right, bottom = on_level(query.cells, level)
    for y in range(top, bottom + 1):
        for x in range(left, right + 1):
            add_lane(open_block(grid, bucket_of(grid, query.group, level, x, y)), place, query.shape, query.region)


def open_block(grid: Grid, bucket: int) -> int:
    """One with room. The first block stays first, since the best boxes suppress the most, and new ones come second."""
    link = advance(grid.heads, bucket)
    if (link[0] != END) & (words_of(block_at(grid, link[0]))[FILLED] == LANES):
        link = advance(words_of(block_at(grid, link[0])), NEXT)
    if words_of(block_at(grid, link[0]))[FILLED] == LANES:
        block = grid.state[BLOCKS_USED]
        clear_block(block_at(grid, block), 0, link[0])
        link[0], grid.state[BLOCKS_USED] = block, block + 1
    return block_at(grid, link[0])


def search_block(grid: Grid, block: int, query: Query, found: int) -> int:
    """The place of a suppressor in this block that is better than `found`, or else `found`."""
    lanes = hits(block, query.shape, query.region, grid.rule)
    while lanes:
        place = i64(words_of(block)[trailing_zeros(lanes)])
        if u64(place) < u64(found) and grid.groups[place] == query.group:  # noqa: SIM102
            if not ROTATED or suppresses(load_shape(pointer(grid.shapes, real), place), query.shape, grid.rule):
                return place
        lanes &= lanes - 1
    return found


def search_all(grid: Grid, query: Query, wants_best: bool) -> int:
    found = NONE
    for block in range(grid.state[BLOCKS_USED]):
        found = search_block(grid, block_at(grid, block), query, found)
        if found != NONE and not wants_best:
            break
    return found


def suppressor(grid: Grid, query: Query, wants_best: bool) -> int:
    """The place in the kept list of a box that suppresses this one, or NONE."""
    if is_empty(query.region):
        return NONE
    levels, found = grid.state[TOP_LEVEL] + 1, NONE
    level = min(level_of(query.cells), levels - 1)  # boxes of its own size are the likeliest
    for _ in range(levels):
        left, top, right, bottom = on_level(query.cells, level)
        if (right - left + 1) * (bottom - top + 1) > grid.state[BLOCKS_USED] + 4:
            return search_all(grid, query, wants_best)
        for y in range(top, bottom + 1):
            for x in range(left, right + 1):
                block = i64(grid.heads[bucket_of(grid, query.group, level, x, y)])
                while block != END:
                    found = search_block(grid, block_at(grid, block), query, found)
                    if found != NONE and not wants_best:
                        return found
                    block = i64(words_of(block_at(grid, block))[NEXT])
        level = level + 1 if level + 1 < levels else 0
    return found
