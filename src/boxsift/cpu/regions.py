"""Region features on the CPU: a vector of channels at a time, from a channels-last float32 map.

The bins of one vector are staged side by side, then transposed into the channels-first output.
"""

from boxsift.cpu.primitives import (
    SQUARE,
    VECTOR_LANES,
    add_vector,
    allocate,
    fill_vector,
    larger_vector,
    load_vector,
    prefetch,
    release,
    replace_vector_nan,
    store_vector,
    transpose_square,
)
from boxsift.cpu.runtime.launcher import DONE, OUT_OF_MEMORY, launch
from boxsift.geometry.pooling import (
    Channels,
    Lanes,
    Pooling,
    Relayout,
    bin_value,
    cell_count,
    reserve_copy,
    write_feature,
)
from boxsift.geometry.views import BFLOAT16, FLOAT16, FLOAT32, bfloat16_bits, locate, read_number, widen
from boxsift.jit.kernel import Kernel
from boxsift.jit.primitives import f32, i32, narrow_half, pointer, u16, u64
from boxsift.jit.program import Layout, Program

LEAST_CHANNELS = 12  # with fewer, most of a vector is wasted
CELLS_A_BIN = 10  # copying so many cells takes as long as reading one bin from a channels-first map
VECTOR_BYTES = 4 * VECTOR_LANES
LINE_BYTES = 64
STAGED_BINS = 200
STAGED_CELLS = 208  # not a power of two, whose rows would share cache sets
NANOSECONDS_A_VALUE = 0.4


def transpose(source: int, source_pitch: int, target: int, target_pitch: int, rows: int, columns: int) -> None:
    whole_rows, whole_columns = rows - rows % SQUARE, columns - columns % SQUARE
    for column in range(0, whole_columns, SQUARE):
        for row in range(0, whole_rows, SQUARE):
            corner = source + row * source_pitch + 4 * column
            transpose_square(corner, source_pitch, target + column * target_pitch + 4 * row, target_pitch)
    for row in range(0 if whole_columns < columns else whole_rows, rows):
        for column in range(whole_columns if row < whole_rows else 0, columns):
            pointer(target + column * target_pitch, f32)[row] = pointer(source + row * source_pitch, f32)[column]


def read_run(source: int, stride: int, dtype: int, target: int, count: int) -> None:
    """Converts `count` values to float32. Each common case has a loop of its own, which vectorises."""
    values, halves, is_half = pointer(target, f32), pointer(source, u16), stride == 2
    if dtype == FLOAT32 and stride == 4:
        for i in range(u64(count)):
            values[i] = pointer(source, f32)[i]
    elif dtype == FLOAT16 and is_half:
        for i in range(u64(count)):
            values[i] = widen(halves[i], FLOAT16)
    elif dtype == BFLOAT16 and is_half:
        for i in range(u64(count)):
            values[i] = widen(halves[i], BFLOAT16)
    else:
        for k in range(count):
            values[k] = f32(read_number(source + k * stride, dtype))


def write_run(source: int, target: int, job: Pooling, count: int) -> None:
    values, halves = pointer(source, f32), pointer(target, u16)
    if job.dtype == FLOAT16:
        for i in range(u64(count)):
            halves[i] = narrow_half(values[i])
    elif job.dtype == BFLOAT16:
        for i in range(u64(count)):
            halves[i] = bfloat16_bits(values[i])
    else:
        for k in range(count):
            write_feature(target + k * job.item_bytes, job.dtype, values[k])


def copy_row(job: Relayout, image: int, y: int, stage: int) -> None:
    source, target = job.source, job.target
    if abs(source.stride1) < abs(source.stride3):
        for x in range(job.width):
            cell = locate(source, image, 0, y) + x * source.stride3
            read_run(cell, source.stride1, source.dtype, locate(target, image, 0, y) + x * target.stride3, job.channels)
        return
    for x in range(0, job.width, STAGED_CELLS):
        cells = min(job.width - x, STAGED_CELLS)
        for first in range(0, job.channels, VECTOR_LANES):
            count = min(job.channels - first, VECTOR_LANES)
            for lane in range(count):
                run = locate(source, image, first + lane, y) + x * source.stride3
                read_run(run, source.stride3, source.dtype, stage + 4 * STAGED_CELLS * lane, cells)
            corner = locate(target, image, first, y) + x * target.stride3
            transpose(stage, 4 * STAGED_CELLS, corner, target.stride3, count, cells)


