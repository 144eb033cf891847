"""Region features on the CPU, a tile of channels at a time: as many as one vector holds.

A tile's channels must lie together as float32, so most maps are copied first. The bins of a region are staged
side by side, then transposed into the channels-first output.
"""

from boxsift.cpu.elementwise import plan_elementwise
from boxsift.cpu.memory import LINE_BYTES, convert, prefetch_four
from boxsift.cpu.primitives import (
    SQUARE,
    VECTOR_LANES,
    add_vector,
    allocate,
    fill_vector,
    larger_vector,
    load_vector,
    release,
    replace_vector_nan,
    store_vector,
    transpose_square,
)
from boxsift.cpu.runtime.crew import DONE, OUT_OF_MEMORY, Part
from boxsift.cpu.runtime.launcher import launch
from boxsift.geometry.pooling import (
    Channels,
    Lanes,
    Pooling,
    Relayout,
    bin_value,
    cell_count,
    in_place_items,
    locate_output,
    pool_in_place,
    write_feature,
)
from boxsift.geometry.sampling import LINE_NANOSECONDS, Sampling, list_taps
from boxsift.geometry.views import BFLOAT16, FLOAT16, FLOAT32, bfloat16_bits, locate
from boxsift.jit.kernel import Kernel
from boxsift.jit.primitives import f32, i32, narrow_half, pointer, u16, u64
from boxsift.jit.program import Layout, Program

COPIES_A_BIN = 16  # copying so many values takes as long as reading one bin of a channel in place
LEAST_CHANNELS = 8
VECTOR_BYTES = 4 * VECTOR_LANES
STAGED_BINS = 200
STAGED_CELLS = 208  # not a power of two, whose rows would share cache sets
STAGE_PITCH = 4 * STAGED_CELLS
NANOSECONDS_A_VALUE, NANOSECONDS_A_BIN = 0.4, 30


def transpose(source: int, source_pitch: int, target: int, target_pitch: int, rows: int, columns: int) -> None:
    if rows < SQUARE or columns < SQUARE:
        for x in range(columns):
            for y in range(rows):
                pointer(target + x * target_pitch, f32)[y] = pointer(source + y * source_pitch, f32)[x]
        return
    for column in range(0, columns, SQUARE):
        for row in range(0, rows, SQUARE):
            x, y = min(column, columns - SQUARE), min(row, rows - SQUARE)  # the last squares overlap their neighbours
            transpose_square(
                source + y * source_pitch + 4 * x, source_pitch, target + x * target_pitch + 4 * y, target_pitch
            )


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


def copy_cells(job: Relayout, start: int, target: int, lanes: int, cells: int, stage: int) -> None:
    source = job.source
    for cell in range(cells if lanes < VECTOR_LANES else 0):  # stray subnormals in spare lanes would be slow
        store_vector(target + cell * VECTOR_BYTES, fill_vector(f32(0)))
    if abs(source.stride1) < abs(source.stride3):
        for cell in range(cells):
            vector = pointer(target + cell * VECTOR_BYTES, f32)
            convert(start + cell * source.stride3, source.stride1, lanes, source.dtype, vector)
        return
    for first in range(0, lanes, SQUARE):  # so few channels at a time that the processor sees their runs coming
        runs, pitch, count = start + first * source.stride1, source.stride1, min(lanes - first, SQUARE)
        if source.dtype != FLOAT32 or source.stride3 != 4:
            for lane in range(count):
                convert(
                    runs + lane * pitch, source.stride3, cells, source.dtype, pointer(stage + lane * STAGE_PITCH, f32)
                )
            runs, pitch = stage, STAGE_PITCH
        transpose(runs, pitch, target + 4 * first, VECTOR_BYTES, count, cells)


def to_tiles(job: Relayout, part: Part) -> int:
    stage = allocate(STAGE_PITCH * SQUARE)
    if stage == 0:
        return OUT_OF_MEMORY
    for item in range(part.start, part.stop):
        plane, y = divmod(item, job.height)
        tile, image = divmod(plane, job.images)
        first = tile * VECTOR_LANES
        source, target = locate(job.source, image, first, y), locate(job.target, image, first, y)
        for x in range(0, job.width, STAGED_CELLS):
            lanes, cells = min(job.channels - first, VECTOR_LANES), min(job.width - x, STAGED_CELLS)
            copy_cells(job, source + x * job.source.stride3, target + x * VECTOR_BYTES, lanes, cells, stage)
    release(stage)
    return DONE


