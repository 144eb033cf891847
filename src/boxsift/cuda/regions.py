"""Region features on the GPU, from a channels-last map, where a warp shares a bin's taps and reads whole lines.

A block takes one tile of channels and one chunk of a region's bins. Its warps deal the bins between them and stage
the values in shared memory, channel by channel, so that the block can write the channels-first output in order.
"""

from typing import Any

from boxsift.cuda.primitives import WARP, barrier, block_index, shared, thread_index
from boxsift.cuda.runtime.launcher import CudaKernel, launch
from boxsift.geometry.indices import split
from boxsift.geometry.pooling import (
    LANES,
    LOWEST,
    Channels,
    Lanes,
    Pooling,
    Relayout,
    Span,
    add_lanes,
    cell_count,
    column_largest,
    column_sum,
    fill_lanes,
    first_value,
    larger_lanes,
    locate_output,
    make_relayout,
    region_spans,
    span,
    with_one_nan,
)
from boxsift.geometry.views import BFLOAT16, FLOAT16, FLOAT32, locate, write
from boxsift.jit.primitives import advance, f32, i32, i64, pointer, u16, u32
from boxsift.jit.program import ITEM_BYTES, Layout, Program
from boxsift.jit.records import Floats, Ints

COPIES_A_BIN = 4  # copying so many values takes as long as reading one bin of a channel in place
LEAST_CHANNELS = 32

SIDE, COPY_THREADS = 64, 256  # a block of the copy turns a square of channels and cells
SIDE_PITCH = SIDE + 1  # odd, like CHUNK, so that a column spreads over all banks
COPY_ROWS = COPY_THREADS // SIDE

TILE = LANES * WARP  # a thread's channels lie WARP apart
CHUNK = 49  # divides the bins of the usual 7 x 7, 14 x 14 and 28 x 28
RUN = 7  # bins a warp
THREADS = CHUNK // RUN * WARP
RESIDENTS = 5
SWEPT_CHANNELS = THREADS // CHUNK
NO_OFFSET = -(2**31)  # a column's offset is kept in 32 bits

# Kernel variants override these, so that the loops have no branches on them and the loads have fixed offsets.
word: Any = None  # an integer as wide as the map's dtype
DTYPE, VALUE_BYTES, MAXIMUM = FLOAT32, 4, False


