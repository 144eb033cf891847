"""Region features on the GPU, from a channels-last map, where a warp shares a bin's taps and reads whole lines.

A block takes one tile of channels and one chunk of a region's bins, and each of its warps a run of bins in one row.
Neighbouring bins mostly share columns of cells, so the warp reads each column once, left to right, and adds it to
every bin that has a tap there. The bins stay in shared memory until the block writes them out in order.
When regions are few, a run is a single bin, which spreads the work over more warps.
"""

from typing import NamedTuple

from boxsift.cuda.elementwise import THREADS as ITEM_THREADS
from boxsift.cuda.elementwise import for_each
from boxsift.cuda.primitives import (
    WARP,
    ballot,
    barrier,
    block_index,
    narrow_bfloat,
    shared,
    shuffle,
    store_once,
    thread_index,
    warp_min,
)
from boxsift.cuda.runtime.launcher import CudaKernel, launch
from boxsift.geometry.indices import split
from boxsift.geometry.pooling import (
    LANES,
    LOWEST,
    Channels,
    Lanes,
    Pooling,
    Span,
    add_lanes,
    cell_count,
    fill_lanes,
    in_place_items,
    larger_lanes,
    locate_output,
    pool_in_place,
    read_lanes,
    region_spans,
    span,
    with_one_nan,
    with_one_zero,
)
from boxsift.geometry.sampling import Taps
from boxsift.geometry.views import BFLOAT16, DTYPES, FLOAT16, FLOAT32, bfloat16_bits
from boxsift.jit.primitives import advance, f32, i32, i64, narrow_half, trailing_zeros, u32
from boxsift.jit.program import ITEM_BYTES, Layout, Program
from boxsift.jit.records import F32, I64, Floats

# When a channels-first map is better read in place: too few channels to fill a warp, or a copy that takes longer
# than a launch and has more cells a bin than it pays to copy.
LEAST_CHANNELS, QUICK_COPY, COPIES_A_BIN = 32, 2**21, 4
FEW_BLOCKS = 200  # so few leave most of a GPU idle, unless each warp takes a single bin

TILE = LANES * WARP  # a thread's channels lie WARP apart
WARPS, RESIDENTS = 7, 5
THREADS = WARPS * WARP
NO_OFFSET = 2**31 - 1  # a column's offset is kept in 32 bits

# Kernel variants override these, so that the loops have no branches on them and the loads have fixed offsets.
DTYPE, VALUE_BYTES, MAXIMUM = FLOAT32, 4, False
RUN = 7  # bins a warp
CHUNK = WARPS * RUN  # divides the bins of the usual 7 x 7, 14 x 14 and 28 x 28, and being odd spreads over all banks
LANE_PITCH = WARP * CHUNK  # in the stage, which is [channel, bin]


class Row(NamedTuple):
    """A tap of a row of bins, for this thread's channels."""

    address: I64
    weight: F32


FourRows = tuple[Row, Row, Row, Row]


def read_row(taps: Taps, tap: int, channel_offset: int) -> Row:
    return Row(taps.offsets[tap] + channel_offset, f32(1) if MAXIMUM else taps.weights[tap])


def read_rows(taps: Taps, first: int, stop: int, channel_offset: int) -> FourRows:
    """Those past the last repeat it."""
    a, b = read_row(taps, first, channel_offset), read_row(taps, min(i32(first + 1), i32(stop - 1)), channel_offset)
    c = read_row(taps, min(i32(first + 2), i32(stop - 1)), channel_offset)
    return a, b, c, read_row(taps, min(i32(first + 3), i32(stop - 1)), channel_offset)


def read_cell(row: Row, column: int) -> Lanes:
    return read_lanes(row.address + column, Channels(i64(0), i64(WARP * VALUE_BYTES), i32(LANES - 1), i32(DTYPE)))


def add(total: Lanes, weight: float, cells: Lanes) -> Lanes:
    return larger_lanes(total, cells) if MAXIMUM else add_lanes(total, weight, cells)


def add_rows(total: Lanes, rows: FourRows, count: int, column: int) -> Lanes:
    """The first `count` of them. It loads all four, since a branch would make one load wait for another."""
    a, b, c, d = (
        read_cell(rows[0], column),
        read_cell(rows[1], column),
        read_cell(rows[2], column),
        read_cell(rows[3], column),
    )
    total = add(total, rows[0].weight, a)
    if MAXIMUM or count > 1:
        total = add(total, rows[1].weight, b)
    if MAXIMUM or count > 2:
        total = add(total, rows[2].weight, c)
    if MAXIMUM or count > 3:
        total = add(total, rows[3].weight, d)
    return total