def read_vector(address: int, channels: Channels) -> Lanes:
    return load_vector(address)


def pool_tile(job: Pooling, region: int, first_channel: int, first_bin: int, stage: int) -> None:
    bins = job.taps.rows * job.taps.columns
    channels = Channels(first_channel * job.taps.channel_strides[region], 4, i32(0), i32(FLOAT32))
    lanes, count = min(job.channels - first_channel, VECTOR_LANES), min(bins - first_bin, STAGED_BINS)
    output = locate_output(job, region, first_channel, first_bin)
    row, column = first_bin // job.taps.columns, first_bin % job.taps.columns
    for index in range(count):
        prefetch_four(output + index * VECTOR_LANES * job.item_bytes, LINE_BYTES)  # memory works during the arithmetic
        store_vector(stage + index * VECTOR_BYTES, bin_value(job, region, row, column, channels))
        row, column = (row, column + 1) if column + 1 < job.taps.columns else (row + 1, 0)

    turned, direct = stage + STAGED_BINS * VECTOR_BYTES, job.dtype == FLOAT32
    transpose(stage, VECTOR_BYTES, output if direct else turned, 4 * (bins if direct else count), count, lanes)
    if not direct:
        runs = 1 if count == bins else lanes
        for run in range(runs):
            write_run(turned + 4 * count * run, output + run * bins * job.item_bytes, job, count * lanes // runs)


def pool_tiles(job: Pooling, part: Part) -> int:
    memory = allocate(2 * STAGED_BINS * VECTOR_BYTES + LINE_BYTES)
    if memory == 0:
        return OUT_OF_MEMORY
    for item in range(part.start, part.stop):
        tile, region = divmod(item, job.regions)
        for first_bin in range(0, job.taps.rows * job.taps.columns, STAGED_BINS):
            pool_tile(job, region, tile * VECTOR_LANES, first_bin, memory + -memory % LINE_BYTES)
    release(memory)
    return DONE


TO_TILES = Kernel(to_tiles)
POOL_TILES = Kernel(
    pool_tiles,
    read_lanes=read_vector,
    fill_lanes=fill_vector,
    add_lanes=add_vector,
    larger_lanes=larger_vector,
    replace_nan=replace_vector_nan,
)


def _tiles(channels: int) -> int:
    return -(-channels // VECTOR_LANES)


def _is_ready(features: Layout) -> bool:
    return features.dtype == "float32" and features.strides[1] == 4 and features.shape[1] % VECTOR_LANES == 0


def _reserve_copy(program: Program, features: Layout) -> Layout:
    """A whole map for each tile, which stays in cache. Its channel stride holds only for a tile's first channel."""
    images, channels, height, width = features.shape
    cells = program.scratch((_tiles(channels), images, height, width, VECTOR_LANES), "float32")
    tile, image, row, column, _ = cells.strides
    return Layout(features.shape, (image, tile // VECTOR_LANES, row, column), "float32", cells.address)


def tiled_layouts(program: Program, maps: list[Layout], bins: int) -> list[Layout] | None:
    """Each map, or scratch for a copy of it that `pool_tiles` can read. None if so many bins would not repay that."""
    channels = maps[0].shape[1]
    copied = sum(cell_count(features) for features in maps if not _is_ready(features)) * _tiles(channels) * VECTOR_LANES
    if channels < LEAST_CHANNELS or copied > COPIES_A_BIN * bins * channels:
        return None
    return [features if _is_ready(features) else _reserve_copy(program, features) for features in maps]


def plan_copy_and_taps(program: Program, copy: Relayout, sampling: Sampling, lines: int) -> None:
    """Adds the copy, and `list_taps` for so many lines."""
    rows = _tiles(copy.channels) * copy.images * copy.height
    launch(program, TO_TILES, copy, rows, VECTOR_LANES * copy.width * NANOSECONDS_A_VALUE)
    plan_elementwise(program, list_taps, sampling, lines, LINE_NANOSECONDS)


def plan_pooling(program: Program, job: Pooling, tiled: bool) -> None:
    """Adds the step that fills `job.output`. `tiled` says whether the maps are in their `tiled_layouts`."""
    if tiled:
        values = VECTOR_LANES * job.taps.rows * job.taps.columns
        launch(program, POOL_TILES, job, _tiles(job.channels) * job.regions, values * NANOSECONDS_A_VALUE)
    else:
        plan_elementwise(program, pool_in_place, job, in_place_items(job), NANOSECONDS_A_BIN)