def to_channels_last(job: Relayout, start: int, stop: int) -> int:
    stage = allocate(STAGED_CELLS * VECTOR_BYTES)
    if stage == 0:
        return OUT_OF_MEMORY
    for row in range(start, stop):
        copy_row(job, row // job.height, row % job.height, stage)
    release(stage)
    return DONE


def read_vector(address: int, channels: Channels) -> Lanes:
    return load_vector(address)


def pool_tile(job: Pooling, region: int, first_channel: int, first_bin: int, stage: int) -> None:
    bins, channels = job.taps.rows * job.taps.columns, Channels(4 * first_channel, 4, i32(0), i32(FLOAT32))
    lanes, count = min(job.channels - first_channel, VECTOR_LANES), min(bins - first_bin, STAGED_BINS)
    output = job.output + ((region * job.channels + first_channel) * bins + first_bin) * job.item_bytes
    row, column = first_bin // job.taps.columns, first_bin % job.taps.columns
    for index in range(count):
        ahead = output + index * VECTOR_LANES * job.item_bytes  # so that memory is busy during the arithmetic
        prefetch(ahead)
        prefetch(ahead + LINE_BYTES)
        store_vector(stage + index * VECTOR_BYTES, bin_value(job, region, row, column, channels))
        row, column = (row, column + 1) if column + 1 < job.taps.columns else (row + 1, 0)

    turned, direct = stage + STAGED_BINS * VECTOR_BYTES, job.dtype == FLOAT32
    transpose(stage, VECTOR_BYTES, output if direct else turned, 4 * (bins if direct else count), count, lanes)
    if not direct:
        runs = 1 if count == bins else lanes
        for run in range(runs):
            write_run(turned + 4 * count * run, output + run * bins * job.item_bytes, job, count * lanes // runs)


def pool_tiles(job: Pooling, start: int, stop: int) -> int:
    memory = allocate(2 * STAGED_BINS * VECTOR_BYTES + LINE_BYTES)
    if memory == 0:
        return OUT_OF_MEMORY
    for region in range(start, stop):
        for first_channel in range(0, job.channels, VECTOR_LANES):
            for first_bin in range(0, job.taps.rows * job.taps.columns, STAGED_BINS):
                pool_tile(job, region, first_channel, first_bin, memory + -memory % LINE_BYTES)
    release(memory)
    return DONE


TO_CHANNELS_LAST = Kernel(to_channels_last)
POOL_TILES = Kernel(
    pool_tiles,
    read_lanes=read_vector,
    fill_lanes=fill_vector,
    add_lanes=add_vector,
    larger_lanes=larger_vector,
    replace_nan=replace_vector_nan,
)


def _is_ready(features: Layout) -> bool:
    return features.dtype == "float32" and features.strides[1] == 4 and features.shape[1] % VECTOR_LANES == 0


def _plan_copy(program: Program, features: Layout) -> Layout:
    """The lanes past the last channel are left unwritten: their results are never stored."""
    images, channels, height, width = features.shape
    lines = -(-channels // VECTOR_LANES) * VECTOR_BYTES // LINE_BYTES + 1  # odd, so that cells spread over cache sets
    copy, job = reserve_copy(program, features, "float32", lines * LINE_BYTES // 4)
    launch(program, TO_CHANNELS_LAST, job, images * height, channels * width * NANOSECONDS_A_VALUE)
    return copy


def plan_channels_last(program: Program, maps: list[Layout], bins: int) -> list[Layout] | None:
    """The maps as `plan_pooling` reads them, copied if need be, or None if `bins` bins would not repay that."""
    cells = sum(cell_count(features) for features in maps if not _is_ready(features))
    if maps[0].shape[1] < LEAST_CHANNELS or cells > CELLS_A_BIN * bins:
        return None
    return [features if _is_ready(features) else _plan_copy(program, features) for features in maps]


def plan_pooling(program: Program, job: Pooling, regions: int) -> None:
    """Adds the step that fills `job.output` from maps that went through `plan_channels_last`."""
    launch(program, POOL_TILES, job, regions, job.channels * job.taps.rows * job.taps.columns * NANOSECONDS_A_VALUE)