def read_column(taps: Taps, rows: Span, held: FourRows, channel_offset: int, column: int) -> Lanes:
    """`held` has the first rows, which are usually all."""
    first, stop = rows
    total = add_rows(fill_lanes(f32(LOWEST) if MAXIMUM else f32(0)), held, i32(stop - first), column)
    while i32(stop - first) > 4:
        first = i32(first + 4)
        total = add_rows(total, read_rows(taps, first, stop, channel_offset), i32(stop - first), column)
    return total


def load_bin(at: Floats) -> Lanes:
    return at[0], at[LANE_PITCH], at[2 * LANE_PITCH], at[3 * LANE_PITCH]


def store_bin(at: Floats, value: Lanes) -> None:
    at[0], at[LANE_PITCH], at[2 * LANE_PITCH], at[3 * LANE_PITCH] = value[0], value[1], value[2], value[3]


def deal(stage: Floats, takers: int, weights: float, cells: Lanes) -> None:
    """Adds a column to the bins whose lanes are among the takers, each with its lane's weight."""
    while takers != 0:
        taker = i32(trailing_zeros(takers))
        at, takers = advance(stage, taker), i32(takers & takers - 1)
        store_bin(at, add(load_bin(at), f32(1) if MAXIMUM else shuffle(weights, taker), cells))


def read_tap(taps: Taps, tap: int, stop: int) -> tuple[int, float]:
    offset, weight = i32(NO_OFFSET), f32(1)
    if tap < stop:
        offset, weight = i32(taps.offsets[tap]), f32(1) if MAXIMUM else taps.weights[tap]
    return offset, weight


def pool_run(taps: Taps, rows: Span, columns: Span, channel_offset: int, stage: Floats) -> None:
    """Lane `i` walks the taps of bin `i`, whose span it has in `columns`. The lanes furthest left take each turn."""
    held, (tap, stop) = read_rows(taps, rows[0], rows[1], channel_offset), columns
    offset, weight = read_tap(taps, tap, stop)
    column = warp_min(offset)
    while column != NO_OFFSET:
        takers, weights = ballot(offset == column), weight
        tap = i32(tap + 1) if offset == column else tap
        offset, weight = read_tap(taps, tap, stop)
        deal(stage, takers, weights, read_column(taps, rows, held, channel_offset, column))
        column = warp_min(offset)


def stage_run(taps: Taps, region: int, first_bin: int, most: int, channel_offset: int, stage: Floats) -> int:
    """Pools `most` bins, or as many as are left in the row, and returns how many."""
    row, column = split(first_bin, taps.columns)
    length, lane = min(most, i32(taps.columns - column)), i32(thread_index() & WARP - 1)
    spans = region_spans(taps, region)
    rows, (first, stop) = span(spans, row), span(spans, i32(taps.rows + column + min(lane, i32(length - 1))))
    has_cells = (lane < length) & (first < stop) & (rows[0] < rows[1])
    filled = ballot(has_cells)
    for index in range(RUN):
        if index < length:
            store_bin(advance(stage, index), fill_lanes(f32(LOWEST) if MAXIMUM and filled >> index & 1 else f32(0)))
    if filled != 0:
        pool_run(taps, rows, (first, stop if has_cells else first), channel_offset, stage)
    return length


def stage_bins(taps: Taps, region: int, first_channel: int, first_bin: int, count: int) -> None:
    lane, index = i32(thread_index() & WARP - 1), i32((thread_index() >> 5) * RUN)
    stop, channel_offset = min(i32(index + RUN), count), i64(u32((first_channel + lane) * VALUE_BYTES))
    while index < stop:
        stage = advance(shared(0, f32), i32(lane * CHUNK + index))
        index = i32(index + stage_run(taps, region, first_bin + index, i32(stop - index), channel_offset, stage))


def write_value(address: int, value: float) -> None:
    """The output would otherwise push the map out of the cache."""
    value = (with_one_zero(fill_lanes(value)) if MAXIMUM else with_one_nan(fill_lanes(value)))[0]
    if DTYPE == FLOAT32:
        store_once(address, value)
    else:
        store_once(address, narrow_half(value) if DTYPE == FLOAT16 else narrow_bfloat(value, bfloat16_bits(value)))


