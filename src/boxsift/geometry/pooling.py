"""Reduces a bin's taps to its value, for several channels at once.

Every kernel sums each column of cells first and then the columns in order, so the result depends on neither
device nor layout.
Here the lanes are a tuple of four channels. A kernel may override the functions on lanes with wider ones.
"""

from typing import Any, NamedTuple

from boxsift.geometry.indices import split
from boxsift.geometry.sampling import Taps
from boxsift.geometry.views import INT8, View, read_four, view, write
from boxsift.jit.primitives import advance, bitcast, f32, fma, fmax, i8, i32, i64, pointer, u32
from boxsift.jit.program import Layout
from boxsift.jit.records import I32, I64, Address, Ints

Lanes = Any
Span = tuple[int, int]
LANES = 4
LOWEST = -3.4028234663852886e38
NAN_BITS = 0x7FFFFFFF  # the NaN that NVIDIA's arithmetic makes; a CPU would pass its operand's bits on


class Pooling(NamedTuple):
    taps: Taps
    output: Address  # [region, channel, row, column], contiguous
    regions: I64
    channels: I64
    dtype: I32
    item_bytes: I32
    maximum: I32  # else a weighted sum


class Relayout(NamedTuple):
    """A copy of a map. Both views are [image, channel, row, column]."""

    source: View
    target: View
    images: I64
    channels: I64
    height: I64
    width: I64


class Channels(NamedTuple):
    """Where the lanes lie in a cell: from byte `offset` on, `stride` apart. Those past `last` are not wanted."""

    offset: I64
    stride: I64
    last: I32
    dtype: I32


def cell_count(features: Layout) -> int:
    images, _, height, width = features.shape
    return images * height * width


def make_relayout(features: Layout, copy: Layout) -> Relayout:
    """Rows that follow each other evenly, as they do in `copy`, count as one long row."""
    images, channels, height, width = features.shape
    if features.strides[2] == width * features.strides[3]:
        height, width = 1, height * width
    return Relayout(view(features), view(copy), images, channels, height, width)


def read_lanes(address: int, channels: Channels) -> Lanes:
    b = address + min(i32(1), channels.last) * channels.stride
    c = address + min(i32(2), channels.last) * channels.stride
    d = address + min(i32(3), channels.last) * channels.stride
    if channels.dtype == INT8:
        return f32(pointer(address, i8)[0]), f32(pointer(b, i8)[0]), f32(pointer(c, i8)[0]), f32(pointer(d, i8)[0])
    return read_four(address, b, c, d, channels.dtype)


def fill_lanes(value: float) -> Lanes:
    return value, value, value, value


def add_lanes(total: Lanes, weight: float, a: Lanes) -> Lanes:
    first, second = fma(weight, a[0], total[0]), fma(weight, a[1], total[1])
    return first, second, fma(weight, a[2], total[2]), fma(weight, a[3], total[3])


def larger_lanes(best: Lanes, a: Lanes) -> Lanes:
    """NaN is passed over."""
    return fmax(best[0], a[0]), fmax(best[1], a[1]), fmax(best[2], a[2]), fmax(best[3], a[3])


def replace_nan(a: Lanes, nan: float) -> Lanes:
    first, second = a[0] if a[0] == a[0] else nan, a[1] if a[1] == a[1] else nan
    return first, second, a[2] if a[2] == a[2] else nan, a[3] if a[3] == a[3] else nan


def span(spans: Ints, line: int) -> Span:
    return spans[2 * line], spans[2 * line + 1]


def region_spans(taps: Taps, region: int) -> Ints:
    return advance(taps.spans, i32(2 * region * (taps.rows + taps.columns)))


def with_one_nan(value: Lanes) -> Lanes:
    return replace_nan(value, bitcast(i32(NAN_BITS), f32))


def with_one_zero(value: Lanes) -> Lanes:
    """Adding 0 turns -0 into 0. Which of the two a maximum picks depends on the device."""
    return add_lanes(value, f32(0), fill_lanes(f32(0)))


def largest(taps: Taps, rows: Span, columns: Span, channels: Channels) -> Lanes:
    """A bin without cells gives 0."""
    best, y = fill_lanes(f32(LOWEST) if (rows[0] < rows[1]) & (columns[0] < columns[1]) else f32(0)), rows[0]
    while y < rows[1]:  # `range` would count in 64 bits
        row, x = taps.offsets[y] + channels.offset, columns[0]
        while x < columns[1]:
            best, x = larger_lanes(best, read_lanes(row + taps.offsets[x], channels)), i32(x + 1)
        y = i32(y + 1)
    return with_one_zero(best)


def weighted_sum(taps: Taps, rows: Span, columns: Span, channels: Channels) -> Lanes:
    total, x = fill_lanes(f32(0)), columns[0]
    while x < columns[1]:
        down, column, y = fill_lanes(f32(0)), taps.offsets[x] + channels.offset, rows[0]
        while y < rows[1]:
            down, y = add_lanes(down, taps.weights[y], read_lanes(column + taps.offsets[y], channels)), i32(y + 1)
        total, x = add_lanes(total, taps.weights[x], down), i32(x + 1)
    return with_one_nan(total)


def bin_value(job: Pooling, region: int, row: int, column: int, channels: Channels) -> Lanes:
    spans = region_spans(job.taps, region)
    rows, columns = span(spans, row), span(spans, job.taps.rows + column)
    if job.maximum:
        return largest(job.taps, rows, columns, channels)
    return weighted_sum(job.taps, rows, columns, channels)


def locate_output(job: Pooling, region: int, channel: int, index: int) -> int:
    """The address of bin number `index`."""
    bins = i64(u32(job.taps.rows * job.taps.columns))
    return job.output + ((region * job.channels + channel) * bins + index) * job.item_bytes


def write_feature(address: int, dtype: int, value: float) -> None:
    if dtype == INT8:
        pointer(address, i8)[0] = i8(i32(value))
    else:
        write(address, dtype, value)


def in_place_items(job: Pooling) -> int:
    return job.regions * -(-job.channels // LANES) * job.taps.rows * job.taps.columns


def pool_in_place(job: Pooling, item: int) -> None:
    """An item is a bin of `LANES` channels. It reads maps of any strides, and suits few channels or few regions."""
    bins = i64(job.taps.rows * job.taps.columns)
    plane, index = item // bins, item % bins
    groups = (job.channels + LANES - 1) // LANES
    region, first = plane // groups, plane % groups * LANES
    row, column = split(index, job.taps.columns)
    stride, last = job.taps.channel_strides[region], i32(min(job.channels - first, i64(LANES)) - 1)
    channels = Channels(first * stride, stride, last, job.dtype)
    a, b, c, d = bin_value(job, region, row, column, channels)
    address = locate_output(job, region, first, index)
    for lane in range(last + 1):
        value = a if lane == 0 else (b if lane == 1 else (c if lane == 2 else d))
        write_feature(address + lane * bins * job.item_bytes, job.dtype, value)