def to_channels_last(job: Relayout, items: int) -> None:
    rest, across = split(block_index(), (job.width + SIDE - 1) // SIDE)
    rest, y = split(rest, job.height)
    down, image = split(rest, job.images)
    first_cell, first_channel = across * SIDE, down * SIDE
    cells, channels = i32(min(job.width - first_cell, SIDE)), i32(min(job.channels - first_channel, SIDE))
    square, row, column = shared(0, u32), i32(thread_index() >> 6), i32(thread_index() & SIDE - 1)

    source = locate(job.source, image, first_channel + row, y) + (first_cell + column) * job.source.stride3
    for turn in range(0, SIDE, COPY_ROWS):
        is_inside = (column < cells) & (i32(row + turn) < channels)
        square[(row + turn) * SIDE_PITCH + column] = u32(pointer(source, word)[0] if is_inside else word(0))
        source += COPY_ROWS * job.source.stride1
    barrier()
    target = locate(job.target, image, first_channel + column, y) + (first_cell + row) * job.target.stride3
    for turn in range(0, SIDE, COPY_ROWS):
        value = word(square[column * SIDE_PITCH + row + turn])
        if (column < channels) & (i32(row + turn) < cells):
            pointer(target, word)[0] = value
        target += COPY_ROWS * job.target.stride3


def read_column(job: Pooling, rows: Span, offset: int) -> Lanes:
    channels = Channels(i64(0), WARP * VALUE_BYTES, i32(LANES - 1), i32(DTYPE))
    if MAXIMUM:
        return column_largest(job.taps, rows, offset, channels, fill_lanes(f32(LOWEST)))
    return column_sum(job.taps, rows, offset, channels)


def pick(condition: bool, a: float, b: float) -> float:
    return a if condition else b


def pick_lanes(first: bool, a: Lanes, b: Lanes) -> Lanes:
    return pick(first, a[0], b[0]), pick(first, a[1], b[1]), pick(first, a[2], b[2]), pick(first, a[3], b[3])


def stage_run(job: Pooling, rows: Span, spans: Ints, count: int, channel_offset: int, stage: Floats) -> None:
    """`bin_value` for `count` bins of a row. Neighbours mostly share columns of cells, so it keeps the last two."""
    older_offset, newer_offset, older, newer = i32(NO_OFFSET), i32(NO_OFFSET), fill_lanes(f32(0)), fill_lanes(f32(0))
    index = i32(0)
    while index < count:
        columns = span(spans, index)
        value, x = first_value(job, rows, columns), columns[0]
        while x < columns[1]:
            offset = i32(job.taps.offsets[x])
            if (offset != older_offset) & (offset != newer_offset):
                older_offset, older, newer_offset = newer_offset, newer, offset
                newer = read_column(job, rows, channel_offset + offset)
            cells = pick_lanes(offset == newer_offset, newer, older)
            value = larger_lanes(value, cells) if MAXIMUM else add_lanes(value, job.taps.weights[x], cells)
            x = i32(x + 1)
        a, b, c, d = value if MAXIMUM else with_one_nan(value)
        stage[index], stage[index + WARP * CHUNK] = a, b
        stage[index + 2 * WARP * CHUNK], stage[index + 3 * WARP * CHUNK] = c, d
        index = i32(index + 1)


def stage_bins(job: Pooling, region: int, first_channel: int, first_bin: int, count: int) -> None:
    lane, index, spans = thread_index() & WARP - 1, i32((thread_index() >> 5) * RUN), region_spans(job.taps, region)
    stop, channel_offset = min(i32(index + RUN), count), (first_channel + lane) * VALUE_BYTES
    while index < stop:
        row, column = split(first_bin + index, job.taps.columns)
        length = min(i32(stop - index), i32(job.taps.columns - column))
        columns, stage = advance(spans, 2 * (job.taps.rows + column)), advance(shared(0, f32), lane * CHUNK + index)
        stage_run(job, span(spans, row), columns, length, channel_offset, stage)
        index = i32(index + length)


def write_stage(job: Pooling, output: int, channels: int, count: int) -> None:
    bins, stage = i64(job.taps.rows * job.taps.columns), advance(shared(0, f32), thread_index())
    if bins == CHUNK and channels == TILE:  # one stretch of the output
        output += thread_index() * VALUE_BYTES
        for turn in range(0, TILE * CHUNK, THREADS):
            write(output + turn * VALUE_BYTES, i32(DTYPE), stage[turn])
        return
    channel, place = split(thread_index(), CHUNK)
    output += (channel * bins + place) * VALUE_BYTES
    if place < count and channel < SWEPT_CHANNELS:
        for turn in range(0, TILE, SWEPT_CHANNELS):
            if i32(channel + turn) < channels:
                write(output, i32(DTYPE), stage[turn * CHUNK])
            output += SWEPT_CHANNELS * bins * VALUE_BYTES


def pool_tiles(job: Pooling, chunks: int) -> None:
    rest, chunk = split(block_index(), chunks)
    tile, region = split(rest, job.regions)
    first_channel = max(min(tile * TILE, job.channels - TILE), i64(0))  # the last tile overlaps the one before
    count = i32(min(job.taps.rows * job.taps.columns - chunk * CHUNK, CHUNK))
    stage_bins(job, region, first_channel, chunk * CHUNK, count)
    barrier()
    write_stage(job, locate_output(job, region, first_channel, chunk * CHUNK), i32(min(job.channels, TILE)), count)


TO_CHANNELS_LAST = {
    size: CudaKernel(to_channels_last, COPY_THREADS, 4 * SIDE * SIDE_PITCH, word=kind)
    for size, kind in ((2, u16), (4, u32))
}
POOL_TILES = {
    (dtype, maximum): CudaKernel(
        pool_tiles, THREADS, 4 * TILE * CHUNK, RESIDENTS, DTYPE=dtype, VALUE_BYTES=size, MAXIMUM=maximum
    )
    for dtype, size in ((FLOAT32, 4), (FLOAT16, 2), (BFLOAT16, 2))
    for maximum in (False, True)
}


def _is_ready(features: Layout) -> bool:
    return features.strides[1] == ITEM_BYTES[features.dtype] and features.shape[1] >= TILE


def _pitch(features: Layout) -> int:
    """Values a cell in a copy: whole lines, and at least a tile, since a warp reads all of it."""
    return max(-(-features.shape[1] // WARP) * WARP, TILE)


def _row_bytes(features: Layout) -> int:
    stride = abs(features.strides[3]) if _is_ready(features) else _pitch(features) * ITEM_BYTES[features.dtype]
    return features.shape[3] * stride


def _plan_copy(program: Program, features: Layout) -> Layout:
    images, channels, height, width = features.shape
    cells = program.scratch((images, height, width, _pitch(features)), features.dtype)
    image, row, column, channel = cells.strides
    copy = Layout(features.shape, (image, channel, row, column), features.dtype, cells.address)
    job = make_relayout(features, copy)
    launch(program, TO_CHANNELS_LAST[channel], job, images * -(-channels // SIDE) * job.height * -(-job.width // SIDE))
    return copy


def plan_channels_last(program: Program, maps: list[Layout], bins: int) -> list[Layout] | None:
    """The maps as `plan_pooling` reads them, copied if need be, or None if `bins` bins would not repay that."""
    copied = sum(cell_count(features) for features in maps if not _is_ready(features))
    if ITEM_BYTES[maps[0].dtype] not in TO_CHANNELS_LAST or maps[0].shape[1] < LEAST_CHANNELS:
        return None
    if copied > COPIES_A_BIN * bins or max(map(_row_bytes, maps)) >= -NO_OFFSET:
        return None
    return [features if _is_ready(features) else _plan_copy(program, features) for features in maps]


def plan_pooling(program: Program, job: Pooling) -> None:
    """Adds the step that fills `job.output` from maps that went through `plan_channels_last`."""
    chunks = -(-job.taps.rows * job.taps.columns // CHUNK)
    launch(
        program, POOL_TILES[job.dtype, bool(job.maximum)], job, -(-job.channels // TILE) * job.regions * chunks, chunks
    )