def write_stage(output: int, channels: int, bins: int, count: int) -> None:
    stage = advance(shared(0, f32), thread_index())
    if bins == CHUNK and channels == TILE:  # one stretch of the output
        output += thread_index() * VALUE_BYTES
        for turn in range(0, TILE * CHUNK, THREADS):
            write_value(output + turn * VALUE_BYTES, stage[turn])
        return
    (first, place), swept = split(thread_index(), CHUNK), THREADS // CHUNK
    channel, output = i32(first), output + (first * bins + place) * VALUE_BYTES
    if place < count and first < swept:
        while channel < channels:
            write_value(output, stage[i32((channel - first) * CHUNK)])
            channel, output = i32(channel + swept), output + swept * bins * VALUE_BYTES


def pool_tiles(job: Pooling, chunks: int) -> None:
    """Tiles go from last to first, which the copy has left in the cache. The first may overlap the second."""
    rest, chunk = split(block_index(), chunks)
    tile, region = split(rest, job.regions)
    bins, first_bin, channels = i32(job.taps.rows * job.taps.columns), i32(chunk * CHUNK), i32(job.channels)
    first_channel, count = max(i32(channels - (tile + 1) * TILE), i32(0)), min(i32(bins - first_bin), i32(CHUNK))
    stage_bins(job.taps, region, first_channel, first_bin, count)
    barrier()
    write_stage(locate_output(job, region, first_channel, first_bin), min(channels, i32(TILE)), bins, count)


POOL_IN_PLACE = CudaKernel(for_each, ITEM_THREADS, residents=4, like=pool_in_place, body=pool_in_place)
POOL_TILES = {
    (dtype, maximum, run): CudaKernel(
        pool_tiles, THREADS, 4 * TILE * WARPS * run, RESIDENTS, DTYPE=dtype, VALUE_BYTES=size, MAXIMUM=maximum,
        RUN=run, CHUNK=WARPS * run, LANE_PITCH=WARP * WARPS * run,
    )
    for dtype, size in ((FLOAT32, 4), (FLOAT16, 2), (BFLOAT16, 2))
    for maximum in (False, True)
    for run in (1, RUN)
}  # fmt: skip


def _is_ready(features: Layout) -> bool:
    return features.strides[1] == ITEM_BYTES[features.dtype] and features.shape[1] >= TILE


def _pitch(features: Layout) -> int:
    """Values a cell in a copy: whole lines, and at least a tile, since a warp reads all of it."""
    return max(-(-features.shape[1] // WARP) * WARP, TILE)


def _row_bytes(features: Layout) -> int:
    stride = abs(features.strides[3]) if _is_ready(features) else _pitch(features) * ITEM_BYTES[features.dtype]
    return features.shape[3] * stride + features.shape[1] * ITEM_BYTES[features.dtype]


def _reserve_copy(program: Program, features: Layout) -> Layout:
    images, _, height, width = features.shape
    cells = program.scratch((images, height, width, _pitch(features)), features.dtype)
    image, row, column, channel = cells.strides
    return Layout(features.shape, (image, channel, row, column), features.dtype, cells.address)


def tiled_layouts(program: Program, maps: list[Layout], bins: int) -> list[Layout] | None:
    """Each map, or scratch for a copy of it that `pool_tiles` can read. None if so many bins would not repay that."""
    channels, copied = maps[0].shape[1], sum(cell_count(features) for features in maps if not _is_ready(features))
    if (DTYPES[maps[0].dtype], False, RUN) not in POOL_TILES or max(map(_row_bytes, maps)) >= NO_OFFSET:
        return None
    if channels < LEAST_CHANNELS or (copied > COPIES_A_BIN * bins and copied * channels > QUICK_COPY):
        return None
    return [features if _is_ready(features) else _reserve_copy(program, features) for features in maps]


def plan_pooling(program: Program, job: Pooling, tiled: bool) -> None:
    """Adds the step that fills `job.output`. `tiled` says whether the maps are in their `tiled_layouts`."""
    if tiled:
        bins, tiles = job.taps.rows * job.taps.columns, job.regions * -(-job.channels // TILE)
        run = RUN if tiles * -(-bins // CHUNK) > FEW_BLOCKS else 1
        chunks = -(-bins // (WARPS * run))
        launch(program, POOL_TILES[job.dtype, bool(job.maximum), run], job, tiles * chunks, chunks)
    else:
        launch(program, POOL_IN_PLACE, job, -(-in_place_items(job) // ITEM_THREADS), in_place_items(job))
