"""Which cells of a feature map each bin of a region reads, and with what weights.

Pooling, aligning and cropping all treat the two axes separately. So for each row of bins and each column of
bins there is one list of taps, a tap being a cell and its weight, and all channels share it. Samples that
fall between the same cells share their taps, which leaves about 6 reads of the 16 that a bin of 2 x 2 samples makes.
"""

from typing import NamedTuple

from boxsift.geometry.indices import split
from boxsift.geometry.views import FLOAT64, View, locate, read_integer, read_number, read_sides
from boxsift.jit.kernel import elementwise
from boxsift.jit.primitives import f32, f64, fmax, fmin, i32, i64, product
from boxsift.jit.records import F32, I32, I64, Floats, Ints, Longs

POOL, ALIGN, ALIGN_CENTRES, CROP = range(4)
FARTHEST = 2.0**60  # in cells; within it, all arithmetic on a region fits in int64
SHARED_CELLS = 3  # how many cells a bin can have in common with the next, rounding included
NO_CELL = -2
LINE_NANOSECONDS = 40


class Taps(NamedTuple):
    """The taps of a batch of regions. A row's offset plus a column's is the address of a cell's first channel."""

    spans: Ints  # [region, rows + columns, 2]: a bin's first tap, and the one past its last
    offsets: Longs
    weights: Floats
    channel_strides: Longs  # [region], since the levels of a pyramid differ
    rows: I32
    columns: I32


class Boxes(NamedTuple):
    """A run of an array's boxes, from number `first` on."""

    corners: View  # [group, box, corner]
    indices: View  # [group, box]: each box's image. Without it, a group is an image, counted from `first_image`.
    group_size: I64
    first: I64
    first_image: I64


class Map(NamedTuple):
    """A feature map, for the boxes whose area is from `least_area` up to `area_limit`."""

    features: View  # [image, channel, row, column]
    images: I64
    height: I64
    width: I64
    scale: F32
    least_area: F32
    area_limit: F32


class Sampling(NamedTuple):
    taps: Taps
    boxes: Boxes
    level: Map
    first_region: I64  # in `taps`
    row_room: I64  # taps a region
    column_room: I64
    mode: I32
    ratio: I32  # samples a bin; 0 if that depends on the region


class Axis(NamedTuple):
    """One axis of one region."""

    low: F32
    high: F32
    bins: I64
    size: I64
    origin: I64  # the offset of cell 0
    stride: I64
    first_tap: I64


def room(size: int, bins: int, ratio: int) -> int:
    """The most taps that one axis of a region can have."""
    return bins * min(2 * ratio, size) if ratio else size + SHARED_CELLS * bins


def clamp(cell: int, most: int) -> int:
    return min(max(cell, i64(0)), most)


def ceiling(x: float) -> int:
    return i64(x) + 1 if f32(i64(x)) < x else i64(x)


def nearest(x: float) -> int:
    """Halves go away from zero."""
    return i64(f64(x) + 0.5) if x > f32(0) else i64(f64(x) - 0.5)


def first_slot(axis: Axis, index: int, edge: int) -> int:
    """Where the taps go of a bin that starts at cell `edge`. Bins find their own room, so they can work in parallel."""
    return axis.first_tap + clamp(edge, axis.size) + SHARED_CELLS * index


def list_cells(taps: Taps, axis: Axis, index: int) -> tuple[int, int]:
    """The taps of a pooled bin. Corners round to whole cells, and the last cell is included."""
    start = nearest(axis.low)
    step = f32(max(nearest(axis.high) - start + 1, i64(1))) / f32(axis.bins)
    edge = start + i64(f32(index) * step)
    first = stop = first_slot(axis, index, edge)
    for cell in range(clamp(edge, axis.size), clamp(start + ceiling(f32(index + 1) * step), axis.size)):
        taps.offsets[stop] = axis.origin + cell * axis.stride
        stop += 1
    return first, stop


def crop_position(axis: Axis, index: int) -> float:
    """In float64, so that a box that ends on the border does not round to a point beyond it."""
    low, high = f64(axis.low), f64(axis.high)
    relative = low + f64(index) * (high - low) / f64(axis.bins - 1) if axis.bins > 1 else (low + high) / 2.0
    return f32(relative * f64(axis.size - 1))


def add_tap(taps: Taps, axis: Axis, slot: int, limit: int, cell: int, weight: float) -> int:
    """Returns the next slot. Only coordinates that float32 cannot resolve to a cell can run into `limit`."""
    if not weight > f32(0) or slot >= limit:
        return slot
    taps.offsets[slot] = axis.origin + cell * axis.stride
    taps.weights[slot] = weight
    return slot + 1


def list_samples(job: Sampling, axis: Axis, index: int) -> tuple[int, int]:
    """The taps of the mean of a bin's bilinear samples. Positions round as in torchvision's CPU kernel."""
    shift = f32(0.5) if job.mode == ALIGN_CENTRES else f32(0)
    start = axis.low - shift
    extent = axis.high - shift - start
    step = (f32(1) if job.mode == ALIGN and extent < f32(1) else extent) / f32(axis.bins)
    edge = start + product(f32(index), step)
    samples = i64(job.ratio) if job.ratio > 0 else ceiling(step)
    if job.ratio > 0:
        first = axis.first_tap + index * min(2 * samples, axis.size)
        limit, skipped, visited = first + min(2 * samples, axis.size), i64(0), samples
    else:
        first = first_slot(axis, index, i64(edge))
        limit = first_slot(axis, index + 1, i64(start + product(f32(index + 1), step)))
        # A huge region has more samples than can be visited. They lie half a cell to a cell apart.
        skipped = clamp(i64(-f64(edge) * f64(samples) / f64(step)) - 4, samples) if samples > 1 else i64(0)
        visited = min(samples - skipped, 2 * axis.size + 8)

    margin, share = f32(0) if job.mode == CROP else f32(1), f32(1) / f32(samples)
    stop, held, lower, upper = first, i64(NO_CELL), f32(0), f32(0)  # the weights of cells `held` and `held + 1`
    for turn in range(visited):
        sample = skipped + turn if step >= f32(0) else samples - 1 - turn  # by rising position
        x = crop_position(axis, index) if job.mode == CROP else edge + (f32(sample) + f32(0.5)) * step / f32(samples)
        if -margin <= x and x <= f32(axis.size - 1) + margin:
            cell = clamp(i64(x), axis.size - 1)
            if cell != held:
                stop = add_tap(job.taps, axis, stop, limit, held, lower * share)
                if cell != held + 1:
                    stop, upper = add_tap(job.taps, axis, stop, limit, held + 1, upper * share), f32(0)
                held, lower, upper = cell, upper, f32(0)
            fraction = x - f32(cell) if x > f32(0) and cell < axis.size - 1 else f32(0)
            lower, upper = lower + (f32(1) - fraction), upper + fraction
    stop = add_tap(job.taps, axis, stop, limit, held, lower * share)
    return first, add_tap(job.taps, axis, stop, limit, held + 1, upper * share)


def read_box(boxes: Boxes, number: int, images: int) -> tuple[int, float, float, float, float]:
    """Its image, negative if there is no such image, and its corners."""
    group, box = split(boxes.first + number, boxes.group_size)
    image = boxes.first_image + group
    if boxes.indices.address != 0:
        index = read_number(locate(boxes.indices, group, box, 0), boxes.indices.dtype)
        image = i64(index) if index >= 0.0 and index < f64(images) else i64(-1)
    at, step, dtype = locate(boxes.corners, group, box, 0), boxes.corners.stride2, boxes.corners.dtype
    if dtype <= FLOAT64:
        a, b, c, d = read_sides(boxes.corners, at, step)
        return image, a, b, c, d
    a, b = f32(read_integer(at, dtype)), f32(read_integer(at + step, dtype))
    return image, a, b, f32(read_integer(at + 2 * step, dtype)), f32(read_integer(at + 3 * step, dtype))


def is_on_level(level: Map, area: float) -> bool:
    """Every area, NaN included, is on exactly one level of a pyramid."""
    area = fmin(fmax(f32(0), area), f32(FARTHEST))
    return level.least_area <= area and area < level.area_limit


def is_near(low: float, high: float) -> bool:
    return abs(low) < f32(FARTHEST) and abs(high) < f32(FARTHEST)


@elementwise
def list_taps(job: Sampling, item: int) -> None:
    """An item is a line: one row or one column of a region's bins. A region that cannot be read gets no taps."""
    taps, level, features = job.taps, job.level, job.level.features
    rows, lines = i64(taps.rows), i64(taps.rows + taps.columns)
    number, line = split(item, lines)
    region = job.first_region + number
    image, x1, y1, x2, y2 = read_box(job.boxes, number, level.images)
    if not is_on_level(level, (x2 - x1) * (y2 - y1)):
        return
    if job.mode == CROP:
        x1, y1, x2, y2 = y1, x1, y2, x2
    x1, x2 = product(x1, level.scale), product(x2, level.scale)
    y1, y2 = product(y1, level.scale), product(y2, level.scale)

    first = stop = region * (job.row_room + job.column_room)
    if image >= 0 and is_near(x1, x2) and is_near(y1, y2):
        if line < rows:
            axis = Axis(y1, y2, rows, level.height, locate(features, image, 0, 0), features.stride2, first)
        else:
            axis = Axis(x1, x2, lines - rows, level.width, i64(0), features.stride3, first + job.row_room)
        index = line if line < rows else line - rows
        first, stop = list_cells(taps, axis, index) if job.mode == POOL else list_samples(job, axis, index)
    taps.spans[2 * (region * lines + line)] = i32(first)
    taps.spans[2 * (region * lines + line) + 1] = i32(stop)
    if line == 0:
        taps.channel_strides[region] = features.stride1
